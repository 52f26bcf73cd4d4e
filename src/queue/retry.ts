import { type SQL, sql } from "drizzle-orm";
import { finalStatuses } from "../contract/job.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { type Call, nowParam, selectJson, textArrayParam } from "../db/call.js";
import { asActor } from "../events/record.js";
import { oneTenant } from "../tenants/reach.js";
import { findJobs } from "./list.js";

/** Jobs that are retried together stay one chain. Each batch commits. */
const batchSize = 1000;

/** The last arguments of `retry_job` and `retry_jobs`. */
function options(call: Call, input: Omit<ParsedInputOf<"jobs.retry">, "job_id">, otherwise: "refuse" | "skip"): SQL {
  const unmet = input.with_needs ? "retry" : input.ignore_needs ? "ignore" : otherwise;
  return sql`${unmet}::text, ${call.actor.roles ? call.actor.id : null}::text, ${nowParam(call)}`;
}

export async function retryJob(call: Call, input: ParsedInputOf<"jobs.retry">): Promise<OutputOf<"jobs.retry">> {
  const tenant = await oneTenant(call, input.tenant);
  const retry = sql`to_json(werkbank.retry_job(${tenant}::text, ${input.job_id}::text, ${options(call, input, "refuse")}))`;
  return { id: await selectJson<string>(call, asActor(call, retry)) };
}

/** Leaves out jobs that were retried before, so that sending it again repeats nothing. */
export async function retryJobs(
  call: Call,
  input: ParsedInputOf<"jobs.retryMany">,
): Promise<OutputOf<"jobs.retryMany">> {
  const notRetried = sql`werkbank.newest_retry(j.tenant, j.id) = j.id`;
  let count = 0;
  let skipped = 0;
  for (const [tenant, newestFirst] of await findJobs(call, input, finalStatuses, notRetried)) {
    // Oldest first, so that a need is retried before the jobs that need it.
    const ids = newestFirst.reverse();
    for (let from = 0; from < ids.length; from += batchSize) {
      const batch = textArrayParam(ids.slice(from, from + batchSize));
      const retry = sql`werkbank.retry_jobs(${tenant}::text, ${batch}, ${options(call, input, "skip")})`;
      const done = await selectJson<{ count: number; skipped: number }>(call, asActor(call, retry));
      count += done.count;
      skipped += done.skipped;
    }
  }
  return skipped > 0 ? { count, skipped } : { count };
}
