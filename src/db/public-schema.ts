import { bigint, boolean, integer, smallint, text } from "drizzle-orm/pg-core";
import { type FindingKind, severities } from "../contract/findings.js";
import { executors, type JobStatus, type JobType } from "../contract/job.js";
import { outcomes, waitReasons } from "../contract/records.js";
import { overlaps } from "../contract/schedules.js";
import { json, time, werkbank } from "./schema/columns.js";

export { dastFindings, findings, sbomEntries } from "./schema/findings.js";
export { jobs } from "./schema/jobs.js";

const progress = json().$type<{ percent?: number; message?: string }>();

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
  })
  .existing();

/** Every attempt that has ended. */
export const jobAttempts = werkbank
  .view("job_attempts", {
    tenant: text().notNull(),
    job_id: text().notNull(),
    attempt: integer().notNull(),
    runner_id: text().notNull(),
    started_at: time().notNull(),
    finished_at: time().notNull(),
    outcome: text({ enum: outcomes }).notNull(),
    error: text(),
  })
  .existing();

/** What each attempt reported, whatever later jobs found. */
export const jobFindings = werkbank
  .view("job_findings", {
    tenant: text().notNull(),
    job_id: text().notNull(),
    attempt: integer().notNull(),
    kind: text().$type<FindingKind>().notNull(),
    fingerprint: text().notNull(),
    severity: text({ enum: severities }).notNull(),
  })
  .existing();

/** Counts of unfinished jobs, by tenant and executor. */
export const queueDepth = werkbank
  .view("queue_depth", {
    tenant: text().notNull(),
    executor: text({ enum: executors }).notNull(),
    ready: integer().notNull(),
    delayed: integer().notNull(),
    blocked: integer().notNull(),
    active: integer().notNull(),
    oldest_ready_at: time(),
  })
  .existing();

/** The jobs that runners hold now. */
export const activeLeases = werkbank
  .view("active_leases", {
    tenant: text().notNull(),
    job_id: text().notNull(),
    runner_id: text().notNull(),
    heartbeat_at: time(),
    lease_expires_at: time().notNull(),
    cancel_requested: boolean().notNull(),
    executor: text({ enum: executors }).notNull(),
    attempt: integer().notNull(),
    started_at: time().notNull(),
    concurrency_key: text(),
    progress,
  })
  .existing();

/** Every queued job, and why it waits. */
export const waitingJobs = werkbank
  .view("waiting_jobs", {
    tenant: text().notNull(),
    id: text().notNull(),
    reason: text({ enum: waitReasons }).notNull(),
    detail: text().notNull(),
    type: text().$type<JobType>().notNull(),
    target_id: text().notNull(),
    executor: text({ enum: executors }).notNull(),
    labels: text().array().notNull(),
    priority: smallint().notNull(),
    due_at: time().notNull(),
  })
  .existing();

/** Every runner seen in the last 30 days. */
export const runnerStatus = werkbank
  .view("runner_status", {
    runner_id: text().notNull(),
    executor: text({ enum: executors }).notNull(),
    labels: text().array().notNull(),
    last_seen_at: time().notNull(),
    active: integer().notNull(),
    types: text().array(),
    tenants: text().array().notNull(),
  })
  .existing();

/** The pieces of each attempt's log. */
export const jobLogEntries = werkbank
  .view("job_log_entries", {
    tenant: text().notNull(),
    job_id: text().notNull(),
    attempt: integer().notNull(),
    seq: integer().notNull(),
    text: text().notNull(),
  })
  .existing();

/** Each attempt whose result had an output or warnings. */
export const jobOutputs = werkbank
  .view("job_outputs", {
    tenant: text().notNull(),
    job_id: text().notNull(),
    attempt: integer().notNull(),
    output: json(),
    warnings: json().$type<string[]>(),
  })
  .existing();

/** Every schedule, without the secrets of its jobs. */
export const scheduleStatus = werkbank
  .view("schedule_status", {
    tenant: text().notNull(),
    name: text().notNull(),
    cron: text().notNull(),
    timezone: text().notNull(),
    overlap: text({ enum: overlaps }).notNull(),
    paused: boolean().notNull(),
    next_run_at: time(),
    last_job_id: text(),
    created_at: time().notNull(),
    jobs: json().$type<Record<string, unknown>[]>().notNull(),
  })
  .existing();

/** Every tenant, with its limits. */
export const tenantStatus = werkbank
  .view("tenant_status", {
    tenant: text().notNull(),
    paused: boolean().notNull(),
    max_active: integer(),
    max_queued: integer(),
    retention_days: integer(),
    created_at: time().notNull(),
  })
  .existing();

/** Who did what, and what scans found. */
export const events = werkbank
  .view("events", {
    tenant: text(),
    at: time().notNull(),
    type: text().notNull(),
    actor: text().notNull(),
    subject: text(),
    data: json().$type<Record<string, unknown>>().notNull(),
    id: bigint({ mode: "bigint" }).notNull(),
    actor_id: text().notNull(),
  })
  .existing();
