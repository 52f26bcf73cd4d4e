import { rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type postgres from "postgres";
import { expect } from "vitest";
import { createUser } from "../support/pg-tools.js";
import { countOf, ids, jobOf, keepEnqueuing, offer, statusOf, test, until } from "./harness.js";

/** The file whose presence starts the cluster as a standby. */
async function standbySignal(sql: postgres.Sql) {
  return `${(await sql`show data_directory`)[0]!.data_directory}/standby.signal`;
}

test("terminated sessions, cut connections and a crash under load lose no acknowledged write", async ({ world }) => {
  const cluster = await world.cluster({ fsync: "on" });
  const { sql } = cluster;
  const link = await world.proxy(cluster.url);
  const server = await world.server(link.url);
  const runner = await server.runner();
  const load = keepEnqueuing(server);
  const terminate = () =>
    sql`select pg_terminate_backend(pid) from pg_stat_activity where application_name ~ '^werkbank'`;
  const crash = () => cluster.stop("immediate").then(() => cluster.start());
  for (const fault of [terminate, async () => link.cut(), terminate, crash, async () => {}]) {
    const before = runner.ran().length;
    await until(() => runner.ran().length > before + 15);
    await fault();
  }
  await load.stop();

  await until(async () => (await sql`select from werkbank.job_status where status <> 'succeeded'`).length === 0);
  const stored = (await sql`select job_id from werkbank.job_findings`).map(({ job_id }) => String(job_id));
  expect(stored).toEqual(expect.arrayContaining(load.acknowledged));
  expect(runner.ran().sort()).toEqual(stored.sort());
  expect(load.statuses).toEqual(new Set([200, 503]));
  expect(server.isAlive()).toBe(true);
});

test("while Postgres recovers, health says 503 and retries back off, and then all resumes", async ({ world }) => {
  const cluster = await world.cluster({ hot_standby: "off" });
  const link = await world.proxy(cluster.url);
  const server = await world.server(link.url, { WERKBANK_GRACE_SECS: "30" });
  const runner = await server.runner();
  await server.jobs.enqueue.mutate(jobOf("held", { act: "hold" }));
  await until(() => runner.ran().length);
  const signal = await standbySignal(cluster.sql);
  await cluster.stop();
  writeFileSync(signal, "");
  await cluster.start();
  await expect(cluster.sql`select`).rejects.toMatchObject({ code: "57P03" });

  const measure = () => [link.opened(), runner.proxy.count(/^POST/), server.output().split("\n").length];
  const [before, startedAt] = [measure(), performance.now()];
  runner.process.kill("SIGUSR2");
  for (let asked = 0; asked < 100; asked++, await sleep(20)) expect(await server.health()).toBe(503);
  expect(await statusOf(server.jobs.enqueue.mutate(jobOf("refused")))).toBe(503);
  // A slow machine only lowers these rates. A hot loop would make hundreds a second.
  const secs = (performance.now() - startedAt) / 1000;
  for (const [index, count] of measure().entries()) expect((count - before[index]!) / secs).toBeLessThan(15);

  await cluster.stop();
  rmSync(signal);
  await cluster.start();
  expect((await server.reaches("held", "succeeded")).attempts).toBe(1);
  await server.jobs.enqueue.mutate(jobOf("next"));
  await server.reaches("next", "succeeded");
  expect(await server.health()).toBe(200);
});

test("a server that a failover leaves on a standby says 503, and finds the primary unaided", async ({ world }) => {
  const [standby, primary] = [await world.cluster(), await world.cluster()];
  // Two hosts in one URL share a password.
  const { password } = new URL(primary.url);
  await standby.sql.unsafe(`alter user postgres password '${password}'`);
  await primary.sql`insert into werkbank.tenants (tenant) values ('acme')`;
  const link = await world.proxy(Object.assign(new URL(standby.url), { password }).href);
  const server = await world.server(link.url);
  const signal = await standbySignal(standby.sql);
  await standby.stop();
  writeFileSync(signal, "");
  await standby.start();

  await until(() => server.jobs.list.query());
  expect(await server.health()).toBe(503);
  expect(await statusOf(server.jobs.enqueue.mutate(jobOf("j")))).toBe(503);
  // As a name server or a load balancer does it: open connections stay where they are.
  link.retarget(primary.url);
  await until(() => server.jobs.enqueue.mutate(jobOf("j")));
  await until(async () => (await server.health()) === 200);

  for (const query of ["", "?target_session_attrs=read-write"]) {
    const hosts = `127.0.0.1:${standby.port},127.0.0.1:${primary.port}`;
    const other = await world.server(`postgres://postgres:${password}@${hosts}/postgres${query}`);
    expect(await other.jobs.enqueue.mutate(jobOf("j"))).toEqual({ id: "j", created: false });
  }
});

test("when the whole pool falls silent, one timeout replaces every connection", async ({ world }) => {
  const { server, link } = await world.site({ query: "?query_timeout=3&cancel_timeout=1" });
  link.delay(100);
  await Promise.all(ids(20).map((id) => server.jobs.enqueue.mutate(jobOf(id))));
  link.restore();
  link.silence();

  const statuses: number[] = [];
  await until(
    async () => statuses.push(await statusOf(server.jobs.enqueue.mutate(jobOf("next")))) && statuses.at(-1) === 200,
  );
  expect(statuses[0]).toBe(503);
  // Each of ten connections would otherwise cost a caller or the sweeper a timeout of its own.
  expect(statuses.length).toBeLessThanOrEqual(3);
  await until(async () => (await server.health()) === 200);
});

test("a server that Postgres allows fewer connections than its pool works with those", async ({ world }) => {
  const db = await world.database();
  const user = await createUser(db, "connection limit 3 in role pg_read_all_data, pg_write_all_data");
  world.defer(user.drop);
  await db.sql`grant execute on all routines in schema werkbank to ${db.sql(user.name)}`;
  const server = await world.server(user.url);
  await server.runner();
  await Promise.all(ids(100).map((id) => server.jobs.enqueue.mutate(jobOf(id))));
  await until(async () => (await countOf(db.sql, "succeeded")) === 100);
  expect(await server.health()).toBe(200);
});

test("a database that is closed to connections is an outage, not an internal error", async ({ world }) => {
  const [{ server, db, link }, { sql }] = [await world.site(), await world.database({ migrated: false })];
  const name = sql(new URL(db.url).pathname.slice(1));
  await sql`alter database ${name} allow_connections false`;
  link.cut();
  await server.waitFor(/not currently accepting connections|maintenance failed/);
  expect(await statusOf(server.jobs.lease.mutate(offer))).toBe(503);
  await sql`alter database ${name} allow_connections true`;
  await until(() => server.jobs.enqueue.mutate(jobOf("j")));
});

test.for(["terminated", "silenced"])(
  "with the listener %s, polling delivers, and wake-ups return",
  async (fault, { world }) => {
    const db = await world.database();
    const [link, ear] = [await world.proxy(db.url), await world.proxy(db.url)];
    const server = await world.server(link.url, { WERKBANK_LISTEN_URL: ear.url });
    const listeners = async () => {
      const rows = await db.sql`
      select pid from pg_stat_activity
      where datname = current_database() and application_name = 'werkbank listener' and state = 'idle' and query <> ''`;
      return rows.map(({ pid }) => pid as number);
    };
    const first = await until(async () => (await listeners())[0]);
    async function deliver(id: string) {
      const poll = server.jobs.lease.mutate({ ...offer, runner_id: id, wait_secs: 40 });
      await until(async () => (await db.sql`select from werkbank.runner_status where runner_id = ${id}`).length);
      await db.sql`select werkbank.enqueue(${db.sql.json(jobOf(id))})`;
      expect((await poll)?.job.id).toBe(id);
    }

    ear.blackHole();
    if (fault === "terminated") {
      await db.sql`select pg_terminate_backend(${first})`;
      ear.refuse();
    }
    await deliver("polled");
    await server.waitFor(/wake-ups are down/);
    ear.restore();
    await until(async () => (await listeners()).some((pid) => pid !== first));

    // With polling broken, only a notification can deliver this one.
    await db.sql`drop function werkbank.lanes_with_work`;
    await deliver("notified");
  },
);

test("a server frozen while Postgres sends it a large lease does not keep the tenant locked", async ({ world }) => {
  const { url, sql } = await world.database();
  const [frozen, other] = [await world.server(url), await world.server(url)];
  await other.client.tenants.update.mutate({ tenant: "acme", max_active: 100 });
  // More than the sockets' buffers hold, so Postgres cannot get to the commit.
  await other.jobs.enqueueMany.mutate({ jobs: ids(60).map((id) => jobOf(id, { text: "x".repeat(200_000) })) });
  const waitsFor = (event: string) => async () => {
    const rows = await sql`
      select from pg_stat_activity where datname = current_database() and wait_event = ${event} and query ~ 'lease_'`;
    return rows.length;
  };
  await sql.begin(async (tx) => {
    await tx`lock table werkbank.jobs`;
    void statusOf(frozen.jobs.leaseMany.mutate({ ...offer, max: 60 }));
    await until(waitsFor("relation"));
    frozen.process.kill("SIGSTOP");
  });
  await until(waitsFor("ClientWrite"));

  expect(await until(() => other.jobs.lease.mutate(offer))).toMatchObject({ job: { id: "j0" }, attempt: 1 });
});
