import type { Command } from "commander";
import type { Executor, JobType } from "../../contract/job.js";
import type { InputOf } from "../../contract/procedures.js";
import { executors, type JobStatus, jobStatuses } from "../../contract/statuses.js";
import { listOf, oneOf, timeAgo } from "../options.js";

export interface FilterOptions {
  id?: string[];
  status?: JobStatus[];
  type?: JobType;
  target?: string;
  executor?: Executor;
  runner?: string;
  lostBy?: string;
  chainOf?: string;
  spawnedBy?: string;
  finishedAfter?: string;
  finishedBefore?: string;
}

export function withFilters(command: Command): Command {
  return command
    .option("--status <statuses>", jobStatuses.join(", "), listOf(oneOf(jobStatuses)))
    .option("--type <type>", "only jobs of this type")
    .option("--target <id>", "only jobs on this target")
    .option("--executor <executor>", executors.join(", "), oneOf(executors))
    .option("--id <id>", "only this job; may be repeated", (id: string, earlier?: string[]) => [...(earlier ?? []), id])
    .option("--chain-of <id>", "only this job and the other steps of its chain")
    .option("--spawned-by <id>", "only the jobs that this job's result added")
    .option("--runner <id>", "only jobs that this runner holds or ended")
    .option("--lost-by <id>", "only jobs that were queued again because this runner's lease ran out")
    .option(
      "--finished-after <time>",
      "only jobs that ended after this time, such as 2027-01-04T02:00:00Z or 12h",
      timeAgo,
    )
    .option("--finished-before <time>", "only jobs that ended before this time", timeAgo);
}

export function filtersOf(options: FilterOptions): InputOf<"jobs.cancelMany">["where"] {
  return {
    status: options.status,
    type: options.type,
    executor: options.executor,
    target_id: options.target,
    ids: options.id,
    chain_of: options.chainOf,
    spawned_by: options.spawnedBy,
    runner_id: options.runner,
    lost_by: options.lostBy,
    finished_after: options.finishedAfter,
    finished_before: options.finishedBefore,
  };
}
