import { sql } from "drizzle-orm";
import { isFinal } from "../contract/job.js";
import type { JobRecord } from "../contract/records.js";
import { isoTime } from "../db/call.js";
import { fromJobRow, type JobRow } from "./job-row.js";
import { redactJob } from "./redact.js";

type Summary = NonNullable<JobRecord["result"]>;

export interface JobRecordRow {
  row: JobRow;
  state: Omit<JobRecord, "job" | "result">;
  result: Partial<Summary> | null;
}

/** A `JobRecordRow` for the row `j` of `jobs`. */
export const jobRecordJson = sql`(
  select json_build_object(
    'row', to_jsonb(j) || jsonb_build_object('run_at', ${isoTime(sql`j.run_at`)}),
    'state', json_build_object(
      'status', s.status, 'attempts', s.attempts, 'leased_by', s.leased_by,
      'leased_at', ${isoTime(sql`coalesce(l.leased_at, f.started_at)`)},
      'lease_expires_at', ${isoTime(sql`s.lease_expires_at`)}, 'heartbeat_at', ${isoTime(sql`s.heartbeat_at`)},
      'cancel_requested', s.cancel_requested, 'progress', coalesce(l.progress, f.progress), 'error', s.error,
      'retry_of', j.retry_of, 'created_at', ${isoTime(sql`s.created_at`)}, 'updated_at', ${isoTime(sql`s.updated_at`)}),
    'result', f.result)
  from werkbank.job_status s
  left join werkbank.live_jobs l on l.tenant = j.tenant and l.id = j.id
  left join werkbank.finished_jobs f on f.tenant = j.tenant and f.id = j.id
  where s.tenant = j.tenant and s.id = j.id)`;

const emptyResult = { exit_code: null, output: null, findings: 0, dast_findings: 0, sbom: 0, warnings: [] };

export function toJobRecord({ row, state, result }: JobRecordRow): JobRecord {
  const { status, error } = state;
  return {
    job: redactJob(fromJobRow(row).job),
    ...state,
    result: isFinal(status) ? { status, error, ...emptyResult, ...result } : null,
  };
}
