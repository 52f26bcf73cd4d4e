import type { Progress } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import { cutText } from "../contract/text.js";
import type { Attempt } from "./attempt.js";
import type { Calls } from "./calls.js";
import type { HandlerContext } from "./handler.js";

/** The server refuses a heartbeat whose progress is out of range, and a slip in a handler must not cost the lease. */
export function validProgress({ percent, message }: Progress): Progress {
  return {
    percent: typeof percent === "number" && !Number.isNaN(percent) ? Math.min(100, Math.max(0, percent)) : undefined,
    message: typeof message === "string" ? cutText(message, limits.titleBytes) : undefined,
  };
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
    log: (text) => attempt.write(calls, text),
    progress(progress) {
      attempt.progress = validProgress(progress);
    },
  };
}
