import pRetry from "p-retry";
import { mayPass, toWerkbankError } from "../../client/errors.js";
import { WerkbankError } from "../../contract/errors.js";
import type { OutputOf } from "../../contract/procedures.js";
import type { SharedParts } from "./backend.js";
import type { Config } from "./config-schema.js";

interface Asking {
  tenant?: string;
  configPath: string;
  signal: AbortSignal;
}

/** From such a store, any tenant could take any blob whose digest it knows. */
function mixesTenants({ blobs }: Config): boolean {
  if (!blobs || blobs.shared) return false;
  return ![blobs.dir, blobs.url, blobs.s3?.bucket, blobs.s3?.prefix].some((part) => part?.includes("{tenant}"));
}

/**
 * The one tenant that the runner must keep to, if any. With a store that mixes tenants it is the token's only one, so
 * that a token which is renewed with more cannot open the store to them. Waits out an outage of the server.
 */
export async function servedTenant(shared: SharedParts, options: Asking): Promise<string | undefined> {
  const { config, server, logger } = shared;
  const { tenant, configPath, signal } = options;
  if (tenant !== undefined || !mixesTenants(config)) return tenant;
  const ask = (): Promise<OutputOf<"tokens.whoami">> =>
    server.client.tokens.whoami.query({}, { signal }).catch((error: unknown) => Promise.reject(toWerkbankError(error)));
  const { tenants } = await pRetry(ask, {
    retries: Infinity,
    maxTimeout: 5000,
    shouldRetry: mayPass,
    signal,
    onFailedAttempt({ error, attemptNumber }) {
      if (attemptNumber === 1) logger.warn({ reason: error.message }, "asking for the token's tenants failed");
    },
  });
  if (tenants !== "*" && tenants.length === 1) return tenants[0];
  const ways = "put {tenant} in it, set WERKBANK_TENANT, or write shared = true if every tenant may read all of it";
  throw new WerkbankError(
    "invalid",
    `${configPath}: blobs: this runner serves several tenants from one store: ${ways}`,
  );
}
