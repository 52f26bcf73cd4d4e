import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { limits } from "../../src/contract/limits.js";
import { LogEnd } from "../../src/runner/log-end.js";
import { ids, test, until } from "./harness.js";

describe.concurrent("a job's log", () => {
  test("lines are gathered, ended with one newline and stored before the job ends", async ({ world }) => {
    await world.enqueue("j");
    world.start((_, { log }) => {
      for (const id of ids(1000)) void log(id);
      void log("ended\n");
      return Promise.reject("boom");
    });
    await world.ended("j");
    expect(await world.logOf("j")).toEqual([`${ids(1000).join("\n")}\nended\n`]);
  });

  test("it can be read while the job runs, and a lost reply repeats nothing", async ({ world }) => {
    await world.enqueue("j");
    world.proxy.dropReplies(/appendLog/, { count: 2 });
    world.start(async (_, { log }) => {
      await log("one");
      await until(async () => (await world.logOf("j")).length === 1);
      await log("two");
    });
    await world.ended("j");
    expect(await world.logOf("j")).toEqual(["one\n", "two\n"]);
  });

  test("it keeps the lease, carries progress and hears of a cancel, when no heartbeat gets through", async ({
    world,
  }) => {
    await world.enqueue("j");
    world.proxy.answerHtml(503, { pattern: /jobs\.heartbeat/ });
    const startedAt = performance.now();
    world.start(
      async (_, { log, progress, signal }) => {
        progress({ percent: 7 });
        for (; !signal.aborted; await sleep(50)) await log("line");
        signal.throwIfAborted();
      },
      { leaseTtlSecs: 5 },
    );
    await until(() => performance.now() - startedAt > 6000);
    expect(await world.get("j")).toMatchObject({ status: "running", attempts: 1, progress: { percent: 7 } });
    await world.cancel("j");
    await world.ended("j");
    expect(await world.outcomes("j")).toEqual(["cancelled"]);
  });

  test("long text is split under the body limit, never inside a character", async ({ world }) => {
    await world.enqueue("j");
    const text = `a${"😀".repeat(150_000)}${"\u0001".repeat(400_000)}`;
    world.start((_, { log }) => log(`${text}\0`));
    await world.ended("j");
    expect((await world.logOf("j")).join("") === `${text}\uFFFD\n`).toBe(true);
  });

  test("a writer that awaits is held in an outage, until the job must end", async ({ world }) => {
    await world.enqueue({ id: "j", timeout_secs: 2 });
    world.proxy.answerHtml(503, { pattern: /appendLog/ });
    let lines = 0;
    world.start(async (_, { log, signal }) => {
      for (; !signal.aborted; lines++) await log("x".repeat(1023));
      world.proxy.restore();
    });
    await world.ended("j");
    expect(lines).toBeLessThan(1024);
    expect((await world.logOf("j")).join("")).toHaveLength(lines * 1024);
  });
});

test("a log past its limit loses its middle, and says how much", async ({ world }) => {
  await world.enqueue("j");
  const line = `${"ä".repeat(8190)}\0`;
  world.start(async (_, { log }) => {
    await log("first");
    for (let count = 0; count < 1500; count++) await log(line);
    await log("the error");
  });
  expect((await world.ended("j")).status).toBe("succeeded");
  const log = (await world.logOf("j")).join("");
  const [mark, cutBytes] = /\n… \[cut: (\d+) bytes from the middle of the log\]\n/.exec(log)!;
  expect([log.slice(0, 7), log.slice(-12)]).toEqual(["first\nä", "\uFFFD\nthe error\n"]);
  expect(Buffer.byteLength(log) - Buffer.byteLength(mark) + Number(cutBytes)).toBe(6 + 1500 * 16_384 + 10);
  expect(limits.logBytes - Buffer.byteLength(log)).toSatisfy((spare) => spare >= 0 && spare < 200);
});

test("the end of a log is whole and unmarked until it outgrows its room", () => {
  const end = new LogEnd(8);
  end.add("12345678");
  expect(end.toString()).toBe("12345678");
  end.add("😀😀x");
  expect(end.toString()).toBe("\n… [cut: 12 bytes from the middle of the log]\n😀x");
});
