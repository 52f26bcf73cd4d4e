import { describe, expect, test } from "vitest";
import { maskResult } from "../../../../src/runner/stock/mask-result.js";
import {
  burp,
  burpIssue,
  nessus,
  nessusItem,
  nmap,
  nmapHost,
  nmapPort,
  vulners,
} from "../../../reports/native-samples.js";
import { zap } from "../../../reports/samples.js";
import { Ledger, resultOf, withoutEvidence } from "./ledger.js";

const site = "https://shop.example";
const alert = (paths, fields = {}) => ({
  pluginid: "1",
  name: "Header",
  riskcode: "1",
  instances: paths.map((path) => ({ uri: site + path })),
  ...fields,
});
const pages = (from, count) => Array.from({ length: count }, (_, index) => `/${from + index}`);
const sample = (paths, fields = {}) => zap([alert(paths, { systemic: true, ...fields })]);

describe("a report closes findings only on the sites and hosts that it has", () => {
  /** Each makes a report on some places, with the flaw of this number on each. */
  const zapOn = (places, id) => ({
    site: places.map((name) => ({
      "@name": name,
      alerts: [alert([], { pluginid: `${id}`, instances: [{ uri: `${name}/app/a` }] })],
    })),
  });
  const burpOn = (places, id) => burp(...places.map((host) => burpIssue({ host, path: `/app/${id}` })));
  const nessusOn = (places, pluginID) => nessus(Object.fromEntries(places.map((at) => [at, nessusItem({ pluginID })])));
  const nmapOn = (places, port) => nmap(places.map((host) => nmapHost(host, nmapPort(port))));
  const statuses = (ledger, count) =>
    ledger
      .list()
      .slice(0, count)
      .map(({ status }) => status);

  const sites = [site, "http://shop.example", `${site}:8443`, "https://api.example"];
  const hosts = ["db.example", "web.example", "2001:db8::1"];
  const masks = (places) => [[], places, ["example"], ["8443", "https"], places.map((one) => `${one}/app`)];
  test.each(
    [
      ["ZAP", zapOn, sites],
      ["Burp", burpOn, sites],
      ["a web scan by Nessus", nessusOn, sites],
      ["Nessus", nessusOn, hosts],
      ["Nmap", nmapOn, hosts],
    ].flatMap(([name, on, places]) => masks(places).map((secrets) => [name, secrets, on, places])),
  )("for %s, with the secrets %j", (_, secrets, on, places) => {
    for (const scanned of places) {
      const ledger = new Ledger();
      for (const report of [on(places, 1), on([scanned], 2)]) ledger.store(maskResult(resultOf(report), secrets));
      expect(statuses(ledger, places.length)).toEqual(places.map((one) => (one === scanned ? "fixed" : "open")));
      expect(ledger.show("match").join()).not.toMatch(/example|db8/);
    }
  });

  test("and a script's finding only where it ran, even once its host is no secret any more", () => {
    const on = (scripts, args) => resultOf(nmap([nmapHost("db.example", nmapPort(22, scripts))], { args }));
    const ledger = new Ledger().store(maskResult(on(vulners), ["db.example"]));
    const before = ledger.show();
    expect(ledger.store(on("", "nmap")).show()).toEqual(before);
    expect(ledger.store(on("", "nmap --script vulners")).show()).toContain("fixed");
  });

  test("so none at a masked endpoint whose site was not recorded", () => {
    const stored = { dast_findings: [{ scanner: "zap", title: "Old", severity: "low", endpoint: "***/a" }] };
    const troubled = { partly_scanned: [{ scanner: "zap", spared_places: [{ hosts: ["shop.example"] }] }] };
    expect(new Ledger().store(stored).scan(zap([])).store(troubled).show()).toEqual(["open"]);
  });

  test("among them one that is stored with a web scan's URL as its host", () => {
    const endpoint = `[${site}]:443/tcp`;
    const stored = { dast_findings: [{ scanner: "nessus", title: "Old", severity: "low", endpoint }] };
    expect(statuses(new Ledger().store(stored).scan(nessusOn([site], 1)), 1)).toEqual(["fixed"]);
  });
});

describe("a sampled alert", () => {
  test.each([
    ["is systemic", 2, { systemic: true }],
    ["lists ten instances", 10, {}],
    ["counts more than it lists", 2, { count: "40" }],
  ])("that %s keeps its findings, and gains none", (_, size, fields) => {
    const ledger = new Ledger();
    for (const from of [0, 20, 21, 40]) ledger.scan(zap([alert(pages(from, size), fields)]));
    expect(ledger.show()).toEqual(Array(size).fill("open"));
    expect(ledger.scan(zap([])).show()).toEqual(Array(size).fill("fixed"));
  });

  test("has as many findings as its largest sample, and says what it left open", () => {
    const ledger = new Ledger()
      .scan(sample(pages(0, 2)))
      .scan(sample(pages(10, 3)))
      .scan(sample(pages(20, 1)));
    expect(ledger.show()).toEqual(["open", "open", "open"]);
    expect(ledger.warnings).toEqual([
      expect.stringContaining("zap did not close 2 findings of alerts that it still raises"),
    ]);
  });

  test("gives a new endpoint an untriaged finding first", () => {
    const ledger = new Ledger()
      .scan(sample(["/a", "/b"]))
      .accept({ endpoint: `${site}/a` })
      .scan(sample(["/c"]));
    expect(ledger.show("endpoint")).toEqual([`accepted ${site}/a`, `open ${site}/c`]);
  });

  test("of high risk gains a finding for each new endpoint", () => {
    const ledger = new Ledger()
      .scan(sample(["/a"], { riskcode: "3" }))
      .accept()
      .scan(sample(["/b"], { riskcode: "3" }));
    expect(ledger.show("endpoint")).toEqual([`accepted ${site}/a`, `open ${site}/b`]);
  });

  test("spares nothing of another site or another alert", () => {
    const elsewhere = sample([], { instances: [{ uri: "https://other.example/a" }] });
    for (const second of [elsewhere, sample(["/a"], { name: "Another header" })]) {
      expect(
        new Ledger()
          .scan(sample(["/a"]))
          .scan(second)
          .show(),
      ).toEqual(["fixed", "open"]);
    }
  });

  test("takes over no finding of another site that is masked alike", () => {
    const [ledger, sites] = [new Ledger(), [site, "https://other.example"]];
    for (const name of sites) {
      const alerts = [alert([], { systemic: true, instances: [{ uri: `${name}/a` }] })];
      ledger.store(maskResult(resultOf({ site: [{ "@name": name, alerts }] }), sites));
    }
    expect(ledger.show("endpoint")).toEqual(["open ***/a", "open ***/a"]);
  });

  test("spares findings that have no evidence, and is spared by results that have none", () => {
    const [first, second] = [sample(["/a", "/b"]), sample(["/a"])];
    expect(
      new Ledger()
        .store(withoutEvidence(resultOf(first)))
        .scan(second)
        .show(),
    ).toEqual(["open", "open"]);
    expect(
      new Ledger()
        .scan(first)
        .store(withoutEvidence(resultOf(second)))
        .show(),
    ).toEqual(["open", "open"]);
  });
});

test("an alert that lists all its endpoints closes those that it has lost", () => {
  expect(
    new Ledger()
      .scan(zap([alert(["/a", "/b"])]))
      .scan(zap([alert(["/b", "/c"])]))
      .show(),
  ).toEqual(["fixed", "open", "open"]);
});

test.each([
  ["/js/main.3f2a9c1b.js", "/js/main.77d0e4aa.js", true],
  ["/assets/index-BxK3_9aZ.css", "/assets/index-D-qTuvWp.css", true],
  ["/_next/static/Ab3dEf6hIj9kLm2nOp5qR/_app.js", "/_next/static/zY8xWv5uTs2rQp9oNm6lK/_app.js", true],
  ["/app.js?3f2a9c1b", "/app.js?77d0e4aa", true],
  ["/js/main.3f2a9c1b.js", "/js/admin.3f2a9c1b.js", false],
  ["/js/app-settings.js", "/js/app-checkout.js", false],
  ["/js/jquery-3.6.0.js", "/js/jquery-1.4.2.js", false],
  ["/orders/3f2a9c1b", "/orders/77d0e4aa", false],
])("%s and then %s are one: %s", (before, after, isSame) => {
  const ledger = new Ledger()
    .scan(zap([alert([before])]))
    .accept()
    .scan(zap([alert([after])]));
  expect(ledger.show()).toEqual(isSame ? ["accepted"] : ["fixed", "open"]);
});

test("assets that are listed together stay apart, though only their hashes differ", () => {
  const ledger = new Ledger()
    .scan(zap([alert(["/1111aaaa.css", "/2222bbbb.css"])]))
    .accept({ endpoint: `${site}/2222bbbb.css` });
  ledger.scan(zap([alert(["/2222bbbb.css", "/3333cccc.css"])]));
  expect(ledger.show("endpoint")).toEqual([`accepted ${site}/2222bbbb.css`, `open ${site}/3333cccc.css`]);
});

test("Nuclei's results for two parameters are two findings, and an older triage stays with its own", () => {
  const nuclei = (...names) =>
    JSON.stringify(
      names.map((name) => ({ "template-id": "sqli", "matched-at": `${site}/?a=1&b=1`, fuzzing_parameter: name })),
    );
  const ledger = new Ledger().store(withoutEvidence(resultOf(nuclei("b")))).accept();
  expect(ledger.scan(nuclei("a", "b")).show("parameter")).toEqual(["accepted b", "open a"]);
  expect(ledger.scan(nuclei("a")).show("parameter")).toEqual(["fixed b", "open a"]);
});
