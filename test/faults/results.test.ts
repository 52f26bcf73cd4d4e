import { expect } from "vitest";
import { cutMark } from "../../src/contract/text.js";
import { pgDump, psql } from "../support/pg-tools.js";
import { countOf, jobOf, offer, tenant, test, until } from "./harness.js";

test("NUL and lone surrogates are repaired wherever a handler puts them, and both processes live", async ({
  world,
}) => {
  const { server, sql } = await world.site();
  const runner = await server.runner();
  const repaired = "a\uFFFDb\uFFFDc";
  const jobs = [jobOf("throws", { act: "throw unstorable" }), jobOf("returns", { act: "return unstorable" })];
  await server.jobs.enqueueMany.mutate({ jobs });

  expect((await server.reaches("throws", "failed")).error).toBe(repaired);
  const { result } = await until(() => server.get("returns").then((job) => job.result && job));
  expect(result).toMatchObject({ status: "succeeded", output: { [repaired]: [repaired] } });
  expect((await server.jobs.logs.query({ tenant, job_id: "returns" })).items).toMatchObject([
    { text: `${repaired}\n` },
  ]);
  const stored = await sql`
    select title from werkbank.findings union all select title from werkbank.dast_findings
    union all select name from werkbank.sbom_entries`.values();
  expect(stored.flat()).toEqual([repaired, repaired, repaired]);

  await server.jobs.enqueue.mutate(jobOf("next"));
  await server.reaches("next", "succeeded");
  expect(runner.ran().sort()).toEqual(["next", "returns", "throws"]);
});

test("an oversized error or output ends as one recorded failure", async ({ world }) => {
  const { server } = await world.site();
  const runner = await server.runner({ concurrency: 1 });
  const errors = {
    "throw huge": `x${cutMark}`,
    "return long error": `x${cutMark}`,
    "return huge error": "too large",
    "return huge output": "output",
  };
  for (const [index, [act, error]] of Object.entries(errors).entries()) {
    await server.jobs.enqueue.mutate(jobOf(`j${index}`, { act }));
    const job = await server.reaches(`j${index}`, "failed");
    expect(job).toMatchObject({ attempts: 1, error: expect.stringContaining(error) });
    expect(Buffer.byteLength(job.error!)).toBeLessThanOrEqual(64 * 1024);
  }
  expect(runner.ran()).toHaveLength(4);
});

test("a dump with jobs in every state restores to the same queue, which drains", async ({ world }) => {
  const { server, db } = await world.site();
  const { jobs } = server;
  async function leased(id: string, fields = {}, lease_ttl_secs = 3600) {
    await jobs.enqueue.mutate({ ...jobOf(id), ...fields });
    return { job_id: id, lease_token: (await jobs.lease.mutate({ ...offer, lease_ttl_secs }))!.lease_token };
  }
  const findings = [{ fingerprint: "f", scanner: "test", title: "Weak cipher", severity: "high" as const }];
  await jobs.complete.mutate({ ...(await leased("succeeded")), result: { status: "succeeded", findings } });
  await jobs.complete.mutate({ ...(await leased("failed")), result: { status: "failed" } });
  await leased("expired", { max_attempts: 1 }, 1);
  await server.reaches("expired", "expired");
  const [holder, running] = [await leased("leased", { concurrency_key: "plc" }), await leased("running")];
  await jobs.heartbeat.mutate(running);
  await jobs.enqueueMany.mutate({
    jobs: [
      jobOf("ready"),
      jobOf("cancelled"),
      { ...jobOf("delayed"), run_at: new Date(Date.now() + 3000).toISOString() },
      { ...jobOf("needs"), needs: ["running"] },
      { ...jobOf("keyed"), concurrency_key: "plc" },
      { ...jobOf("keyed-too"), concurrency_key: "plc" },
    ],
  });
  await jobs.cancel.mutate({ tenant, job_id: "cancelled" });

  const copy = await world.database({ migrated: false });
  await psql(copy.url, await pgDump(db.url));
  const contents = ({ sql }: typeof db) =>
    Promise.all(
      ["job_status", "job_attempts", "job_findings", "findings", "active_leases"].map(async (view) => [
        ...(await sql`select * from werkbank.${sql(view)} order by 1, 2, 3`),
      ]),
    );
  expect(await contents(copy)).toEqual(await contents(db));
  expect(await copy.sql`select distinct status from werkbank.job_status`).toHaveLength(7);

  // Tokens from before the dump still hold.
  const restored = await world.server(copy.url);
  await restored.jobs.enqueue.mutate(jobOf("new"));
  await restored.jobs.complete.mutate({ ...running, result: { status: "succeeded" } });
  await restored.jobs.heartbeat.mutate({ ...holder, lease_ttl_secs: 1 });
  const runner = await restored.runner();
  await until(async () => (await countOf(copy.sql, "succeeded")) === 9);
  expect(runner.ran().sort()).toEqual(["delayed", "keyed", "keyed-too", "leased", "needs", "new", "ready"]);
});
