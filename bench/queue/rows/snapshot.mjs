import { now } from "../tools.mjs";
import { withWorld } from "../world.mjs";

/** Drains backlog after backlog while an old snapshot keeps every dead row. Refilling is not timed. */
async function rateUnderSnapshot(world, backlog, holdMs) {
  await world.enqueue(backlog);
  await world.settle();
  const total = { jobs: 0, ms: 0 };
  const cutShort = await world.sql.begin("isolation level repeatable read", async (holder) => {
    await holder`select count(*) from pg_class`;
    const by = now() + holdMs;
    for (;;) {
      await world.start();
      await world.reach(1);
      const { reached, firstAt } = await world.worker.call("reach", { count: backlog, by });
      total.ms += (reached ? await world.finish(backlog) : now()) - firstAt;
      total.jobs += backlog - (reached ? 0 : await world.queue.unfinished());
      if (!reached || now() > by) return !reached;
      await world.enqueue(backlog);
      await world.sql`analyze`;
    }
  });
  if (cutShort) {
    await world.reach(backlog);
    await world.finish(backlog);
  }
  return (total.jobs / total.ms) * 1000;
}

export const snapshot = {
  cases: ["werkbank", "graphile-worker"].map((name) => ({
    system: name,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name, kind: "prefetch" }, async (world) => {
        await world.warmUp(scaled(20_000));
        const { "jobs/s": before } = await world.measure(scaled(150_000));
        const during = await rateUnderSnapshot(world, scaled(150_000), scaled(45_000));
        await world.checkEachRanOnce();
        return { "jobs/s before": before, "jobs/s": during };
      }),
  })),
  comparisons: [
    { of: ["werkbank", "jobs/s"], to: ["werkbank", "jobs/s before"] },
    { of: ["werkbank", "jobs/s"], to: ["graphile-worker", "jobs/s"] },
  ],
};
