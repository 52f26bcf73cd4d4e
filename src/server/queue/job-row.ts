import { z } from "zod";
import {
  detailFields,
  type Executor,
  type Job,
  type JobSpec,
  type JobType,
  type TraceContext,
  withOptional,
} from "../../contract/job.js";
import { describeIssues, tryParse } from "../../contract/parse.js";
import { strictObject } from "../../contract/strict-object.js";
import { type Call, stored } from "../db/call.js";
import type { jobs } from "../db/schema/jobs.js";

/** `after` is a word of SQL, so its column has another name. */
type Flat = Omit<Job, keyof typeof detailFields | "after"> & { after_jobs?: string[] };

/** Who enqueued a job. It is stored with the job, and is no part of what the job asks for. */
export interface Origin {
  submitted_by?: string;
  trace?: TraceContext;
}

/** `createQueue` has no credential, and so no submitter. */
export function submitterOf({ actor }: Call): string | undefined {
  return actor.roles && actor.id;
}

type Stored = Flat & Origin & { details?: unknown };
type StoredField = keyof Stored;
type Columns = typeof jobs.$inferInsert;

/**
 * A row of `jobs`, as JSON. Each field of a job needs a column of its name, or this does not compile. The nested
 * parts are in `details`, which nothing has checked.
 */
export type JobRow = {
  [Field in StoredField]: Stored[Field] | (undefined extends Stored[Field] ? Extract<Columns[Field], null> : never);
};

const detailsSchema = z.compile(strictObject(detailFields));

function unlessEmpty<Entries extends object>(entries: Entries): Entries | undefined {
  return Object.keys(entries).length > 0 ? entries : undefined;
}

export function toJobRow(job: JobSpec, tenant: string, id: string, { submitted_by, trace }: Origin = {}): JobRow {
  const inputs = unlessEmpty(job.inputs);
  const params = unlessEmpty(job.params);
  const { runtime, collect, may_spawn, spawn_targets } = job;
  return {
    tenant,
    id,
    type: job.type,
    target_id: job.target_id,
    scope: job.scope,
    executor: job.executor,
    labels: job.labels,
    timeout_secs: job.timeout_secs,
    max_attempts: job.max_attempts,
    priority: job.priority,
    run_at: job.run_at,
    retry_delay_secs: job.retry_delay_secs,
    concurrency_key: job.concurrency_key,
    rate: job.rate,
    needs: job.needs,
    after_jobs: job.after,
    step: job.step,
    keep_key: job.keep_key,
    dedupe: job.dedupe,
    preview: job.preview,
    revision: job.revision,
    details: (inputs ?? params ?? runtime ?? collect ?? may_spawn ?? spawn_targets) && {
      inputs,
      params,
      runtime,
      collect,
      may_spawn,
      spawn_targets,
    },
    submitted_by,
    trace,
  };
}

/** The job of a row. If its details do not decode, as may happen to one enqueued in SQL, it comes without them. */
export function fromJobRow(row: Omit<JobRow, keyof Origin>): { job: Job; problem?: string } {
  const details = row.details == null ? undefined : tryParse(detailsSchema, row.details);
  const job: Job = {
    id: row.id,
    tenant: row.tenant,
    type: row.type,
    target_id: row.target_id,
    scope: row.scope,
    executor: row.executor,
    labels: row.labels,
    timeout_secs: row.timeout_secs,
    max_attempts: row.max_attempts,
    priority: row.priority,
    needs: row.needs,
    inputs: details?.data?.inputs ?? {},
    params: details?.data?.params ?? {},
  };
  withOptional(job, {
    id: null,
    tenant: null,
    run_at: row.run_at && new Date(row.run_at).toISOString(),
    retry_delay_secs: row.retry_delay_secs,
    concurrency_key: row.concurrency_key,
    rate: row.rate,
    after: row.after_jobs,
    step: row.step,
    keep_key: row.keep_key,
    dedupe: row.dedupe,
    preview: row.preview,
    revision: row.revision,
    may_spawn: details?.data?.may_spawn,
    spawn_targets: details?.data?.spawn_targets,
    runtime: details?.data?.runtime,
    collect: details?.data?.collect,
  });
  return details?.error ? { job, problem: describeIssues(details.error.issues) } : { job };
}

/** The fields that most jobs leave out. */
const rareFields = z.object({
  labels: z.array(z.string()),
  needs: z.array(z.string()),
  run_at: z.string().nullable(),
  retry_delay_secs: z.number().nullable(),
  rate: stored<JobRow["rate"]>(),
  step: z.string().nullable(),
  after_jobs: z.array(z.string()).nullable(),
  keep_key: stored<JobRow["keep_key"]>(),
  dedupe: stored<JobRow["dedupe"]>(),
  preview: stored<JobRow["preview"]>(),
  revision: z.string().nullable(),
  trace: stored<JobRow["trace"]>(),
  checkpoint: z.string().nullable(),
});

/** What the SQL function `lease_batch` answers: a list for each field, or null if it leased nothing. */
export const leasedBatch = z.compile(
  z
    .object({
      is_full: z.boolean(),
      asker: z.array(z.number()),
      secret: z.array(z.string()),
      attempt: z.array(z.number()),
      waited_ms: z.array(z.number()),
      tenant: z.array(z.string()),
      id: z.array(z.string()),
      type: z.array(stored<JobType>()),
      target_id: z.array(z.string()),
      scope: z.array(z.string()),
      timeout_secs: z.array(z.number()),
      max_attempts: z.array(z.number()),
      priority: z.array(z.number()),
      concurrency_key: z.array(z.string().nullable()),
      details: z.array(z.unknown()),
      others: z.array(rareFields.nullable()),
    })
    .nullable(),
);
export type LeasedBatch = z.infer<typeof leasedBatch>;
export type LeasedRow = Omit<JobRow, "submitted_by"> & {
  asker: number;
  secret: string;
  attempt: number;
  waited_ms: number;
  /** As JSON. */
  checkpoint?: string | null;
};

export function toLeasedRows(batch: LeasedBatch, executor: Executor): LeasedRow[] {
  if (!batch) return [];
  return batch.id.map((id, index) => {
    const at = <Value>(list: Value[]): Value => list[index] as Value; // All the lists are equally long.
    const others = at(batch.others);
    return {
      asker: at(batch.asker),
      secret: at(batch.secret),
      attempt: at(batch.attempt),
      waited_ms: at(batch.waited_ms),
      tenant: at(batch.tenant),
      id,
      type: at(batch.type),
      target_id: at(batch.target_id),
      scope: at(batch.scope),
      executor,
      timeout_secs: at(batch.timeout_secs),
      max_attempts: at(batch.max_attempts),
      priority: at(batch.priority),
      concurrency_key: at(batch.concurrency_key),
      details: at(batch.details),
      labels: others?.labels ?? [],
      needs: others?.needs ?? [],
      run_at: others?.run_at,
      retry_delay_secs: others?.retry_delay_secs,
      rate: others?.rate,
      step: others?.step,
      after_jobs: others?.after_jobs,
      keep_key: others?.keep_key,
      dedupe: others?.dedupe,
      preview: others?.preview,
      revision: others?.revision,
      trace: others?.trace,
      checkpoint: others?.checkpoint,
    };
  });
}
