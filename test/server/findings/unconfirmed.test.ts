import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli } from "../../support/cli.js";
import { folderOf, lint, resultOf, stateOf } from "./folder.js";
import { useServer } from "./scans.js";

const { newTarget, server } = useServer();

const files = { "a.py": "eval(secret_text)\n", "b.py": "exec(other_text)\n" };
const silenced = { ...files, ".lintrc": "eval" };

async function flawedTarget() {
  const target = newTarget();
  const { admin } = server();
  const scan = async (source, job = {}) =>
    target.import(await resultOf(admin, target, { report: lint(source), files: source }), job);
  await scan(files);
  const [{ fingerprint }] = await target.findings({ search: "eval" });
  const ref = { tenant: target.tenant, target_id: target.target_id };
  return {
    ...target,
    scan,
    fingerprint,
    state: async () => stateOf((await target.findings({ fingerprint }))[0]),
    count: async () => (await admin.targets.list.query(ref)).items[0].unconfirmed,
    warningsOf: async (job_id) => (await admin.jobs.get.query({ tenant: ref.tenant, job_id })).result.warnings,
  };
}

test("an unconfirmed finding is listed, counted and warned of until it is reported again, and told of once", async () => {
  const target = await flawedTarget();
  const { fingerprint, tenant } = target;
  const first = await target.scan(silenced);
  const [marked] = await target.findings({ unconfirmed: true });
  expect(marked).toMatchObject({ fingerprint, status: "open", unconfirmed_at: expect.any(String) });
  expect(await target.findings({ unconfirmed: false })).toMatchObject([{ file_path: "b.py" }]);
  expect(await target.findings({ unconfirmed: true, job_id: first })).toMatchObject([{ fingerprint }]);
  expect(await target.count()).toBe(1);
  expect(await target.warningsOf(first)).toEqual([expect.stringMatching(/1 finding in files that have not changed/)]);

  const again = await target.scan(silenced);
  expect(await target.findings({ unconfirmed: true })).toEqual([marked]);
  expect(await target.findings({ unconfirmed: true, job_id: again })).toEqual([]);
  expect(await target.warningsOf(again)).toHaveLength(1);
  const { items } = await server().admin.events.list.query({ tenant, types: ["findings.unconfirmed"] });
  expect(items.filter(({ data }) => data.target_id === target.target_id)).toMatchObject([
    { data: { count: 1, findings: [{ fingerprint }] } },
  ]);

  expect(await target.warningsOf(await target.scan(files))).toEqual([]);
  expect([await target.state(), await target.count()]).toEqual(["open", 0]);
});

test("a triage as fixed ends the doubt and its warning, and another verdict does not", async () => {
  const target = await flawedTarget();
  const { tenant, target_id, fingerprint } = target;
  await target.scan(silenced);
  await target.triage(fingerprint, "accepted_risk");
  expect(await target.state()).toBe("accepted_risk?");
  await target.triage(fingerprint, "fixed");
  expect(await target.warningsOf(await target.scan(silenced))).toEqual([]);
  expect([await target.state(), await target.count()]).toEqual(["fixed", 0]);
  await server().admin.findings.untriage.mutate({ tenant, target_id, fingerprint });
  expect(await target.state()).toBe("open?");
});

test("a finding is not unconfirmed while another source reports it", async () => {
  const target = await flawedTarget();
  await target.scan(files, { scope: "other" });
  await target.scan(silenced);
  expect(await target.state()).toBe("open");
  await target.scan(silenced, { scope: "other" });
  expect(await target.state()).toBe("open?");
});

test("a preview names the open findings that it would leave unconfirmed, and marks none", async () => {
  const target = await flawedTarget();
  const job_id = await target.scan(silenced, { preview: true });
  expect(await target.findings({ job_id, unconfirmed: true })).toMatchObject([{ fingerprint: target.fingerprint }]);
  expect(await target.state()).toBe("open");
  await target.triage(target.fingerprint, "false_positive");
  expect(await target.findings({ job_id, unconfirmed: true })).toEqual([]);
});

test("the command line refuses an empty source, and shows what is unconfirmed", async () => {
  const { tenant, target_id } = await flawedTarget();
  const env = { WERKBANK_URL: server().url, WERKBANK_TOKEN: server().adminToken, WERKBANK_TENANT: tenant };
  const cli = (...args) => runCli(["findings", ...args, "--target", target_id], { env });
  const report = join(folderOf({ "a.sarif": JSON.stringify(lint(silenced)) }), "a.sarif");

  const refused = await cli("import", report, "--source", folderOf({}));
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining("has no files") });
  expect((await cli("import", report, "--source", folderOf(silenced))).stderr).toContain("1 newly unconfirmed");
  const { stdout } = await cli("list", "--unconfirmed");
  expect(stdout).toMatch(/open \(unconfirmed\).*a\.py/);
  expect(stdout).not.toContain("b.py");
});

test("an import closes nothing outside its folder of a repository, or in what the checkout has not fetched", async () => {
  const { tenant, target_id, findings } = newTarget();
  const env = { WERKBANK_URL: server().url, WERKBANK_TOKEN: server().adminToken, WERKBANK_TENANT: tenant };
  const source = { "api/a.py": "eval(a)\n", "api/keep.txt": "", "web/b.py": "exec(b)\n" };
  const cwd = folderOf(source);
  const git = (...args) =>
    execFileSync("git", ["-c", "user.name=A", "-c", "user.email=a@example.com", ...args], { cwd });
  git("init", "-q");
  git("add", ".");
  git("commit", "-qm", "Begin");
  async function scan(folder, seen) {
    writeFileSync(join(cwd, "a.sarif"), JSON.stringify(lint(seen)));
    await runCli(["findings", "import", "a.sarif", "--source", folder, "--target", target_id], { env, cwd });
    return (await findings({})).map((one) => `${one.file_path} ${stateOf(one)}`).sort();
  }
  await scan(".", source);
  rmSync(join(cwd, "api/a.py"));
  expect(await scan("api", {})).toEqual(["api/a.py fixed", "web/b.py open?"]);
  git("sparse-checkout", "set", "api");
  expect(await scan(".", {})).toEqual(["api/a.py fixed", "web/b.py open?"]);
});
