import { hash as digest, randomBytes } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import type { Role } from "../contract/admin.js";
import { WerkbankError } from "../contract/errors.js";
import type { Database } from "../db/connection.js";
import { toNamedError } from "../db/errors.js";
import { tokens } from "../db/schema/tenants.js";
import type { Credential } from "./credential.js";

const trustMs = 2000;
const maxCached = 10_000;

interface Entry {
  credential: Promise<Credential>;
  /** On the monotonic clock, and counted from before the query, so that a slow reply never extends it. */
  trustedUntil: number;
}

interface TokenRow {
  id: string;
  name: string | null;
  role: Role;
  tenants: string[] | null;
  previews_only: boolean;
  revoked_at: string | null;
  expires_in_ms: number | null;
}

const caches = new WeakMap<Database, Map<string, Entry>>();

export const issuedTokenPattern = /^wbk_[\w-]{43}$/;

export function newToken(): string {
  return `wbk_${randomBytes(32).toString("base64url")}`;
}

/** 256 random bits cannot be guessed, so a quick hash with no salt is enough. */
export function hashToken(token: string): string {
  return digest("sha256", token);
}

export function forgetToken(db: Database, hash: string): void {
  caches.get(db)?.delete(hash);
}

async function lookUp(db: Database, hash: string): Promise<TokenRow> {
  const { id, name, role, tenants, previews_only, revoked_at, expires_at } = tokens;
  const expires_in_ms = sql<
    number | null
  >`1000 * (date_part('epoch', ${expires_at}) - date_part('epoch', clock_timestamp()))`;
  const [row] = await db.orm
    .select({ id, name, role, tenants, previews_only, revoked_at, expires_in_ms })
    .from(tokens)
    .where(eq(tokens.hash, hash))
    .catch((error: unknown) => {
      throw toNamedError(error);
    });
  if (!row) throw new WerkbankError("unauthorized", "the token is not known");
  if (row.revoked_at) throw new WerkbankError("unauthorized", "the token was revoked");
  if (row.expires_in_ms !== null && row.expires_in_ms <= 0) {
    throw new WerkbankError("unauthorized", "the token has expired");
  }
  return row;
}

function toCredential({ id, name, role, tenants, previews_only }: TokenRow): Credential {
  return { id: `token:${id}`, name: name ?? `token ${id}`, roles: [role], reach: tenants, previewsOnly: previews_only };
}

/** Calls that come within two seconds of each other share one query. Refusals are never kept. */
export function verifyIssuedToken(db: Database, hash: string): Promise<Credential> {
  const cache = caches.get(db) ?? new Map<string, Entry>();
  caches.set(db, cache);
  const askedAt = performance.now();
  const cached = cache.get(hash);
  if (cached && askedAt < cached.trustedUntil) return cached.credential;

  const entry: Entry = {
    trustedUntil: askedAt + trustMs,
    credential: lookUp(db, hash).then(
      (row) => {
        entry.trustedUntil = askedAt + Math.min(trustMs, row.expires_in_ms ?? trustMs);
        return toCredential(row);
      },
      (error: unknown) => {
        if (cache.get(hash) === entry) cache.delete(hash);
        throw error;
      },
    ),
  };
  // A Map keeps insertion order, so its first key is the one asked about longest ago.
  cache.delete(hash);
  const [oldest] = cache.keys();
  if (oldest !== undefined && cache.size >= maxCached) cache.delete(oldest);
  cache.set(hash, entry);
  return entry.credential;
}
