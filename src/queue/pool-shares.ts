import pLimit, { type LimitFunction } from "p-limit";
import type { Call } from "../db/call.js";

/** Each kind of work that can come in floods gets only a part of the pool, so heartbeats always find a connection. */
export type PoolShares = Record<"leases" | "findings" | "reads", LimitFunction>;

export function createPoolShares(poolSize: number): PoolShares {
  const share = (part: number): LimitFunction => pLimit(Math.max(1, Math.floor(poolSize * part)));
  return { leases: share(0.4), findings: share(0.25), reads: share(0.25) };
}

/** Runs `work` within a share of the pool. A caller's transaction has its own connection, and never queues. */
export function withinShare<Value>(
  call: Call & { queue: { poolShare: PoolShares } },
  share: keyof PoolShares,
  work: () => Promise<Value>,
): Promise<Value> {
  return call.tx ? work() : call.queue.poolShare[share](work);
}
