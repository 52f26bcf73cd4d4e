// A job's concurrency key passes on when its runner has said that it stopped, or `stop_secs` after the lease's deadline.
// This works out what the stock runner can promise, and the deadlines by which it keeps that promise.
import { limits } from "../../contract/limits.js";
import type { Attempt } from "../attempt.js";
import type { Config } from "./config-schema.js";

/** How an executor's commands come to an end. */
export interface Stopping {
  /** How long after its deadline a command is sure to be gone. */
  endSecs: number;
  /** No watchdog can end its commands. If the runner dies they go on until their `endsAt`. */
  outlivesRunner?: true;
}

/** How long it can take to end a command, and then to run and end the longest cleanup. */
export function windUpSecs({ profiles }: Config, { endSecs }: Stopping): number {
  const cleanups = [...profiles.values()].map((one) => (one.cleanup ? one.cleanup_timeout_secs + endSecs : 0));
  return endSecs + Math.max(...cleanups);
}

export function stopSecs(config: Config, executor: Stopping): number {
  // A job's timeout is counted from the arrival of its lease, which the server may have granted up to one TTL earlier.
  const lagSecs = executor.outlivesRunner ? Math.min(config.lease_ttl_secs, limits.leaseTtlSecs) : 0;
  return windUpSecs(config, executor) + lagSecs;
}

/** One attempt's deadlines, in the time of `performance.now()`. Each heartbeat may move them. */
export interface Hold {
  timeoutAt: number;
  /** When the command must be told to end, though no signal has fired. */
  commandEndsAt: () => number;
  /** When a cleanup must be told to end, so that it is gone before the next holder of the key starts. */
  cleanupEndsAt: () => number;
  /** Fires the job's signal. */
  giveUp: () => void;
}

export function holdOf(attempt: Attempt, config: Config, executor: Stopping): Hold {
  const { timeoutAt } = attempt;
  const cleanupMs = (windUpSecs(config, executor) - executor.endSecs) * 1000;
  const heldFrom = (): number => (executor.outlivesRunner ? timeoutAt : attempt.expiresAt);
  return {
    timeoutAt,
    // With `continue_offline` the runner may never give up on the lease.
    commandEndsAt: () => Math.min(attempt.givesUpAt, timeoutAt + attempt.ttlMs),
    cleanupEndsAt: () => (attempt.hasKey ? heldFrom() + cleanupMs : Infinity),
    giveUp: () => attempt.abort(attempt.overdue(performance.now()) ?? "lease_lost"),
  };
}
