import { describe, expect } from "vitest";
import { spawnNode } from "../support/cli.js";
import { gate, ids, test, throwOnAbort, until } from "./harness.js";

describe.concurrent("stop", () => {
  test("a job that ends within the grace period completes, and no other is leased", async ({ world }) => {
    await world.enqueue("j0", "j1");
    const [started, finish] = [gate(), gate()];
    const runner = world.start(() => (started.open(), finish.opened));
    await started.opened;
    const stopped = runner.stop({ graceMs: Infinity });
    finish.open();
    await Promise.all([stopped, runner.running]);
    expect((await world.get("j0")).status).toBe("succeeded");
    expect(await world.get("j1")).toMatchObject({ status: "queued", attempts: 0 });
  });

  test("prefetched jobs are released at once, and running ones after a shorter second stop", async ({ world }) => {
    await world.enqueue(...ids(22));
    const codes: string[] = [];
    const runner = world.start((_, { signal }) => throwOnAbort(signal, codes), { concurrency: 2, prefetch: 20 });
    await until(async () => (await world.count("running")) === 22);
    void runner.stop({ graceMs: 600_000 });
    await until(async () => (await world.count("queued")) === 20);
    expect(codes).toEqual([]);
    await runner.stop({ graceMs: 0 });
    expect(codes).toEqual(["shutdown", "shutdown"]);
    expect(await world.count("queued")).toBe(22);
    expect(await world.outcomes("j0")).toEqual(["released"]);
  });

  test("a lease whose reply never arrived is found and released", async ({ world }) => {
    await world.enqueue("j");
    world.proxy.dropReplies(/jobs\.exchange/, { silently: true });
    const runner = world.start(() => {});
    await until(() => world.proxy.dropped() === 1);
    await runner.stop();
    expect((await world.get("j")).status).toBe("queued");
    expect(await world.outcomes("j")).toEqual(["released"]);
  });

  test("a job whose handler ignores the signal is not released", async ({ world }) => {
    await world.enqueue("j");
    const started = gate();
    const runner = world.start(() => (started.open(), gate().opened));
    await started.opened;
    await until(async () => (await world.count("running")) === 1);
    await runner.stop({ graceMs: 0, windDownMs: 100 });
    expect((await world.get("j")).status).toBe("running");
    expect(world.logged.join()).toContain("its handler ignored the signal");
  });

  test("it ends while the server is away, and `run` rejects with what it could not deliver", async ({ world }) => {
    await world.enqueue("j");
    const runner = world.start(() => world.proxy.refuse());
    await until(() => world.logged.length > 0);
    const failed = expect(runner.running).rejects.toThrow(`had confirmed the result of ${world.tenant}/j`);
    await runner.stop({ graceMs: 0, windDownMs: 100 });
    await failed;
    expect(world.logged.join()).toContain("the server did not answer");
  });

  test("a runner stopped before it ran takes nothing", async ({ world }) => {
    await world.enqueue("j");
    const runner = world.runner(() => {});
    await runner.stop();
    await runner.run();
    expect(await runner.runOnce()).toBe(false);
    expect((await world.get("j")).attempts).toBe(0);
  });

  test("after SIGTERM no timer or socket is left, and the process ends by itself", async ({ world }) => {
    await world.enqueue({ id: "slow", params: { hang: true } }, "quick");
    const child = spawnNode([`${import.meta.dirname}/runner-process.mjs`], {
      env: { WERKBANK_URL: world.proxy.url, WERKBANK_TOKEN: world.token, STAY: "1" },
    });
    await world.reaches("slow", "running");
    child.process.kill("SIGTERM");
    const [, left] = await child.waitFor(/left: (.*)\n/);
    expect(JSON.parse(left!)).toEqual([]);
    await until(() => world.proxy.connections() === 0);
    child.process.stdin!.end();
    expect(await child.exited).toMatchObject({ code: 0, stderr: "" });
    expect(await world.outcomes("slow")).toEqual(["released"]);
  });
});
