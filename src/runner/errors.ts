import { z } from "zod";
import { limits } from "../contract/limits.js";
import { parse } from "../contract/parse.js";
import { strictObject } from "../contract/strict-object.js";

export interface ReleaseOptions {
  /** No runner gets the job before this many seconds have passed. */
  delaySecs?: number;
  /** This runner takes no more jobs until the function answers true. It is asked at growing intervals. */
  pauseUntil?: () => boolean | Promise<boolean>;
  cause?: unknown;
}

const releaseOptions = strictObject({
  delaySecs: z.number().min(0).max(limits.timeoutSecs).transform(Math.ceil).optional(),
  pauseUntil: z.custom((value) => typeof value === "function", "must be a function").optional(),
  cause: z.unknown().optional(),
});

/** Thrown by a handler when the fault is not the job's. The job is queued again, and the attempt does not count. */
export class ReleaseJob extends Error {
  override readonly name = "ReleaseJob";
  readonly delaySecs: number | undefined;
  readonly pauseUntil: ReleaseOptions["pauseUntil"];

  constructor(reason: string, options: ReleaseOptions = {}) {
    super(reason, options);
    this.delaySecs = parse(releaseOptions, options).delaySecs;
    this.pauseUntil = options.pauseUntil;
  }
}

export interface JobErrorOptions {
  /** False: the job fails for good. True: it is tried again while attempts remain. */
  retry?: boolean;
  /** The delay before that retry. */
  retry_after_secs?: number;
  cause?: unknown;
}

/** Thrown by a handler to fail its job and say whether to try again. Any error with these fields does the same. */
export class JobError extends Error {
  override readonly name = "JobError";
  readonly retry: boolean | undefined;
  readonly retry_after_secs: number | undefined;

  constructor(message: string, options: JobErrorOptions = {}) {
    super(message, options);
    this.retry = options.retry;
    this.retry_after_secs = options.retry_after_secs;
  }
}
