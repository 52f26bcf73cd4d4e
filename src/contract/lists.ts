import { z } from "zod";
import { boundedList, instant, key, tenantName } from "./fields.js";
import { executorSchema, jobStatusSchema, jobTypeSchema } from "./job.js";
import { waitSecs } from "./leases.js";
import { limits } from "./limits.js";
import { strictObject } from "./strict-object.js";

export interface Page<Item> {
  items: Item[];
  next_cursor: string | null;
}

export function pageOf<Item>(item: z.ZodType<Item>): z.ZodType<Page<Item>> {
  return z.object({ items: z.array(item), next_cursor: z.string().nullable() });
}

export const pageInput = strictObject({
  tenant: tenantName.nullish(),
  limit: z
    .int()
    .min(1)
    .overwrite((limit) => Math.min(limit, limits.pageItems))
    .nullish(),
  cursor: z.string().max(8192).nullish(),
});
export type PageInput = z.output<typeof pageInput>;

/** The input of a list that has no filters. */
export const anyPage = pageInput.prefault({});

/** A filter that takes one value or several. */
export function anyOf<Value extends string>(
  value: z.ZodType<Value, Value>,
): z.ZodType<Value[], Value | readonly Value[]> {
  const asList = (given: Value | readonly Value[]): readonly Value[] => (typeof given === "string" ? [given] : given);
  return z.preprocess(asList, boundedList(value, 20));
}

/** A list takes these filters for none if they are empty. In a change, an unset variable must not reach everything. */
export function noneEmpty<Name extends string>(
  ...names: Name[]
): z.core.$ZodCheck<Partial<Record<Name, ArrayLike<string> | null>>> {
  return z.superRefine((filters, context) => {
    for (const name of names.filter((one) => filters[one]?.length === 0))
      context.addIssue({ code: "custom", path: [name], message: "must not be empty" });
  });
}

export const jobRef = strictObject({ tenant: tenantName.nullish(), job_id: key });
export type JobRef = z.output<typeof jobRef>;

const jobFilters = {
  tenant: tenantName.nullish(),
  ids: boundedList(key, limits.batchItems).nullish(),
  /** This job, and those of its submission that `needs` and `after` tie it to, with what they wait for. */
  chain_of: key.nullish(),
  /** The jobs that this job's result added, and their retries. */
  spawned_by: key.nullish(),
  status: anyOf(jobStatusSchema).nullish(),
  type: jobTypeSchema.nullish(),
  target_id: key.nullish(),
  executor: executorSchema.nullish(),
  /** The runner that holds the job, or whose attempt ended it. */
  runner_id: key.nullish(),
  /** The runner whose lease of the job ran out, after which the job was queued again. */
  lost_by: key.nullish(),
  finished_after: instant.nullish(),
  finished_before: instant.nullish(),
};
const where = strictObject(jobFilters);
export type JobFilters = z.output<typeof where>;

export const jobsListInput = pageInput.extend({
  ...jobFilters,
  /** Newest first, by either time. By `finished_at`, only final jobs are listed. */
  order: z.enum(["created_at", "finished_at"]).nullish(),
});

export const waitInput = strictObject({ ...jobRef.shape, wait_secs: waitSecs.nullish() });

export const cancelManyInput = strictObject({ tenant: tenantName.nullish(), where: where.check(noneEmpty("status")) });

/** What to do about a need that did not succeed. */
const unmetNeeds = { with_needs: z.boolean().nullish(), ignore_needs: z.boolean().nullish() };
const notBoth = z.refine<{ with_needs?: boolean | null; ignore_needs?: boolean | null }>(
  ({ with_needs, ignore_needs }) => !(with_needs && ignore_needs),
  { path: ["ignore_needs"], message: "cannot be combined with with_needs" },
);
export const retryInput = jobRef.extend(unmetNeeds).check(notBoth);
export const retryManyInput = strictObject({ ...cancelManyInput.shape, ...unmetNeeds }).check(notBoth);

export const logsInput = pageInput.extend({
  job_id: key,
  attempt: z.int32().min(1).nullish(),
  /** The last entry that the caller has, for following a log as it grows. */
  after: strictObject({ attempt: z.int32(), seq: z.int32() }).nullish(),
});
