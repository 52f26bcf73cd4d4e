import { boolean, integer, smallint, text } from "drizzle-orm/pg-core";
import { executors, type JobType } from "../../../contract/job.js";
import { waitReasons } from "../../../contract/records.js";
import { ofAttempt, time, werkbank } from "../schema/columns.js";
import { progress } from "./jobs.js";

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
    ...ofAttempt,
    runner_id: text().notNull(),
    heartbeat_at: time(),
    lease_expires_at: time().notNull(),
    cancel_requested: boolean().notNull(),
    executor: text({ enum: executors }).notNull(),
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

/** The concurrency keys that chains hold, also between their jobs. */
export const heldChains = werkbank
  .view("held_chains", {
    tenant: text().notNull(),
    concurrency_key: text().notNull(),
    first_job_id: text().notNull(),
    held_since: time().notNull(),
    open_jobs: text().array().notNull(),
  })
  .existing();

/** The attempts that have ended and still hold a concurrency key, since their work may not have. */
export const stoppingAttempts = werkbank
  .view("stopping_attempts", {
    ...ofAttempt,
    concurrency_key: text().notNull(),
    runner_id: text().notNull(),
    held_since: time().notNull(),
    held_until: time().notNull(),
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
    drained: boolean().notNull(),
  })
  .existing();
