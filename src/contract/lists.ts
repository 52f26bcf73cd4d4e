import { z } from "zod";
import { boundedList, key, tenantName } from "./fields.js";
import { executorSchema, jobStatusSchema, jobTypeSchema } from "./job.js";
import { limits } from "./limits.js";

export interface Page<Item> {
  items: Item[];
  next_cursor: string | null;
}

export function pageOf<Item>(item: z.ZodType<Item>): z.ZodType<Page<Item>> {
  return z.object({ items: z.array(item), next_cursor: z.string().nullable() });
}

export const pageInput = z.object({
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

export const jobRef = z.object({ tenant: tenantName.nullish(), job_id: key });
export type JobRef = z.output<typeof jobRef>;

export const jobsListInput = pageInput.extend({
  status: anyOf(jobStatusSchema).nullish(),
  type: jobTypeSchema.nullish(),
  target_id: key.nullish(),
  executor: executorSchema.nullish(),
});

export const logsInput = pageInput.extend({
  job_id: key,
  attempt: z.int32().min(1).nullish(),
  /** The last entry that the caller has, for following a log as it grows. */
  after: z.object({ attempt: z.int32(), seq: z.int32() }).nullish(),
});
