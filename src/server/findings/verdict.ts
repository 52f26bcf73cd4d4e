// The parts of a statement that gives a verdict, which a triage of one finding and a triage by filter share.
import { type SQL, sql } from "drizzle-orm";
import { WerkbankError } from "../../contract/errors.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import type { FindingKind } from "../../contract/findings.js";
import { excuses } from "../../contract/verdicts.js";
import type { ParsedInputOf } from "../../contract/procedures.js";
import { type Call, nowParam } from "../db/call.js";
import { asActor } from "../events/record.js";
import type { KindTable } from "./tables.js";
import { keepTriages } from "./undo-log.js";

export type Verdict = Pick<ParsedInputOf<"findings.triage">, "status" | "note" | "until" | "justification" | "undo_id">;

export const timeOf = (call: Call): SQL => sql`coalesce(${nowParam(call)}, clock_timestamp())`;

export function checkVerdict(call: Call, verdict: Verdict): void {
  if (verdict.until != null && new Date(verdict.until) <= (call.now ?? new Date())) {
    throw new WerkbankError("invalid", "until: must lie in the future");
  }
  if (verdict.justification && !excuses(verdict.status)) {
    throw new WerkbankError(
      "invalid",
      `justification: says why a flaw does no harm, so it does not fit ${verdict.status}`,
    );
  }
}

export function changedSince({ triage_version, triage_status, triaged_by, severity }: FindingRecord): WerkbankError {
  const now = triage_status
    ? `${triaged_by} has triaged it as ${triage_status}`
    : `it is ${severity} and has no triage`;
  return new WerkbankError("conflict", `triage_version: the finding is at version ${triage_version}, in which ${now}`);
}

/** Whether this triage is only a note, and would take the place of someone else's verdict on the row `f`. */
export function revokesColleague(call: Call, { status, note }: Verdict): SQL {
  return status === "open" && note
    ? sql`(f.triage_status <> 'open' and f.triaged_by <> ${call.actor.name}) is true`
    : sql`false`;
}

/** Assignments for an UPDATE that gives the row `f` this status. */
export function fixedColumns(status: SQL, at: SQL): SQL {
  return sql`fixed_at = case when ${status} <> 'fixed' then null when f.status = 'fixed' then f.fixed_at else ${at} end,
    fixed_by_job_id = case when ${status} = 'fixed' then f.fixed_by_job_id end`;
}

/** A part of a WITH clause, which writes the history of the rows in the part that is named after the kind. */
export function historyClause(call: Call, kind: FindingKind, entry: { at?: SQL; note?: SQL; reason?: "undone" }): SQL {
  const { at = timeOf(call), note = sql`note`, reason = null } = entry;
  return sql`${sql.identifier(`${kind}_history`)} as (
    insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, reason, actor, status, severity, note, until, justification)
    select tenant, target_id, ${kind}::text, fingerprint, ${at}, case when triage_status is null then 'triage_ended' else 'triaged' end,
      ${reason}::text, ${call.actor.name}::text, coalesce(triage_status, status), severity, ${note}, triage_until, justification
    from ${sql.identifier(kind)})`;
}

/**
 * Parts of a WITH clause, which triage the findings `f` that `chosen` selects and write their history.
 * The first is named after the kind, and holds the changed rows.
 */
export function triageClauses(call: Call, entry: KindTable, verdict: Verdict, at: SQL, chosen: SQL): SQL {
  const { kind, table } = entry;
  const status = sql`werkbank.finding_status(f.scan_status, ${verdict.status}::text)`;
  const scopes = sql`werkbank.reporting_scopes(f.tenant, f.target_id, ${kind}::text, f.fingerprint)`;
  return sql`${sql.identifier(kind)} as (
      update ${table} f
      set triage_status = ${verdict.status}, note = ${verdict.note ?? null}, triaged_by = ${call.actor.name}, triaged_at = ${at},
        triage_until = ${verdict.until ?? null}::text::timestamptz, triage_version = f.triage_version + 1, status = ${status},
        triage_severity = f.severity, justification = ${verdict.justification ?? null},
        triage_scopes = ${scopes},
        ${fixedColumns(status, at)}
      ${chosen} returning f.*
    ), ${historyClause(call, kind, { at })}, ${sql.identifier(`${kind}_undo`)} as (${keepTriages(call, verdict.undo_id, entry, sql`${sql.identifier(kind)}`)})`;
}

/** An expression for a statement with `triageClauses`. It alerts to the findings that a triage as `open` has opened. */
export function alertIfOpened(call: Call, entries: KindTable[], { status }: Verdict): SQL {
  if (status !== "open") return sql`null`;
  // The table still shows each finding as it was before the statement.
  const opened = entries.map(
    ({ kind, table }) => sql`select f.tenant, f.target_id, ${kind}::text as kind, f.fingerprint, f.title, f.severity
      from ${sql.identifier(kind)} f
      where f.status = 'open' and (select was.status <> 'open' from ${table} was
        where (was.tenant, was.target_id, was.fingerprint) = (f.tenant, f.target_id, f.fingerprint))`,
  );
  return asActor(
    call,
    sql`select count(werkbank.record_findings_event(tenant, 'findings.found', null, target_id, findings)::text) from (
      select tenant, target_id, jsonb_agg(to_jsonb(opened) - '{tenant, target_id}'::text[] || '{"reason": "taken_back"}') as findings
      from (${sql.join(opened, sql` union all `)}) opened group by tenant, target_id) targets`,
  );
}
