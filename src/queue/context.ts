import type { Call } from "../db/call.js";
import type { Database } from "../db/connection.js";
import type { QueueObserver } from "./observer.js";
import { createPoolShares, type PoolShares } from "./pool-shares.js";
import { RunnerMemory } from "./runner-memory.js";
import { Waiters } from "./waiters.js";

/** What one process keeps between calls. Losing it loses no job. */
export interface QueueState {
  graceSecs: number;
  waiters: Waiters;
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
    runners: new RunnerMemory(),
    poolShare: createPoolShares(db.poolSize),
    observer: options.observer,
  };
}
