import { sql } from "drizzle-orm";
import { isFinal } from "../contract/job.js";
import { limits } from "../contract/limits.js";
import type { JobRef } from "../contract/lists.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import type { AttemptRecord } from "../contract/records.js";
import { type Call, isoTime, selectFromViews, selectJson } from "../db/call.js";
import { oneTenant } from "../tenants/reach.js";
import type { QueueCall } from "./context.js";
import { jobRecordJson, type JobRecordRow, toJobRecord, unknownJob } from "./job-record.js";

/** A job may have a million attempts, so its history is only the newest page of them. */
export async function getJob(call: Call, { tenant: named, job_id }: JobRef): Promise<OutputOf<"jobs.get">> {
  const tenant = await oneTenant(call, named);
  const found = await selectJson<{ record: JobRecordRow; history: AttemptRecord[] } | null>(
    call,
    sql`select json_build_object('record', ${jobRecordJson}, 'history', (
      select coalesce(json_agg(entry order by attempt), '[]') from (
        select tenant, job_id, attempt, runner_id, ${isoTime(sql`started_at`)} as started_at,
          ${isoTime(sql`finished_at`)} as finished_at, outcome, error
        from (
          select *, sum(coalesce(octet_length(error), 0)) over (order by attempt desc) as error_bytes
          from werkbank.job_attempts where tenant = j.tenant and job_id = j.id
          order by attempt desc limit ${limits.pageItems}::integer
        ) newest where error_bytes <= ${limits.pageBytes}::integer
      ) entry))
    from werkbank.jobs j where j.tenant = ${tenant} and j.id = ${job_id}`,
  );
  if (!found) throw unknownJob(tenant, job_id);
  return { ...toJobRecord(found.record), history: found.history };
}

/** The job's record as soon as it is final, or as it stands when the time is up. A transaction does not wait. */
export async function waitForJob(call: QueueCall, input: ParsedInputOf<"jobs.wait">): Promise<OutputOf<"jobs.wait">> {
  const record = await getJob(call, input);
  const waitMs = (input.wait_secs ?? 30) * 1000;
  if (isFinal(record.status) || waitMs === 0 || call.tx) return record;
  await call.queue.endings.wait(record.job.tenant, record.job.id, waitMs, call.signal);
  return getJob(call, input);
}

type Explanation = OutputOf<"jobs.explain">;

/** Why a job waits, in the words of the view `waiting_jobs`. */
export async function explainJob(call: Call, input: ParsedInputOf<"jobs.explain">): Promise<Explanation> {
  const tenant = await oneTenant(call, input.tenant);
  const isJob = sql`tenant = ${tenant}::text and id = ${input.job_id}::text`;
  const explanation = await selectFromViews<Explanation | null>(
    call,
    sql`coalesce(
      (select json_build_object('reason', reason, 'detail', detail) from werkbank.waiting_jobs where ${isJob}),
      (select json_build_object('reason', null, 'detail', case
          when finished_at is null then format('It is not waiting: the runner "%s" holds it.', leased_by)
          else format('It is not waiting: it ended as %s.', status)
        end)
        from werkbank.job_status where ${isJob}))`,
  );
  if (!explanation) throw unknownJob(tenant, input.job_id);
  return explanation;
}
