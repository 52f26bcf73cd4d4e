import { type SQL, sql, type SQLWrapper } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import type { FindingKind } from "../../contract/findings.js";
import { oneTenant } from "../access/allowed.js";
import { type Call, isoTime, selectValue, stored } from "../db/call.js";
import { dastFindings, findings } from "../db/schema/findings.js";
import { dueAt } from "./deadlines.js";
import { storedFingerprint } from "./merge.js";
import { ownerOf } from "./owners.js";

const tables = [
  { kind: "finding", table: findings },
  { kind: "dast", table: dastFindings },
] as const;

export type KindTable = (typeof tables)[number];

/** The table of one kind of finding, or both. */
export function tablesOf(kind: FindingKind | null | undefined): KindTable[] {
  return tables.filter((entry) => entry.kind === (kind ?? entry.kind));
}

export const tableOf = (kind: FindingKind): KindTable["table"] => (kind === "dast" ? dastFindings : findings);

/** The columns of a triage that findings and `preview_triages` share, but for its version. */
export const triageColumns = [
  "triage_status",
  "triage_severity",
  "justification",
  "note",
  "triaged_by",
  "triaged_at",
  "triage_until",
];

/** The row as jsonb, with the API's form of the times in these columns. */
export function rowJson(row: SQLWrapper, ...times: string[]): SQL {
  const pairs = times.map((name) => sql`${sql.raw(`'${name}'`)}, ${isoTime(sql`${row}.${sql.identifier(name)}`)}`);
  return sql`(to_jsonb(${row}) || jsonb_build_object(${sql.join(pairs, sql`, `)}))`;
}

/** Whether the finding in `row` is in a package, as `triage_covers` asks. */
export function isInPackage(kind: FindingKind, row: SQLWrapper): SQL {
  return kind === "finding" ? sql`${row}.component is not null` : sql`false`;
}

/** The sightings of the finding in `row`, whose sources report it now, for a query to select from. */
export function sightingsOf(kind: FindingKind, row: SQLWrapper): SQL {
  return sql`werkbank.sightings s where (s.tenant, s.target_id, s.kind, s.fingerprint)
    = (${row}.tenant, ${row}.target_id, ${kind}::text, ${row}.fingerprint) and s.status is not null`;
}

/** A `FindingRecord` for a row of that kind's table. */
export function findingJson(kind: FindingKind, row: SQLWrapper): SQL {
  const sources = sql`array(
    select jsonb_build_object('scope', s.scope, 'scanner', s.scanner, 'severity', s.severity, 'status', s.status)
      || jsonb_strip_nulls(jsonb_build_object('analysis_state', s.analysis_state))
    from ${sightingsOf(kind, row)} order by s.scope, s.source)`;
  const locations = kind === "finding" ? sql`, 'locations', coalesce(${row}.locations, '[]')` : sql``;
  return sql`(${rowJson(row, "first_seen_at", "last_seen_at", "triaged_at", "triage_until", "fixed_at", "unconfirmed_at")} - '{scan_status, fails_gate, reopened_at, overdue_announced}'::text[]
    || jsonb_build_object('kind', ${kind}::text, 'owner', ${ownerOf(row)}, 'due_at', ${isoTime(dueAt(row))}, 'sources', ${sources} ${locations}))`;
}

export const recordRow = z.object({ record: stored<FindingRecord>() });

export function noSuchFinding(targetId: string): WerkbankError {
  return new WerkbankError("not_found", `fingerprint: target ${JSON.stringify(targetId)} has no such finding`);
}

interface FindingRef {
  tenant?: string | null;
  target_id: string;
  fingerprint: string;
  kind?: FindingKind | null;
}

const foundRecord = stored<FindingRecord>().nullable();

/** The finding that an input names. Without a `kind`, a DAST finding is meant only if no other has the fingerprint. */
export async function locateFinding(call: Call, ref: FindingRef): Promise<KindTable & { record: FindingRecord }> {
  const tenant = await oneTenant(call, ref.tenant);
  for (const entry of tablesOf(ref.kind)) {
    const query = sql`select ${findingJson(entry.kind, sql`f`)} from ${entry.table} f
      where f.tenant = ${tenant} and f.target_id = ${ref.target_id} and f.fingerprint = ${storedFingerprint(ref.fingerprint)}`;
    const record = await selectValue(call, foundRecord, query);
    if (record) return { ...entry, record };
  }
  throw noSuchFinding(ref.target_id);
}
