import { sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { type Call, type AllowedTenants, inTenants, selectValue } from "../db/call.js";

export function covers(allowedTenants: AllowedTenants, tenant: string): boolean {
  return allowedTenants === null || allowedTenants.includes(tenant);
}

/** Refuses a tenant outside the credential, in the same words whether or not it exists. */
export function assertCovered(allowedTenants: AllowedTenants, tenant: string): void {
  if (!covers(allowedTenants, tenant))
    throw new WerkbankError("forbidden", `tenant: the credential does not cover "${tenant}"`);
}

const tenantNames = z.array(z.string());

export async function assertTenantsExist(call: Call, names: Iterable<string>): Promise<void> {
  const known = call.db.recent.tenants;
  const unseen = [...new Set(names)].filter((tenant) => !known.get(tenant));
  if (unseen.length === 0) return;
  const askedAt = performance.now();
  const existing = sql`array(select tenant from werkbank.tenants where ${inTenants(sql`tenant`, unseen)})`;
  const found = new Set(await selectValue(call, tenantNames, existing));
  // What a caller's transaction sees may yet be rolled back.
  if (!call.tx) for (const tenant of found) known.set(tenant, true, { start: askedAt });
  const missing = unseen.find((tenant) => !found.has(tenant));
  if (missing !== undefined) throw new WerkbankError("not_found", `tenant: "${missing}" does not exist`);
}

/** The tenant that an input names, or else the only one of the credential. It may not exist. */
export function chooseTenant(allowedTenants: AllowedTenants, named: string | null | undefined): string {
  const tenant = named ?? (allowedTenants?.length === 1 ? allowedTenants[0] : undefined);
  if (tenant === undefined) {
    throw new WerkbankError("invalid", "tenant: is required unless the credential names exactly one");
  }
  assertCovered(allowedTenants, tenant);
  return tenant;
}

/** For a call about one tenant. */
export async function oneTenant(call: Call, named: string | null | undefined): Promise<string> {
  const tenant = chooseTenant(call.allowedTenants, named);
  await assertTenantsExist(call, [tenant]);
  return tenant;
}

/** For a lease, list or count: the named tenant, or else all that the credential covers. */
export async function someTenants(call: Call, named: string | null | undefined): Promise<AllowedTenants> {
  return named == null ? call.allowedTenants : [await oneTenant(call, named)];
}
