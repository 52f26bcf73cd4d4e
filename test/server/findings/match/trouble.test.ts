// Each case stores findings, and then a report that leaves them out and shows some trouble, or none.
import { describe, expect, test } from "vitest";
import { Collector } from "../../../../src/reports/report.js";
import { maskResult } from "../../../../src/runner/stock/mask-result.js";
import {
  gitlab,
  nessus,
  nessusItem,
  nmap,
  nmapHost,
  nmapPort,
  trivy,
  vulners,
} from "../../../reports/native-samples.js";
import { at, cycloneDx, sarif, samples } from "../../../reports/samples.js";
import { Ledger, resultOf } from "./ledger.js";

/** What the second report makes of each finding of the first, and whether it fails a gate. */
function after(first, second, options = {}) {
  const ledger = new Ledger().scan(first);
  const count = ledger.list().length;
  const result = resultOf(second, options);
  const findings = ledger.store(result).list().slice(0, count);
  const states = findings.map(({ status, fingerprint }) =>
    ledger.unconfirmed.has(fingerprint) ? "unconfirmed" : status,
  );
  return [...states, ...(result.incomplete ? ["incomplete"] : [])].join(" ");
}

test("a reader that does not say that its report looked closes nothing", () => {
  const collector = new Collector();
  collector.report({}, () => collector.ran("new"));
  collector.report({}, () => collector.findings.push({ fingerprint: "a", scanner: "new" }));
  collector.report({ fileName: "b" }, () => {});
  expect(collector.lists()).toMatchObject({
    scanned: [],
    failed_scanners: ["new"],
    incomplete: [expect.stringMatching(/^new closes no findings/), expect.stringMatching(/^b: the report closes no/)],
  });
});

describe("SARIF", () => {
  const first = sarif(["web/app.js", "my lib/run"].map((file) => ({ ruleId: "R", ...at(file, { startLine: 1 }) })));
  const invoked = (invocation) => sarif([], { invocations: [invocation] });
  const saying = (text, level = "warning") => invoked({ toolExecutionNotifications: [{ level, message: { text } }] });
  const whole = "unconfirmed unconfirmed incomplete";

  test.each([
    ["Timeout when running js-eval on web/app.js:\n ", "unconfirmed fixed"],
    ["Syntax error at line my lib/run:12:\n `web/app.js` was unexpected", "fixed unconfirmed"],
    ["Could not parse 'app.js'.", "unconfirmed fixed"],
    ["Out of memory", whole],
    ["Node.js is too old, see https://docs.example/setup.html", whole],
    ["Invalid rule in team.yml", whole],
  ])("with the warning %j", (text, expected) => {
    expect(after(first, saying(text))).toBe(expected);
    expect(after(first, saying(text, "note"))).toBe("fixed fixed");
  });

  test.each([
    ["a notice without a level", invoked({ toolExecutionNotifications: [{}] }), whole],
    ["trouble with its settings", invoked({ toolConfigurationNotifications: [{ message: { text: "a.py" } }] }), whole],
    ["a signal", invoked({ executionSuccessful: true, exitSignalName: "SIGKILL" }), whole],
    ["results in another file", sarif([], { externalPropertyFileReferences: { results: [{}] } }), whole],
    ["results beside its runs", { ...sarif([]), inlineExternalProperties: [{ results: [{}] }] }, whole],
    ["only a diff", sarif([], { properties: { incrementalMode: "diff-informed" } }), "open open"],
    [
      "a list of the files that it read",
      invoked({ toolExecutionNotifications: [{ descriptor: { id: "js/baseline/expected-extracted-files" } }] }),
      "fixed fixed",
    ],
  ])("with %s", (_, second, expected) => {
    expect(after(first, second)).toBe(expected);
    expect(after(first, second, { emptyIsClean: true })).toBe(expected);
  });
});

test.each([
  ["trivy", { SchemaVersion: 2, Results: [trivy.Results[0]] }, { SchemaVersion: 2, ArtifactName: "." }],
  ["nuclei", [samples.nuclei[0]], ""],
  ["zap", samples.zap, { site: [] }],
  ["sarif", sarif([{ ruleId: "R" }]), sarif(undefined)],
  ["gitlab", { ...gitlab, vulnerabilities: [gitlab.vulnerabilities[0]] }, { ...gitlab, vulnerabilities: null }],
])("a %s report that shows nothing is clean only if the caller says so", (format, first, second) => {
  const wrapped = Array.isArray(first) ? [first] : first;
  expect(after(wrapped, second, { format })).toBe("unconfirmed incomplete");
  expect(after(wrapped, second, { format, emptyIsClean: true })).toBe("fixed");
});

test.each([
  [{ partial_scan: { mode: "differential" } }, "open"],
  [{ observability: { events: [{}, { git_strategy: "FetchRange" }] } }, "open"],
  [{ observability: { events: [{}, { git_strategy: "FetchNone" }] } }, "fixed"],
  [{ messages: [{ level: "warn", value: "Skipped a.js" }] }, "unconfirmed"],
  [{ messages: [{ level: "warn", value: "Skipped b.js" }] }, "fixed"],
  [{ messages: [{ level: "fatal", value: "Crashed in b.js" }] }, "unconfirmed incomplete"],
  [{ messages: [{ level: "info", value: "Done" }] }, "fixed"],
])("GitLab's scan with %j", (more, expected) => {
  const first = { ...gitlab, vulnerabilities: [gitlab.vulnerabilities[0]] };
  expect(after(first, { ...gitlab, vulnerabilities: [], scan: { ...gitlab.scan, ...more } })).toBe(expected);
});

describe("Trivy", () => {
  const [system, file] = trivy.Results;
  const report = (...Results) => ({ SchemaVersion: 2, Results });
  const licence = { Name: "AGPL-3.0", PkgName: "left", FilePath: "package-lock.json", Severity: "CRITICAL" };

  test("gives a finding for each licence that it rates high or above", () => {
    const Licenses = [licence, { ...licence, PkgName: "right", Severity: "HIGH" }, { ...licence, Severity: "MEDIUM" }];
    expect(new Ledger().scan(report({ Licenses })).show("severity", "title")).toEqual([
      "open critical AGPL-3.0 in left",
      "open high AGPL-3.0 in right",
    ]);
  });

  test.each([
    ["vulnerability", "Vulnerabilities", system.Vulnerabilities[0]],
    ["misconfiguration", "Misconfigurations", file.Misconfigurations[0]],
    ["secret", "Secrets", file.Secrets[0]],
    ["license", "Licenses", licence],
  ])("suppresses an ignored %s", (Type, list, Finding) => {
    const ignoring = report({ Target: "a", ExperimentalModifiedFindings: [{ Type, Status: "ignored", Finding }] });
    expect(after(report({ Target: "a", [list]: [Finding] }), ignoring)).toBe("suppressed");
  });

  test.each([
    { ExperimentalModifiedFindings: [{ Type: "malware", Finding: {} }] },
    { Misconfigurations: [{ ID: "DS-0001", Status: "ERROR" }] },
    { Malware: [{ Severity: "HIGH" }] },
  ])("closes nothing beside results that cannot be read: %j", (unknown) =>
    expect(after(report(system), report(unknown))).toBe("unconfirmed incomplete"),
  );

  test.each([{ Resources: [] }, { Findings: [] }, {}])("is refused for a cluster with %j", (more) => {
    for (const format of [undefined, "trivy"])
      expect(() => resultOf({ ClusterName: "", ...more }, { format })).toThrow(
        "Trivy's report on a Kubernetes cluster",
      );
  });
});

test("CycloneDX suppresses a vulnerability only for the version that it calls unaffected, and keeps each place", () => {
  const occurrences = [{ location: "a.jar" }, { location: "b.jar" }];
  const components = ["1", "2"].map((version) => ({
    "bom-ref": version,
    name: "a",
    version,
    evidence: { occurrences },
  }));
  const affects = ["1", "2"].map((ref) => ({ ref, versions: [{ version: "2", status: "unaffected" }] }));
  const places = { file_path: "a.jar", locations: [{ file_path: "b.jar" }] };
  expect(resultOf(cycloneDx({ components, vulnerabilities: [{ id: "CVE-2031-1001", affects }] }))).toMatchObject({
    findings: [
      { status: "open", ...places },
      { status: "suppressed", analysis_state: "not_affected" },
    ],
    sbom: [{ known_vulnerabilities: [{ id: "CVE-2031-1001" }] }, { known_vulnerabilities: [] }],
  });
});

test("CycloneDX does not suppress a version that it also calls affected", () => {
  const components = [{ "bom-ref": "a", name: "a", version: "1" }];
  // An entry without a status is affected.
  const versions = [{ version: "1", status: "unaffected" }, { version: "1" }];
  for (const affects of [[{ ref: "a", versions }], versions.map((one) => ({ ref: "a", versions: [one] }))]) {
    const { findings } = resultOf(cycloneDx({ components, vulnerabilities: [{ id: "CVE-2031-1001", affects }] }));
    expect(findings).toMatchObject([{ status: "open" }]);
  }
});

test("after an error on a host, Nuclei closes there only what a template shows", () => {
  const hit = (id, host) => ({ "template-id": id, host, "matched-at": `https://${host}/` });
  const miss = (id, host, error) => ({ "template-id": id, host, "matcher-status": false, error });
  const first = [[hit("a", "one"), hit("b", "one"), hit("c", "one"), hit("a", "two")]];
  expect(after(first, [[miss("a", "one", "timeout"), miss("b", "one")]])).toBe("unconfirmed fixed unconfirmed fixed");
  expect(after([[hit("a", "two")]], [[miss("a", "one", "timeout")]])).toBe("unconfirmed incomplete");
});

describe("Nessus", () => {
  const typed = (pluginID, type) => nessusItem({ pluginID, more: `<plugin_type>${type}</plugin_type>` });
  const login = (word) => `<HostProperties><tag name="Credentialed_Scan">${word}</tag></HostProperties>`;
  const info = (pluginID, text = "") =>
    `<ReportItem severity="0" pluginID="${pluginID}"><plugin_output>${text}</plugin_output></ReportItem>`;
  const audit = (word) => nessusItem({ more: `<cm:compliance-result>${word}</cm:compliance-result>` });

  test.each([
    [login(true), "fixed fixed fixed"],
    [info(19506, "Credentialed checks : yes, as 'scan' via ssh"), "fixed fixed fixed"],
    [login(false), "unconfirmed unconfirmed fixed"],
    ["", "unconfirmed unconfirmed fixed"],
    [login(true) + info(110385), "unconfirmed unconfirmed fixed"],
    [login(true) + info(35705), "unconfirmed unconfirmed fixed"],
    [login(true) + info(117886), "unconfirmed unconfirmed fixed"],
  ])("closes a local, a combined and a remote check after %j: %s", (second, expected) => {
    const first = nessus({ a: login(true) + typed(1, "local") + typed(2, "combined") + typed(3, "remote") });
    expect(after(first, nessus({ a: second, b: login(true) }))).toBe(expected);
  });

  test("closes a failed audit check only if the audit ran", () => {
    const first = nessus({ a: audit("FAILED") });
    expect(after(first, nessus({ a: audit("PASSED") + info(117886) }))).toBe("fixed");
    expect(after(first, nessus({ a: login(true) }))).toBe("unconfirmed");
  });
});

describe("an Nmap script", () => {
  const script = (state, { id = "ssl-heartbleed", output = "", more = "" } = {}) =>
    `<script id="${id}" output="${output}"><table key="CVE-2031-1001"><elem key="title">Leak</elem><elem key="state">${state}</elem>${more}</table></script>`;
  const scan = (scripts, args = "nmap --script vuln") =>
    nmap([nmapHost("192.0.2.1", nmapPort(443, scripts))], { args });
  const crash = (id) => `<script id="${id}" output="ERROR: Script execution failed (use -d to debug)"/>`;

  test.each([
    [script("VULNERABLE"), ["high"]],
    [script("LIKELY VULNERABLE", { output: "Leak&#xa;  State: LIKELY VULNERABLE&#xa;  Risk factor: Low" }), ["low"]],
    [script("VULNERABLE (DoS)", { more: '<table key="scores"><elem>9.3 (HIGH) (AV:N)</elem></table>' }), ["critical"]],
    [script("NOT VULNERABLE"), []],
  ])("is rated by its score or risk: %#", (scripts, expected) => {
    expect(resultOf(scan(scripts)).dast_findings.slice(1)).toMatchObject(
      expected.map((severity) => ({ severity, cve: "CVE-2031-1001", endpoint: "192.0.2.1:443/tcp" })),
    );
  });

  test.each([
    ["is silent", scan(""), "fixed"],
    ["says that the flaw is gone", scan(script("NOT VULNERABLE"), "nmap"), "fixed"],
    ["works beside one that crashes", scan(crash("other")), "fixed"],
    ["crashes", scan(crash("ssl-heartbleed")), "unconfirmed"],
    ["cannot tell", scan(script("UNKNOWN (unable to test)")), "unconfirmed"],
    ["is not run", scan("", "nmap -sV"), "unconfirmed"],
    ["has its results only as text", scan('<script id="old" output="State: VULNERABLE"/>'), "unconfirmed incomplete"],
  ])("that %s", (_, second, expected) => {
    expect(after(scan(script("VULNERABLE")), second)).toBe(`open ${expected}`);
  });

  test("closes under -d only where it answers, since a crash then leaves no trace", () => {
    const debugged = (scripts) => scan(scripts).replace("<host", '<debugging level="1"/><host');
    const second = [debugged(""), debugged(script("NOT VULNERABLE"))];
    expect(second.map((one) => after(scan(script("VULNERABLE")), one))).toEqual(["open unconfirmed", "open fixed"]);
  });

  test("that ran on an identified service closes only if the service is identified again", () => {
    const on = (service, scripts = "", args = "nmap --script ssl-heartbleed") =>
      scan(scripts, args).replace(/<service [^>]*?(\/?)>/, `<service ${service}$1>`);
    const https = 'name="https" method="probed"';
    const second = [
      on(https),
      on(https, crash("ssl-heartbleed")),
      on(https, "", "nmap -sV"),
      on('name="unknown" method="table"'),
      on('name="tcpwrapped" method="probed"', "", "nmap --script vuln"),
    ];
    expect(second.map((one) => after(on(https, script("VULNERABLE")), one))).toEqual([
      "open fixed",
      ...Array(4).fill("open unconfirmed"),
    ]);
  });

  test("that was forced onto a port closes only if it is forced again", () => {
    const forced = "nmap --script +ssl-heartbleed,other";
    const second = [
      scan("", forced),
      scan(crash("ssl-heartbleed"), forced),
      ...["ssl-heartbleed", "vuln", "ssl-heartbleed,+other", "+other,vuln"].map((list) =>
        scan("", `nmap --script ${list}`),
      ),
    ];
    expect(second.map((one) => after(scan(script("VULNERABLE"), forced), one))).toEqual([
      "open fixed",
      ...Array(5).fill("open unconfirmed"),
    ]);
    expect(after(scan(script("VULNERABLE")), scan("", forced))).toBe("open fixed");
  });

  test("named vulners closes nothing where it crashes", () => {
    expect(after(scan(vulners), scan(crash("vulners")))).toBe("open unconfirmed");
  });

  test("of a host closes only where it ran", () => {
    const withHost = (scripts, args) =>
      scan("", args).replace("</ports>", `</ports><hostscript>${scripts}</hostscript>`);
    const first = withHost(script("VULNERABLE", { id: "rpc-flaw" }));
    expect([withHost(""), withHost(crash("rpc-flaw")), withHost("", "nmap")].map((one) => after(first, one))).toEqual([
      "open fixed",
      "open unconfirmed",
      "open unconfirmed",
    ]);
  });
});

test("with --open, Nmap closes the last port of a host that it found up", () => {
  const hint = '<hosthint><status state="up"/><address addr="192.0.2.1"/></hosthint>';
  const first = nmap([nmapHost("192.0.2.1", nmapPort(23))]);
  expect(after(first, nmap([hint], { args: "nmap --open" }))).toBe("fixed");
  expect(after(first, nmap([hint]))).toBe("unconfirmed incomplete");
});

test.each(["a.example", "https://a.example", "a.example:8443", "example"])(
  "a finding on a host that had trouble stays when the runner masks %s",
  (secret) => {
    const record = { "template-id": "one", host: "a.example", "matched-at": "https://a.example:8443/login" };
    const missed = { ...record, "matcher-status": false, error: "timeout" };
    const other = { "template-id": "one", host: "b.test", "matcher-status": false };
    const ledger = new Ledger();
    for (const report of [[record], [missed, other]]) ledger.store(maskResult(resultOf([report]), [secret]));
    expect(ledger.show("endpoint")).toEqual([expect.stringMatching(/^open .*\*\*\*/)]);
  },
);

describe.each(["open", "review", "maybe"])("a SARIF result of the kind %s", (kind) => {
  const result = (ruleId, path, fields = {}) => ({ ruleId, ...(path && at(path, { startLine: 1 })), ...fields });
  const first = sarif([result("A", "/ci/1/a.py"), result("B", "/ci/1/a.py"), result("A", "/ci/1/b.py")]);

  test.each([
    ["A", "/ci/1/a.py", "unconfirmed fixed fixed"],
    ["A", "/ci/2/a.py", "unconfirmed fixed fixed"],
    ["A", undefined, "unconfirmed fixed unconfirmed"],
    [undefined, "/ci/1/a.py", "unconfirmed unconfirmed fixed"],
  ])("for the rule %s in %s leaves %s", (rule, path, states) => {
    expect(after(first, sarif([result(rule, path, { kind, level: "none" })]))).toBe(states);
  });

  test("spares nothing once it is absent, or passes", () => {
    const second = [result("A", "/ci/1/a.py", { kind, baselineState: "absent" }), result("B", "", { kind: "pass" })];
    expect(after(first, sarif(second))).toBe("fixed fixed fixed");
  });
});
