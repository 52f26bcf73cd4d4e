import { bigint, integer, text } from "drizzle-orm/pg-core";
import { json, time, werkbank } from "../schema/columns.js";
import { shownOfEvent } from "../schema/events.js";
import { shownOfSchedule } from "../schema/schedules.js";
import { shownOfTenant } from "../schema/tenants.js";
import { shownOfWebhook } from "../schema/webhooks.js";

/** Every tenant, with its limits. */
export const tenantStatus = werkbank.view("tenant_status", shownOfTenant).existing();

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
    ...shownOfSchedule,
    tenant: text().notNull(),
    jobs: json().$type<Record<string, unknown>[]>().notNull(),
  })
  .existing();

/** Who did what, and what scans found. */
export const events = werkbank.view("events", shownOfEvent).existing();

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
