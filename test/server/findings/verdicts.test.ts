import { describe, expect, test } from "vitest";
import { createClient } from "../../../src/client/index.js";
import { exportSbom } from "../../../src/reports/exports/index.js";
import { join, stream } from "../../reports/exports/records.js";
import { finding, kinds, useServer } from "./scans.js";

const { newTarget, server } = useServer();
const refused = (httpStatus, text) => ({ data: { httpStatus }, message: expect.stringContaining(text) });
const refOf = ({ tenant, target_id }, fingerprint) => ({ tenant, target_id, fingerprint });
const saw = (...findings) => ({ findings, scanned: ["lint"] });

/** What each `findings.found` of the target lists, after the first. */
async function alertsOf({ target_id }) {
  const events = await server().sql`
    select data from werkbank.events where type = 'findings.found' and data ->> 'target_id' = ${target_id} order by id`;
  return events
    .slice(1)
    .map(({ data }) => data.findings.map((one) => `${one.fingerprint} ${one.severity} ${one.reason}`).sort());
}

describe.each(kinds)("a verdict on a finding of kind $kind", ({ list, make }) => {
  const rated = (severity) => ({ [list]: [make("a", { severity })], scanned: ["lint"] });

  test("covers the severity that its author saw, and ends above it with one alert", async () => {
    const target = newTarget();
    await target.scan(rated("medium"));
    await target.triage("a", "false_positive", { justification: "code_not_reachable" });
    await target.scan(rated("low"));
    const preview = await target.scan(rated("medium"), { preview: true });
    expect(await target.findings({ job_id: preview, fail_on: "low" })).toEqual([]);
    await target.scan(rated("medium"));
    expect(await target.findings()).toMatchObject([{ status: "false_positive", triage_severity: "medium" }]);

    const job_id = await target.scan(rated("high"));
    expect(await target.findings({ job_id, fail_on: "high" })).toMatchObject([
      { status: "open", triage_status: null, justification: null },
    ]);
    expect((await target.history("a"))[0]).toMatchObject({ change: "triage_ended", reason: "rated_higher", job_id });
    expect(await alertsOf(target)).toEqual([["a medium rated_higher"], ["a high rated_higher"]]);
  });

  test("is refused if the finding rose after its author looked, and excuses no job that rated it higher", async () => {
    const target = newTarget();
    await target.scan(rated("low"));
    const [{ triage_version }] = await target.findings();
    const job_id = await target.scan(rated("high"));
    await expect(target.triage("a", "accepted_risk", { triage_version })).rejects.toMatchObject(
      refused(409, "it is high"),
    );
    await target.scan(rated("low"));
    await target.triage("a", "accepted_risk");
    expect(await target.findings({ job_id, fail_on: "high" })).toHaveLength(1);
  });

  test("is refused if the finding was fixed after its author looked, and has come back higher", async () => {
    const target = newTarget();
    await target.scan(rated("low"));
    const [{ triage_version }] = await target.findings();
    await target.scan(saw());
    await target.scan(rated("high"));
    await expect(target.triage("a", "accepted_risk", { triage_version })).rejects.toMatchObject(
      refused(409, "it is high"),
    );
  });
});

async function analysisIn(target, scope) {
  const findings = stream(await target.findings({ scope }));
  const bom = await join(exportSbom(stream(await target.sbom({ scope })), { findings }));
  return JSON.parse(bom).vulnerabilities[0].analysis;
}

describe("a package's flaw", () => {
  const flaw = (name, fields = {}) => finding(name, { component: "log4j-core@2.14.1", ...fields });

  test("that rises loses only an accepted risk, and alerts either way", async () => {
    const target = newTarget();
    const verdicts = ["accepted_risk", "false_positive", "suppressed"];
    const rated = (severity) => saw(...verdicts.map((name) => flaw(name, { severity })));
    await target.scan(rated("low"));
    for (const verdict of verdicts) await target.triage(verdict, verdict);
    await target.scan(rated("critical"));
    expect(await target.statuses()).toEqual({
      accepted_risk: "open",
      false_positive: "false_positive",
      suppressed: "suppressed",
    });
    expect(await alertsOf(target)).toEqual([verdicts.map((name) => `${name} critical rated_higher`)]);
  });

  test.each([
    ["suppressed", { justification: "code_not_present" }, "not_affected"],
    ["false_positive", {}, "false_positive"],
  ])("that is triaged as %s is cleared only in the scopes that its author saw", async (status, reason, state) => {
    const target = newTarget();
    const result = { ...saw(flaw("a", { cve: "CVE-2021-44228" })), sbom: [{ name: "log4j-core", version: "2.14.1" }] };
    await target.scan(result, { scope: "1.0" });
    await target.triage("a", status, reason);
    await target.scan(result, { scope: "2.0" });
    expect(await analysisIn(target, "1.0")).toMatchObject({ state, ...reason });
    expect(await analysisIn(target, "2.0")).toMatchObject({ state: "in_triage" });
  });

  test("is not_affected in each scope whose own report says so, and not where it is only ignored", async () => {
    const target = newTarget();
    const said = { "1.0": "not_affected", "2.0": undefined, "3.0": "not_affected" };
    for (const [scope, analysis_state] of Object.entries(said)) {
      const dismissed = flaw("a", { cve: "CVE-2021-44228", status: "suppressed", analysis_state });
      await target.scan({ ...saw(dismissed), sbom: [{ name: "log4j-core", version: "2.14.1" }] }, { scope });
    }
    for (const [scope, state = "in_triage"] of Object.entries(said))
      expect(await analysisIn(target, scope)).toEqual({ state });
  });
});

test("a justification is kept in the history, and is refused in other words or with a status that it does not fit", async () => {
  const target = newTarget();
  const { tenant, target_id } = target;
  await target.scan(saw(finding("a")));
  const justification = "protected_at_perimeter";
  await server().admin.findings.triageMany.mutate({
    where: { tenant, target_id },
    status: "suppressed",
    justification,
  });
  expect((await target.history("a"))[0]).toMatchObject({ change: "triaged", justification });
  await expect(target.triage("a", "suppressed", { justification: "vpn" })).rejects.toMatchObject(
    refused(400, "code_not_present"),
  );
  await expect(target.triage("a", "fixed", { justification })).rejects.toMatchObject(refused(400, "justification"));
  expect(await target.triage("a", "accepted_risk")).toMatchObject({ justification: null });
});

test("a triage by a filter that names a scope is refused while another scope reports one of its findings", async () => {
  const target = newTarget();
  const { tenant, target_id } = target;
  await target.scan(saw(finding("own"), finding("shared")), { scope: "1.0" });
  await target.scan(saw(finding("shared")), { scope: "2.0" });
  const triage = () =>
    server().admin.findings.triageMany.mutate({ where: { tenant, target_id, scope: "1.0" }, status: "suppressed" });
  await expect(triage()).rejects.toMatchObject(refused(400, '"2.0", also reports 1'));
  expect(await target.statuses()).toEqual({ own: "open", shared: "open" });
  await target.scan(saw(), { scope: "2.0" });
  expect(await triage()).toEqual({ count: 2 });
});

describe("a colleague's verdict", () => {
  async function withVerdict() {
    const target = newTarget();
    await target.scan(saw(finding("a"), finding("b")));
    const verdict = await target.triage("a", "accepted_risk", { note: "Mine" });
    const { token } = await server().admin.tokens.create.mutate({ role: "operator", name: "bo", tenants: ["acme"] });
    return { target, verdict, colleague: createClient({ url: server().url, token }).findings };
  }

  test("stays as it is after a comment, which the history keeps", async () => {
    const { target, verdict, colleague } = await withVerdict();
    const comment = (text, name = "a") => colleague.comment.mutate({ ...refOf(target, name), text });
    expect(await comment("Is that still so?\n'; --")).toEqual(verdict);
    expect((await target.history("a"))[0]).toMatchObject({
      change: "commented",
      actor: "bo",
      note: "Is that still so?\n'; --",
    });
    for (const text of [" \n", "x".repeat(70_000), "\0"])
      await expect(comment(text)).rejects.toMatchObject(refused(400, "text"));
    await expect(comment("Hello", "absent")).rejects.toMatchObject(refused(404, "no such finding"));
  });

  test("gives way to a note only from someone who names its version", async () => {
    const { target, verdict, colleague } = await withVerdict();
    const note = { ...refOf(target, "a"), status: "open", note: "Look" };
    await expect(colleague.triage.mutate(note)).rejects.toMatchObject(refused(409, "comment"));
    expect(await target.findings({ fingerprint: "a" })).toEqual([verdict]);
    expect(await colleague.triage.mutate({ ...note, triage_version: verdict.triage_version })).toMatchObject({
      status: "open",
    });
    expect(await alertsOf(target)).toEqual([["a medium taken_back"]]);
  });

  test("gives way to notes in bulk only if the filter names its status", async () => {
    const { target, colleague } = await withVerdict();
    const note = (status) =>
      colleague.triageMany.mutate({ where: { target_id: target.target_id, status }, status: "open", note: "Look" });
    await expect(note(null)).rejects.toMatchObject(refused(409, "verdict on 1 of"));
    expect(await note("open")).toEqual({ count: 1 });
    expect(await target.statuses()).toEqual({ a: "accepted_risk", b: "open" });
    expect(await note(["open", "accepted_risk"])).toEqual({ count: 2 });
    expect(await alertsOf(target)).toEqual([["a medium taken_back"]]);
  });
});

test("a finding is new in the job whose rating ended its verdict", async () => {
  const target = newTarget();
  const rated = (severity) => saw(finding("excused", { severity }), finding("open", { severity }));
  await target.import(rated("low"));
  await target.triage("excused", "accepted_risk");
  expect(await target.statuses({ job_id: await target.import(rated("high")), is_new: true })).toEqual({
    excused: "open",
  });
  expect(await target.statuses({ job_id: await target.import(rated("high")), is_new: true })).toEqual({});
});
