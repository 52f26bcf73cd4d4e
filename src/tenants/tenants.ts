import { and, eq, getTableColumns } from "drizzle-orm";
import type { TenantRecord } from "../contract/admin.js";
import { WerkbankError } from "../contract/errors.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { type Call, withinReach } from "../db/call.js";
import { newestPage } from "../db/newest.js";
import { tenants } from "../db/schema/tenants.js";
import { actingAs } from "../events/record.js";
import { assertCovered, someTenants } from "./reach.js";

const record = getTableColumns(tenants);

export async function createTenant(call: Call, input: ParsedInputOf<"tenants.create">): Promise<TenantRecord> {
  assertCovered(call.reach, input.tenant);
  const [row] = await call.db.orm
    .insert(tenants)
    .values(input)
    .onConflictDoNothing()
    .returning({ ...record, acting: actingAs(call) });
  if (!row) throw new WerkbankError("conflict", `tenant: "${input.tenant}" already exists`);
  const { acting: _, ...created } = row;
  return created;
}

/** A trigger wakes the waiting runners, since a resumed tenant or a raised limit may free jobs. */
export async function updateTenant(call: Call, input: ParsedInputOf<"tenants.update">): Promise<TenantRecord> {
  assertCovered(call.reach, input.tenant);
  const [updated] = await call.db.orm
    .update(tenants)
    .set(input)
    .where(and(eq(tenants.tenant, input.tenant), actingAs(call)))
    .returning();
  if (!updated) throw new WerkbankError("not_found", `tenant: "${input.tenant}" does not exist`);
  return updated;
}

export async function listTenants(call: Call, input: ParsedInputOf<"tenants.list">): Promise<OutputOf<"tenants.list">> {
  const reached = withinReach(tenants.tenant, await someTenants(call, input.tenant));
  const listing = { time: tenants.created_at, name: tenants.tenant, where: reached };
  return newestPage(input, listing, ({ key, where, order, limit }) =>
    call.db.orm
      .select({ item: record, key })
      .from(tenants)
      .where(where)
      .orderBy(...order)
      .limit(limit),
  );
}
