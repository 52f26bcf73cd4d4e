import { eq } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { errorCode, WerkbankError } from "../../contract/errors.js";
import type { Database } from "../db/connection.js";
import { firstIssuer, tokens } from "../db/schema/tenants.js";
import type { Credential } from "./credential.js";
import { hashToken, issuedTokenPattern, verifyIssuedToken } from "./issued.js";
import type { OidcOptions } from "./oidc-options.js";
import { createJwtVerifier } from "./oidc.js";

export interface AuthenticatorOptions {
  db: Database;
  /** Anyone can send made-up tokens, so the look-up of one that has never been accepted here uses this, which may wait. */
  newTokenDb?: Database;
  adminToken?: string;
  runnerToken?: string;
  oidc?: OidcOptions | OidcOptions[];
}

export interface Authenticator {
  authenticate: (authorizationHeader: string | undefined) => Promise<Credential>;
  /** False while there is no static runner token, no issuer, and no runner token was ever issued. */
  runnersCanSignIn(): Promise<boolean>;
}

function staticCredential(role: "admin" | "runner", token?: string): [hash: string, Credential][] {
  return token ? [[hashToken(token), { id: `static:${role}`, name: role, roles: [role], allowedTenants: null }]] : [];
}

function bearerOf(header: string | undefined): string {
  if (!header) throw new WerkbankError("unauthorized", "no credential: send Authorization: Bearer <token>");
  const token = /^bearer +(\S.*)$/i.exec(header.trim())?.[1];
  if (!token) throw new WerkbankError("unauthorized", "the Authorization header must be Bearer <token>");
  return token;
}

/** The issuer that this database has recorded as the first, which is `listedFirst` if it has none yet. */
async function recordedFirstIssuer(db: Database, listedFirst: string): Promise<string> {
  const [recorded] = await db.orm.select().from(firstIssuer);
  if (recorded) return recorded.issuer;
  await db.orm.insert(firstIssuer).values({ issuer: listedFirst }).onConflictDoNothing();
  return recordedFirstIssuer(db, listedFirst);
}

export function createAuthenticator(options: AuthenticatorOptions): Authenticator {
  const { db, newTokenDb = db, adminToken, runnerToken, oidc } = options;
  if (adminToken && adminToken === runnerToken) {
    throw new WerkbankError("invalid", "the admin token and the runner token must differ");
  }
  // Only hashes are compared, so the time that a comparison takes says nothing of a token.
  const statics = new Map([...staticCredential("admin", adminToken), ...staticCredential("runner", runnerToken)]);
  const issuers = [oidc ?? []].flat();
  const verifyJwt =
    issuers.length > 0 ? createJwtVerifier(issuers, (first) => recordedFirstIssuer(db, first)) : undefined;
  // Tokens are never deleted, so once this is true it stays so.
  let runnersKnown = Boolean(runnerToken || verifyJwt);
  /** The hashes of tokens that were good when last looked up. This decides only who waits, never who is let in. */
  const accepted = new LRUCache<string, true>({ max: 100_000 });

  return {
    async authenticate(header) {
      const token = bearerOf(header);
      const hash = hashToken(token);
      const fixed = statics.get(hash);
      if (fixed) return fixed;
      const wasAccepted = accepted.get(hash);
      if (!wasAccepted && !issuedTokenPattern.test(token)) {
        if (verifyJwt && token.split(".").length === 3) return verifyJwt(token);
        throw new WerkbankError("unauthorized", "the token is not known");
      }
      try {
        const credential = await verifyIssuedToken(wasAccepted ? db : newTokenDb, hash);
        if (!wasAccepted) accepted.set(hash, true);
        return credential;
      } catch (error) {
        if (errorCode(error) === "unauthorized") accepted.delete(hash);
        throw error;
      }
    },

    async runnersCanSignIn() {
      return (runnersKnown ||= (await newTokenDb.orm.$count(tokens, eq(tokens.role, "runner"))) > 0);
    },
  };
}
