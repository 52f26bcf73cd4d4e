import { describe, expect, test } from "vitest";
import { dastFinding, finding, useServer } from "./scans.js";

const { newTarget, server } = useServer();
const saw = (...items) => ({ findings: items, scanned: ["lint"] });
const refused = (httpStatus, text) => ({ data: { httpStatus }, message: expect.stringContaining(text) });
const inSecs = (secs) => new Date(Date.now() + secs * 1000).toISOString();
const refOf = ({ tenant, target_id }, fingerprint) => ({ tenant, target_id, fingerprint });

describe("a triage", () => {
  test("can be replaced and taken back, and the history keeps each step", async () => {
    const target = newTarget();
    const job_id = await target.scan(saw(finding("a", { severity: "low" })));
    const until = inSecs(3600);
    const { triaged_by: actor } = await target.triage("a", "accepted_risk", { note: "First", until });
    expect(await target.triage("a", "false_positive", { note: "Second" })).toMatchObject({ triage_until: null });
    const rerating = await target.scan(saw(finding("a", { severity: "info" })));
    await target.scan(saw(finding("a", { severity: "info" })));
    for (const _ of [1, 2]) {
      const untriaged = await server().admin.findings.untriage.mutate(refOf(target, "a"));
      expect(untriaged).toMatchObject({ status: "open", triaged_by: null, note: null, triage_version: 3 });
    }
    expect(await target.history("a", { limit: 2 })).toMatchObject([
      { change: "triage_ended", reason: "taken_back", actor, status: "open" },
      { change: "rerated", job_id: rerating, previous_severity: "low", severity: "info" },
      { change: "triaged", status: "false_positive", note: "Second", actor },
      { change: "triaged", status: "accepted_risk", note: "First", until },
      { change: "found", job_id, severity: "low" },
    ]);
  });

  test("ends by itself on its end date, which must lie ahead", async () => {
    const target = newTarget();
    await target.scan(saw(finding("a")));
    await expect(target.triage("a", "accepted_risk", { until: inSecs(-1) })).rejects.toMatchObject(
      refused(400, "until"),
    );
    await target.triage("a", "accepted_risk", { until: inSecs(3600) });
    await server().sql`update werkbank.findings set triage_until = now() where target_id = ${target.target_id}`;
    await expect.poll(() => target.statuses(), { timeout: 20_000 }).toEqual({ a: "open" });
    expect((await target.history("a"))[0]).toMatchObject({ change: "triage_ended", reason: "expired" });
  });

  test("that names the version it saw does not overwrite a newer one", async () => {
    const target = newTarget();
    await target.scan(saw(finding("a")));
    const [{ triage_version }] = await target.findings();
    await target.scan(saw(finding("a", { line_number: 9 })));
    await target.triage("a", "false_positive", { triage_version });
    const conflict = refused(409, "has triaged it as false_positive");
    await expect(target.triage("a", "accepted_risk", { triage_version })).rejects.toMatchObject(conflict);
    const untriage = server().admin.findings.untriage.mutate({ ...refOf(target, "a"), triage_version });
    await expect(untriage).rejects.toMatchObject(conflict);
    expect(await target.statuses()).toEqual({ a: "false_positive" });
  });

  test("as fixed outlasts a scan that began before it", async () => {
    const target = newTarget();
    await target.scan(saw(finding("a")));
    const before = await target.begin();
    await target.triage("a", "fixed");
    await before.complete(saw(finding("a")));
    expect(await target.statuses()).toEqual({ a: "fixed" });
    const job_id = await target.scan(saw(finding("a")));
    expect(await target.statuses({ job_id, is_new: true })).toEqual({ a: "open" });
  });

  test("replaces one with an end date, and leaves a fixed finding fixed", async () => {
    const target = newTarget();
    await target.scan(saw(finding("a")));
    await target.triage("a", "accepted_risk", { until: inSecs(3600) });
    await target.scan(saw());
    await target.triage("a", "false_positive");
    expect(await target.findings()).toMatchObject([{ status: "fixed", triage_until: null, triage_version: 2 }]);
    await target.scan(saw(finding("a")));
    expect(await target.statuses()).toEqual({ a: "false_positive" });
  });

  test("cannot be made by an UPDATE that sets only the status", async () => {
    const target = newTarget();
    await target.scan(saw(finding("a")));
    const update = server().sql`update werkbank.findings set status = 'fixed', triaged_by = 'Ada', triaged_at = now()
      where target_id = ${target.target_id}`;
    await expect(update).rejects.toThrow("status_follows_triage");
  });
});

describe("a triage in bulk", () => {
  const triageMany = (input) => server().admin.findings.triageMany.mutate({ status: "accepted_risk", ...input });

  test("changes what matches, of both kinds, and nothing of another tenant", async () => {
    const target = newTarget();
    const other = newTarget({ tenant: "globex", target_id: target.target_id });
    const result = {
      findings: [finding("a", { severity: "low" }), finding("b")],
      dast_findings: [dastFinding("c", { severity: "low" })],
    };
    for (const each of [target, other]) await each.scan(result);
    const [where, until] = [{ tenant: "acme", target_id: target.target_id, severity: "low" }, inSecs(3600)];
    await expect(triageMany({ where, expected_count: 1 })).rejects.toMatchObject(refused(409, "2 findings match"));
    expect(await target.findings({ status: "open" })).toHaveLength(3);
    expect(await triageMany({ where, note: "Minor", until, expected_count: 2 })).toEqual({ count: 2 });
    expect(await target.statuses()).toEqual({ a: "accepted_risk", b: "open", c: "accepted_risk" });
    expect(await other.findings({ status: "open" })).toHaveLength(3);
    expect((await target.history("c"))[0]).toMatchObject({ change: "triaged", note: "Minor", until });
  });

  test("refuses a misspelt filter, which would otherwise match everything, and a preview's findings", async () => {
    const job_id = await newTarget().import(saw(finding("a")), { preview: true });
    await expect(triageMany({ tenant: "acme", where: { target: "shop" } })).rejects.toMatchObject(
      refused(400, "target_id"),
    );
    await expect(triageMany({ tenant: "acme", where: { job_id } })).rejects.toMatchObject(refused(400, "preview"));
  });
});

test("scans, imports and triages are recorded as events under their caller, and a quiet rescan is not", async () => {
  const target = newTarget();
  const { tenant, target_id } = target;
  const both = { ...saw(finding("a")), dast_findings: [dastFinding("b")] };
  await target.scan(both);
  await target.scan(both);
  await target.scan(saw(finding("new")), { preview: true });
  await target.triage("a", "accepted_risk");
  await server().admin.findings.untriage.mutate(refOf(target, "a"));
  await server().admin.findings.triageMany.mutate({ where: { tenant, target_id }, status: "open", note: "Seen" });
  await target.import(saw(), { scope: "pentest" });
  await target.scan(saw(finding("a")));
  await server().admin.targets.forget.mutate({ tenant, target_id });

  const events = await server().sql`
    select type, actor_id, data -> 'count' as count from werkbank.events
    where coalesce(data ->> 'target_id', subject) = ${target_id} order by id`;
  expect(events.map(({ type, count }) => (count ? `${type} ${count}` : type))).toEqual([
    "findings.found 2",
    "finding.triaged",
    "finding.untriaged",
    "findings.found 1",
    "findings.triaged 2",
    "findings.imported",
    "findings.fixed 2",
    "findings.found 1",
    "target.forgotten",
  ]);
  expect(new Set(events.map(({ actor_id }) => actor_id))).toEqual(new Set(["static:admin"]));
});

test("a change in bulk refuses an empty filter, which a list takes for none", async () => {
  const [target, { admin }] = [newTarget(), server()];
  const { tenant, target_id } = target;
  await target.scan({ findings: [finding("a")] });
  const refusal = (name) => ({ data: { httpStatus: 400 }, message: `where.${name}: must not be empty` });
  for (const filter of [{ search: "" }, { search: " \t" }, { scanner: "" }, { severity: [] }, { status: [] }]) {
    const triage = admin.findings.triageMany.mutate({ tenant, where: { target_id, ...filter }, status: "fixed" });
    await expect(triage).rejects.toMatchObject(refusal(Object.keys(filter)[0]));
    expect(await target.statuses(filter)).toEqual({ a: "open" });
  }
  for (const change of [admin.jobs.cancelMany, admin.jobs.retryMany]) {
    await expect(change.mutate({ tenant, where: { target_id, status: [] } })).rejects.toMatchObject(refusal("status"));
    expect(await change.mutate({ tenant, where: { ids: [] } })).toMatchObject({ count: 0 });
  }
});
