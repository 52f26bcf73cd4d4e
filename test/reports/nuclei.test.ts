import { expect, test } from "vitest";
import { parseReport } from "../../src/reports/index.js";
import { read, samples, sha256 } from "./samples.js";

const only = (fields) => read({ "template-id": "t", ...fields }).dast_findings[0];

test("a record becomes a finding, without the headers of its request", () => {
  expect(only(samples.nuclei[0])).toEqual({
    fingerprint: sha256("git-config", "http", "core", null, "https://shop.example/.git/config"),
    match: expect.any(String),
    cve: null,
    scanner: "nuclei",
    title: "café (core)",
    severity: "low",
    status: "open",
    rule_id: "git-config",
    cwe: "CWE-200",
    description: "References:\nhttps://docs.example\n\nTags: git",
    remediation: null,
    endpoint: "https://shop.example/.git/config",
    method: "GET",
    parameter: null,
    evidence: "[core]",
  });
});

test.each(["\n", "\r\n", "\r", "\n \n\n", "\n\uFEFF"])("lines that end in %j read as the array does", (ending) => {
  const lines = samples.nuclei.map((record) => JSON.stringify(record) + ending).join("");
  expect(parseReport(lines, { fileName: "scan.json" })).toEqual(read(samples.nuclei));
});

test("only a record whose matcher failed is skipped", () => {
  const records = [true, false, undefined].map((status) => ({
    "template-id": String(status),
    "matcher-status": status,
  }));
  expect(read(records)).toMatchObject({
    dast_findings: [{ title: "true" }, { title: "undefined" }],
    scanned: ["nuclei"],
  });
});

test("old key names mean the same as new ones", () => {
  const old = read({
    templateID: "t",
    matched: "a:22",
    matcher_name: "m",
    host: "a",
    info: { tags: "x,y", reference: "r" },
  });
  const info = { tags: ["x", "y"], reference: ["r"] };
  expect(old.dast_findings).toEqual([only({ "matched-at": "a:22", "matcher-name": "m", info })]);
});

test.each([
  [" HIGH", "high"],
  ["info", "info"],
  ["unknown", "medium"],
  [undefined, "medium"],
])("the severity %j is %s", (given, severity) => {
  expect(only({ info: { severity: given, tags: null, reference: null } }).severity).toBe(severity);
});

test("the host stands in for a missing location, and an extractor tells findings apart", () => {
  expect(only({ host: "shop.example", type: "dns", "extractor-name": "e" })).toMatchObject({
    endpoint: "shop.example",
    fingerprint: sha256("t", "dns", null, "e", "shop.example"),
  });
});

test("a line that is no record makes the report incomplete", () => {
  expect(parseReport('{"template-id":"t"}\n{"error":"out of memory"}')).toMatchObject({
    dast_findings: { length: 1 },
    scanned: [],
  });
});
