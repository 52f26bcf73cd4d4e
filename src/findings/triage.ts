import { sql } from "drizzle-orm";
import { WerkbankError } from "../contract/errors.js";
import type { ParsedInputOf } from "../contract/procedures.js";
import type { FindingRecord } from "../contract/finding-records.js";
import { type Call, nowParam, selectRows } from "../db/call.js";
import { oneTenant } from "../tenants/reach.js";
import { storedFingerprint } from "./merge.js";
import { findingJson, tablesOf } from "./tables.js";

/** Without a `kind`, a DAST finding is meant only if no other finding has the fingerprint. */
export async function triageFinding(call: Call, input: ParsedInputOf<"findings.triage">): Promise<FindingRecord> {
  const tenant = await oneTenant(call, input.tenant);
  for (const { kind, table } of tablesOf(input.kind)) {
    const [row] = await selectRows<{ finding: FindingRecord }>(
      call,
      sql`update ${table} f
        set status = ${input.status}, note = ${input.note ?? null}, triaged_by = ${call.actor.name},
          triaged_at = coalesce(${nowParam(call)}, clock_timestamp())
        where tenant = ${tenant} and target_id = ${input.target_id} and fingerprint = ${storedFingerprint(input.fingerprint)}
        returning ${findingJson(kind)} as finding`,
    );
    if (row) return row.finding;
  }
  throw new WerkbankError("not_found", `fingerprint: target ${JSON.stringify(input.target_id)} has no such finding`);
}
