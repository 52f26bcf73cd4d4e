import { z } from "zod";
import type { ServerErrorCode } from "./errors.js";
import { boundedList, key, repairedText, tenantName } from "./fields.js";
import { executorSchema, finalStatuses, type Job, jobTypeSchema, traceSchema } from "./job.js";
import { jsonProblem, roundingProblem } from "./json.js";
import { limits } from "./limits.js";
import { resultSchema } from "./result.js";
import { toStorable } from "./text.js";

// Not z.int(), which stops at 2^53: a TTL is capped however large it is.
const leaseTtlSecs = z
  .number()
  .min(1, "must be at least 1")
  .refine(Number.isInteger, "must be a whole number")
  .overwrite((secs) => Math.min(secs, limits.leaseTtlSecs));

export const waitSecs = z
  .number()
  .min(0)
  .overwrite((secs) => Math.min(secs, limits.waitSecs));

export const leaseInput = z.object({
  tenant: tenantName.nullish(),
  runner_id: key,
  executor: executorSchema,
  labels: boundedList(key, limits.runnerLabels).nullish(),
  types: boundedList(jobTypeSchema, limits.runnerLabels).nullish(),
  lease_ttl_secs: leaseTtlSecs.nullish(),
  wait_secs: waitSecs.nullish(),
  request_id: key.nullish(),
  /** How long after a lease's deadline this runner is sure that the work has ended. Default: the server's grace period. */
  stop_secs: z.int().min(0).max(limits.timeoutSecs).nullish(),
  /** The work goes on until the job's timeout if this runner dies, so `stop_secs` counts from then. */
  outlives_runner: z.boolean().nullish(),
});
export const leaseManyInput = leaseInput.extend({ max: z.int().min(1).max(limits.batchItems) });
export type LeaseRequest = z.output<typeof leaseManyInput>;

export const leaseSchema = z.object({
  job: z.custom<Job>(),
  lease_token: z.string(),
  attempt: z.int(),
  lease_ttl_secs: z.int(),
  trace: traceSchema.optional(),
  /** What an earlier attempt last stored with `jobs.checkpoint`. */
  checkpoint: z.unknown().optional(),
});
export type Lease = z.infer<typeof leaseSchema>;

/** Names one attempt. Any text is a well-formed token: a wrong one means a lost lease. */
export const heldLease = z.object({ tenant: tenantName.nullish(), job_id: key, lease_token: z.string() });
export type HeldLease = z.output<typeof heldLease>;

/** Ending a lease, even a lost one, says that its work has stopped, and so frees the job's concurrency key. */
const endedLease = heldLease.extend({
  /** The runner could not make sure of that. The key stays held until `stop_secs` after the job's timeout. */
  still_running: z.boolean().nullish(),
});

export const releaseInput = endedLease.extend({
  /** Without it, the job goes back to its place in line. */
  delay_secs: z.number().min(0).max(limits.timeoutSecs).overwrite(Math.ceil).nullish(),
});

export const neededInput = heldLease.extend({ type: jobTypeSchema.nullish() });

/** A job in the `needs` or `after` of a leased one, or in the family of such a job. */
export const neededJob = z.object({
  id: z.string(),
  step: z.string().nullable(),
  type: z.string(),
  target_id: z.string(),
  spawned_by: z.string().nullable(),
  status: z.enum(finalStatuses),
  output: z.unknown(),
});
export type NeededJob = z.infer<typeof neededJob>;

export const progressSchema = z.object({
  percent: z.number().min(0).max(100).nullish(),
  message: repairedText(limits.titleBytes).nullish(),
});
export type Progress = z.infer<typeof progressSchema>;

const renewal = z.object({ lease_ttl_secs: leaseTtlSecs.nullish(), progress: progressSchema.nullish() });
export const heartbeatInput = heldLease.extend(renewal.shape);
export const heartbeatReply = z.object({ cancelled: z.boolean() });

export const completeInput = endedLease
  .extend({ result: resultSchema, progress: progressSchema.nullish() })
  .refine(({ job_id, result }) => result.job_id == null || result.job_id === job_id, {
    path: ["result", "job_id"],
    message: "must be the job's id",
  });
export const completeReply = z.union([
  z.object({ recorded: z.literal(true) }),
  z.object({ recorded: z.literal(false), reason: z.enum(["duplicate", "lease_lost"]) }),
]);

/** It is stored as JSON text, which can hold any string. */
const checkpointState = z.unknown().superRefine((state, context) => {
  const problem = state === undefined ? { path: [], message: "is required" } : jsonProblem(state, "allow");
  const message = problem?.message ?? roundingProblem(state);
  if (message) context.addIssue({ code: "custom", path: problem?.path ?? [], message });
});
export const checkpointInput = heldLease.extend({ state: checkpointState });

export const appendLogInput = heldLease.extend({
  seq: z.int32().min(0),
  text: z.string().overwrite(toStorable),
  /** With this, even an empty one, the call is a heartbeat too, and its reply has `cancelled`. */
  heartbeat: renewal.nullish(),
});
export const appendLogReply = z.object({ appended: z.boolean(), cancelled: z.boolean().optional() });

/** What one item of a batch answers when it fails. `busy` is worth another try. */
export const itemError = z.object({
  error: z.object({ code: z.custom<ServerErrorCode | "lease_lost">(), message: z.string() }),
});
export type ItemError = z.infer<typeof itemError>;

/** Items are typed for the caller but parsed one by one, so that a bad one fails no other. */
function itemsOf<Item extends z.ZodType>(_item: Item): z.ZodType<unknown[], readonly z.input<Item>[]> {
  return boundedList(z.custom<z.input<Item>>(), limits.batchItems);
}

export const heartbeatManyInput = z.object({ tenant: tenantName.nullish(), items: itemsOf(heartbeatInput) });
export const completeManyInput = z.object({ tenant: tenantName.nullish(), items: itemsOf(completeInput) });

/** `completeMany`, then `leaseMany`, in one round trip. `max: 0` only returns the live leases of `request_id`. */
export const exchangeInput = z.object({
  items: itemsOf(completeInput),
  lease: leaseInput.extend({ max: z.int().min(0).max(limits.batchItems) }),
});
