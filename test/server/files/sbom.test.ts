import { hash, randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parseReport, parseReports } from "../../../src/reports/index.js";
import { runCli } from "../../support/cli.js";
import { textOf, useFiles } from "./harness.js";

const { server, as, start, passDay, traces } = useFiles();
const tenant = "acme";
const folder = mkdtempSync(join(tmpdir(), "werkbank-sbom-"));
afterAll(() => rmSync(folder, { recursive: true }));

const component = (name: string) => ({
  type: "library",
  "bom-ref": name,
  name,
  version: "1",
  purl: `pkg:npm/${name}@1`,
});
const bomOf = (...names: string[]) =>
  JSON.stringify({ bomFormat: "CycloneDX", specVersion: "1.6", components: names.map(component) }, null, 1);
const spdxOf = (name: string) =>
  JSON.stringify({
    spdxVersion: "SPDX-2.3",
    packages: [{ name, externalRefs: [{ referenceType: "purl", referenceLocator: `pkg:npm/${name}@1` }] }],
  });

async function begin(target_id: string, text: string, job = {}) {
  const attempt = await start({ target_id, scope: "build", ...job });
  await attempt.keep("out/bom.json", text);
  return (result = {}) => attempt.end({ ...parseReport(text), ...result });
}
const store = async (target_id: string, text: string, job = {}) => (await begin(target_id, text, job))();
const inputOf = async (target_id: string, sbom: true | string = true) =>
  textOf((await start({ target_id, inputs: { bom: { sbom } } })).input("bom"));

test("a job's input is its target's last file, or that of the scope that it names", async () => {
  const target = randomUUID();
  await expect(inputOf(target)).rejects.toThrow("no SBOM file is stored for target");
  await store(target, bomOf("old"));
  await store(target, bomOf("new"));
  await store(target, spdxOf("image"), { scope: "image" });
  await store(target, bomOf("scanned"), { scope: "watch", inputs: { bom: { sbom: true } } });
  expect([await inputOf(target), await inputOf(target, "build")]).toEqual([spdxOf("image"), bomOf("new")]);
  await expect(inputOf(target, "absent")).rejects.toThrow('in the scope "absent"');
  await expect(
    textOf((await start({ tenant: "globex", target_id: target, inputs: { bom: { sbom: true } } })).input("bom")),
  ).rejects.toThrow("no SBOM file");

  const list = (cursor?: string | null) => server().admin.sbom.files.query({ target_id: target, limit: 2, cursor });
  const first = await list();
  expect([...first.items, ...(await list(first.next_cursor)).items]).toMatchObject([
    { scope: "build", format: "cyclonedx", current: true, derived: false, size: bomOf("new").length },
    { scope: "image", format: "spdx" },
    { scope: "watch", derived: true },
  ]);
});

test("a scan of the last of several files closes nothing, and one that names its file does", async () => {
  const target_id = randomUUID();
  const { admin } = server();
  async function watch(sbom: true | string, findings: object[]) {
    const attempt = await start({ target_id, scope: "watch", inputs: { bom: { sbom } } });
    await attempt.end({ scanned: ["osv"], findings });
    const [job] = (await admin.jobs.list.query({ target_id, limit: 1 })).items;
    const [finding] = (await admin.findings.list.query({ target_id })).items;
    return [finding?.status, ...(job?.result?.incomplete ?? [])];
  }
  await store(target_id, bomOf("app"));
  expect(await watch(true, [{ fingerprint: "f", scanner: "osv", title: "Flaw", severity: "high" }])).toEqual(["open"]);
  await store(target_id, bomOf("base"), { scope: "image" });
  expect(await watch(true, [])).toEqual(["open", expect.stringContaining('in the scopes "build", "image"')]);
  const [target] = (await admin.targets.list.query({ target_id })).items;
  expect(target?.scopes).toMatchObject([{ scanners: [{ last_outcome: "incomplete" }] }]);
  expect(await watch("build", [])).toEqual(["fixed"]);
});

test("a preview, a failure, a late scan and a digest of another job's file leave the stored one", async () => {
  const target = randomUUID();
  const late = await begin(target, bomOf("late"));
  await store(target, bomOf("kept"));
  await late();
  await store(target, bomOf("preview"), { preview: true });
  await (
    await begin(target, bomOf("failed"))
  )({ status: "failed" });
  expect((await server().admin.sbom.files.query({ target_id: target })).items).toMatchObject([{ current: true }]);
  await (await start({ target_id: target, scope: "build" })).end(parseReport(bomOf("failed")));
  expect(await inputOf(target)).toBe(bomOf("kept"));
  expect((await server().admin.sbom.files.query({ target_id: target })).items).toMatchObject([{ current: false }]);
});

test("an SBOM with no packages replaces the stored one only if the caller vouches for it", async () => {
  const target_id = randomUUID();
  const count = async () => (await server().admin.sbom.count.query({ target_id })).count;
  await store(target_id, bomOf("old"));
  expect(parseReport(bomOf()).warnings).toEqual([expect.stringMatching(/^the SBOM has no packages/)]);
  await store(target_id, bomOf());
  expect([await count(), await inputOf(target_id)]).toEqual([1, bomOf("old")]);
  const end = await begin(target_id, bomOf());
  await end(parseReport(bomOf(), { emptyIsClean: true }));
  expect([await count(), await inputOf(target_id)]).toEqual([0, bomOf()]);
});

test("the file outlives its job, and goes with its target", async () => {
  const [target_id, text] = [randomUUID(), bomOf(randomUUID())];
  await store(target_id, text);
  await server().sql`delete from werkbank.artifacts where sha256 = ${hash("sha256", text)}`;
  await passDay();
  expect(await textOf((await as("viewer")).files.openSbom({ target_id }))).toBe(text);
  await server().admin.targets.forget.mutate({ tenant, target_id });
  await passDay();
  expect((await traces(hash("sha256", text))).blobs).toBe(0);
});

test("of several reports, the one with all packages is the file, and CycloneDX before SPDX", () => {
  const chosen = (...texts: string[]) => parseReports(texts.map((content) => ({ content })));
  expect(chosen(spdxOf("a"), bomOf("a")).sbom_file).toEqual({
    format: "cyclonedx",
    sha256: hash("sha256", bomOf("a")),
  });
  expect(chosen(bomOf("a"), bomOf("a", "b")).sbom_file?.sha256).toBe(hash("sha256", bomOf("a", "b")));
  expect(chosen(bomOf("a"), bomOf("b"))).not.toHaveProperty("sbom_file");
  expect(chosen(bomOf("a"), bomOf("b")).warnings).toEqual([expect.stringMatching(/^no SBOM file is stored/)]);
});

test("an imported file is exported with the verdicts on what another scope found, or as it was", async () => {
  const env = { WERKBANK_URL: server().url, WERKBANK_TOKEN: server().adminToken, WERKBANK_TENANT: tenant };
  const target_id = randomUUID();
  const cli = async (...args: string[]) => (await runCli([...args, "--target", target_id], { env })).stdout;
  const document = { ...JSON.parse(bomOf("a", "b")), dependencies: [{ ref: "a", dependsOn: ["b"] }] };
  const saved = `\uFEFF${JSON.stringify(document, null, 2)}`;
  writeFileSync(join(folder, "bom.json"), saved);
  await cli("findings", "import", join(folder, "bom.json"));
  const flaw = {
    fingerprint: "f",
    scanner: "osv",
    title: "t",
    severity: "high",
    cve: "CVE-2030-1000",
    component: "b@1",
  } as const;
  const { findings } = server().admin;
  await findings.import.mutate({ tenant, target_id, scope: "watch", result: { findings: [flaw] } });
  await findings.triage.mutate({ tenant, target_id, fingerprint: "f", status: "false_positive" });

  expect(JSON.parse(await cli("sbom", "export", "--scope", "x-import"))).toMatchObject({
    ...document,
    vulnerabilities: [{ id: flaw.cve, affects: [{ ref: "b" }], analysis: { state: "false_positive" } }],
  });
  expect(await cli("sbom", "export", "--format", "original")).toBe(saved);
});
