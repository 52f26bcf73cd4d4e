import { describe, expect, test } from "vitest";
import { exchangeJobs } from "../../../src/server/queue/lease.js";
import { createQueueState } from "../../../src/server/queue/state.js";
import { at, held, idsOf, lost, runner, scan, useJobs } from "./harness.js";

const { world, enqueue, fill, start, leaseMany, statusOf, setTenant, get, replica, hasLooked, begin } = useJobs();
const exchange = (items, lease = {}) =>
  world.queue.exchange({ items, lease: { ...runner, max: 2, ...lease } }, { now: at(1) });
const findings = [{ fingerprint: "f1", scanner: "s", title: "t", severity: "low" }];

describe.each([
  ["a plain result", { status: "succeeded" }],
  ["a result with findings", { status: "succeeded", findings }],
])("an exchange of %s", (_name, result) => {
  const done = (lease) => ({ ...held(lease), result });

  test("records it and leases the next jobs", async () => {
    await fill(5);
    const { items, leases } = await exchange((await leaseMany(2)).map(done));
    expect(items).toEqual([{ recorded: true }, { recorded: true }]);
    expect(idsOf(leases)).toEqual(["j2", "j3"]);
    expect(await statusOf("j1")).toBe("succeeded");
  });

  test("leases the job that was waiting for this slot, key and need", async () => {
    await setTenant("acme", { max_active: 1 });
    const first = await start("first", { concurrency_key: "k" });
    await enqueue("next", { concurrency_key: "k", needs: ["first"] });
    expect(idsOf((await exchange([done(first)])).leases)).toEqual(["next"]);
  });

  test("records it in the transaction that leases the next job", async () => {
    const first = await start("first");
    await enqueue("next");
    await exchange([done(first)]);
    const writers =
      await world.sql`select xmin::text from werkbank.finished_jobs union select xmin::text from werkbank.live_jobs`;
    expect(writers).toHaveLength(1);
  });

  test("leases once, however often a locked job makes it try", async () => {
    const first = await start("first");
    await fill(6);
    const { tx } = await begin();
    await tx`select from werkbank.live_jobs where id = 'first' for update`;
    const { items, leases } = await exchange([done(first)]);
    expect(items).toMatchObject([{ error: { code: "busy" } }]);
    expect(idsOf(leases)).toEqual(["j0", "j1"]);
    expect(await statusOf("j2")).toBe("queued");
  });

  test("can be repeated: the result is a duplicate, and the leases are the same", async () => {
    await fill(6);
    const items = (await leaseMany(1)).map(done);
    const { leases } = await exchange(items, { request_id: "q" });
    const duplicate = { recorded: false, reason: "duplicate" };
    expect(await exchange(items, { request_id: "q" })).toEqual({ items: [duplicate], leases });
    expect((await get("j1")).attempts).toBe(1);
  });
});

test("lost and invalid items fail neither the others nor the lease", async () => {
  const a = await start("a");
  await enqueue("b");
  expect(await exchange([{ job_id: "a" }])).toMatchObject({
    items: [{ error: { code: "invalid" } }],
    leases: [{ job: { id: "b" } }],
  });
  const items = [{ job_id: "a", lease_token: "nope" }, held(a)].map((item) => ({ ...item, result: {} }));
  expect((await exchange(items)).items).toEqual([lost, { recorded: true }]);
});

test("a max of 0 takes no job, and only fetches the leases of its request id", async () => {
  await fill(3);
  const leases = await leaseMany(1, { request_id: "q" });
  expect((await exchange([], { max: 0, wait_secs: 50 })).leases).toEqual([]);
  expect((await exchange([], { max: 0, request_id: "q" })).leases).toEqual(leases);
});

test("an exchange waits for jobs only when it has no results to acknowledge", async () => {
  const items = [{ ...held(await start("a")), result: {} }];
  const queue = replica();
  const lease = { ...runner, max: 1, wait_secs: 50 };
  const waiting = queue.exchange({ items: [], lease: { ...lease, runner_id: "waiter" } });
  await hasLooked("waiter");
  expect(await queue.exchange({ items, lease })).toEqual({ items: [{ recorded: true }], leases: [] });
  await queue.enqueue({ ...scan, id: "b" });
  expect(idsOf((await waiting).leases)).toEqual(["b"]);
});

test("a runner that goes during its exchange has its result recorded, and keeps no job", async () => {
  const items = [{ ...held(await start("a")), result: { status: "succeeded" } }];
  await enqueue("b");
  const leave = new AbortController();
  const call = world.call();
  const observer = { leased: () => leave.abort(), attemptEnded() {}, leaseLost() {} };
  const queue = createQueueState(call.db, { observer });
  const reply = await exchangeJobs(
    { ...call, now: at(1), queue, signal: leave.signal },
    { items, lease: { ...runner, max: 1 } },
  );
  expect(reply).toEqual({ items: [{ recorded: true }], leases: [] });
  expect(await get("b")).toMatchObject({ status: "queued", history: [{ outcome: "released" }] });
});
