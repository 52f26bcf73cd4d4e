import { boolean, check, foreignKey, index, integer, primaryKey, text } from "drizzle-orm/pg-core";
import { finalStatuses, type JobSpec } from "../../../contract/job.js";
import { overlaps } from "../../../contract/schedules.js";
import { createdAt, json, keyText, oneOf, time, werkbank } from "./columns.js";
import { tenants } from "./tenants.js";

/** What the view `schedule_status` shows as it is. */
export const shownOfSchedule = {
  name: keyText().notNull(),
  cron: text().notNull(),
  timezone: text().notNull(),
  overlap: text({ enum: overlaps }).notNull(),
  paused: boolean().notNull(),
  next_run_at: time(),
  created_at: createdAt,
  last_job_ids: text().array().notNull().default([]),
  last_run_at: time(),
  last_status: text({ enum: finalStatuses }),
  last_success_at: time(),
  failed_runs: integer().notNull().default(0),
  skipped_slots: integer().notNull().default(0),
  error: text(),
};

export const schedules = werkbank.table(
  "schedules",
  {
    ...shownOfSchedule,
    tenant: keyText()
      .notNull()
      .references(() => tenants.tenant),
    jobs: json().$type<JobSpec[]>().notNull(),
    last_job_id: text(),
    last_skipped_at: time(),
    waits_for: keyText().notNull().default(""),
    applied: boolean().notNull().default(false),
  },
  (table) => [
    primaryKey({ name: "schedules_pkey", columns: [table.tenant, table.name] }),
    index("schedules_due").on(table.next_run_at, table.tenant, table.waits_for),
    index("schedules_in_line").on(table.tenant, table.waits_for, table.next_run_at, table.name),
    check("schedules_overlap_known", oneOf("overlap", overlaps)),
  ],
);

export const scheduleRuns = werkbank.table(
  "schedule_runs",
  {
    tenant: keyText().notNull(),
    name: keyText().notNull(),
    last_job_id: keyText().notNull(),
    job_ids: text().array().notNull(),
    check_at: time().notNull(),
  },
  (table) => [
    primaryKey({ name: "schedule_runs_pkey", columns: [table.tenant, table.name, table.last_job_id] }),
    foreignKey({
      name: "schedule_runs_schedule",
      columns: [table.tenant, table.name],
      foreignColumns: [schedules.tenant, schedules.name],
    })
      .onUpdate("cascade")
      .onDelete("cascade"),
    index("schedule_runs_to_check").on(table.check_at),
  ],
);
