import { expect, test } from "vitest";
import { at, held, runner, scan, useJobs } from "../server/queue/harness.js";

const { world, begin, enqueue, fill, lease, leaseMany, setTenant, sweep } = useJobs();

const backlog = 5000;
const few = 100;
const rated = (key: string) => ({ rate: { key, limit: 1, per_secs: 3600 } });

/** The rows and index entries of the queue's tables that `work` reads. */
async function readsOf(work: (options) => Promise<unknown>) {
  const { tx, commit } = await begin();
  const count = async () => {
    const [{ reads }] = await tx`
      select sum(pg_stat_get_xact_tuples_returned(oid))::int as reads from pg_class
      where relnamespace = 'werkbank'::regnamespace`;
    return reads;
  };
  const before = await count();
  await work({ tx, now: at(2) });
  const reads = (await count()) - before;
  await commit();
  return reads;
}

async function runOneJob(options) {
  await world.queue.enqueue({ ...scan, target_id: "free" }, options);
  const leased = await world.queue.lease({ ...runner, request_id: "r" }, options);
  await world.queue.heartbeat(held(leased), options);
  const reply = await world.queue.complete({ ...held(leased), result: { status: "succeeded" } }, options);
  expect(reply).toEqual({ recorded: true });
}

async function drain(count = backlog) {
  const items = (await leaseMany(backlog)).map((each) => ({ ...held(each), result: { status: "succeeded" as const } }));
  expect(await world.queue.completeMany({ items }, { now: at(0) })).toHaveLength(count);
}

test("the counters see a scan", async () => {
  await fill(backlog);
  expect(await readsOf(({ tx }) => tx`select max(seq + 1) from werkbank.jobs`)).toBeGreaterThanOrEqual(backlog);
});

test.each<[string, () => Promise<unknown>]>([
  ["that it could take", () => fill(backlog)],
  ["that need another label", () => fill(backlog, () => ({ labels: ["gpu"] }))],
  ["that are not yet due", () => fill(backlog, () => ({ run_at: at(1000).toISOString() }))],
  [
    "of a paused tenant",
    () => fill(backlog, () => ({ tenant: "globex" })).then(() => setTenant("globex", { paused: true })),
  ],
  ["behind one key", () => fill(backlog, () => ({ concurrency_key: "plc" })).then(() => lease())],
  ["behind one rate", () => fill(backlog, () => rated("shop")).then(() => lease())],
  [
    "behind a rate each",
    async () => {
      await fill(backlog, (index) => rated(`host-${index % 1000}`));
      await drain(1000);
      // The first lease passes over the old versions of their marks, once.
      await lease();
    },
  ],
  ["that have a rate each", () => fill(1000, (index) => rated(`host-${index}`))],
  [
    "that need another",
    () => enqueue("first", { labels: ["gpu"] }).then(() => fill(backlog, () => ({ needs: ["first"] }))),
  ],
])("with stale statistics, a job's whole life reads few rows beside thousands %s", async (_, arrange) => {
  await world.sql`vacuum analyze`;
  await arrange();
  await sweep(1);
  expect(await readsOf(runOneJob)).toBeLessThan(few);
});

test("a lease does not walk past the dead rows that an open snapshot keeps", async () => {
  await world.sql`vacuum`;
  await begin("repeatable read");
  await fill(backlog + 1);
  await drain();
  await sweep(1);
  expect(await readsOf(runOneJob)).toBeLessThan(few);
});

test("a sweep reads neither finished nor queued jobs", async () => {
  await fill(2 * backlog);
  await drain();
  await world.sql`vacuum`;
  expect(await readsOf((options) => world.queue.sweep(options))).toBeLessThan(few);
});

test("a large target is counted in one pass, although the statistics expect a small one", async () => {
  await world.sql`
    insert into werkbank.findings (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, fingerprint, title, severity, status, scanner)
    select case when n <= ${backlog} then 'acme' else 'team-' || n % 100 end,
      case when n <= ${backlog} then 'large' else 'small-' || n % 1000 end, 's', now(), now(), 'j', md5(n::text), 't',
      (array['critical', 'high', 'medium', 'low', 'info'])[n % 5 + 1], 'open', 's'
    from generate_series(1, ${2 * backlog}) n`;
  // With so many tenants and targets, Postgres expects one row from either index, and may as well take the primary key.
  await world.sql`analyze werkbank.findings`;
  for (const count of ["count_target", "uncounted_weeks"]) {
    const reads = await readsOf(({ tx }) =>
      tx.unsafe(`select werkbank.${count}('acme', 'large', werkbank.week_of(now()))`),
    );
    expect(reads, count).toBeLessThan(2 * backlog);
  }
});

test.each([
  ["finding", "findings", "scanner"],
  ["dast", "dast_findings", "endpoint"],
])("a rescan looks up each %s, although it was planned for a tiny table", async (kind, table, required) => {
  const add = (from: number, to: number) => `
    insert into werkbank.${table} (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, fingerprint, title, severity, status, ${required})
    select 'acme', 'shop', 's', now(), now(), 'first', n::text, 't', 'low', 'open', 's' from generate_series(${from}, ${to}) n`;
  const rescan = (fingerprint: string) => `
    select werkbank.store_seen(row('acme', 'second', 1, 'shop', 's', now(), now()), '${kind}', '{${fingerprint}}')`;
  await world.sql.unsafe(`${add(1, 5)}; analyze werkbank.${table}`);
  const reads = await readsOf(({ tx }) =>
    tx.unsafe(`
      set local enable_seqscan = off; set local enable_bitmapscan = off; set local enable_hashjoin = off; set local enable_mergejoin = off;
      ${rescan("1")}; ${add(6, backlog)}; ${rescan("2")}`),
  );
  expect(reads).toBeLessThan(few);
});
