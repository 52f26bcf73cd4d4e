import { boolean, integer, smallint, text } from "drizzle-orm/pg-core";
import { executors, type JobStatus, type JobType } from "../../../contract/job.js";
import { outcomes } from "../../../contract/records.js";
import { json, ofAttempt, time, werkbank } from "../schema/columns.js";

export const progress = json().$type<{ percent?: number; message?: string }>();

/** Every job, with where it stands now. */
export const jobStatus = werkbank
  .view("job_status", {
    tenant: text().notNull(),
    id: text().notNull(),
    type: text().$type<JobType>().notNull(),
    target_id: text().notNull(),
    executor: text({ enum: executors }).notNull(),
    labels: text().array().notNull(),
    status: text().$type<JobStatus>().notNull(),
    attempts: integer().notNull(),
    leased_by: text(),
    lease_expires_at: time(),
    heartbeat_at: time(),
    cancel_requested: boolean().notNull(),
    error: text(),
    created_at: time().notNull(),
    updated_at: time().notNull(),
    finished_at: time(),
    started_at: time(),
    due_at: time(),
    scope: text().notNull(),
    priority: smallint().notNull(),
    max_attempts: integer().notNull(),
    concurrency_key: text(),
    needs: text().array().notNull(),
    retry_of: text(),
    progress,
    step: text(),
    after_jobs: text().array().notNull(),
    preview: boolean().notNull(),
    revision: text(),
    retried_as: text(),
    params: json().$type<Record<string, unknown>>().notNull(),
    submitted_by: text(),
    spawned_by: text(),
  })
  .existing();

/** Every attempt that has ended. */
export const jobAttempts = werkbank
  .view("job_attempts", {
    ...ofAttempt,
    runner_id: text().notNull(),
    started_at: time().notNull(),
    finished_at: time().notNull(),
    outcome: text({ enum: outcomes }).notNull(),
    error: text(),
  })
  .existing();

/** The pieces of each attempt's log. */
export const jobLogEntries = werkbank
  .view("job_log_entries", {
    ...ofAttempt,
    seq: integer().notNull(),
    text: text().notNull(),
  })
  .existing();

/** Each attempt whose result had an output or warnings. */
export const jobOutputs = werkbank
  .view("job_outputs", {
    ...ofAttempt,
    output: json(),
    warnings: json().$type<string[]>(),
  })
  .existing();
