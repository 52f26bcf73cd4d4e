import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { useServer } from "../../cli/remote.js";
import { at, cycloneDx, sarif } from "../../reports/samples.js";
import { folderOf, stateOf } from "./folder.js";

const { cli, json, server } = useServer();
const folder = mkdtempSync(join(tmpdir(), "werkbank-findings-"));
afterAll(() => rmSync(folder, { recursive: true }));

const flaw = (ruleId, text = `Flaw ${ruleId}`) => ({
  ruleId,
  level: "error",
  message: { text },
  ...at("app.py", { startLine: 3 }),
});
function reportFile(name, document) {
  writeFileSync(join(folder, name), typeof document === "string" ? document : JSON.stringify(document));
  return join(folder, name);
}

test("a report is imported with its file, and its findings are triaged, shown, counted and forgotten", async () => {
  const file = reportFile("main.sarif", sarif([flaw("A", "Bad\u001b[2J query"), flaw("B")]));
  const imported = await cli("findings", "import", file, "--target", "shop", "--revision", "abc", "--fail-on", "high");
  expect(imported).toMatchObject({ code: 1, stderr: expect.stringContaining("2 open findings of severity high") });
  const job_id = imported.stdout.split("\n")[0]!;
  expect((await server().admin.artifacts.list.query({ tenant: "acme", job_id })).items).toMatchObject([
    { path: "out/main.sarif" },
  ]);

  const many = [
    "findings",
    "triage-many",
    "--search",
    "QUERY",
    "--status",
    "accepted_risk",
    "--until",
    "30d",
    "--note",
    "Later",
  ];
  expect(await cli(...many)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/marks 1 finding \(1 high\).*--yes/s),
  });
  expect(await json(...many, "--yes")).toEqual({ count: 1 });
  const [{ fingerprint }] = await json("findings", "list", "--status", "accepted_risk", "--since", "1h");
  const { stdout } = await cli("findings", "show", "shop", fingerprint.slice(0, 8));
  expect(stdout).toMatch(/Triage +accepted_risk until \S+: Later\n.*lint +x-import +high +open\n.*triaged.*found/s);
  expect(stdout).not.toContain("\u001b");

  expect(await cli("findings", "untriage", "shop", fingerprint.slice(0, 6), "--triage-version", "0")).toMatchObject({
    stderr: expect.stringContaining("is at version 1"),
    code: 1,
  });
  await cli(
    "findings",
    "triage",
    "shop",
    fingerprint,
    "--status",
    "suppressed",
    "--justification",
    "code_not_reachable",
  );
  await cli("findings", "comment", "shop", fingerprint.slice(0, 8), "Sure?\u001b[2J\nReally");
  const commented = (await cli("findings", "show", "shop", fingerprint)).stdout;
  expect(commented).toMatch(/Triage +suppressed \(code_not_reachable\)\n.*commented +admin +Sure\?[^\n]*Really/s);
  expect(commented).not.toContain("\u001b");
  expect((await cli("findings", "list", "--status", "open", "--count")).stdout).toBe("1 finding (1 high)\n");
  expect((await cli("targets", "list")).stdout).toMatch(/\nshop +0 +1 +0 +0 +0 /);
  expect(await cli("targets", "forget", "shop")).toMatchObject({ code: 2 });
  expect(await json("targets", "forget", "shop", "--yes")).toEqual({ forgotten: true, findings: 2, packages: 0 });
}, 120_000);

test("a false alarm in a preview is triaged there, passes the gate, and stays so after the merge", async () => {
  const branch = reportFile("branch.sarif", sarif([flaw("A")]));
  const gate = (...flags) => cli("findings", "import", branch, "--target", "blog", "--fail-on", "low", ...flags);
  const failed = await gate("--preview");
  expect(failed.code).toBe(1);
  const job = failed.stdout.split("\n")[0]!;
  const [{ fingerprint }] = (await server().admin.findings.list.query({ job_id: job })).items;
  await cli("findings", "triage", "blog", fingerprint.slice(0, 8), "--job", job, "--status", "false_positive");
  expect((await cli("findings", "preview-triages", "--target", "blog")).stdout).toMatch(/blog +false_positive +admin/);
  expect([(await gate("--preview")).code, (await gate()).code]).toEqual([0, 0]);
}, 120_000);

test("a gate links its job, and gives each reason with what to do", async () => {
  const load = (name, report, ...flags) =>
    cli("findings", "import", reportFile(name, report), "--target", "blind", ...flags);
  const scan = (result) => server().admin.findings.import.mutate({ tenant: "acme", target_id: "blind", result });
  await scan({
    findings: [{ fingerprint: "old", scanner: "lint", title: "Old", severity: "high", file_path: "old.py" }],
    scanned: ["lint", "secrets"],
  });
  const notice = { level: "error", message: { text: "No parse" }, ...at("old.py", { startLine: 1 }) };
  const branch = sarif([flaw("A")], {
    invocations: [{ executionSuccessful: true, toolExecutionNotifications: [notice] }],
  });
  const gate = (...flags) => load("branch.sarif", branch, "--preview", "--fail-on", "high", ...flags);
  const reasonsOf = ({ stderr }) => stderr.match(/^error: .*\n  \S/gm);

  const failed = await gate();
  expect(failed).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`${server().url}/#/jobs/acme/${failed.stdout.split("\n")[0]}?fail_on=high\n`),
  });
  const texts = ["could not read old.py", "lacks secrets", "leaves out 1 open finding", "1 new finding"];
  expect(reasonsOf(failed)).toEqual(texts.map((text) => expect.stringContaining(text)));
  expect(reasonsOf(await gate("--allow-incomplete"))).toEqual([expect.stringContaining("1 new finding")]);
  expect((await cli("targets", "show", "blind")).stdout).toMatch(
    /\nx-import +lint .* good .*\nx-import +secrets .* good /,
  );
}, 120_000);

test("a gate fails on a report whose scan failed, unless that is allowed, but not on a clean one", async () => {
  const gate = (file, ...flags) => cli("findings", "import", file, "--target", "api", "--fail-on", "low", ...flags);
  const broken = reportFile("broken.sarif", sarif([], { invocations: [{ executionSuccessful: false }] }));
  expect(await gate(broken)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/is incomplete: .*--allow-incomplete/s),
  });
  expect(await gate(broken, "--allow-incomplete")).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("warning: "),
  });
  expect(await gate(reportFile("clean.sarif", sarif([])))).toMatchObject({ code: 0 });
  expect(await gate(reportFile("cut.sarif", '{"version":"2.1.0","runs":[{'))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("cut.sarif"),
  });
}, 120_000);

test("an import says what it changed, and a mistyped name does not look like an all-clear", async () => {
  const importing = (rules, ...flags) =>
    cli("findings", "import", reportFile("web.sarif", sarif(rules.map((rule) => flaw(rule)))), ...flags);
  await importing(["A", "B", "C"], "--target", "web");
  expect((await importing(["C", "D"], "--target", "web")).stderr).toContain("1 new or reopened, and 2 now fixed");
  expect((await importing(["C"], "--target", "wbe", "--preview")).stderr).toContain("No scan of target wbe is known");
  const { stderr } = await cli("findings", "list", "--target", "Web", "--job", "nope");
  expect(stderr).toBe("No scan of target Web is known.\nNo job nope is known.\nNo findings.\n");
  expect(await cli("findings", "export", "--job", "nope")).toMatchObject({ code: 1, stdout: "" });
  const forHost = await cli("findings", "export", "--format", "code-scanning", "--target", "Web");
  expect(forHost).toMatchObject({ code: 1, stdout: "" });
}, 120_000);

test("the manual's query gives the time from each finding or return to its fix", async () => {
  const { admin, sql } = server();
  const result = (...names) => ({
    scanned: ["lint"],
    findings: names.map((fingerprint) => ({ fingerprint, scanner: "lint", title: "T", severity: "critical" })),
  });
  for (const [day, names] of [
    [20, ["a", "b"]],
    [18, ["b"]],
    [10, ["a", "b"]],
    [4, ["b"]],
  ]) {
    const { id } = await admin.findings.import.mutate({
      tenant: "globex",
      target_id: "shop",
      result: result(...names),
    });
    const then = new Date(Date.now() - day * 86_400_000);
    await sql`update werkbank.findings set first_seen_at = ${then} where first_job_id = ${id}`;
    await sql`update werkbank.finding_changes set at = ${then} where job_id = ${id}`;
  }
  const page = readFileSync(new URL("../../../docs/scanning/findings.md", import.meta.url), "utf8");
  const query = /## Time to fix.*?```sql\n(.*?)```/s.exec(page)![1]!;
  expect((await sql.unsafe(query)).filter(({ tenant }) => tenant === "globex")).toEqual([
    { tenant: "globex", severity: "critical", fixes: "2", median_days: "4.0" },
  ]);
});

test("the packages of a checkout that lacks a submodule replace none, and close no vulnerability", async () => {
  const source = folderOf({ ".gitmodules": "path = lib\n", "lib/x": "" });
  const importing = (...names) => {
    const components = names.map((name) => ({ "bom-ref": name, name, version: "1", purl: `pkg:npm/${name}@1` }));
    const vulnerabilities = names.includes("inner") ? [{ id: "CVE-2031-1", affects: [{ ref: "inner" }] }] : [];
    const file = reportFile("bom.json", cycloneDx({ components, vulnerabilities }));
    return cli("findings", "import", file, "--target", "parts", "--source", source, "--vulnerability-scan");
  };
  const stored = async () => {
    const [{ admin }, of] = [server(), { tenant: "acme", target_id: "parts" }];
    const names = (await admin.sbom.list.query(of)).items.map(({ name }) => name).sort();
    return [...names, ...(await admin.findings.list.query(of)).items.map(stateOf)];
  };
  await importing("outer", "inner");
  rmSync(join(source, "lib/x"));
  expect((await importing("outer", "added")).stderr).toContain("the checkout is not whole");
  expect(await stored()).toEqual(["added", "inner", "outer", "open?"]);
  writeFileSync(join(source, "lib/x"), "");
  await importing("outer", "added");
  expect(await stored()).toEqual(["added", "outer", "fixed"]);
}, 120_000);
