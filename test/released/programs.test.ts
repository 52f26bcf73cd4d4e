import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { databaseForTest } from "../support/pg-tools.js";
import { buildReleased, thisCheckout } from "./build.js";
import { faultsIn, folderWith, newTenant, reportAt, useSite } from "./site.js";
import { tourReleasedApi } from "./tour.js";

const site = useSite();
const patience = { timeout: 45_000 };

test("a released server works before, through and after the migration to today's schema", async () => {
  const { released, today } = site.versions;
  const { url } = await databaseForTest({ migrated: false });
  await released.migrate(url);
  const server = await released.serve(url);
  onTestFinished(async () => {
    await server.stop("SIGKILL");
  });
  // The first tour leaves its statements prepared, and they must outlast the migration.
  await tourReleasedApi(server.api, await newTenant(server));
  const tenant = await newTenant(server);
  await server.api.jobs.enqueue.mutate({ tenant, id: "held", type: "dast", target_id: "shop" });
  const { lease_token } = await server.api.jobs.lease.mutate({ tenant, runner_id: "r", executor: "docker" });

  await today.migrate(url);
  const logged = server.stdout().length;

  const completion = { job_id: "held", lease_token, result: { status: "succeeded" } };
  expect(await server.api.jobs.complete.mutate(completion)).toEqual({ recorded: true });
  await tourReleasedApi(server.api, await newTenant(server));
  const metrics = await fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${server.token}` } });
  expect(await metrics.text()).toContain("werkbank_database_up 1");
  expect(faultsIn(server.stdout().slice(logged))).toEqual([]);
  await released.migrate(url);
}, 120_000);

test("today's server answers every released procedure as the released one does", async () => {
  const api = site.versions.released.createClient(site.today);
  await tourReleasedApi(api, await newTenant(site.today));
});

test.each([
  ["released", "today"],
  ["today", "released"],
] as const)(
  "the command line and stock runner of %s run a scan on the server of %s",
  async (programs, serverVersion) => {
    const server = site[serverVersion];
    const env = { WERKBANK_URL: server.url, WERKBANK_TOKEN: server.token, WERKBANK_TENANT: await newTenant(server) };
    const cwd = folderWith({
      "report.sarif": reportAt(3),
      "scan.toml": 'type = "pentest"\ntarget_id = "shop"\nexecutor = "shell"\n',
    });
    const runnerFolder = folderWith({
      "runner.toml": `executor = "shell"
        work_dir = "work"
        [profiles.pentest]
        command = ["sh", "-c", "echo scanning && cp ${cwd}/report.sarif out/"]
        reports = ["out/*.sarif"]`,
    });
    const spawn = (...args: string[]) => site.versions[programs].spawn(args, { env, cwd });
    async function werkbank(...args: string[]) {
      const { code, stdout, stderr } = await spawn(...args).exited;
      expect(code, `${args.join(" ")}: ${stderr}`).toBe(0);
      return stdout;
    }
    const runner = spawn("run", "--config", join(runnerFolder, "runner.toml"));
    onTestFinished(async () => {
      await runner.stop("SIGKILL");
    });

    const gated = await spawn("submit", "scan.toml", "--fail-on", "high").exited;
    expect(gated.code, gated.stderr).toBe(1);
    expect(gated.stdout + gated.stderr).toContain("The bucket is public");
    const [finding, ...others] = JSON.parse(await werkbank("findings", "list", "--json"));
    expect([finding.status, others]).toEqual(["open", []]);
    await werkbank("findings", "triage", "shop", finding.fingerprint, "--status", "accepted_risk");
    await werkbank("submit", "scan.toml", "--fail-on", "high");

    const id = finding.last_job_id;
    expect(await werkbank("jobs", "show", id)).toContain("succeeded");
    expect(await werkbank("jobs", "logs", id)).toContain("scanning");
    expect(await werkbank("jobs", "list")).toContain(id);
    expect(await werkbank("findings", "export", "--format", "sarif")).toContain("open-bucket");
    expect(await werkbank("status")).toContain("shell");
    await werkbank("schedules", "put", "yearly", "scan.toml", "--cron", "0 0 1 1 *");
    expect(await werkbank("schedules", "list")).toContain("yearly");
    expect(await werkbank("tenants", "list")).toContain(env.WERKBANK_TENANT);
    expect((await runner.stop()).code).toBe(0);
  },
  180_000,
);

test("runners and servers of both versions share one backlog, and each job runs once", async () => {
  const tenant = await newTenant(site.today);
  const ran: string[] = [];
  const workers = new Set<string>();
  for (const library of ["released", "today"] as const) {
    for (const server of ["released", "today"] as const) {
      const runnerId = `${library}-on-${server}`;
      const handler = async ({ id }, { log }) => {
        ran.push(id);
        workers.add(runnerId);
        await log("running");
        // Nobody finishes before each of the four has a job.
        await expect.poll(() => workers.size, patience).toBe(4);
      };
      const { url, token } = site[server];
      const options = { url, token, tenant, runnerId, concurrency: 2, prefetch: 2, handlers: { "x-test": handler } };
      const runner = site.versions[library].createRunner(options);
      const running = runner.run();
      onTestFinished(() => runner.stop().then(() => running));
    }
  }
  const jobs = Array.from({ length: 100 }, (_, index) => ({
    tenant,
    id: `j${index}`,
    type: "x-test",
    target_id: "shop",
    concurrency_key: index % 3 ? undefined : `key-${index % 4}`,
    needs: index % 10 === 9 ? [`j${index - 1}`] : [],
  }));
  await site.released.api.jobs.enqueueMany.mutate({ jobs: jobs.slice(0, 50) });
  await site.today.api.jobs.enqueueMany.mutate({ jobs: jobs.slice(50) });

  const succeeded = () => site.database.sql`
    select from werkbank.job_status where tenant = ${tenant} and status = 'succeeded' and attempts = 1`;
  await expect.poll(async () => (await succeeded()).length, patience).toBe(jobs.length);
  expect(ran.toSorted()).toEqual(jobs.map(({ id }) => id).sort());
});

test("a shallow clone is told how to get the released commit", async () => {
  const clone = folderWith({});
  execFileSync("git", ["clone", "--quiet", "--depth=1", "--no-checkout", `file://${thisCheckout}`, clone]);
  await expect(buildReleased(clone)).rejects.toThrow("git fetch --unshallow");
});

test("the migration outlasts a deadlock with a transaction that locks tables in another order", async () => {
  const { released, today } = site.versions;
  const { url, sql } = await databaseForTest({ migrated: false });
  await released.migrate(url);
  let migrated = Promise.resolve();
  await sql.begin(async (tx) => {
    await tx`select from werkbank.tokens`;
    migrated = today.migrate(url);
    // In one statement, so that the cycle is closed before Postgres checks the migration's wait for one.
    await tx.unsafe(`set local deadlock_timeout = '1min'; do $$ begin
      for i in 1 .. 6000 loop
        exit when exists(select from pg_locks where not granted and database = (select oid from pg_database where datname = current_database()));
        perform pg_sleep(0.01);
      end loop;
      perform from werkbank.live_jobs;
    end $$`);
  });
  await migrated;
  expect(await sql`select from werkbank.held_chains`).toEqual([]);
});
