// A scan neither reads every closed finding nor stores all that it reported, and nobody can tell.
import { expect, test } from "vitest";
import { fingerprintOf } from "../../../src/lib/fingerprint.js";
import { lint, resultOf, stateOf } from "./folder.js";
import { dastFinding, finding, useServer } from "./scans.js";

const { newTarget, server } = useServer();
const scanned = ["lint"];
const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);

const inCode = (name: string, file_path: string, code = "same") => ({
  findings: [finding(name, { rule_id: "r", file_path, match: JSON.stringify(["code", 1, 0, `m..${code}`]) })],
});
const inPackage = (name: string, packageName: string, version: string) => ({
  findings: [
    finding(name, { match: JSON.stringify(["package", ["CVE-2031-1000"], "maven", packageName, version, "", true]) }),
  ],
});
const atAddress = (name: string, key: string, sample = "") => ({
  dast_findings: [dastFinding(name, { rule_id: "r", match: JSON.stringify(["web", key, sample]) })],
});

test.each<[string, object[], object]>([
  ["in its file", [inCode("old", "src/a.ts")], inCode("new", "src/a.ts")],
  ["in another checkout folder", [inCode("old", "/ci/1/a.ts")], inCode("new", "/ci/2/a.ts")],
  ["under a shorter path", [inCode("old", "inputs/app/src/a.ts")], inCode("new", "src/a.ts")],
  ["in another version of its package", [inPackage("old", "org.x:Lib_a", "1")], inPackage("new", "org.x/lib-a", "2")],
  ["at its address", [atAddress("old", "key")], atAddress("new", "key")],
  ["in a sample of its alert", [atAddress("old", "one", "capped")], atAddress("new", "other", "capped")],
  ["under its last name", [inCode("old", "a.ts"), inCode("new", "a.ts")], { findings: [finding("new")] }],
])("a fixed finding reopens when it comes back %s", async (_, earlier, again) => {
  const target = newTarget();
  for (const result of [...earlier, {}]) await target.scan({ ...result, scanned });
  expect(await target.statuses()).toEqual({ old: "fixed" });
  await target.scan({ ...again, scanned });
  expect(await target.statuses()).toEqual({ old: "open" });
});

test("a new finding takes no name that a fixed one has, even if nothing leads to that one", async () => {
  const target = newTarget();
  const [second, third] = [1, 2].map((count) => fingerprintOf(["a", count]));
  await target.scan({ findings: [...inCode("a", "a.ts").findings, finding(second)], scanned });
  await target.scan({ scanned });
  await target.scan({ ...inCode("a", "b.ts", "other"), scanned });
  expect(await target.statuses()).toEqual({ a: "fixed", [second!]: "fixed", [third!]: "open" });
});

test("a match that holds what Postgres cannot store is no obstacle", async () => {
  const target = newTarget();
  for (const name of ["a\0", "b\uD800"]) await target.scan({ ...inPackage(name[0]!, name, "1"), scanned });
  expect(await target.statuses()).toEqual({ a: "fixed", b: "open" });
});

test("a long endpoint is still spared by its whole text", async () => {
  const target = newTarget();
  const endpointOf = (name: string) => `https://shop.example/${"x".repeat(600)}/${name}`;
  await target.scan({ dast_findings: ["a", "b"].map((name) => dastFinding(name, { endpoint: endpointOf(name) })) });
  await target.scan({ partly_scanned: [{ scanner: "lint", spared_endpoints: [endpointOf("a")] }] });
  expect(await target.statuses()).toEqual({ a: "open", b: "fixed" });
});

test.each(["scan", "import"] as const)(
  "each %s that repeats the last is not matched, and any other is",
  async (send) => {
    const target = newTarget();
    const [{ sql }, findings] = [server(), [finding("a"), finding("a"), finding("b", { scanner: "Audit Pro" })]];
    const result = { findings, dast_findings: [dastFinding("c")], scanned: ["lint", "Audit Pro", "Audit", "clean"] };
    await target[send](result);
    // Matching would take these sightings for changed, and write them anew.
    await sql`update werkbank.sightings set digest = 'stale' where target_id = ${target.target_id}`;
    const stale = () => sql`select from werkbank.sightings where target_id = ${target.target_id} and digest = 'stale'`;
    for (const _ of [1, 2]) expect(await target.findings({ job_id: await target[send](result) })).toHaveLength(3);
    expect(await stale()).toHaveLength(3);
    await target[send]({ ...result, findings: findings.with(2, { ...findings[2], severity: "high" }) });
    expect(await stale()).toHaveLength(0);
  },
);

test("a finding takes the text of the scanner that still reports it, although the next scan repeats the last", async () => {
  const target = newTarget();
  const [first, second] = ["lint", "audit"].map((scanner) => finding("a", { scanner, title: `Says ${scanner}` }));
  for (const findings of [[first, second], [second], [second]])
    await target.scan({ findings, scanned: ["lint", "audit"] });
  expect(await target.findings()).toMatchObject([{ scanner: "audit", title: "Says audit" }]);
});

test("a repair closes its finding once the file's lines arrive, although all else repeats the last scan", async () => {
  const target = newTarget();
  const other = { "b.py": "exec(code)\n" };
  const resultFor = (files) => resultOf(server().admin, target, { report: lint(files), files, asks: true });
  await target.import(await resultFor({ ...other, "a.py": "eval(text)\n" }));
  const repaired = await resultFor({ ...other, "a.py": "int(text)\n" });
  const withoutLines = JSON.parse(JSON.stringify(repaired, (key, value) => (key === "lines" ? undefined : value)));
  const states = async () => (await target.findings()).map(stateOf).sort();
  await target.import(withoutLines);
  expect(await states()).toEqual(["open", "open?"]);
  await target.import(repaired);
  expect(await states()).toEqual(["fixed", "open"]);
});

test("job_findings has what each job reported, through changes, previews and the removal of other jobs", async () => {
  const target = newTarget();
  const { sql } = server();
  const said = new Map<string, string[]>();
  for (const step of range(0, 16)) {
    const from = 3 * (step >> 1);
    const findings = range(from, from + 40).map((index) =>
      finding(`f${index}`, index === from + 20 ? { severity: "high" } : {}),
    );
    const id = await target.scan({ findings, scanned }, { preview: step % 5 === 4 });
    said.set(id, findings.map(({ fingerprint, severity }) => `${fingerprint} ${severity}`).sort());
  }
  const lists = async () =>
    (await sql`select from werkbank.finding_lists where target_id = ${target.target_id}`).length;
  expect(await lists()).toBeGreaterThan(1);
  expect(await lists()).toBeLessThan(5);

  for (const removed of said.keys()) {
    for (const [id, expected] of said) {
      const rows =
        await sql`select fingerprint || ' ' || severity as word from werkbank.job_findings where job_id = ${id}`;
      expect(rows.map(({ word }) => String(word)).sort()).toEqual(expected);
    }
    expect(await target.findings({ job_id: removed })).toHaveLength(40);
    expect(await sql`select werkbank.remove_job('acme', ${removed}, 'infinity', false) as gone`).toEqual([
      { gone: true },
    ]);
    said.delete(removed);
  }
  expect(await lists()).toBe(0);
});

test("a scan and retention do not wait for each other over a list, and the scan loses nothing", async () => {
  const target = newTarget();
  const result = { findings: range(0, 30).map((index) => finding(`f${index}`)), scanned };
  const first = await target.scan(result);
  const job_id = await server().sql.begin(async (tx) => {
    expect(await tx`select werkbank.remove_job('acme', ${first}, 'infinity', false) as gone`).toEqual([{ gone: true }]);
    return target.scan(result);
  });
  expect(await target.findings({ job_id, fail_on: "medium" })).toHaveLength(30);
});

test("a preview shows its own text where that differs, and its own severity whatever the target says later", async () => {
  const target = newTarget();
  await target.scan({
    findings: [finding("same", { description: "Text" }), finding("moved", { line_number: 1 })],
    scanned,
  });
  const findings = [finding("same", { description: "Text" }), finding("moved", { line_number: 2 })];
  const job_id = await target.scan({ findings, scanned }, { preview: true });
  await target.scan({ findings: [finding("same", { description: "Text", severity: "high" })], scanned });
  await target.scan({ scanned });
  const shown = { status: "open", severity: "medium", is_new: false, last_job_id: job_id, fixed_at: null };
  expect(await target.findings({ job_id, fingerprint: "same" })).toMatchObject([{ ...shown, description: "Text" }]);
  expect(await target.findings({ job_id, fingerprint: "moved" })).toMatchObject([{ ...shown, line_number: 2 }]);
});

test("small results are matched against a large target while several arrive at once", async () => {
  const target = newTarget();
  const long = (index: number) =>
    dastFinding(`e${index}`, { endpoint: `https://shop.example/${index}/${"x".repeat(60_000)}` });
  await target.scan({ dast_findings: range(0, 40).map(long), scanned });
  const result = { dast_findings: [long(0), dastFinding("new")], scanned };
  const previews = await Promise.all(range(0, 4).map(() => target.scan(result, { preview: true })));
  for (const job_id of previews) expect(await target.statuses({ job_id, is_new: true })).toEqual({ new: "open" });
  await target.scan(result);
  expect(await target.statuses({ status: "open" })).toEqual({ e0: "open", new: "open" });
});

test("text in any script is stored as it was given, in a small result and in a large one", async () => {
  for (const count of [1, 600]) {
    const target = newTarget();
    const descriptionOf = (index: number) => `${index} é ÿ → 検査 🔑 "\\`.repeat(100);
    await target.scan({
      findings: range(0, count).map((index) => finding(String(index), { description: descriptionOf(index) })),
    });
    const stored = await target.findings();
    expect(
      stored.filter(({ fingerprint, description }) => description === descriptionOf(Number(fingerprint))),
    ).toHaveLength(count);
  }
});
