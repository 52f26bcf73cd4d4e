import { z } from "zod";
import { bounded, boundedList, instant, key, storableText, tenantName } from "./fields.js";
import { collectSchema, inputSchema } from "./job-inputs.js";
import { jsonProblem } from "./json.js";
import { limits } from "./limits.js";
import { executors, jobStatuses } from "./statuses.js";
import { strictObject } from "./strict-object.js";

export const builtInJobTypes = ["plc-provision", "qemu-boot", "dast", "pentest"] as const;
// Taken from a tuple, so that the union has no name, and a compiler's error spells it out with its `x-`.
export type JobType = [(typeof builtInJobTypes)[number] | `x-${string}`][0];

export type Executor = (typeof executors)[number];

export { executors, finalStatuses, isFinal, type JobStatus } from "./statuses.js";
export const jobStatusSchema = z.enum(jobStatuses);

function keyword<Word extends string>(pattern: string, message: string): z.ZodType<Word, Word> {
  const schema: z.ZodType = z
    .string()
    .trim()
    .toLowerCase()
    .regex(new RegExp(`^(${pattern})$`), message);
  // The pattern admits only members of `Word`, which zod cannot infer from it.
  return schema as z.ZodType<Word, Word>;
}

export const jobTypeSchema = keyword<JobType>(
  `${builtInJobTypes.join("|")}|x-[a-z0-9][a-z0-9_-]{0,${limits.keyChars - 3}}`,
  `must be ${builtInJobTypes.join(", ")} or x-<your-own-slug>`,
);
export const executorSchema = keyword<Executor>(executors.join("|"), "must be shell, docker or k8s");

// A caller may pass any object type, since an `interface` is no `Record` to TypeScript.
const paramsSchema: z.ZodType<Record<string, unknown>, object> = bounded(
  z.record(z.string(), z.unknown()),
  limits.jsonBytes,
);

/** The nested parts of a job. The database stores them as one document. */
export const detailFields = {
  may_spawn: boundedList(jobTypeSchema, limits.spawnTypes)
    .nullish()
    .describe("The types of job that its result may add; default: none"),
  spawn_targets: boundedList(key, limits.tokenTargets)
    .nullish()
    .describe("The targets that the jobs which it spawns may have; default: any that its credential covers"),
  inputs: bounded(z.record(key, inputSchema), limits.jobEntries)
    .nullish()
    .describe("References that the runner fetches, by name"),
  params: paramsSchema.nullish().describe("Free-form data for the handler"),
  runtime: strictObject({
    image: storableText.min(1).optional(),
    command: bounded(z.array(storableText).min(1), limits.jobEntries).optional(),
    env: bounded(
      z.record(z.string().regex(/^[^=]+$/, "is not a variable name"), storableText),
      limits.jobEntries,
    ).optional(),
    cpus: z.number().positive().optional(),
    memory_mb: z.int().positive().optional(),
  })
    .nullish()
    .describe("What to run the job in, where the runner allows it"),
  collect: collectSchema.nullish().describe("Reports to import, and the web app to scan"),
};

const writtenJob = strictObject({
  id: key.nullish().describe("Unique within the tenant; generated when absent"),
  tenant: tenantName.nullish().describe("May be left out when the credential names exactly one"),
  type: jobTypeSchema,
  target_id: key.describe("What the findings are about"),
  scope: key.nullish().describe("Which earlier scans this one supersedes; default: its type"),
  executor: executorSchema.nullish().describe("Default: docker"),
  labels: boundedList(key, limits.jobLabels).nullish().describe("The runner must offer every one"),
  timeout_secs: z.int().min(1).max(limits.timeoutSecs).nullish().describe("Per attempt; default: 3600"),
  max_attempts: z.int().min(1).max(limits.maxAttempts).nullish().describe("Default: 3"),
  priority: z.int().min(-100).max(100).nullish().describe("Higher first; default: 0"),
  run_at: instant.nullish().describe("Not before this time"),
  retry_delay_secs: z
    .int()
    .min(0)
    .max(limits.timeoutSecs)
    .nullish()
    .describe("When set, a failed attempt is retried after this delay, doubling, at most an hour"),
  concurrency_key: key.nullish().describe("At most one active job per key in a tenant"),
  rate: strictObject({
    key,
    limit: z.int().min(1).max(limits.rateLimit),
    per_secs: z.int().min(1).max(limits.rateSecs),
  })
    .nullish()
    .describe("In the tenant, at most `limit` leases of jobs with this key begin in any `per_secs`"),
  needs: boundedList(key, limits.jobNeeds).nullish().describe("Steps or ids of jobs that must succeed first"),
  after: boundedList(key, limits.jobNeeds)
    .nullish()
    .describe("Steps or ids of jobs that must end first, in any status"),
  step: key.nullish().describe("A name by which the other jobs of this submission refer to it"),
  keep_key: z
    .boolean()
    .nullish()
    .describe("The jobs of a submission that have this hold their concurrency_key as one, until all have ended"),
  dedupe: strictObject({ key, keep: z.enum(["first", "last"], "must be first or last").nullish() })
    .nullish()
    .describe("While a job with this key has not ended: keep that one (first, the default), or cancel it (last)"),
  preview: z.boolean().nullish().describe("Its findings are compared with the target's, and change none of them"),
  revision: key.nullish().describe("What is scanned, such as a commit"),
  ...detailFields,
});

type WrittenJob = z.output<typeof writtenJob>;
type Present = { [Field in keyof WrittenJob]-?: NonNullable<WrittenJob[Field]> };
type WithDefault =
  | "type"
  | "target_id"
  | "scope"
  | "executor"
  | "labels"
  | "timeout_secs"
  | "max_attempts"
  | "priority"
  | "needs"
  | "inputs"
  | "params";

/** A job with its defaults filled in. A field that has none is absent unless it is set. */
export type JobSpec = Pick<Present, WithDefault> & Partial<Omit<Present, WithDefault>>;

/** A job as the queue holds it and a runner gets it. */
export type Job = JobSpec & { id: string; tenant: string };

/** Each field without a default, to be stated even if it is not set. So the compiler asks for a new one. */
export type OptionalFields = { [Field in Exclude<keyof WrittenJob, WithDefault>]: JobSpec[Field] | null };

/** Adds those of `fields` that are set. */
export function withOptional<Spec extends JobSpec>(job: Spec, fields: OptionalFields): Spec {
  const given: Record<string, unknown> = fields;
  for (const field in given) if (given[field] != null) Reflect.set(job, field, given[field]);
  return job;
}

function fillDefaults(written: WrittenJob): JobSpec {
  const { id, tenant, run_at, retry_delay_secs, concurrency_key, step, dedupe, revision, runtime, collect } = written;
  const job: JobSpec = {
    type: written.type,
    target_id: written.target_id,
    scope: written.scope ?? written.type,
    executor: written.executor ?? "docker",
    labels: written.labels ?? [],
    timeout_secs: written.timeout_secs ?? 3600,
    max_attempts: written.max_attempts ?? 3,
    priority: written.priority ?? 0,
    needs: written.needs ?? [],
    inputs: written.inputs ?? {},
    params: written.params ?? {},
  };
  return withOptional(job, {
    id,
    tenant,
    run_at,
    retry_delay_secs,
    concurrency_key,
    rate: written.rate,
    after: written.after?.length ? written.after : null,
    step,
    keep_key: written.keep_key || null,
    dedupe: dedupe && { key: dedupe.key, keep: dedupe.keep ?? "first" },
    preview: written.preview || null,
    revision,
    may_spawn: written.may_spawn?.length ? written.may_spawn : null,
    spawn_targets: written.spawn_targets,
    runtime,
    collect,
  });
}

function toJobSpec(written: WrittenJob, context: z.RefinementCtx): JobSpec {
  const refuse = (path: PropertyKey[], message: string): void => context.addIssue({ code: "custom", path, message });
  // The flat fields are bounded one by one, and cannot reach the limits on size and depth.
  if (written.inputs || written.params || written.runtime || written.collect || written.needs || written.after) {
    const problem = jsonProblem(written, "refuse");
    if (problem) refuse(problem.path, problem.path.length > 0 ? problem.message : `the job ${problem.message}`);
  }
  if (written.keep_key && written.concurrency_key == null) refuse(["keep_key"], "needs a concurrency_key");
  return fillDefaults(written);
}

export const jobSchema = writtenJob.transform(toJobSpec);

/** A job as a user writes it. */
export type JobInput = z.input<typeof jobSchema>;

/** The W3C trace context of an enqueue, which the job's lease passes on. */
export const traceSchema = strictObject({
  traceparent: storableText.max(256),
  tracestate: storableText.max(1024).optional(),
});
export type TraceContext = z.infer<typeof traceSchema>;

/** A single job, with the trace context beside its fields. */
export const enqueueInput = strictObject({ ...writtenJob.shape, trace: traceSchema.nullish() }).transform(
  (written, context): JobSpec & { trace?: TraceContext } => {
    const job = toJobSpec(written, context);
    return written.trace ? { ...job, trace: written.trace } : job;
  },
);
