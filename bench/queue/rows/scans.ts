import assert from "node:assert/strict";
import type { Row, World } from "../row.ts";
import { findingsPerScan } from "../scanners.ts";
import { percentile } from "../tools.mjs";
import { withWorld } from "../world.mjs";

/** Each target is scanned this often, so most scans find what the last one found. */
const scansPerTarget = 3;

/** A fleet at work on jobs of a few seconds, which log, heartbeat and report findings. */
export const scans: Row = {
  cases: [
    {
      system: "werkbank",
      run: ({ cluster, scaled }) =>
        withWorld(cluster, { name: "werkbank", kind: "slots" }, async (world: World) => {
          const runners = scaled(1000);
          const count = runners * scansPerTarget;
          await world.enqueue(count, (index) => ({
            target_id: `site-${index % runners}`,
            params: { ms: 3000 + ((index * 7919) % 4000) },
          }));
          await world.settle();

          const cpuFor = await world.watchCpu();
          const input = { target: world.queue.target, runners, count };
          const heartbeats = await world.worker.call<number[]>("runScans", input);
          const cpu = cpuFor(count);

          await world.checkEachRanOnce();
          const [stored] = await world.sql`select count(*)::int from werkbank.findings where status = 'open'`;
          assert.equal(stored?.count, runners * findingsPerScan, "open findings");
          assert(heartbeats.length > 0, "no heartbeat was timed");
          return {
            ...cpu,
            heartbeats: heartbeats.length,
            "heartbeat p99 ms": percentile(heartbeats, 0.99),
            "slowest heartbeat ms": percentile(heartbeats, 1),
          };
        }),
    },
  ],
};
