import { expect } from "vitest";

/**
 * Calls every procedure of the released commit, as a program written against it would. This file changes only when
 * another commit becomes the released one. `api` is a client with an admin's token, and `tenant` is new.
 */
export async function tourReleasedApi(api, tenant: string) {
  const { jobs, findings, schedules, tokens } = api;
  const patience = { timeout: 30_000 };
  const job = { tenant, type: "dast", target_id: "shop" };
  const request = { tenant, runner_id: "tour", executor: "docker" };
  const held = ({ job, lease_token }) => ({ job_id: job.id, lease_token });
  const ref = (job_id: string) => ({ tenant, job_id });
  const statusOf = async (id: string) => (await jobs.get.query(ref(id))).status;

  await api.tenants.update.mutate({ tenant, max_active: 50, retention_days: 1 });
  expect((await api.tenants.list.query({ tenant })).items).toMatchObject([{ tenant, max_active: 50 }]);
  const issued = await tokens.create.mutate({ role: "viewer", tenants: [tenant] });
  expect((await tokens.list.query()).items).toContainEqual(expect.objectContaining({ id: issued.id }));
  expect(await tokens.revoke.mutate({ id: issued.id })).toEqual({ revoked: true });
  expect((await tokens.whoami.query()).roles).toEqual(["admin"]);

  const full = {
    ...job,
    id: "first",
    concurrency_key: "plc",
    params: { depth: 2 },
    inputs: { source: { url: "https://files.example/source.tar" } },
    runtime: { env: { LEVEL: "3" } },
    collect: { reports: ["out/*.sarif"] },
  };
  const waiting = jobs.lease.mutate({ ...request, wait_secs: 30 });
  await jobs.enqueueMany.mutate({ jobs: [full, { ...job, id: "second", needs: ["first"] }] });
  expect(await jobs.enqueue.mutate(full)).toEqual({ id: "first", created: false });
  expect(await jobs.enqueue.mutate({ ...full, priority: 1 })).toEqual({ id: "first", created: false, conflict: true });
  expect(await waiting).toMatchObject({ job: full, attempt: 1, lease_ttl_secs: 60 });
  const first = held(await waiting);
  expect((await jobs.explain.query(ref("second"))).reason).toBe("needs");
  expect(await jobs.heartbeat.mutate({ ...first, progress: { percent: 5 } })).toEqual({ cancelled: false });
  expect(await jobs.heartbeatMany.mutate({ items: [first] })).toEqual([{ cancelled: false }]);
  expect(await jobs.appendLog.mutate({ ...first, seq: 0, text: "scanning\n" })).toEqual({ appended: true });
  expect((await api.queue.stats.query({ tenant })).depths).toMatchObject([{ active: 1, blocked: 1 }]);
  expect((await api.runners.list.query({ tenant })).items).toMatchObject([{ runner_id: "tour" }]);
  const result = {
    status: "succeeded",
    output: { pages: 3 },
    scanned: ["s"],
    findings: [{ fingerprint: "f", scanner: "s", title: "Weak cipher", severity: "high" }],
    dast_findings: [{ title: "No CSP", severity: "low", endpoint: "http://shop.example/" }],
    sbom: [{ name: "zlib", version: "1.3" }],
  };
  expect(await jobs.complete.mutate({ ...first, result })).toEqual({ recorded: true });
  expect(await jobs.complete.mutate({ ...first, result })).toEqual({ recorded: false, reason: "duplicate" });
  expect(await jobs.get.query(ref("first"))).toMatchObject({
    status: "succeeded",
    result: { output: { pages: 3 } },
    history: [{ attempt: 1, outcome: "succeeded", runner_id: "tour" }],
  });
  expect((await jobs.logs.query(ref("first"))).items).toMatchObject([{ attempt: 1, seq: 0, text: "scanning\n" }]);

  expect(await jobs.release.mutate(held(await jobs.lease.mutate(request)))).toEqual({ released: true });
  expect(await jobs.cancel.mutate(ref("second"))).toEqual({ matched: true });
  const retried = await jobs.retry.mutate(ref("second"));
  const [again] = await jobs.leaseMany.mutate({ ...request, max: 5, request_id: "q" });
  expect(await jobs.leaseMany.mutate({ ...request, max: 5, request_id: "q" })).toEqual([again]);
  await jobs.enqueue.mutate({ ...job, id: "third" });
  const failure = { ...held(again), result: { status: "failed", error: "no route" } };
  const exchanged = await jobs.exchange.mutate({ items: [failure], lease: { ...request, max: 1 } });
  expect([exchanged.items, await statusOf(retried.id)]).toEqual([[{ recorded: true }], "failed"]);
  const items = exchanged.leases.map((lease) => ({ ...held(lease), result: { status: "succeeded" } }));
  expect(await jobs.completeMany.mutate({ items })).toEqual([{ recorded: true }]);
  expect((await jobs.list.query({ tenant, status: "succeeded" })).items).toHaveLength(2);

  const triage = { tenant, target_id: "shop", fingerprint: "f", status: "accepted_risk", note: "Internal only" };
  expect(await findings.triage.mutate(triage)).toMatchObject(triage);
  expect((await findings.list.query({ tenant, status: "accepted_risk" })).items).toMatchObject([triage]);
  expect((await findings.list.query({ tenant, job_id: "first" })).items).toHaveLength(2);
  expect((await api.sbom.list.query({ tenant, name: "ZL" })).items).toMatchObject([{ name: "zlib", version: "1.3" }]);

  // The server's own upkeep.
  await jobs.enqueue.mutate({ ...job, id: "lost", max_attempts: 1 });
  await jobs.lease.mutate({ ...request, lease_ttl_secs: 1 });
  for (const cron of ["0 0 1 1 *", "* * * * * *"]) await schedules.put.mutate({ tenant, name: "often", cron, job });
  await expect.poll(async () => (await schedules.list.query({ tenant })).items[0].last_job_id, patience).toBeTruthy();
  expect(await schedules.delete.mutate({ tenant, name: "often" })).toEqual({ deleted: true });
  await expect.poll(() => statusOf("lost"), patience).toBe("expired");
}
