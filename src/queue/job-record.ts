import { sql } from "drizzle-orm";
import { WerkbankError } from "../contract/errors.js";
import { isFinal, type JobSpec } from "../contract/job.js";
import type { JobRecord } from "../contract/records.js";
import { isoTime } from "../db/call.js";
import { fromJobRow, type JobRow } from "./job-row.js";

type Summary = NonNullable<JobRecord["result"]>;

export interface JobRecordRow {
  row: JobRow;
  state: Omit<JobRecord, "job" | "result">;
  result: Partial<Summary> | null;
}

/** A `JobRecordRow` for the row `j` of `jobs`. Its status and error are those of the view `job_status`. */
export const jobRecordJson = sql`(
  select json_build_object(
    'row', to_jsonb(j) || jsonb_build_object('run_at', ${isoTime(sql`j.run_at`)}),
    'state', json_build_object(
      'status', s.status, 'attempts', s.attempts, 'leased_by', s.leased_by, 'leased_at', ${isoTime(sql`s.started_at`)},
      'lease_expires_at', ${isoTime(sql`s.lease_expires_at`)}, 'heartbeat_at', ${isoTime(sql`s.heartbeat_at`)},
      'cancel_requested', s.cancel_requested, 'progress', s.progress, 'error', s.error,
      'retry_of', j.retry_of, 'retried_as', s.retried_as, 'finished_at', ${isoTime(sql`s.finished_at`)},
      'created_at', ${isoTime(sql`s.created_at`)}, 'updated_at', ${isoTime(sql`s.updated_at`)}),
    'result', (select f.result - '{retry, retry_after_secs}'::text[] from werkbank.finished_jobs f where f.tenant = j.tenant and f.id = j.id))
  from werkbank.job_status s where s.tenant = j.tenant and s.id = j.id)`;

const hidden = "[hidden]";

/** A signed URL carries its secret in the query, and some URLs carry a password. */
function withoutSecrets(url: string): string {
  return url.replace(/[?#].*$/s, "").replace(/^(\s*https?:[/\\]*)[^/\\]*@/i, "$1");
}

function mapValues<Value>(entries: Record<string, Value>, change: (value: Value) => Value): Record<string, Value> {
  return Object.fromEntries(Object.entries(entries).map(([name, value]) => [name, change(value)]));
}

/** The job as everyone but its runner sees it. */
export function redactJob<Spec extends JobSpec>(job: Spec): Spec {
  const inputs = mapValues(job.inputs, (input) => (input.url ? { ...input, url: withoutSecrets(input.url) } : input));
  if (!job.runtime?.env) return { ...job, inputs };
  return { ...job, inputs, runtime: { ...job.runtime, env: mapValues(job.runtime.env, () => hidden) } };
}

export function toJobRecord({ row, state, result }: JobRecordRow): JobRecord {
  const { status, error } = state;
  const emptyResult = { exit_code: null, output: null, findings: 0, dast_findings: 0, sbom: 0, warnings: [] };
  return {
    job: redactJob(fromJobRow({ ...row, revision: row.revision ?? result?.revision }).job),
    ...state,
    result: isFinal(status) ? { status, error, ...emptyResult, ...result } : null,
  };
}

export function unknownJob(tenant: string, id: string): WerkbankError {
  return new WerkbankError("not_found", `job_id: job ${JSON.stringify(id)} does not exist in tenant "${tenant}"`);
}
