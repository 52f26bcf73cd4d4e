import { pino } from "pino";
import { z } from "zod";
import { WerkbankError } from "../contract/errors.js";
import { httpUrl } from "../contract/fields.js";
import { parse } from "../contract/parse.js";
import type { QueueOptions } from "../queue/create-queue.js";
import type { ServerOptions } from "./create-server.js";
import { type Environment, readSecret } from "./secret.js";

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
    WERKBANK_OIDC_ISSUER: httpUrl,
    WERKBANK_OIDC_AUDIENCE: z.string(),
    WERKBANK_OIDC_JWKS_URL: httpUrl,
  })
  .partial();

/** An empty variable counts as unset, as Compose files and unit files often leave them. */
function read<Schema extends z.ZodType>(schema: Schema, env: Environment): z.output<Schema> {
  return parse(
    schema,
    Object.fromEntries(Object.entries(env).map(([name, value]) => [name, value?.trim() || undefined])),
  );
}

export function readDatabaseSettings(env: Environment): QueueOptions {
  const databaseUrl = readSecret(env, "DATABASE_URL");
  if (!databaseUrl)
    throw new WerkbankError("invalid", "DATABASE_URL is required, such as postgres://user:password@host/database");
  const { WERKBANK_DB_POOL: poolSize, WERKBANK_DB_POOLER: pooler } = read(databaseSettings, env);
  return { databaseUrl, poolSize, pooler, listenUrl: readSecret(env, "WERKBANK_LISTEN_URL") };
}

function oidcOf(settings: z.output<typeof serverSettings>): ServerOptions["oidc"] {
  const { WERKBANK_OIDC_ISSUER: issuer, WERKBANK_OIDC_AUDIENCE: audience, WERKBANK_OIDC_JWKS_URL: jwksUrl } = settings;
  if (issuer && audience) return { issuer, audience, jwksUrl };
  if (!issuer && !audience && !jwksUrl) return undefined;
  throw new WerkbankError("invalid", "OIDC needs both WERKBANK_OIDC_ISSUER and WERKBANK_OIDC_AUDIENCE");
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
    adminToken: readSecret(env, "WERKBANK_ADMIN_TOKEN"),
    runnerToken: readSecret(env, "WERKBANK_RUNNER_TOKEN"),
    oidc: oidcOf(settings),
    logger: settings.WERKBANK_LOG_LEVEL && pino({ level: settings.WERKBANK_LOG_LEVEL }),
  };
}
