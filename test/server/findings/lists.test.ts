import { beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../../src/client/index.js";
import { findingRecord, sbomRecord } from "../../../src/contract/finding-records.js";
import { dastFinding, finding, useServer } from "./scans.js";

const { newTarget, server } = useServer();

async function pages(procedure, filter, betweenPages = async () => {}) {
  const items = [];
  let cursor = null;
  do {
    const page = await procedure.query({ ...filter, cursor });
    expect(page.items.length).toBeLessThanOrEqual(filter.limit);
    items.push(...page.items);
    cursor = page.next_cursor;
    await betweenPages();
  } while (cursor !== null);
  return items;
}

describe("filters", () => {
  let target;
  beforeAll(async () => {
    target = newTarget();
    await target.scan(
      { findings: [finding("a", { severity: "high" })], dast_findings: [dastFinding("b", { scanner: "zap" })] },
      { id: "first" },
    );
    await target.scan(
      { findings: [finding("c", { severity: "low", status: "fixed" }), finding("b")], sbom: [{ name: "x" }] },
      { id: "second" },
    );
    await newTarget({ tenant: "globex", target_id: target.target_id }).scan(
      { findings: [finding("c")] },
      { id: "first" },
    );
    await newTarget().scan({ findings: [finding("a", { title: "Elsewhere" })] });
  });

  test.each([
    [{}, ["dast b", "finding a", "finding b", "finding c"]],
    [{ kind: "dast" }, ["dast b"]],
    [{ severity: "high" }, ["finding a"]],
    [{ severity: ["high", "low"], status: "open" }, ["finding a"]],
    [{ status: ["fixed", "suppressed"] }, ["finding c"]],
    [{ scanner: "zap" }, ["dast b"]],
    [{ fingerprint: "b" }, ["dast b", "finding b"]],
    [{ job_id: "first", target_id: null }, ["dast b", "finding a"]],
    [{ job_id: "second", kind: "dast" }, []],
    [{ target_id: "nothing" }, []],
  ])("%j gives %j", async (filter, expected) => {
    expect((await target.findings(filter)).map(({ kind, fingerprint }) => `${kind} ${fingerprint}`).sort()).toEqual(
      expected,
    );
  });

  test("items have the contract's fields and no others", async () => {
    for (const item of await target.findings()) expect(findingRecord.parse(item)).toEqual(item);
    const [entry] = await target.sbom();
    expect(sbomRecord.parse(entry)).toEqual(entry);
  });

  test("a list without a tenant spans those of the credential, and no more", async () => {
    const tenantsSeenBy = async (client) => {
      const { items } = await client.findings.list.query({ target_id: target.target_id, fingerprint: "c" });
      return items.map(({ tenant }) => tenant).sort();
    };
    const viewer = createClient({ url: server().url, token: await server().issueToken("viewer", ["globex"]) });
    expect(await tenantsSeenBy(server().admin)).toEqual(["acme", "globex"]);
    expect(await tenantsSeenBy(viewer)).toEqual(["globex"]);
    expect((await viewer.sbom.list.query({ target_id: target.target_id })).items).toEqual([]);
  });

  test("triage of a fingerprint that both kinds have changes one of them, the DAST finding only if named", async () => {
    const both = newTarget();
    await both.scan({ findings: [finding("b")], dast_findings: [dastFinding("b")] });
    await both.triage("b", "accepted_risk");
    expect(await both.statuses({ kind: "dast" })).toEqual({ b: "open" });
    await both.triage("b", "false_positive", { kind: "dast" });
    expect(await both.statuses({ kind: "dast" })).toEqual({ b: "false_positive" });
    expect(await both.statuses({ kind: "finding" })).toEqual({ b: "accepted_risk" });
  });

  test("triage of a finding that the target lacks is not found", async () => {
    await expect(target.triage("a", "fixed", { kind: "dast" })).rejects.toMatchObject({ data: { httpStatus: 404 } });
    await expect(target.triage("a", "fixed", { tenant: "globex" })).rejects.toMatchObject({
      data: { httpStatus: 404 },
    });
  });
});

describe("paging", () => {
  const result = (keys) => ({
    findings: keys.map((key) => finding(key)),
    dast_findings: keys.map((key) => dastFinding(key)),
    sbom: keys.map((name) => ({ name })),
  });
  const [old, recent]: string[][] = [
    ["a", "B", "é", "😀", "_"],
    ["c", "d"],
  ];

  test("gives each item once, newest first, even while rescans go on", async () => {
    const target = newTarget();
    await target.scan(result(old));
    const rescan = () => target.scan(result([...old, ...recent]));
    await rescan();
    const filter = { tenant: "acme", target_id: target.target_id, limit: 3 };
    const findings = await pages(server().admin.findings.list, filter, rescan);
    const fingerprints: string[] = findings.map(({ fingerprint }) => fingerprint);
    expect(fingerprints.slice(0, 4).sort()).toEqual([...recent, ...recent].sort());
    expect(fingerprints.slice(4).sort()).toEqual([...old, ...old].sort());
    const entries = await pages(server().admin.sbom.list, filter, rescan);
    expect(entries.map(({ name }): string => name).sort()).toEqual([...old, ...recent].sort());
  });

  test("gives 100 items by default, and 1,000 at most", async () => {
    const { scan, target_id } = newTarget();
    await scan({ findings: Array.from({ length: 1001 }, (_, index) => finding(String(index))) });
    const { list } = server().admin.findings;
    expect((await list.query({ target_id })).items).toHaveLength(100);
    const first = await list.query({ target_id, limit: 5000 });
    expect(first.items).toHaveLength(1000);
    expect(await list.query({ target_id, limit: 1, cursor: first.next_cursor })).toMatchObject({
      items: [{}],
      next_cursor: null,
    });
  });

  test.each(["nonsense", Buffer.from('["a","b","c","d","e"]').toString("base64url")])(
    "refuses the cursor %s",
    async (cursor) => {
      for (const { list } of [server().admin.findings, server().admin.sbom]) {
        await expect(list.query({ cursor })).rejects.toMatchObject({ data: { httpStatus: 400 } });
      }
    },
  );
});

test("a job's findings are counted, filtered and ordered by the severity that it gave them", async () => {
  const target = newTarget();
  const rated = (a, b) => ({
    findings: [finding("a", { severity: a })],
    dast_findings: [dastFinding("b", { severity: b })],
  });
  const job_id = await target.scan(rated("high", "low"));
  await target.scan(rated("info", "critical"));
  const { severities } = await server().admin.findings.count.query({ tenant: target.tenant, job_id });
  expect(severities).toEqual({ critical: 0, high: 1, medium: 0, low: 1, info: 0 });
  const names = async (filter) => (await target.findings({ job_id, ...filter })).map((item) => item.fingerprint);
  expect(await names({ severity: "high" })).toEqual(["a"]);
  for (const order of ["severity", "risk"]) expect(await names({ order, limit: 1 })).toEqual(["a", "b"]);
});
