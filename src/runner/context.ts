import { WerkbankError } from "../contract/errors.js";
import type { NeededJob, Progress } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import { cutText } from "../contract/text.js";
import type { Attempt } from "./attempt.js";
import type { Calls } from "./calls.js";
import type { HandlerContext } from "../contract/handler.js";

/** The server refuses a heartbeat whose progress is out of range, and a slip in a handler must not cost the lease. */
export function validProgress({ percent, message }: Progress): Progress {
  return {
    percent: typeof percent === "number" && !Number.isNaN(percent) ? Math.min(100, Math.max(0, percent)) : undefined,
    message: typeof message === "string" ? cutText(message, limits.titleBytes) : undefined,
  };
}

/** Waits out an outage, until the handler's signal fires. */
async function fetchNeeded(attempt: Attempt, calls: Calls): Promise<NeededJob[]> {
  const { needs, after = [] } = attempt.lease.job;
  if (needs.length + after.length === 0) return [];
  const interrupt = attempt.signal();
  const reply = await calls.persist("asking for needed jobs", (jobs, call) => jobs.needed.mutate(attempt.held, call), {
    interrupt,
  });
  if (!(reply instanceof WerkbankError)) return reply.map((job) => ({ ...job, output: job.output ?? null }));
  interrupt.throwIfAborted();
  throw reply;
}

/** What a handler gets. Each field is its own, so that it can be destructured or spread. */
export function contextOf(attempt: Attempt, calls: Calls): HandlerContext {
  const { job, lease_token } = attempt.lease;
  return {
    attempt: attempt.lease.attempt,
    lease: { tenant: job.tenant, job_id: job.id, lease_token },
    get signal() {
      return attempt.signal();
    },
    needed: () => fetchNeeded(attempt, calls),
    log: (text) => attempt.write(calls, text),
    progress(progress) {
      attempt.progress = validProgress(progress);
    },
  };
}
