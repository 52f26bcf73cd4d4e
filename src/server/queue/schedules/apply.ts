import { sql } from "drizzle-orm";
import { z } from "zod";
import { admins } from "../../../contract/admin.js";
import { type AppliedChange, appliedChange } from "../../../contract/apply.js";
import type { ParsedInputOf } from "../../../contract/procedures.js";
import { oneTenant } from "../../access/allowed.js";
import { type Credential, holdsRole } from "../../access/credential.js";
import { type Call, isoTime, jsonParam, nowOf, selectValue } from "../../db/call.js";
import { asActor } from "../../events/record.js";
import { readJobs } from "./schedules.js";
import { readTiming } from "./slots.js";

const changes = z.array(appliedChange);

/** Stores all of the targets, schedules and deadlines in one statement, or none. */
export async function applyTargets(
  call: Call & { actor: Credential },
  input: ParsedInputOf<"targets.apply">,
): Promise<AppliedChange[]> {
  const tenant = await oneTenant(call, input.tenant);
  const now = await selectValue(call, z.string(), isoTime(nowOf(call)));
  // Thousands of schedules share a few timings.
  const timings = new Map<string, ReturnType<typeof readTiming>>();
  const schedules = input.schedules.map(({ name, cron, timezone, paused, jobs }, index) => {
    const key = JSON.stringify([cron, timezone]);
    const timing = timings.get(key) ?? readTiming({ cron, timezone }, now);
    timings.set(key, timing);
    return { name, ...timing, paused, jobs: readJobs(jobs, tenant, (nth) => ["schedules", index, "jobs", nth]) };
  });
  const apply = sql`werkbank.apply_targets(${tenant}::text, ${jsonParam(input.deadlines ?? null)}::jsonb,
    ${holdsRole(call.actor, admins)}::boolean, ${jsonParam(input.targets)}::jsonb, ${jsonParam(schedules)}::jsonb,
    ${input.prune ?? false}::boolean, ${input.dry_run ?? false}::boolean)`;
  return selectValue(call, changes, asActor(call, apply));
}
