import assert from "node:assert/strict";
import type { Figures, Row, World } from "../row.ts";
import { now } from "../tools.mjs";
import { withWorld } from "../world.mjs";

/** Works on the backlog until it is gone, or for `limitMs`, since the slowest system would need many minutes. */
async function drainWithin(world: World, count: number, limitMs: number): Promise<Figures> {
  const cpuFor = await world.watchCpu();
  await world.start();
  const by = now() + limitMs;
  const { reached, firstAt } = await world.worker.call<{ reached: boolean; firstAt: number }>("reach", { count, by });
  const endedAt = reached ? await world.finish(count) : now();
  const finished = count - (await world.queue.unfinished());
  const figures = { "jobs/s": (finished / (endedAt - firstAt)) * 1000, "jobs finished": finished, ...cpuFor(finished) };
  if (!reached) {
    const { calls, distinct } = await world.worker.call<{ calls: number; distinct: number }>("stop");
    assert(calls === distinct && calls >= finished, "each job that finished ran once");
  }
  return figures;
}

function keyedCase(name: string, kind: string, label: string): Row["cases"][number] {
  return {
    system: name,
    label,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name, kind }, async (world: World) => {
        const keyOf = (index: number): object => ({ concurrency_key: `device-${index % scaled(1000)}` });
        await world.enqueue(scaled(2000), keyOf);
        await world.settle();
        await world.drain(scaled(2000));

        await world.enqueue(scaled(50_000), keyOf);
        await world.settle();
        return drainWithin(world, scaled(50_000), scaled(10_000));
      }),
  };
}

const ahead = (name: string): string => `${name}, fetching ahead`;
const rate = "jobs/s";

/** Jobs that share a key run one at a time: a concurrency key, graphile-worker's named queue, pg-boss's singleton key. */
export const keyed: Row = {
  cases: [
    ...["werkbank", "graphile-worker", "pg-boss"].map((name) => keyedCase(name, "keyed", name)),
    ...["werkbank", "graphile-worker"].map((name) => keyedCase(name, "small-prefetch", ahead(name))),
  ],
  comparisons: [
    { of: ["werkbank", rate], to: ["graphile-worker", rate] },
    { of: ["werkbank", rate], to: ["pg-boss", rate] },
    { of: [ahead("werkbank"), rate], to: [ahead("graphile-worker"), rate] },
  ],
};
