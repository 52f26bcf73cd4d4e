import { z } from "zod";
import { key, tenantName, timestamp } from "./fields.js";
import { type JobSpec, jobSchema } from "./job.js";
import { strictTable } from "./strict-table.js";

export const overlaps = ["skip", "allow"] as const;

export const scheduleRef = z.object({ tenant: tenantName.nullish(), name: key });

export const scheduleInput = strictTable({
  ...scheduleRef.shape,
  cron: key,
  timezone: key.nullish(),
  overlap: z.enum(overlaps).nullish(),
  paused: z.boolean().nullish(),
  job: jobSchema,
});

export const scheduleRecord = z.object({
  tenant: z.string(),
  name: z.string(),
  cron: z.string(),
  timezone: z.string(),
  overlap: z.enum(overlaps),
  paused: z.boolean(),
  /** Without the values of `runtime.env` and the query strings of input URLs. */
  job: z.custom<JobSpec>(),
  next_run_at: timestamp.nullable(),
  last_job_id: z.string().nullable(),
  created_at: timestamp,
});
export type ScheduleRecord = z.infer<typeof scheduleRecord>;
