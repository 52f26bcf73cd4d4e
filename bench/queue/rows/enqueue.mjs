import assert from "node:assert/strict";
import { timed } from "../tools.mjs";
import { withWorld } from "../world.mjs";

export const enqueue = {
  cases: ["werkbank", "graphile-worker", "pg-boss"].map((name) => ({
    system: name,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name, kind: "enqueue" }, async (world) => {
        await world.enqueue(scaled(20_000));
        await world.settle();
        const cpuFor = await world.watchCpu();
        const ms = await timed(() => world.enqueue(scaled(100_000)));
        const cpu = cpuFor(scaled(100_000));
        assert.equal(await world.queue.unfinished(), world.enqueued, `${name}: jobs stored`);
        return { "jobs/s": (scaled(100_000) / ms) * 1000, ...cpu };
      }),
  })),
  comparisons: ["graphile-worker", "pg-boss"].map((peer) => ({ of: ["werkbank", "jobs/s"], to: [peer, "jobs/s"] })),
};
