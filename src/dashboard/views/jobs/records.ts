import type { InputOf, JobRecord, JobStatus, OutputOf } from "../../../contract/index.js";
import type { Page } from "../../../contract/lists.js";
import { isFinal } from "../../../contract/statuses.js";
import type { CallOf } from "../../app/session.js";

type Input = Omit<NonNullable<InputOf<"jobs.list">>, "status" | "order"> & { status?: JobStatus[] };

const activeStatuses: JobStatus[] = ["leased", "running"];

/**
 * Whether the list goes by when jobs ended, and not by when they were made. A job that was made hours ago and has
 * failed just now is the latest failure, and the latest work of its runner.
 */
export function isByEnd({ status, runner_id, finished_after, finished_before }: Input): boolean {
  if (runner_id ?? finished_after ?? finished_before) return true;
  return status !== undefined && status.length > 0 && status.every(isFinal);
}

/** So many of the jobs that a runner lost are listed with it. */
const lostShown = 50;

/** A list by end has only jobs that have ended, so those that a runner still holds, or has lost, come before its first page. */
export const listJobs: CallOf<Input, Page<JobRecord>> = (client) => async (input, options) => {
  if (!isByEnd(input)) return client.jobs.list.query(input, options);
  const { runner_id: lost_by, ...others } = input;
  const held = activeStatuses.filter((status) => input.status?.includes(status) ?? true);
  const [active, lost, ended] = await Promise.all([
    held.length > 0 && !input.cursor
      ? client.jobs.list.query({ ...input, status: held, limit: 1000 }, options)
      : undefined,
    lost_by && !input.cursor ? client.jobs.list.query({ ...others, lost_by, limit: lostShown }, options) : undefined,
    client.jobs.list.query({ ...input, order: "finished_at" }, options),
  ]);
  // A job may be in several replies, as one is that ends between two calls. The last stands.
  const all = [active, lost, ended].flatMap((page) => page?.items ?? []);
  return { ...ended, items: [...new Map(all.map((one) => [`${one.job.tenant} ${one.job.id}`, one])).values()] };
};

export type JobDetail = OutputOf<"jobs.get">;

export interface JobRef {
  tenant: string;
  job_id: string;
}

export function isActive({ status }: JobRecord): boolean {
  return activeStatuses.includes(status);
}

/** An import leaves a runner nothing to repeat. A runner may have its name, but ends later than it began. */
export function isImport({ leased_by, leased_at, finished_at }: JobRecord): boolean {
  return leased_by === "import" && leased_at === finished_at;
}
