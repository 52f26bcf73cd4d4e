import { expect, test } from "vitest";
import { read, samples, sha256, zap } from "./samples.js";

const only = (alert) => read(zap([alert])).dast_findings[0];

test("an instance becomes a finding with its alert's details", () => {
  expect(read(samples.zap).dast_findings).toEqual([
    {
      fingerprint: sha256("40012", "XSS", "GET", "https://shop.example/?q", "q"),
      match: expect.any(String),
      cve: null,
      scanner: "zap",
      title: "XSS",
      severity: "high",
      status: "open",
      rule_id: "40012",
      cwe: "CWE-79",
      description: "café & co\n\nReferences:\nhttps://docs.example",
      remediation: "Escape",
      endpoint: "https://shop.example/?q=1",
      method: "GET",
      parameter: "q",
      evidence: "<b>",
    },
  ]);
});

test("instances are counted, not `count`, and an alert without any gives one finding at its site", () => {
  const alerts = [
    { count: "9", instances: [{ uri: "/a" }, { uri: "/a" }] },
    { instances: [] },
    { alert: "Old", uri: "/old" },
  ];
  const endpoints = ["/a", "/a", "https://shop.example", "/old"];
  expect(read(zap(alerts)).dast_findings.map(({ endpoint }) => endpoint)).toEqual(endpoints);
});

test("a method is the same in any letter case", () => {
  expect(only({ instances: [{ method: " get" }] })).toEqual(only({ instances: [{ method: "GET" }] }));
});

test("a single site need not be in a list", () => {
  expect(read({ site: samples.zap.site[0] })).toEqual(read(samples.zap));
});

test.each([
  [3, "high"],
  ["2", "medium"],
  ["1", "low"],
  [0, "info"],
  ["0", "info"],
  [4, "medium"],
  ["-1", "medium"],
  ["", "medium"],
  [null, "medium"],
])("the risk code %j is %s", (riskcode, severity) => {
  expect(only({ riskcode, riskdesc: "High (High)" }).severity).toBe(severity);
});

test.each([
  ["0", "false_positive"],
  [0, "false_positive"],
  ["1", "open"],
  ["", "open"],
])("confidence %j gives %s", (confidence, status) => {
  expect(only({ confidence, riskcode: 3 })).toMatchObject({ status, severity: "high" });
});

test.each([-1, "-1", 0, "0", ""])("the CWE id %j means none", (cweid) => {
  expect(only({ cweid }).cwe).toBeNull();
});

test("HTML becomes text, keeping the tags that the text talks about", () => {
  const desc = '<p>Use <a href="x">CSP</a> for each <script> tag.</p><p>1 < 2, &lt;p&gt;, ?a=1&copy=2<br/>End</p>';
  expect(only({ desc, solution: "<p></p>" })).toMatchObject({
    description: "Use CSP for each <script> tag.\n1 < 2, <p>, ?a=1&copy=2\nEnd",
    remediation: null,
  });
});

test("a report covers the hosts of its sites, unless it was stopped", () => {
  expect(read(zap([]))).toMatchObject({
    scanned: [],
    partly_scanned: [{ scanner: "zap", hosts: ["shop.example:443/tcp"] }],
  });
  for (const site of [[], null, {}]) expect(read({ site }).failed_scanners).toEqual(["zap"]);
  expect(read({ ...samples.zap, stoppingInsight: { key: "auth" } })).toMatchObject({
    failed_scanners: ["zap"],
    dast_findings: { length: 1 },
  });
});
