import { expect, test } from "vitest";
import { cycloneDx, read, samples, sha256 } from "./samples.js";

const findingsOf = (vulnerability, fields) =>
  read(cycloneDx({ vulnerabilities: [{ id: "V", ...vulnerability }], ...fields })).findings;

test("components count at any depth with repeats, but not the subject, tools, services or pedigree", () => {
  const document = cycloneDx({
    metadata: {
      component: { name: "app", components: [{ name: "module" }] },
      tools: { components: [{ name: "tool" }] },
    },
    components: [
      {
        name: "a",
        components: [{ name: "b", components: [{ name: "c" }] }],
        pedigree: { ancestors: [{ name: "old" }] },
      },
      { name: "a" },
    ],
    services: [{ name: "api" }],
  });
  expect(read(document).sbom.map(({ name }) => name)).toEqual(["module", "a", "b", "c", "a"]);
});

test("an entry has its component's details and open vulnerabilities", () => {
  expect(read(samples.cyclonedx).sbom[0]).toEqual({
    name: "café",
    group: "g",
    version: "1",
    purl: "pkg:npm/a@1?b=1&a=2",
    package_manager: "npm",
    license: "MIT",
    known_vulnerabilities: [{ id: "CVE-2027-0001", source: "NVD", severity: "high", url: "https://nvd.example" }],
  });
});

test("licences come from ids, names and expressions", () => {
  const licenses = [
    { license: { id: "MIT", name: "The MIT" } },
    { license: { name: "Ours" } },
    { expression: "A OR B" },
  ];
  expect(read(cycloneDx({ components: [{ name: "a", licenses }] })).sbom[0].license).toBe("MIT, Ours, A OR B");
});

test("a vulnerability gives a finding for each thing it affects, identified by that thing and not by its ref", () => {
  const { findings } = read(samples.cyclonedx);
  expect(findings[0]).toMatchObject({
    scanner: "depscan",
    title: "CVE-2027-0001 in g/café@1",
    component: "pkg:npm/a@1?b=1&a=2",
    cve: "CVE-2027-0001",
    cwe: "CWE-79",
    cvss_score: 7.5,
    description: "Bad",
    remediation: "Upgrade",
  });
  const keys = ["pkg:npm/a@1?a=2&b=1", '[null,"app",null]', '[null,"api",null]'];
  expect(findings.map(({ fingerprint }) => fingerprint)).toEqual(keys.map((key) => sha256("CVE-2027-0001", key)));
});

test("repeated refs and versions do not multiply findings, and an unresolved ref or none still counts", () => {
  const affects = [{ ref: "urn:cdx:1", versions: [{ version: "1" }, { version: "2" }] }, { ref: "urn:cdx:1" }];
  expect(findingsOf({ affects })).toMatchObject([{ component: "urn:cdx:1", fingerprint: sha256("V", "urn:cdx:1") }]);
  for (const none of [undefined, null, [], [{}]])
    expect(findingsOf({ affects: none })).toMatchObject([{ component: null }]);
});

test.each([
  [[{ severity: "low" }, { severity: " Critical" }, { severity: "high" }], "critical"],
  [[{ severity: "low", score: 9.8 }], "low"],
  [[{ severity: "none", score: 9.8 }], "info"],
  [[{ severity: "unknown", score: "7.0", method: "CVSSv2" }], "high"],
  [[{ score: 0 }], "info"],
  [[{ score: 9.8, method: "OWASP" }, { severity: "low" }], "low"],
  [[{ severity: "unknown" }, { severity: "info" }], "info"],
  [[{ score: 98 }, { vector: "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H" }], "medium"],
  [null, "medium"],
])("the ratings %j give %s", (ratings, severity) => {
  expect(findingsOf({ ratings })[0].severity).toBe(severity);
});

test.each([
  ["exploitable", "open"],
  ["in_triage", "open"],
  ["not_affected", "suppressed"],
  ["false_positive", "false_positive"],
  ["resolved", "fixed"],
  ["resolved_with_pedigree", "fixed"],
])("the analysis state %s is kept, and gives the status %s", (state, status) => {
  const vulnerabilities = [{ id: "V", analysis: { state }, ratings: [{ severity: "high" }], affects: [{ ref: "a" }] }];
  const { findings, sbom } = read(cycloneDx({ vulnerabilities, components: [{ name: "a", "bom-ref": "a" }] }));
  expect(findings).toMatchObject([{ analysis_state: state, status, severity: "high" }]);
  expect(sbom[0].known_vulnerabilities).toHaveLength(status === "open" ? 1 : 0);
});

test("only a report with a list of vulnerabilities counts as a scan, by the tool that made it", () => {
  const metadata = { tools: [{ name: "cyclonedx-python-lib" }, { name: "checkov" }] };
  expect(read(cycloneDx({ metadata, vulnerabilities: [{}] })).scanned).toEqual(["checkov"]);
  expect(read(cycloneDx({ vulnerabilities: [{}] })).scanned).toEqual(["cyclonedx"]);
  expect(read(cycloneDx({ metadata, components: [] })).scanned).toEqual([]);
});
