import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Database, openDatabase } from "../../src/server/db/connection.js";
import { createMetrics } from "../../src/server/http/metrics.js";
import { createQueue, type Queue } from "../../src/server/queue/create-queue.js";
import { queueStats } from "../../src/server/queue/stats.js";
import { runner, scan } from "../sql/harness.js";
import { createDatabase, type TestDatabase } from "../support/database.js";

const finished = 1_000_000;
const unfinished = 40;
let database: TestDatabase;
let db: Database;
let queue: Queue;

beforeAll(async () => {
  database = await createDatabase();
  db = openDatabase({ databaseUrl: database.url });
  queue = createQueue({ databaseUrl: database.url });
  await database.sql`insert into werkbank.tenants (tenant) values ('acme')`;
  await queue.enqueue({ ...scan, id: "old" });
  const { lease_token } = (await queue.lease(runner))!;
  await queue.complete({ job_id: "old", lease_token, result: { status: "succeeded" } });

  // The planner must first meet the tables without statistics.
  const tables = await database.sql`
    select oid::regclass::text as name from pg_class where relnamespace = 'werkbank'::regnamespace and relkind = 'r'`;
  for (const { name } of tables) await database.sql.unsafe(`alter table ${name} set (autovacuum_enabled = off)`);
  const fill = readFileSync(new URL("history.sql", import.meta.url), "utf8");
  await database.sql.unsafe(`set fill.copies = ${finished - 1}; ${fill}`);

  const jobs = Array.from({ length: unfinished }, (_, n) => ({
    ...scan,
    id: `new-${n}`,
    concurrency_key: `plc-${n % 20}`,
  }));
  await queue.enqueueMany({ jobs });
  await queue.leaseMany({ ...runner, max: 10, lease_ttl_secs: 3600 });
}, 300_000);

afterAll(async () => {
  await Promise.all([queue.close(), db.close()]);
  await database.drop();
});

/** What some work gave, and how many rows and index entries it read in the tables that hold history. It is then undone. */
async function measure(work: (tx) => Promise<unknown>) {
  const tx = await database.sql.reserve();
  const counter = async () => {
    const [row] = await tx`
      select sum(pg_stat_get_xact_tuples_returned(oid))::integer as reads from (
        select relation::oid from history union all select indexrelid from pg_index where indrelid in (table history)
      ) relations (oid)`;
    return row!.reads as number;
  };
  try {
    await tx`begin`;
    const before = await counter();
    return { result: await work(tx), reads: (await counter()) - before };
  } finally {
    await tx`rollback`;
    tx.release();
  }
}

test("the history is there, and reading it moves the counters", async () => {
  const { result, reads } = await measure(async (tx) => {
    await tx`set local max_parallel_workers_per_gather = 0`;
    return (await tx`select count(*)::integer from werkbank.job_attempts`)[0].count;
  });
  expect(result).toBe(finished);
  expect(reads).toBeGreaterThanOrEqual(finished);
});

describe.each(["without statistics", "after analyze"])("with a million finished jobs, %s", (when) => {
  beforeAll(async () => {
    if (when === "after analyze") await database.sql`analyze`;
  });

  const count = (view: string) => async (tx) => (await tx`select * from werkbank.${tx(view)}`).length;
  const depth = { ready: 20, blocked: 10, active: 10 };

  test.each([
    ["queue_depth", async (tx) => (await tx`select * from werkbank.queue_depth`)[0], expect.objectContaining(depth)],
    ["active_leases", count("active_leases"), 10],
    ["runner_status", count("runner_status"), 1],
    [
      "queue.stats",
      async (tx) => (await queueStats({ db, tx, allowedTenants: null, actor: { id: "t", name: "t" } }, {})).depths,
      [expect.objectContaining(depth)],
    ],
    [
      "/metrics",
      (tx) => createMetrics(Object.assign(db.named("http.metrics"), { rows: (query) => db.rows(query, tx) })).render(),
      expect.stringContaining('state="ready"} 20'),
    ],
  ])("%s reads none of them", async (_, work, result) => {
    expect(await measure(work)).toEqual({ result, reads: 0 });
  });

  test.each([
    ["waiting_jobs", count("waiting_jobs"), 30],
    [
      "job_status by id",
      async (tx) => (await tx`select from werkbank.job_status where (tenant, id) = ('acme', 'old')`).length,
      1,
    ],
    ["jobs.explain", async (tx) => (await queue.explain({ tenant: "acme", job_id: "old" }, { tx })).reason, null],
    ["a lease", async (tx) => (await queue.leaseMany({ ...runner, max: 5 }, { tx })).length, 5],
    ["a sweep", async (tx) => (await queue.sweep({ tx, now: new Date(Date.now() + 3_610_000) })).requeued, 10],
  ])("%s reads only the jobs that it is about", async (_, work, result) => {
    const measured = await measure(work);
    expect(measured.result).toEqual(result);
    expect(measured.reads).toBeLessThan(5 * unfinished);
  });
});
