import { boolean, check, index, primaryKey, text } from "drizzle-orm/pg-core";
import type { JobSpec } from "../../contract/job.js";
import { overlaps } from "../../contract/schedules.js";
import { createdAt, json, keyText, oneOf, time, werkbank } from "./columns.js";
import { tenants } from "./tenants.js";

export const schedules = werkbank.table(
  "schedules",
  {
    tenant: keyText()
      .notNull()
      .references(() => tenants.tenant),
    name: keyText().notNull(),
    cron: text().notNull(),
    timezone: text().notNull(),
    overlap: text({ enum: overlaps }).notNull(),
    paused: boolean().notNull(),
    job: json().$type<JobSpec>().notNull(),
    next_run_at: time(),
    last_job_id: text(),
    created_at: createdAt,
  },
  (table) => [
    primaryKey({ name: "schedules_pkey", columns: [table.tenant, table.name] }),
    index("schedules_due").on(table.next_run_at),
    check("schedules_overlap_known", oneOf("overlap", overlaps)),
  ],
);
