import { describe, expect } from "vitest";
import { codeOf, finding, gate, ids, test, until } from "./harness.js";

describe.concurrent("a faulty network", () => {
  test.for([0, 6])(
    "with replies dropped after commit, each job runs once (prefetch %i)",
    async (prefetch, { world }) => {
      await world.enqueue(...ids(30));
      world.proxy.dropReplies(/"items":\[\]/, { count: 2 });
      world.proxy.dropReplies(/jobs\.exchange.*"result"/s, { count: 3 });
      world.proxy.dropReplies(/jobs\.completeMany/, { count: 2 });
      const ran: string[] = [];
      world.start((job) => void ran.push(job.id), { concurrency: 3, prefetch });
      await until(async () => (await world.count("succeeded")) === 30);
      expect(world.proxy.dropped()).toBe(7);
      expect(ran.sort()).toEqual(ids(30).sort());
      const attempts = await world.sql`select from werkbank.job_attempts where tenant = ${world.tenant}`;
      expect(attempts).toHaveLength(30);
    },
  );

  test("a reply that never comes is asked for again before its leases expire", async ({ world }) => {
    await world.enqueue("j0", "j1");
    world.proxy.dropReplies(/"result"/, { silently: true });
    world.start(() => {}, { leaseTtlSecs: 9 });
    expect(await world.ended("j1")).toMatchObject({ status: "succeeded", attempts: 1 });
    expect(world.proxy.dropped()).toBe(1);
  });

  test.for([200, 404, 429, 500, 502])("a proxy's HTML page with status %i is retried", async (status, { world }) => {
    await world.enqueue("j");
    world.proxy.answerHtml(status, { count: 2 });
    world.start(() => world.proxy.answerHtml(status, { count: 2 }));
    expect(await world.ended("j")).toMatchObject({ status: "succeeded", attempts: 1 });
    expect(world.logged.join()).toContain(`HTTP ${status}`);
  });

  test("retries back off", async ({ world }) => {
    world.proxy.answerHtml(503);
    const startedAt = performance.now();
    world.start(() => {});
    await until(() => world.proxy.count(/^POST/) >= 6);
    // Five pauses of at least 50, 100, 200, 400 and 800 ms. A slow machine only makes this longer.
    expect(performance.now() - startedAt).toBeGreaterThan(1500);
  });

  test("a finished result is still offered after the TTL has passed", async ({ world }) => {
    await world.enqueue("j");
    const lost = gate<string>();
    await world.sql.begin(async (sql) => {
      const locked = gate();
      world.start(
        async (_, { signal }) => {
          world.proxy.refuse();
          // The lock keeps the sweep away, as a server that is down would.
          await sql`select from werkbank.live_jobs where tenant = ${world.tenant} for update`;
          locked.open();
          lost.open(await codeOf(signal));
          return { output: "late" };
        },
        { leaseTtlSecs: 2 },
      );
      await locked.opened;
      expect(await lost.opened).toBe("lease_lost");
      await until(() => world.logged.some((line) => line.startsWith("sending results failed")));
      await sql`update werkbank.live_jobs set lease_expires_at = now() + '1 min', lease_ttl_secs = 60
                where tenant = ${world.tenant}`;
    });
    world.proxy.restore();
    expect(await world.ended("j")).toMatchObject({ attempts: 1, result: { output: "late" } });
  });

  test("heartbeats go on until the completion is acknowledged", async ({ world }) => {
    await world.enqueue("j");
    world.proxy.answerHtml(502, { pattern: /"result"/ });
    world.start(() => {}, { leaseTtlSecs: 4 });
    await until(() => world.proxy.count(/heartbeatMany/) >= 2);
    expect((await world.get("j")).status).toBe("running");
    world.proxy.restore();
    expect(await world.ended("j")).toMatchObject({ status: "succeeded", attempts: 1 });
  });

  test("findings that cannot be delivered keep their slot, so no more of them pile up", async ({ world }) => {
    await world.enqueue(...ids(5));
    world.proxy.answerHtml(502, { pattern: /"result"/ });
    world.start(() => ({ findings: [finding] }), { concurrency: 1 });
    await until(() => world.proxy.count(/jobs\.completeMany/) >= 3);
    expect(await world.count("queued")).toBe(4);
    world.proxy.restore();
    for (const id of ids(5)) expect(await world.ended(id)).toMatchObject({ status: "succeeded", attempts: 1 });
  });

  test("the job leased with findings whose reply was lost runs once", async ({ world }) => {
    await world.enqueue(...ids(3));
    world.proxy.dropReplies(/jobs\.exchange.*"findings"/s);
    world.start(() => ({ findings: [finding] }), { concurrency: 1 });
    for (const id of ids(3)) expect(await world.ended(id)).toMatchObject({ status: "succeeded", attempts: 1 });
    expect(world.proxy.dropped()).toBe(1);
  });

  test("a heartbeat that hangs does not hold up the next", async ({ world }) => {
    await world.enqueue("j");
    world.proxy.dropReplies(/heartbeatMany/, { silently: true });
    world.start(
      async (_, { signal }) => {
        await until(() => world.proxy.count(/heartbeatMany/) >= 4);
        return { output: signal.aborted };
      },
      { leaseTtlSecs: 5 },
    );
    expect(await world.ended("j")).toMatchObject({ attempts: 1, result: { output: false } });
  });
});
