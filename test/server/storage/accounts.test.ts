import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { migrate } from "../../../src/server/db/migrate.js";
import { removeOldPreviews, retentionTask } from "../../../src/server/queue/upkeep.js";
import { fixtures, restoreFixture } from "../../promises/fixture.js";
import { createDatabase } from "../../support/database.js";
import { at, held, range, scan, useJobs } from "../queue/harness.js";

const { world, enqueue, start, complete, setTenant, sweep, begin } = useJobs();
const day = 86_400;
const noise = (kib: number) => randomBytes(kib * 768).toString("base64");
const append = (lease, seq, text) => world.queue.appendLog({ ...held(lease), seq, text });
const expire = async (secs) => (await removeOldPreviews(world.call({ now: at(secs) }))).removed;
const used = async (kind: string) =>
  (
    await world.sql`select rows::integer, bytes::integer, oldest_at from werkbank.storage where tenant = 'acme' and kind = ${kind}`
  )[0];
const nothing = { rows: 0, bytes: 0, oldest_at: null };
const noRoom = { code: "too_large", message: expect.stringContaining("max_storage_mb") };
const findings = (count) =>
  range(count).map((n) => ({
    fingerprint: `f${n}`,
    scanner: "s",
    title: "t",
    severity: "low",
    description: noise(10),
  }));

test("logs count from when they are written until retention removes them, before and after upkeep", async () => {
  await setTenant("acme", { retention_days: 1 });
  const a = await start("a");
  for (const seq of [0, 1, 1]) await append(a, seq, noise(100));
  await complete(a, "succeeded");
  const before = await used("logs");
  expect(before).toEqual({ rows: 2, bytes: expect.closeTo(204_800, -4), oldest_at: at(0) });
  await sweep(1);
  expect([await used("logs"), await world.sql`select from werkbank.storage_changes`]).toEqual([before, []]);
  await retentionTask()(world.call({ now: at(2 * day) }));
  expect(await used("logs")).toEqual(nothing);
});

test("a full tenant's log ends with the reason, and its jobs and results are still stored", async () => {
  await setTenant("acme", { max_storage_mb: 1 });
  const a = await start("a");
  for (const seq of range(5)) await append(a, seq, noise(400));
  const { items } = await world.queue.logs({ tenant: "acme", job_id: "a" });
  expect(items.map(({ text }) => text.length > 200 || text)).toEqual([
    true,
    true,
    expect.stringContaining("max_storage_mb"),
  ]);
  await setTenant("acme", { max_storage_mb: 0 });
  expect(await world.queue.complete({ ...held(a), result: { status: "succeeded", findings: findings(1) } })).toEqual({
    recorded: true,
  });
  expect(await enqueue("b")).toMatchObject({ created: true });
});

test.each([
  ["params", (id) => enqueue(id, { preview: true, params: { a: noise(200) } })],
  [
    "output",
    (id) => enqueue(id, { preview: true }).then(() => world.finish({ status: "succeeded", output: noise(200) }, at(0))),
  ],
  [
    "findings",
    (id) =>
      enqueue(id, { preview: true }).then(() => world.finish({ status: "succeeded", findings: findings(20) }, at(0))),
  ],
])("previews that fill their half with their %s are refused", async (_, addPreview) => {
  await setTenant("acme", { max_storage_mb: 1 });
  const addMany = async () => {
    for (const n of range(20)) await addPreview(`p${n}`);
  };
  await expect(addMany()).rejects.toMatchObject(noRoom);
  const { bytes } = await used("previews");
  expect(bytes).toBeGreaterThan(400_000);
  expect(bytes).toBeLessThan(700_000);
});

test("a preview's log ends where the previews' half does", async () => {
  await setTenant("acme", { max_storage_mb: 1 });
  const preview = await start("a", { preview: true });
  for (const seq of range(3)) await append(preview, seq, noise(300));
  expect([(await used("previews")).bytes, await used("logs")]).toEqual([expect.closeTo(307_200, -4), nothing]);
});

test("SQL refuses a preview that has no room, and stores nothing of it", async () => {
  await setTenant("acme", { max_storage_mb: 0 });
  await expect(world.enqueueInSql({ ...scan, preview: true })).rejects.toMatchObject({ code: "WB413" });
  await expect(world.queue.enqueueMany({ jobs: [scan, { ...scan, preview: true }] })).rejects.toMatchObject(noRoom);
  expect(await world.sql`select from werkbank.jobs`).toHaveLength(0);
});

test("a preview goes 14 days after its end with all that it counted for, and other jobs stay", async () => {
  await complete(await start("main"), "succeeded");
  const preview = await start("preview", { preview: true });
  await append(preview, 0, noise(1));
  await world.queue.complete(
    { ...held(preview), result: { status: "succeeded", findings: findings(2) } },
    { now: at(day) },
  );
  await enqueue("waiting", { preview: true }, 1);
  expect(await used("previews")).toMatchObject({ rows: 2, oldest_at: at(0) });
  expect([await expire(14 * day + 9), await expire(15 * day + 1)]).toEqual([0, 1]);
  await world.queue.cancel({ tenant: "acme", job_id: "waiting" }, { now: at(16 * day) });
  expect(await expire(31 * day)).toBe(1);
  expect(await used("previews")).toEqual(nothing);
  expect(await world.sql`select id from werkbank.jobs`).toEqual([{ id: "main" }]);
});

test("an open transaction that has stored a preview holds up neither writers nor upkeep", async () => {
  const a = await start("a", { preview: true });
  await sweep(1);
  await world.queue.enqueue({ ...scan, preview: true }, (await begin()).options);
  await enqueue("b", { preview: true });
  await append(a, 0, "text");
  await sweep(2);
  expect((await used("previews")).rows).toBe(2);
});

test("a new tenant inherits nothing of what a deleted one of its name used", async () => {
  await append(await start("a", { preview: true }), 0, "text");
  await sweep(1);
  await world.sql`delete from werkbank.tenants where tenant = 'acme'`;
  await world.sql`insert into werkbank.tenants (tenant) values ('acme')`;
  expect(await used("previews")).toEqual(nothing);
});

test("the migration counts what is there, gives twice that, and sets no end for a preview", async () => {
  const database = await createDatabase({ migrated: false });
  const { url, sql } = database;
  onTestFinished(() => database.drop());
  await restoreFixture(url, readFileSync(new URL("0.2.0.sql", fixtures), "utf8"));
  await sql`
    insert into werkbank.blobs (tenant, id, sha256, size, stored, storage, is_input, check_at)
    values ('acme', gen_random_uuid(), 'a', 8 * 1024 ^ 3, true, 's3', true, now())`;
  await sql`update werkbank.jobs set preview = true where (tenant, id) = (select tenant, id from werkbank.finished_jobs limit 1)`;
  await migrate({ databaseUrl: url });

  expect(
    await sql`select tenant, max_storage_mb from werkbank.tenant_status where tenant in ('acme', 'globex') order by 1`,
  ).toEqual([
    { tenant: "acme", max_storage_mb: 16_385 },
    { tenant: "globex", max_storage_mb: 10_240 },
  ]);
  const counted = await sql`select sum(rows)::integer from werkbank.storage group by kind order by kind`.values();
  const [there] =
    await sql`select (select count(*)::integer from werkbank.blobs), (select count(*)::integer from werkbank.job_logs),
    (select count(*)::integer from werkbank.jobs where preview)`.values();
  expect(counted.flat()).toEqual(there);
  expect(await sql`select werkbank.remove_old_previews(100, now() + interval '9 years') as removed`).toEqual([
    { removed: 0 },
  ]);
});

test("logs that share a statement are cut where their tenant's room ends", async () => {
  await setTenant("acme", { max_storage_mb: 1 });
  const leases = [await start("a"), await start("b"), await start("c")];
  await append(leases[0], 0, "x".repeat(800_000));
  await Promise.all(leases.map((lease) => append(lease, 1, "x".repeat(100_000))));
  const pieces =
    await world.sql`select text like '%max_storage_mb%' as is_cut, xmin::text from werkbank.job_logs where seq = 1 order by job_id`;
  expect(pieces).toEqual([false, false, true].map((is_cut) => ({ is_cut, xmin: pieces[0].xmin })));
});
