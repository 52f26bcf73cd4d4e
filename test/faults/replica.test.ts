import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import postgres from "postgres";
import { expect } from "vitest";
import { startCluster } from "../../src/dev/cluster.js";
import { jobOf, keepEnqueuing, tenant, test, until, type World } from "./harness.js";

/** A primary whose commits wait for a streaming replica. */
async function startPair(world: World) {
  const primary = await world.cluster();
  const [{ data_directory: primaryDir }] = await primary.sql`show data_directory`;
  const dataDir = `${primaryDir}-replica`;
  // The files of a stopped cluster are a base backup, and `cp -a` keeps their owner.
  await primary.stop();
  execFileSync("cp", ["-a", primaryDir, dataDir]);
  writeFileSync(`${dataDir}/standby.signal`, "");
  await primary.start();

  const replica = await startCluster({ dataDir, settings: { primary_conninfo: primary.url } });
  const sql = postgres(replica.url, { onnotice: () => {} });
  world.defer(() => sql.end({ timeout: 0 }).then(() => replica.remove()));
  await until(() => primary.sql`alter system set synchronous_standby_names = '*'`);
  await primary.sql`select pg_reload_conf()`;
  await until(async () => (await primary.sql`select from pg_stat_replication where sync_state = 'sync'`).length);
  return { primary, replica: { ...replica, sql } };
}

test("a synchronous replica that is promoted under load has every acknowledged write, lease and event", async ({
  world,
}) => {
  const { primary, replica } = await startPair(world);
  const bothHosts = primary.url.replace(`:${primary.port}/`, `:${primary.port},127.0.0.1:${replica.port}/`);
  const server = await world.server(bothHosts, { WERKBANK_GRACE_SECS: "30" });
  const runner = await server.runner();
  await server.jobs.enqueue.mutate(jobOf("held", { act: "hold" }));
  await until(() => runner.ran().length);
  await server.client.tenants.update.mutate({ tenant, max_active: 50 });
  const feed = await server.client.events.list.query({ tenant });
  const load = keepEnqueuing(server);
  await until(() => runner.ran().length > 20);

  await primary.stop("immediate");
  await until(() => load.statuses.has(503));
  await replica.sql`select pg_promote()`;

  const before = runner.ran().length;
  await until(() => runner.ran().length > before + 20);
  await load.stop();
  runner.process.kill("SIGUSR2");
  const { sql } = replica;
  await until(async () => (await sql`select from werkbank.job_status where status <> 'succeeded'`).length === 0);

  const stored = (await sql`select job_id from werkbank.job_findings`).map(({ job_id }) => String(job_id));
  expect(stored).toEqual(expect.arrayContaining(load.acknowledged));
  expect(runner.ran().sort()).toEqual(["held", ...stored].sort());
  expect((await server.get("held")).attempts).toBe(1);
  expect([load.statuses, await server.health()]).toEqual([new Set([200, 503]), 200]);

  await server.client.tenants.update.mutate({ tenant, paused: true });
  const later = await server.client.events.list.query({
    tenant,
    cursor: feed.next_cursor,
    types: ["tenant.updated", "tenant.paused"],
  });
  expect(later.items.map(({ type }) => type)).toEqual(["tenant.paused"]);
});
