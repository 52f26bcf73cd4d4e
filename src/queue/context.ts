import type { AttemptRecord } from "../contract/records.js";
import type { Call } from "../db/call.js";
import type { Database } from "../db/connection.js";
import { EndingWatch } from "./ending-watch.js";
import { createPoolShares, type PoolShares } from "./pool-shares.js";
import { RunnerMemory } from "./runner-memory.js";
import { Waiters } from "./waiters.js";

/** Told what this process's calls did, after each commit. Called once a job, so it must be cheap. */
export interface QueueObserver {
  leased(waitedSecs: number): void;
  /** `ranSecs` is known for completions only, and `type` is unknown for a release. */
  attemptEnded(outcome: AttemptRecord["outcome"], ranSecs?: number, type?: string): void;
  /** A call came with a token that no longer holds its job. */
  leaseLost(): void;
}

/** What one process keeps between calls. Losing it loses no job. */
export interface QueueState {
  graceSecs: number;
  waiters: Waiters;
  endings: EndingWatch;
  runners: RunnerMemory;
  poolShare: PoolShares;
  observer?: QueueObserver;
}

export interface QueueCall extends Call {
  queue: QueueState;
  /** Fires when the caller has gone. */
  signal?: AbortSignal;
}

export function createQueueState(db: Database, options: { graceSecs?: number; observer?: QueueObserver }): QueueState {
  return {
    graceSecs: options.graceSecs ?? 30,
    waiters: new Waiters(db),
    endings: new EndingWatch(db),
    runners: new RunnerMemory(),
    poolShare: createPoolShares(db.poolSize),
    observer: options.observer,
  };
}
