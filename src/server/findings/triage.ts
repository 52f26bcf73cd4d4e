import { sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import { bySeverity } from "../../contract/findings.js";
import type { ParsedInputOf } from "../../contract/procedures.js";
import { excuses } from "../../contract/verdicts.js";
import { type Call, nowParam, selectEach, selectValue } from "../db/call.js";
import { asActor, eventStatement } from "../events/record.js";
import { mergedAs } from "./preview-triage-match.js";
import { reportedFinding, storedByPreview, triageInPreview, untriageInPreview } from "./preview-triage.js";
import { findingJson, locateFinding, noSuchFinding, recordRow } from "./tables.js";
import { keepTriages } from "./undo-log.js";
import { alertIfOpened, changedSince, checkVerdict, revokesColleague, timeOf, triageClauses } from "./verdict.js";

function wouldRevoke({ triage_version, triage_status, triaged_by }: FindingRecord): WerkbankError {
  return new WerkbankError(
    "conflict",
    `status: ${triaged_by} has triaged it as ${triage_status}, which a note with open would revoke. Add a comment instead, or, ` +
      `if you mean to revoke it, take it back or pass the triage version ${triage_version}`,
  );
}

function notReported(jobId: string, targetId: string): WerkbankError {
  const [job, target] = [jobId, targetId].map((name) => JSON.stringify(name));
  return new WerkbankError(
    "not_found",
    `job_id: no job ${job} is known that reported this finding on the target ${target}`,
  );
}

/** Gives a verdict on a finding as a job's list shows it. It goes to the target at once if the target has the same. */
async function triageInJob(call: Call, input: ParsedInputOf<"findings.triage">, jobId: string): Promise<FindingRecord> {
  const shown = await reportedFinding(call, input);
  if (!shown) throw notReported(jobId, input.target_id);
  const merged = shown.is_new ? await mergedAs(call, shown, storedByPreview(shown, jobId)) : undefined;
  const waiting = shown.is_new && !merged ? await triageInPreview(call, input, jobId, shown) : undefined;
  if (waiting) return waiting;

  const onTarget = { ...input, kind: shown.kind, fingerprint: merged ?? input.fingerprint, job_id: null };
  const { record } = await locateFinding(call, onTarget);
  if (excuses(input.status) && bySeverity(record, shown) < 0) {
    throw new WerkbankError(
      "conflict",
      `job_id: that job shows the finding as ${shown.severity}, but the target has it as ${record.severity}. Look at it there, and leave out the job`,
    );
  }
  // A preview knows nothing of the versions of a finding that came after it, and no verdict is lost where there is none.
  return triageFinding(
    call,
    merged && !record.triage_status ? { ...onTarget, triage_version: record.triage_version } : onTarget,
  );
}

export async function triageFinding(call: Call, input: ParsedInputOf<"findings.triage">): Promise<FindingRecord> {
  const { status, until = null, justification, triage_version = null } = input;
  checkVerdict(call, input);
  if (input.job_id) return triageInJob(call, input, input.job_id);
  const located = await locateFinding(call, input);
  const { tenant, target_id, fingerprint, kind, title } = located.record;
  // Whoever names the version has seen the verdict that they replace.
  const mayReplace =
    triage_version === null
      ? sql`not ${revokesColleague(call, input)}`
      : sql`f.triage_version = ${triage_version}::integer`;
  const chosen = sql`where f.tenant = ${tenant} and f.target_id = ${target_id} and f.fingerprint = ${fingerprint} and ${mayReplace}`;
  const data = { target_id, kind, title, status, until, justification: justification ?? undefined };
  const [row] = await selectEach(
    call,
    recordRow,
    sql`with clock as (select ${timeOf(call)} as at), ${triageClauses(call, located, input, sql`(select at from clock)`, chosen)}
      select ${findingJson(kind, sql.identifier(kind))} as record,
        ${eventStatement(call, { tenant, type: "finding.triaged", subject: fingerprint, data })} as event,
        ${alertIfOpened(call, [located], input)} as alert
      from ${sql.identifier(kind)}`,
  );
  if (row) return row.record;
  const { record } = await locateFinding(call, input);
  throw triage_version === null ? wouldRevoke(record) : changedSince(record);
}

export async function untriageFinding(call: Call, input: ParsedInputOf<"findings.untriage">): Promise<FindingRecord> {
  if (input.job_id) {
    const shown = await reportedFinding(call, input);
    const untriaged = await untriageInPreview(call, input, input.job_id, shown);
    if (untriaged) return untriaged;
    // The job's list shows the target's verdict wherever that covers what the job reported.
    if (shown?.triage_status) return untriageFinding(call, { ...input, kind: shown.kind, job_id: null });
    throw new WerkbankError(
      "not_found",
      "job_id: the finding has no verdict in that job. If the target has the finding by now, leave out the job",
    );
  }
  const located = await locateFinding(call, input);
  const { tenant, target_id, kind, fingerprint } = located.record;
  const untriage = sql`werkbank.untriage_finding(${tenant}::text, ${target_id}::text, ${kind}::text, ${fingerprint}::text,
    ${input.triage_version ?? null}::integer, ${call.actor.name}::text, ${nowParam(call)})`;
  const changed = sql`(select k.* from ${located.table} k, untriaged where answer = 'done' and k.triage_status is not null
    and k.tenant = ${tenant} and k.target_id = ${target_id} and k.fingerprint = ${fingerprint})`;
  const [{ answer } = {}] = await selectEach(
    call,
    z.object({ answer: z.enum(["done", "unknown", "changed"]) }),
    sql`with untriaged as materialized (select ${asActor(call, untriage)} as answer),
      undo as (${keepTriages(call, input.undo_id, located, changed)})
      select answer from untriaged`,
  );
  if (answer === "unknown") throw noSuchFinding(target_id);
  const { record } = await locateFinding(call, { ...input, kind });
  if (answer === "changed") throw changedSince(record);
  return record;
}

/** Adds to the finding's history, and changes nothing else. */
export async function commentOnFinding(call: Call, input: ParsedInputOf<"findings.comment">): Promise<FindingRecord> {
  const { table, record } = await locateFinding(call, input);
  const { tenant, target_id, kind, fingerprint, title } = record;
  // The lock keeps a target from being forgotten without this comment, which a later finding of the name would inherit.
  const [row] = await selectEach(
    call,
    recordRow,
    sql`with f as (
        select * from ${table} where tenant = ${tenant} and target_id = ${target_id} and fingerprint = ${fingerprint} for key share
      ), kept as (
        insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, actor, status, severity, note)
        select tenant, target_id, ${kind}::text, fingerprint, ${timeOf(call)}, 'commented', ${call.actor.name}::text, status, severity,
          ${input.text}::text
        from f
      )
      select ${findingJson(kind, sql`f`)} as record,
        ${eventStatement(call, { tenant, type: "finding.commented", subject: fingerprint, data: { target_id, kind, title } })} as event
      from f`,
  );
  if (!row) throw noSuchFinding(target_id);
  return row.record;
}

/** An upkeep task. Each batch commits, and a backlog is left to the next run. */
export async function expireTriages(call: Call): Promise<{ ended: number }> {
  let ended = 0;
  for (let batch = 0; batch < 10; batch++) {
    const count = await selectValue(call, z.number(), sql`werkbank.expire_triages(${nowParam(call)})`);
    ended += count;
    if (count < 1000) break;
  }
  return { ended };
}
