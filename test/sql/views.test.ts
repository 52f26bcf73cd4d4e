import { expect, test } from "vitest";
import { at, runner, scan, useQueue } from "./harness.js";

const world = useQueue();
const status = async () => (await world.sql`select * from werkbank.job_status`)[0];
const leases = () => world.sql`select * from werkbank.active_leases`;
const attempts = () =>
  world.sql`select attempt, outcome, error, started_at, finished_at from werkbank.job_attempts order by attempt`;

test("job_status, active_leases and job_attempts follow a job through a retry", async () => {
  const { queue } = world;
  await queue.enqueue({ ...scan, id: "a", retry_delay_secs: 10 }, { now: at(0) });
  expect(await status()).toMatchObject({ ...scan, status: "queued", attempts: 0, error: null, created_at: at(0) });

  await world.finish({ status: "failed", error: "no route" }, at(1));
  expect(await status()).toMatchObject({ status: "queued", error: "no route", leased_by: null, due_at: at(11) });

  const held = { job_id: "a", lease_token: (await queue.lease(runner, { now: at(20) }))!.lease_token };
  expect(await status()).toMatchObject({ status: "leased", error: null, leased_by: "r1", lease_expires_at: at(80) });

  await queue.heartbeat({ ...held, progress: { percent: 5 } }, { now: at(21) });
  expect(await status()).toMatchObject({ status: "running", heartbeat_at: at(21), progress: { percent: 5 } });
  expect(await leases()).toMatchObject([{ job_id: "a", runner_id: "r1", attempt: 2, lease_expires_at: at(81) }]);
  expect(await attempts()).toHaveLength(1);

  await queue.complete({ ...held, result: { status: "succeeded" } }, { now: at(22) });
  expect(await status()).toMatchObject({
    status: "succeeded",
    leased_by: "r1",
    finished_at: at(22),
    updated_at: at(22),
  });
  expect(await leases()).toEqual([]);
  expect(await attempts()).toEqual([
    { attempt: 1, outcome: "failed", error: "no route", started_at: at(1), finished_at: at(1) },
    { attempt: 2, outcome: "succeeded", error: null, started_at: at(20), finished_at: at(22) },
  ]);
});

test("a job cancelled while queued gains no attempt", async () => {
  await world.queue.enqueue({ ...scan, id: "a" }, { now: at(0) });
  await world.queue.lease(runner, { now: at(0) });
  await world.queue.sweep({ now: at(61) });
  await world.queue.cancel({ tenant: "acme", job_id: "a" }, { now: at(62) });
  expect(await status()).toMatchObject({ status: "cancelled", attempts: 1, cancel_requested: true });
  expect(await attempts()).toMatchObject([{ attempt: 1, outcome: "lease_expired" }]);
});

test("job_findings keeps what each job reported after a later job rates it differently", async () => {
  for (const [id, severity] of [
    ["a", "low"],
    ["b", "high"],
  ]) {
    await world.queue.enqueue({ ...scan, id });
    await world.finish({ status: "succeeded", findings: [{ fingerprint: "f", scanner: "s", title: "t", severity }] });
  }
  const same = { tenant: "acme", attempt: 1, kind: "finding", fingerprint: "f" };
  expect(await world.sql`select * from werkbank.job_findings order by job_id`).toEqual([
    { ...same, job_id: "a", severity: "low" },
    { ...same, job_id: "b", severity: "high" },
  ]);
});

test("runner_status has one row for a runner of two tenants, and counts its heartbeats and leases", async () => {
  const leaseFor = async (tenant) => {
    await world.queue.enqueue({ ...scan, tenant, id: "a" }, { now: at(0) });
    return (await world.queue.lease({ ...runner, tenant, labels: ["x"] }, { now: at(0) }))!;
  };
  const { lease_token } = await leaseFor("globex");
  await leaseFor("acme");
  await world.queue.heartbeat({ job_id: "a", lease_token }, { now: at(40) });
  expect(await world.sql`select * from werkbank.runner_status`).toEqual([
    {
      ...runner,
      labels: ["x"],
      types: null,
      last_seen_at: at(40),
      active: 2,
      drained: false,
      tenants: ["acme", "globex"],
    },
  ]);
});
