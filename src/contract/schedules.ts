import { z } from "zod";
import { boundedList, key, tenantName, timestamp } from "./fields.js";
import { type JobSpec, jobSchema, jobStatusSchema } from "./job.js";
import { strictObject } from "./strict-object.js";

export const overlaps = ["skip", "allow"] as const;

export const maxChainJobs = 100;

export const scheduleRef = strictObject({ tenant: tenantName.nullish(), name: key });

export const scheduleInput = strictObject({
  ...scheduleRef.shape,
  cron: key,
  timezone: key.nullish(),
  overlap: z.enum(overlaps).nullish(),
  paused: z.boolean().nullish(),
  job: jobSchema.nullish(),
  /** A chain, in place of `job`. */
  jobs: boundedList(jobSchema, maxChainJobs).nullish(),
})
  .refine(({ job, jobs }) => job != null || jobs != null, {
    path: ["job"],
    message: "is required, or jobs for a chain",
  })
  .refine(({ job, jobs }) => job == null || jobs == null, { path: ["jobs"], message: "cannot be combined with job" });

export const scheduleRecord = z.object({
  tenant: z.string(),
  name: z.string(),
  cron: z.string(),
  timezone: z.string(),
  overlap: z.enum(overlaps),
  paused: z.boolean(),
  /** The first of `jobs`. */
  job: z.custom<JobSpec>(),
  /** What each run makes, without the values of `runtime.env` and the passwords and queries of URLs. */
  jobs: z.array(z.custom<JobSpec>()),
  next_run_at: timestamp.nullable(),
  /** The last of `last_job_ids`. */
  last_job_id: z.string().nullable(),
  last_job_ids: z.array(z.string()),
  last_run_at: timestamp.nullable(),
  /** Of the last run. A chain is final when all its jobs are, and has succeeded only if all have. */
  last_status: jobStatusSchema.nullable(),
  last_success_at: timestamp.nullable(),
  /** Slots that made no jobs, because the run before had not ended. */
  skipped_slots: z.int(),
  last_skipped_at: timestamp.nullable(),
  /** Why it is due and cannot fire. */
  error: z.string().nullable(),
  created_at: timestamp,
});
export type ScheduleRecord = z.infer<typeof scheduleRecord>;
