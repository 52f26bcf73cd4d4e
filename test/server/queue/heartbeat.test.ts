import { expect, test } from "vitest";
import { at, held, iso, nothingSwept, range, useJobs } from "./harness.js";

const { world, enqueue, start, lease, heartbeat, complete, release, cancel, sweep, get, begin } = useJobs();

test("the first heartbeat moves the job to running, and each renews the lease from now", async () => {
  const a = await start("a");
  expect(await heartbeat(a, {}, 10)).toEqual({ cancelled: false });
  expect(await get("a")).toMatchObject({ status: "running", heartbeat_at: iso(10), lease_expires_at: iso(70) });
  await heartbeat(a, {}, 20);
  expect(await get("a")).toMatchObject({ heartbeat_at: iso(20), lease_expires_at: iso(80), updated_at: iso(20) });
});

test("a piece of the log is a heartbeat only if it says so, and then even if it is a repeat", async () => {
  const a = await start("a");
  const append = (secs, fields = {}) =>
    world.queue.appendLog({ ...held(a), seq: 0, text: "x", ...fields }, { now: at(secs) });
  expect(await append(5)).toEqual({ appended: true });
  expect(await get("a")).toMatchObject({ status: "leased", lease_expires_at: iso(60) });
  expect(await append(10, { heartbeat: { progress: { percent: 5 } } })).toEqual({ appended: false, cancelled: false });
  expect(await get("a")).toMatchObject({ status: "running", lease_expires_at: iso(70), progress: { percent: 5 } });
  await cancel("a");
  expect(await append(20, { seq: 1, heartbeat: { lease_ttl_secs: 5 } })).toEqual({ appended: true, cancelled: true });
  expect(await get("a")).toMatchObject({ lease_expires_at: iso(25), progress: { percent: 5 } });
});

test("the TTL is the one last granted", async () => {
  await enqueue("a");
  const a = await lease({ lease_ttl_secs: 500 });
  const expiries: unknown[] = [];
  for (const lease_ttl_secs of [undefined, 5, null, 1e12]) {
    await heartbeat(a, { lease_ttl_secs }, 1);
    expiries.push((await get("a")).lease_expires_at);
  }
  expect(expiries).toEqual([iso(501), iso(6), iso(6), iso(3601)]);
});

test("progress stays until the next report, is repaired, and does not outlive its attempt", async () => {
  const a = await start("a");
  await heartbeat(a, { progress: { percent: 12.5, message: "a\0b" } });
  await heartbeat(a);
  expect((await get("a")).progress).toEqual({ percent: 12.5, message: "a\uFFFDb" });
  await release(a);
  await lease();
  expect(await get("a")).toMatchObject({ status: "leased", progress: null, heartbeat_at: null });
});

test.each([
  ["unknown", async (a) => ({ ...a, job: { id: "nobody" } })],
  ["requeued", (a) => sweep(60).then(() => a)],
  ["leased again", (a) => release(a).then(() => lease().then(() => a))],
  ["final", (a) => complete(a, "succeeded").then(() => a)],
])("the lease of a job that is %s is lost", async (_name, lose) => {
  const stale = await lose(await start("a"));
  const before = await get("a");
  await expect(heartbeat(stale, { progress: { percent: 1 } }, 61)).rejects.toMatchObject({ code: "conflict" });
  expect(await get("a")).toEqual(before);
});

test("a heartbeat after the expiry but before the sweep counts", async () => {
  const a = await start("a");
  expect(await lease({ runner_id: "r2" }, 500)).toBeNull();
  expect(await heartbeat(a, {}, 500)).toEqual({ cancelled: false });
  expect(await sweep(559)).toEqual(nothingSwept);
});

test("a job that heartbeats for 100 TTLs runs once", async () => {
  await enqueue("a");
  const a = await lease({ lease_ttl_secs: 2 });
  for (const n of range(200)) {
    await heartbeat(a, {}, n + 1);
    if (n % 2) expect(await sweep(n + 2)).toEqual(nothingSwept);
  }
  expect(await get("a")).toMatchObject({ status: "running", attempts: 1 });
});

test("a batch answers each item in its place, and a lost, invalid or locked one fails no other", async () => {
  const [fine, flagged, locked] = [await start("fine"), await start("flagged"), await start("locked")];
  await cancel("flagged");
  await world.queue.heartbeat(held(locked), (await begin()).options);
  const items = [
    held(locked),
    { job_id: "fine", lease_token: "nope" },
    held(flagged),
    { ...held(fine), lease_ttl_secs: 0 },
    held(fine),
    held(fine),
  ];
  const [answers] = await Promise.all([
    world.queue.heartbeatMany({ items }, { now: at(5) }),
    expect(heartbeat(locked)).rejects.toMatchObject({ code: "busy" }),
  ]);
  expect(answers).toMatchObject([
    { error: { code: "busy" } },
    { error: { code: "lease_lost" } },
    { cancelled: true },
    { error: { code: "invalid", message: expect.stringContaining("lease_ttl_secs") } },
    { cancelled: false },
    { cancelled: false },
  ]);
  expect((await get("fine")).lease_expires_at).toBe(iso(65));
});

test("calls that contend for one job never take that for a lost lease", async () => {
  const a = await start("a");
  const calls = range(24).map((seq) =>
    seq % 2 ? heartbeat(a) : world.queue.appendLog({ ...held(a), seq, text: "x" }),
  );
  const faults = (await Promise.allSettled(calls)).flatMap((call) => (call.status === "rejected" ? [call.reason] : []));
  expect(faults.filter(({ code }) => code !== "busy")).toEqual([]);
});
