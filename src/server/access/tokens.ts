import { randomUUID } from "node:crypto";
import { and, eq, getTableColumns, isNull, or, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { type Call, selectValue } from "../db/call.js";
import { newestPage } from "../db/paging.js";
import { tokens } from "../db/schema/tenants.js";
import { assertTenantsExist, oneTenant } from "./allowed.js";
import { actingAs, type Credential } from "./credential.js";
import { hashToken, newToken } from "./issued.js";

const { hash: _, ...record } = getTableColumns(tokens);

export async function createToken(
  call: Call,
  input: ParsedInputOf<"tokens.create">,
): Promise<OutputOf<"tokens.create">> {
  const tenants = input.tenants === "*" ? null : [...new Set(input.tenants)].sort();
  await assertTenantsExist(call, tenants ?? []);
  // By the database's clock, which is the one that ends the token.
  const isPast = sql`${input.expires_at}::text::timestamptz <= clock_timestamp()`;
  if (input.expires_at && (await selectValue(call, z.boolean(), isPast))) {
    throw new WerkbankError("invalid", "expires_at: must lie in the future");
  }
  const targets = input.targets && [...new Set(input.targets)].sort();
  const id = randomUUID();
  const token = newToken();
  await call.db.orm
    .insert(tokens)
    .values({ ...input, id, hash: hashToken(token), tenants, targets, previews_only: input.previews_only ?? false })
    .returning({ acting: actingAs(call) });
  return { id, token };
}

/** An unknown id is an error, so that a typing slip never passes for a revocation. A repeat answers false. */
export async function revokeToken(
  call: Call,
  { id }: ParsedInputOf<"tokens.revoke">,
): Promise<OutputOf<"tokens.revoke">> {
  const [token] = await call.db.orm.select({ hash: tokens.hash }).from(tokens).where(eq(tokens.id, id));
  // The id is not repeated: it may be a token pasted by mistake.
  if (!token) throw new WerkbankError("not_found", "id: no token has this id");
  const changed = await call.db.orm
    .update(tokens)
    .set({ revoked_at: sql`clock_timestamp()` })
    .where(and(eq(tokens.id, id), isNull(tokens.revoked_at)))
    .returning({ acting: actingAs(call) });
  call.db.recent.tokens.delete(token.hash);
  return { revoked: changed.length > 0 };
}

/** With `tenant`, the tokens that cover it. */
export async function listTokens(call: Call, input: ParsedInputOf<"tokens.list">): Promise<OutputOf<"tokens.list">> {
  const tenant = input.tenant == null ? undefined : await oneTenant(call, input.tenant);
  const covering = tenant ? or(isNull(tokens.tenants), sql`${tenant} = any(${tokens.tenants})`) : undefined;
  const listing = { time: tokens.created_at, name: tokens.id, where: covering };
  const page = await newestPage(input, listing, (key) => call.db.orm.select({ item: record, key }).from(tokens));
  return { ...page, items: page.items.map((token) => ({ ...token, tenants: token.tenants ?? "*" })) };
}

export async function whoami({ actor }: { actor: Credential }): Promise<OutputOf<"tokens.whoami">> {
  return {
    name: actor.name,
    roles: [...actor.roles],
    tenants: actor.allowedTenants ? [...actor.allowedTenants] : "*",
    ...(actor.previewsOnly && { previews_only: true }),
    ...(actor.targets && { targets: [...actor.targets] }),
  };
}
