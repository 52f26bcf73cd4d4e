import { type SQL, sql } from "drizzle-orm";
import { operators, type Role } from "../../contract/admin.js";
import { WerkbankError } from "../../contract/errors.js";
import type { Actor, AllowedTenants, Caller } from "../db/call.js";
import { isOpenToTargets } from "./targets.js";

/** An actor who has signed in. */
export interface Credential extends Actor {
  roles: readonly Role[];
  allowedTenants: AllowedTenants;
}

export function holdsRole(credential: Credential, roles: readonly Role[]): boolean {
  return credential.roles.some((role) => roles.includes(role));
}

/** Every procedure and route passes here, under its name in `what`. */
export function authorise(credential: Credential, roles: readonly Role[], what: string): void {
  if (!holdsRole(credential, roles))
    throw new WerkbankError("forbidden", `${what} needs the role ${roles.join(" or ")}`);
  if (credential.targets && !isOpenToTargets(what))
    throw new WerkbankError("forbidden", `${what} needs a credential that is not limited to targets`);
}

/** Whether the caller submits with a submitter's limits. Roles add up, so one who is also an operator has none. */
export function isSubmitter({ actor: { roles = [] } }: Caller): boolean {
  return roles.includes("submitter") && !roles.includes("operator") && !roles.includes("admin");
}

/** Files can hold secrets, so a job's are for operators and for the credential that submitted it. */
export function mayReadFiles({ actor: { id, roles } }: Caller, submittedBy?: string | null): boolean {
  return !roles || submittedBy === id || operators.some((role) => roles.includes(role));
}

/** Refuses a job or an import that would change its target, if the credential is for previews only. */
export function assertPreviewIfRequired(
  { actor }: Caller,
  isPreview: boolean | null | undefined,
  field: string = "preview",
): void {
  if (actor.previewsOnly && !isPreview) {
    throw new WerkbankError("forbidden", `${field}: must be true, since the credential is for previews only`);
  }
}

/**
 * A condition that is always true, and names the caller as the actor of the events that its transaction records.
 * Triggers fire when their statement ends, so it may stand in the WHERE or the RETURNING of the write that fires them.
 */
export function actingAs({ actor: { id, name } }: Caller): SQL<boolean> {
  return sql`(set_config('werkbank.actor', ${JSON.stringify({ id, name })}::text, true) is not null)`;
}
