import { pino } from "pino";
import { z } from "zod";
import { WerkbankError } from "../contract/errors.js";
import { httpUrl } from "../contract/fields.js";
import { parse } from "../contract/parse.js";
import { hostRuleSchema } from "../lib/host-rule-schema.js";
import { type Environment, readSecret } from "../lib/secret.js";
import { mapValues } from "../lib/values.js";
import { readOidcConfig } from "./access/oidc-config.js";
import type { DashboardClient, OidcOptions } from "./access/oidc-options.js";
import type { ServerOptions } from "./create-server.js";
import { maxEventRetentionDays } from "./events/feed.js";
import { publicUrlSchema } from "./events/webhooks/sender.js";
import type { BlobOptions } from "./files/store.js";
import type { QueueOptions } from "./queue/create-queue.js";

function wholeNumber(min: number, max: number): z.ZodType<number, string> {
  const message = `must be a whole number from ${min} to ${max}`;
  return z.string().regex(/^\d+$/, message).transform(Number).pipe(z.number().min(min, message).max(max, message));
}

const databaseSettings = z
  .object({
    WERKBANK_DB_POOL: wholeNumber(1, 1000),
    WERKBANK_DB_POOLER: z.literal("transaction", 'must be "transaction", or unset'),
  })
  .partial();

const serverSettings = z
  .object({
    WERKBANK_HOST: z.string(),
    WERKBANK_PORT: wholeNumber(0, 65_535),
    WERKBANK_GRACE_SECS: wholeNumber(0, 86_400),
    WERKBANK_LOG_LEVEL: z.enum(["debug", "info", "warn", "error"], "must be debug, info, warn or error"),
    WERKBANK_WEBHOOK_HOSTS: z
      .string()
      .transform((text) => text.split(/[\s,]+/).filter(Boolean))
      .pipe(z.array(hostRuleSchema)),
    WERKBANK_PUBLIC_URL: publicUrlSchema,
    WERKBANK_EVENT_RETENTION_DAYS: wholeNumber(1, maxEventRetentionDays),
    WERKBANK_OIDC_ISSUER: httpUrl,
    WERKBANK_OIDC_AUDIENCE: z.string(),
    WERKBANK_OIDC_JWKS_URL: httpUrl,
    WERKBANK_OIDC_TENANT_CLAIM: z.string(),
    WERKBANK_OIDC_ROLES_CLAIM: z.string(),
    WERKBANK_OIDC_CLIENT_ID: z.string(),
    WERKBANK_OIDC_SCOPE: z.string(),
    WERKBANK_OIDC_RESOURCE: z.string(),
    WERKBANK_OIDC_CONFIG: z.string(),
  })
  .partial();

const blobSettings = z
  .object({
    // S3 takes at most 5 GiB in one request.
    WERKBANK_BLOB_MAX_MB: wholeNumber(1, 5120),
    WERKBANK_S3_ENDPOINT: httpUrl,
    WERKBANK_S3_BUCKET: z.string(),
    WERKBANK_S3_PREFIX: z.string(),
    WERKBANK_S3_REGION: z.string(),
  })
  .partial();

/** An empty variable counts as unset, as Compose files and unit files often leave them. */
function read<Schema extends z.ZodType>(schema: Schema, env: Environment): z.output<Schema> {
  const given = mapValues(env, (value) => value?.trim() || undefined);
  return parse(schema, given);
}

export function readDatabaseSettings(env: Environment): QueueOptions {
  const databaseUrl = readSecret(env, "DATABASE_URL");
  if (!databaseUrl)
    throw new WerkbankError("invalid", "DATABASE_URL is required, such as postgres://user:password@host/database");
  const { WERKBANK_DB_POOL: poolSize, WERKBANK_DB_POOLER: pooler } = read(databaseSettings, env);
  return { databaseUrl, poolSize, pooler, listenUrl: readSecret(env, "WERKBANK_LISTEN_URL") };
}

function dashboardClientOf(settings: z.output<typeof serverSettings>): DashboardClient | undefined {
  const { WERKBANK_OIDC_CLIENT_ID: clientId, WERKBANK_OIDC_SCOPE: scope, WERKBANK_OIDC_RESOURCE: resource } = settings;
  if (clientId) return { clientId, scope, resource };
  if (!scope && !resource) return undefined;
  throw new WerkbankError("invalid", "WERKBANK_OIDC_SCOPE and WERKBANK_OIDC_RESOURCE need WERKBANK_OIDC_CLIENT_ID");
}

function oidcOf(settings: z.output<typeof serverSettings>): OidcOptions[] {
  const { WERKBANK_OIDC_ISSUER: issuer, WERKBANK_OIDC_AUDIENCE: audience, WERKBANK_OIDC_JWKS_URL: jwksUrl } = settings;
  const { WERKBANK_OIDC_TENANT_CLAIM: tenantClaim, WERKBANK_OIDC_ROLES_CLAIM: rolesClaim } = settings;
  const dashboard = dashboardClientOf(settings);
  const listed = settings.WERKBANK_OIDC_CONFIG ? readOidcConfig(settings.WERKBANK_OIDC_CONFIG) : [];
  if (issuer && audience) return [{ issuer, audience, jwksUrl, tenantClaim, rolesClaim, dashboard }, ...listed];
  if (!(issuer ?? audience ?? jwksUrl ?? tenantClaim ?? rolesClaim ?? dashboard)) return listed;
  throw new WerkbankError("invalid", "OIDC needs both WERKBANK_OIDC_ISSUER and WERKBANK_OIDC_AUDIENCE");
}

export function readBlobSettings(env: Environment): BlobOptions {
  const given = read(blobSettings, env);
  const { WERKBANK_BLOB_MAX_MB: maxMb, WERKBANK_S3_ENDPOINT: endpoint, WERKBANK_S3_BUCKET: bucket } = given;
  const { WERKBANK_S3_PREFIX: prefix, WERKBANK_S3_REGION: region } = given;
  if (!endpoint && !bucket && !prefix && !region) return { maxMb };
  const accessKeyId = readSecret(env, "AWS_ACCESS_KEY_ID");
  const secretAccessKey = readSecret(env, "AWS_SECRET_ACCESS_KEY");
  if (!endpoint || !bucket || !accessKeyId || !secretAccessKey) {
    const needed = "WERKBANK_S3_ENDPOINT, WERKBANK_S3_BUCKET, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    throw new WerkbankError("invalid", `S3 needs all of ${needed}`);
  }
  const sessionToken = readSecret(env, "AWS_SESSION_TOKEN");
  return { maxMb, s3: { endpoint, bucket, prefix, region, accessKeyId, secretAccessKey, sessionToken } };
}

export function readServerSettings(env: Environment): ServerOptions {
  // Kubernetes gives every pod this variable, as an address, for a Service named werkbank.
  const isServiceLink = /^(tcp|udp|sctp):\/\//.test(env.WERKBANK_PORT ?? "");
  const settings = read(serverSettings, isServiceLink ? { ...env, WERKBANK_PORT: undefined } : env);
  return {
    ...readDatabaseSettings(env),
    host: settings.WERKBANK_HOST,
    port: settings.WERKBANK_PORT,
    graceSecs: settings.WERKBANK_GRACE_SECS,
    webhookHosts: settings.WERKBANK_WEBHOOK_HOSTS,
    publicUrl: settings.WERKBANK_PUBLIC_URL,
    eventRetentionDays: settings.WERKBANK_EVENT_RETENTION_DAYS,
    adminToken: readSecret(env, "WERKBANK_ADMIN_TOKEN"),
    runnerToken: readSecret(env, "WERKBANK_RUNNER_TOKEN"),
    oidc: oidcOf(settings),
    blobs: readBlobSettings(env),
    logger: settings.WERKBANK_LOG_LEVEL && pino({ level: settings.WERKBANK_LOG_LEVEL }),
  };
}
