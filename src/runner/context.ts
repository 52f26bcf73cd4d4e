import assert from "node:assert";
import { WerkbankError } from "../contract/errors.js";
import type { JobType } from "../contract/job.js";
import type { NeededJob, Progress } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import { neededFrom } from "../contract/needed.js";
import { cutText } from "../contract/text.js";
import type { Attempt } from "./attempt.js";
import type { Calls } from "./calls.js";
import type { HandlerContext } from "../contract/handler.js";
import { inputOfAttempt, keepForAttempt } from "./job-files.js";

/** The server refuses a heartbeat whose progress is out of range, and a slip in a handler must not cost the lease. */
export function validProgress({ percent, message }: Progress): Progress {
  return {
    percent: typeof percent === "number" && !Number.isNaN(percent) ? Math.min(100, Math.max(0, percent)) : undefined,
    message: typeof message === "string" ? cutText(message, limits.titleBytes) : undefined,
  };
}

/** Waits out an outage, until the handler's signal fires. */
async function fetchNeeded(attempt: Attempt, calls: Calls, type?: JobType): Promise<NeededJob[]> {
  const { needs, after = [] } = attempt.lease.job;
  if (needs.length + after.length === 0) return [];
  const interrupt = attempt.signal();
  const reply = await calls.persist("asking for needed jobs", "jobs.needed", { ...attempt.held, type }, { interrupt });
  if (!(reply instanceof WerkbankError)) return reply.map((job) => ({ ...job, output: job.output ?? null }));
  interrupt.throwIfAborted();
  throw reply;
}

/** What a handler gets. Each field is its own, so that it can be destructured or spread. */
export class Context implements HandlerContext {
  // One getter for all. With a getter for each object, the runner took over a fifth more CPU for each job of the
  // `slots` and `prefetch` rows in paired runs, and their rates fell by 5%.
  static readonly #signal = {
    enumerable: true,
    get(this: Context): AbortSignal {
      return this.#attempt.signal();
    },
  };

  readonly #attempt: Attempt;
  readonly attempt: number;
  readonly lease: HandlerContext["lease"];
  readonly needed: HandlerContext["needed"];
  readonly checkpoint: HandlerContext["checkpoint"];
  readonly resumeFrom: unknown;
  readonly input: HandlerContext["input"];
  readonly keep: HandlerContext["keep"];
  readonly log: HandlerContext["log"];
  readonly progress: HandlerContext["progress"];
  readonly stillRunning: HandlerContext["stillRunning"];
  declare readonly signal: AbortSignal;

  constructor(attempt: Attempt, calls: Calls, onProgress: (attempt: Attempt, progress: Progress) => void) {
    const { job, lease_token } = attempt.lease;
    this.#attempt = attempt;
    this.attempt = attempt.lease.attempt;
    this.lease = { tenant: job.tenant, job_id: job.id, lease_token };
    this.needed = neededFrom((type) => fetchNeeded(attempt, calls, type));
    this.checkpoint = (state) => attempt.storeCheckpoint(calls, state);
    this.resumeFrom = attempt.lease.checkpoint;
    this.input = (name) => inputOfAttempt(attempt, calls.files, name);
    this.keep = (path, content) => keepForAttempt(attempt, calls.files, path, content);
    this.log = (text) => attempt.write(calls, text);
    this.progress = (progress) => {
      if (attempt.phase !== "ended") onProgress(attempt, validProgress(progress));
    };
    this.stillRunning = (ended) => attempt.leaveRunning(ended);
    Object.defineProperty(this, "signal", Context.#signal);
  }

  /** For the stock runner, whose watchdog must know the lease's deadline. */
  static attemptOf(context: HandlerContext): Attempt {
    assert(#attempt in context, "a runner makes each context");
    return context.#attempt;
  }
}
