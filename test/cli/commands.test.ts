import { expect, test } from "vitest";
import { runCli } from "../support/cli.js";
import { jobFile, tempFile } from "./files.js";
import { useServer } from "./remote.js";

const { server, env, start, cli, json, take } = useServer();

test("a job can be explained, followed, shown, retried and cancelled", async () => {
  await server().admin.jobs.enqueue.mutate({
    tenant: "acme",
    id: "one",
    type: "x-one",
    target_id: "a\u001b[2J\u202eb",
  });
  expect((await cli("jobs", "explain", "one")).stdout).toMatch(/^no_matching_runner: \w/);

  const job = await take("x-one");
  const follower = start("jobs", "logs", "one", "--follow");
  await job.log("started\n");
  await follower.waitFor(/started/);
  await job.log("done\u0007\n");
  await job.finish({ status: "failed", error: "no route\nto host" });
  expect(await follower.exited).toEqual({ code: 0, stdout: "started\ndone\\u0007\n", stderr: "" });
  expect(await json("jobs", "logs", "one")).toMatchObject([{ text: "started\n" }, { text: "done\u0007\n" }]);

  expect((await cli("jobs", "show", "one")).stdout).toMatch(
    /^status +failed$[^]*^1 +bench-1 .* failed +no route to host$/m,
  );
  expect((await cli("jobs", "list", "--status", "failed")).stdout).toMatch(
    /^one +x-one +a\\u001b\[2J\\u202eb +failed/m,
  );

  const id = (await cli("jobs", "retry", "one")).stdout.trim();
  expect(await cli("jobs", "cancel", id)).toMatchObject({ code: 0, stderr: `Cancelled ${id}.\n` });
  expect(await cli("jobs", "cancel", id)).toMatchObject({ code: 1, stderr: expect.stringContaining("already ended") });
  expect((await cli("jobs", "logs", "unknown", "--follow")).code).toBe(1);
});

test("lists and exports go past the first page, and findings can be triaged", async () => {
  await server().admin.jobs.enqueue.mutate({ tenant: "acme", type: "x-many", target_id: "big" });
  const findings = Array.from({ length: 1100 }, (_, index) => {
    return { fingerprint: `f${index}`, scanner: "lint", title: `Problem ${index}`, severity: "low" } as const;
  });
  await (await take("x-many")).finish({ findings, sbom: [{ name: "openssl", version: "3.0.1" }, { name: "zlib" }] });

  expect(await json("findings", "list", "--all")).toHaveLength(1100);
  const some = await cli("findings", "list", "--limit", "2");
  expect(some.stdout.trim().split("\n")).toHaveLength(3);
  expect(some.stderr).toContain("--all");

  await cli("findings", "triage", "big", "f7", "--status", "false_positive", "--note", "Test code");
  const triaged = await cli("findings", "export", "--status", "false_positive");
  expect(JSON.parse(triaged.stdout)).toMatchObject([{ fingerprint: "f7", note: "Test code" }]);
  const sarif = JSON.parse((await cli("findings", "export", "--format", "sarif", "--status", "open")).stdout);
  expect(sarif.runs[0].results).toHaveLength(1099);

  const piped = start("findings", "export", "--format", "csv");
  await piped.waitFor(/fingerprint/);
  piped.process.stdout!.destroy();
  expect(await piped.exited).toMatchObject({ code: 0, stderr: "" });

  expect((await cli("sbom", "list", "--name", "SSL")).stdout).toMatch(/^TARGET.*\nbig +openssl +3\.0\.1.*\n$/);
  expect(JSON.parse((await cli("sbom", "export", "--target", "big")).stdout).bomFormat).toBe("CycloneDX");
});

test("a time may have a space and an offset, and one that is not on the calendar is refused", async () => {
  const before = (time: string) => cli("jobs", "list", "--finished-before", time);
  expect(await Promise.all([before("2001-01-04 02:00:00+0100"), before("2027-02-30")])).toMatchObject([
    { code: 0, stderr: "No jobs.\n" },
    { code: 2, stderr: expect.stringContaining("finished_before: must be an ISO 8601 time") },
  ]);
});

test("a tenant's settings change one at a time", async () => {
  expect((await cli("tenants", "create", "initech", "--max-active", "2", "--retention-days", "9")).code).toBe(0);
  await cli("tenants", "update", "initech", "--paused");
  expect(await json("tenants", "update", "initech", "--max-active", "none")).toMatchObject({
    paused: true,
    max_active: null,
    retention_days: 9,
  });
  expect((await cli("tenants", "list")).stdout).toMatch(/^initech +yes +- +- +0 +10240 +9 /m);
});

test("an issued token works from a file, within its role, until it is revoked", async () => {
  const { stdout } = await cli("tokens", "create", "--role", "viewer", "--tenants", "acme,globex", "--name", "audit");
  const asViewer = { env: { ...env(), WERKBANK_TOKEN: undefined, WERKBANK_TOKEN_FILE: tempFile("token", stdout) } };
  expect((await runCli(["tokens", "whoami"], asViewer)).stdout).toMatch(/roles +viewer\ntenants +acme,globex/);
  expect((await runCli(["tenants", "create", "mine"], asViewer)).code).toBe(1);

  const [listed] = await json("tokens", "list");
  expect((await cli("tokens", "revoke", listed.id)).code).toBe(0);
  await expect
    .poll(() => runCli(["tokens", "whoami"], asViewer), { timeout: 30_000, interval: 1000 })
    .toMatchObject({ code: 1, stderr: expect.stringContaining("check WERKBANK_TOKEN") });
});

test("a schedule is put, listed and deleted, and a bad cron line is named", async () => {
  const put = ["schedules", "put", "nightly", jobFile({ type: "dast", target_id: "shop" }), "--cron"];
  expect(await cli(...put, "at night")).toMatchObject({ code: 2, stderr: expect.stringContaining("cron") });
  expect((await cli(...put, "0 2 1 1 *", "--timezone", "Europe/Berlin")).stderr).toMatch(/runs at \d+-01-01T01:00:00Z/);
  expect((await cli("schedules", "list")).stdout).toMatch(/^nightly +0 2 1 1 \* +Europe\/Berlin +dast +shop/m);
  expect((await cli("schedules", "delete", "nightly")).code).toBe(0);
  expect((await server().admin.schedules.list.query()).items).toEqual([]);
});

test("status shows the queue and the runners", async () => {
  const job = { tenant: "globex", type: "x-status", target_id: "app" } as const;
  await server().admin.jobs.enqueueMany.mutate({ jobs: [job, job, job] });
  await take("x-status");
  await expect
    .poll(async () => (await cli("status", "--tenant", "globex")).stdout, { timeout: 30_000 })
    .toMatch(/^globex +docker +2 +0 +0 +1 [^]*^bench-1 +docker +1 /m);
});
