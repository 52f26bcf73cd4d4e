import { bigint, boolean, integer, text } from "drizzle-orm/pg-core";
import type { Deadlines } from "../../../contract/admin.js";
import { finalStatuses } from "../../../contract/job.js";
import { overlaps } from "../../../contract/schedules.js";
import { json, time, werkbank } from "../schema/columns.js";
import { shownOfWebhook } from "../schema/webhooks.js";

/** Every tenant, with its limits. */
export const tenantStatus = werkbank
  .view("tenant_status", {
    tenant: text().notNull(),
    paused: boolean().notNull(),
    max_active: integer(),
    max_queued: integer(),
    retention_days: integer(),
    created_at: time().notNull(),
    max_storage_mb: integer(),
    deadlines: json().$type<Deadlines>(),
  })
  .existing();

/** What each tenant uses of its `max_storage_mb`. */
export const storage = werkbank
  .view("storage", {
    tenant: text().notNull(),
    kind: text({ enum: ["files", "logs", "previews"] }).notNull(),
    rows: bigint({ mode: "number" }).notNull(),
    bytes: bigint({ mode: "number" }).notNull(),
    oldest_at: time(),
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
    last_run_at: time(),
    last_job_ids: text().array().notNull(),
    last_status: text({ enum: finalStatuses }),
    last_success_at: time(),
    failed_runs: integer().notNull(),
    skipped_slots: integer().notNull(),
    error: text(),
    created_at: time().notNull(),
    jobs: json().$type<Record<string, unknown>[]>().notNull(),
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

/** Every webhook, without its address and secret. */
export const webhookStatus = werkbank
  .view("webhook_status", {
    tenant: text().notNull(),
    id: text().notNull(),
    ...shownOfWebhook,
    pending: integer().notNull(),
  })
  .existing();

/** Each task that servers run in the background, and whether it works. */
export const upkeepStatus = werkbank
  .view("upkeep_status", { task: text().notNull(), last_ok_at: time(), last_error: text() })
  .existing();
