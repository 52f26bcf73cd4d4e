import { describe, expect, test } from "vitest";
import { at, idsOf, iso, useJobs } from "./harness.js";

const { world, enqueue, start, lease, leaseAll, complete, cancel, sweep, get, statusOf } = useJobs();
const retry = (job_id) => world.queue.retry({ tenant: "acme", job_id }, { now: at(1) });

/** The lease at `secs`, having checked that there was none a moment before. */
async function dueAt(secs) {
  expect(await lease({}, secs - 0.001)).toBeNull();
  const next = await lease({}, secs);
  expect(next).not.toBeNull();
  return next!;
}

describe("a failed attempt", () => {
  test("is final without retry_delay_secs, whatever attempts are left", async () => {
    await complete(await start("a", { max_attempts: 9 }), "failed");
    expect(await statusOf("a")).toBe("failed");
  });

  test("is retried after a delay that doubles up to an hour, until no attempt is left", async () => {
    let attempt = await start("a", { retry_delay_secs: 500, max_attempts: 6 });
    let now = 0;
    for (const delay of [500, 1000, 2000, 3600, 3600]) {
      await complete(attempt, "failed", (now += 7));
      expect(await get("a")).toMatchObject({ status: "queued", result: null });
      attempt = await dueAt((now += delay));
    }
    await complete(attempt, "failed", now);
    expect(await get("a")).toMatchObject({ status: "failed", attempts: 6 });
  });

  test("counts lost leases towards its backoff", async () => {
    await start("a", { retry_delay_secs: 10 });
    await sweep(60);
    await complete(await lease({}, 60), "failed", 60);
    expect((await dueAt(80)).attempt).toBe(3);
  });

  test.each([1, 604_800])("number 10,000 waits an hour, with a retry delay of %d", async (retry_delay_secs) => {
    await enqueue("a", { retry_delay_secs, max_attempts: 20_000 });
    await world.sql`update werkbank.live_jobs set attempts = 9999`;
    await complete(await lease(), "failed");
    expect((await dueAt(3600)).attempt).toBe(10_001);
  });

  test("goes behind the jobs that fell due meanwhile", async () => {
    await complete(await start("a", { retry_delay_secs: 10 }), "failed");
    await enqueue("b", {}, 9);
    await enqueue("c", {}, 11);
    expect(idsOf(await leaseAll({}, 11))).toEqual(["b", "a", "c"]);
  });
});

test.each(["succeeded", "cancelled"])("an attempt that ends as %s is never retried", async (status) => {
  await complete(await start("a", { retry_delay_secs: 0 }), status);
  expect(await statusOf("a")).toBe(status);
});

describe("retrying a job by hand", () => {
  test("makes a new job that points back, with the same secrets, and leaves the old one as it is", async () => {
    const first = await start("a", { priority: 4, concurrency_key: "k", runtime: { env: { KEY: "secret" } } });
    await complete(first, "failed");
    const before = await get("a");
    const { id } = await retry("a");
    expect(await get(id)).toMatchObject({ status: "queued", attempts: 0, retry_of: "a", created_at: iso(1) });
    expect((await lease({}, 1))?.job).toEqual({ ...first.job, id });
    expect(await get("a")).toEqual({ ...before, retried_as: id });
  });

  test("drops run_at, keeps the needs that succeeded, and waits for those that have not ended", async () => {
    const [done, open] = [await start("done"), await start("open")];
    await enqueue("a", { needs: ["done", "open"], run_at: iso(999) });
    await complete(done, "succeeded");
    await cancel("a");
    const { id } = await retry("a");
    expect(await lease({}, 1)).toBeNull();
    await complete(open, "succeeded", 1);
    expect((await lease({}, 1))?.job).toMatchObject({ id, needs: ["done", "open"] });
  });

  test("is refused until the job has ended", async () => {
    await enqueue("a");
    await expect(retry("a")).rejects.toMatchObject({ code: "conflict" });
    await lease();
    await cancel("a");
    await expect(retry("a")).rejects.toMatchObject({ code: "conflict" });
    await expect(retry("nobody")).rejects.toMatchObject({ code: "not_found" });
  });
});
