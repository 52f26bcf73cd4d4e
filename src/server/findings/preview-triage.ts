// Verdicts on what only a preview has. They are kept apart from the target's findings and from the preview's job, until
// a scan of the target reports the same. `preview-triage-match.ts` recognises that.
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import { excuses } from "../../contract/verdicts.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { oneTenant, someTenants } from "../access/allowed.js";
import { allOf, type Call, inTenants, selectEach, selectValue, stored } from "../db/call.js";
import { cursorText, pageSize, readCursor, selectPage } from "../db/paging.js";
import { eventStatement } from "../events/record.js";
import { listFindings } from "./list.js";
import { storedFingerprint } from "./merge.js";
import { ofChosenTargets } from "./owners.js";
import { findingJson, recordRow, tablesOf } from "./tables.js";
import { keepDeletedInPreview, keepReplacedInPreview } from "./undo-log.js";
import { changedSince, timeOf } from "./verdict.js";

type Ref = ParsedInputOf<"findings.untriage">;

/** The row `t` of `preview_triages` as a `FindingRecord`, with `changes` made to it. */
function recordJson(changes: SQL = sql`'{}'`): SQL {
  const ofEachKind = tablesOf(null).map(
    ({ kind, table }) => sql`when ${kind} then (
      select ${findingJson(kind, sql`f`)} from jsonb_populate_record(null::${table},
        '{"aliases": []}' || t.finding || werkbank.exploits_of_result(t.finding) || to_jsonb(t)
        || jsonb_build_object('status', t.triage_status, 'first_job_id', t.job_id, 'last_job_id', t.job_id) || ${changes}::jsonb) f)`,
  );
  return sql`case t.kind ${sql.join(ofEachKind, sql` `)} end`;
}

/** The finding as the job's list shows it. Undefined if the job did not report it, or retention has removed the job. */
export async function reportedFinding(call: Call, ref: Ref): Promise<FindingRecord | undefined> {
  const { target_id, job_id, fingerprint, kind } = ref;
  const tenant = await oneTenant(call, ref.tenant);
  const { items } = await listFindings(call, { tenant, target_id, job_id, fingerprint, kind });
  return items.find((item) => item.kind === "finding") ?? items[0];
}

/** A query for the `finding` that a preview stored, from the attempt that its list shows. It has no row for another job. */
export function storedByPreview({ tenant, kind, fingerprint, severity }: FindingRecord, jobId: string): SQL {
  return sql`select p.finding from werkbank.reported_findings r cross join lateral (
      select finding from werkbank.preview_findings p
      where (p.tenant, p.job_id, p.attempt, p.kind, p.fingerprint) = (r.tenant, r.job_id, r.attempt, r.kind, ${fingerprint}::text) offset 0) p
    where r.tenant = ${tenant} and r.job_id = ${jobId} and r.kind = ${kind} and p.finding ->> 'severity' = ${severity}
    order by coalesce(p.finding ->> 'status', 'open') <> 'open', r.attempt desc limit 1`;
}

/** Gives a verdict on `shown`, which is new in this job. Undefined if the job is no preview, so that the target has it. */
export async function triageInPreview(
  call: Call,
  input: ParsedInputOf<"findings.triage">,
  jobId: string,
  shown: FindingRecord,
): Promise<FindingRecord | undefined> {
  const { status, note = null, until = null, justification, triage_version = null } = input;
  const { tenant, target_id, kind, fingerprint, title, scope, severity } = shown;
  const seen = storedByPreview(shown, jobId);
  if (!(await selectValue(call, z.boolean(), sql`exists(${seen})`))) return undefined;
  if (!excuses(status)) {
    throw new WerkbankError(
      "invalid",
      "status: must be accepted_risk, false_positive or suppressed for what only a preview has",
    );
  }
  if (triage_version !== null && triage_version !== shown.triage_version) throw changedSince(shown);

  const data = { target_id, kind, title, status, until, justification: justification ?? undefined, job_id: jobId };
  // With a new version, a scan that is being matched starts again, and the next one is not taken for a repeat.
  const [row] = await selectEach(
    call,
    recordRow,
    sql`with t as (
        insert into werkbank.preview_triages as old (tenant, target_id, kind, id, fingerprint, job_id, scope, finding, triage_status,
          triage_severity, justification, note, triaged_by, triaged_at, triage_until, triage_version)
        select ${tenant}::text, ${target_id}::text, ${kind}::text, werkbank.preview_triage_id(finding), ${fingerprint}::text, ${jobId}::text,
          ${scope}::text, finding, ${status}::text, ${severity}::text, ${justification ?? null}::text, ${note}::text,
          ${call.actor.name}::text, ${timeOf(call)}, ${until}::text::timestamptz, ${shown.triage_version + 1}::integer
        from (${seen}) seen, werkbank.change_target_version(${tenant}::text, ${target_id}::text)
        on conflict on constraint preview_triages_pkey do update
        set (fingerprint, job_id, scope, finding, triage_status, triage_severity, justification, note, triaged_by, triaged_at, triage_until)
            = (excluded.fingerprint, excluded.job_id, excluded.scope, excluded.finding, excluded.triage_status, excluded.triage_severity,
              excluded.justification, excluded.note, excluded.triaged_by, excluded.triaged_at, excluded.triage_until),
          triage_version = old.triage_version + 1
        where old.triage_version = coalesce(${triage_version}::integer, old.triage_version)
          or old.triage_severity <> excluded.triage_severity
        returning *
      ), undo as (${keepReplacedInPreview(call, input.undo_id)})
      select ${recordJson()} as record, ${eventStatement(call, { tenant, type: "finding.triaged", subject: fingerprint, data })} as event
      from t`,
  );
  if (!row) throw changedSince((await reportedFinding(call, input)) ?? shown);
  return row.record;
}

const waitingTriage = recordRow.extend({ id: z.string() });

/** Takes back the verdict that was given on this preview, or that it shows. Undefined if none is waiting. */
export async function untriageInPreview(
  call: Call,
  ref: Ref,
  jobId: string,
  shown: FindingRecord | undefined,
): Promise<FindingRecord | undefined> {
  const tenant = await oneTenant(call, ref.tenant);
  const ofTarget = sql`t.tenant = ${tenant} and t.target_id = ${ref.target_id}`;
  const shownId = shown
    ? sql`(select werkbank.preview_triage_id(finding) from (${storedByPreview(shown, jobId)}) seen)`
    : sql`null`;
  const [waiting] = await selectEach(
    call,
    waitingTriage,
    sql`select t.id, ${recordJson()} as record from werkbank.preview_triages t
      where ${allOf(ofTarget, ref.kind && sql`t.kind = ${ref.kind}`)}
        and (t.id = ${shownId} or t.job_id = ${jobId} and t.fingerprint = ${storedFingerprint(ref.fingerprint)})
      order by t.kind desc limit 1`,
  );
  if (!waiting) return undefined;
  const { target_id, kind, fingerprint, title, triage_version } = waiting.record;
  if ((ref.triage_version ?? triage_version) !== triage_version) throw changedSince(waiting.record);

  const untriaged = sql`'{"status": "open", "triage_status": null, "triage_severity": null, "justification": null, "note": null,
    "triaged_by": null, "triaged_at": null, "triage_until": null, "triage_version": 0}'`;
  const data = { target_id, kind, title, status: "open", job_id: jobId };
  const [row] = await selectEach(
    call,
    recordRow,
    sql`with t as (
        delete from werkbank.preview_triages t
        where ${ofTarget} and t.kind = ${kind} and t.id = ${waiting.id} and t.triage_version = ${triage_version}::integer returning *
      ), undo as (${keepDeletedInPreview(call, ref.undo_id)})
      select ${recordJson(untriaged)} as record,
        ${eventStatement(call, { tenant, type: "finding.untriaged", subject: fingerprint, data })} as event
      from t`,
  );
  if (!row)
    throw new WerkbankError("conflict", "job_id: the verdict has just changed or moved to the target; look again");
  return row.record;
}

/** The verdicts that still wait, by tenant and target. */
export async function listPreviewTriages(
  call: Call,
  input: ParsedInputOf<"findings.previewTriages">,
): Promise<OutputOf<"findings.previewTriages">> {
  const tenants = await someTenants(call, input.tenant);
  const [tenant, target, kind, id] = readCursor(input, z.tuple([cursorText, cursorText, cursorText, cursorText])) ?? [
    "",
    "",
    "",
    "",
  ];
  const key = sql`t.tenant, t.target_id, t.kind, t.id`;
  const size = pageSize(input);
  const conditions = allOf(
    inTenants(sql`t.tenant`, tenants),
    ofChosenTargets(call, sql`t`, input),
    sql`(${key}) > (${tenant}::text, ${target}::text, ${kind}::text, ${id}::text)`,
  );
  return selectPage(
    call,
    stored<FindingRecord>(),
    sql`select ${recordJson()} as item, json_build_array(${key}) as key
      from (select * from werkbank.preview_triages t where ${conditions} order by ${key} limit ${size + 1}::integer) t`,
    size,
  );
}
