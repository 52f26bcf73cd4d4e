import { setTimeout as sleep } from "node:timers/promises";
import { median, now, percentile } from "../tools.mjs";
import { withWorld } from "../world.mjs";

/** Time for the last job's completion, and for the worker to be waiting again. */
const idleMs = 8;

async function measure(world, warmUp, samples) {
  await world.start();
  const times = [];
  for (let count = 1; count <= warmUp + samples; count++) {
    const started = world.reach(count);
    await sleep(count > warmUp ? idleMs : 1);
    const sentAt = now();
    await world.queue.enqueueOne();
    times.push((await started).lastAt - sentAt);
  }
  world.enqueued += times.length;
  await world.finish(times.length);
  await world.checkEachRanOnce();
  const measured = times.slice(warmUp);
  return { "p50 ms": median(measured), "p99 ms": percentile(measured, 0.99) };
}

export const latency = {
  cases: ["werkbank", "graphile-worker", "pg-boss"].map((name) => ({
    system: name,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name, kind: "latency" }, (world) => measure(world, scaled(1500), scaled(500))),
  })),
  comparisons: ["p50 ms", "p99 ms"].flatMap((figure) =>
    ["graphile-worker", "pg-boss"].map((peer) => ({ of: ["werkbank", figure], to: [peer, figure] })),
  ),
};
