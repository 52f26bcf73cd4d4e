import { expect, test } from "vitest";
import { deadline, useServer } from "./harness.js";
import { startReceiver } from "./receiver.js";

const publicUrl = "https://werkbank.example/tools/";
const { server, newTenant, run, eventsOf } = useServer({ webhookHosts: ["127.0.0.1"], publicUrl });

const findings = [{ fingerprint: "f/1", scanner: "Bandit", title: "Injection", severity: "high" }];

async function newTeams() {
  const tenant = await newTenant();
  await server.admin.targets.put.mutate({ tenant, target_id: "shop", owner: "web", tags: ["python"] });
  await server.admin.targets.put.mutate({ tenant, target_id: "plc", owner: "plant", tags: ["python"] });
  async function subscribe(types, filters = {}) {
    const receiver = await startReceiver();
    await server.admin.webhooks.create.mutate({ tenant, url: receiver.url, types, ...filters });
    return receiver;
  }
  async function allSent() {
    await eventsOf(tenant);
    const pending = async () => (await server.admin.webhooks.list.query({ tenant })).items.some((one) => one.pending);
    await expect.poll(pending, deadline).toBe(false);
  }
  return { tenant, subscribe, allSent };
}

test("a webhook with an owner or a tag hears only of those targets", async () => {
  const { tenant, subscribe, allSent } = await newTeams();
  const types = ["findings.found", "job.failed", "findings.triaged"];
  const filters = [{ owner: "web" }, { tag: "python" }, { owner: "web", tag: "go" }, {}];
  const receivers = await Promise.all(filters.map((filter) => subscribe(types, filter)));
  await server.admin.targets.put.mutate({ tenant: await newTenant(), target_id: "stray", owner: "web" });
  await run(tenant, { findings }, { target_id: "shop" });
  await run(tenant, { findings }, { target_id: "stray" });
  await run(tenant, { status: "failed" }, { target_id: "plc", max_attempts: 1 });
  await server.admin.findings.triageMany.mutate({ tenant, where: {}, status: "suppressed" });
  await allSent();
  expect(
    receivers.map(({ requests }) =>
      requests.map(({ payload }) => String(payload.data.target_id ?? payload.data.target_ids)).sort(),
    ),
  ).toEqual([["shop", "shop"], ["plc", "shop", "shop"], [], ["plc", "shop", "shop,stray", "stray"]]);
  const { text, data } = receivers[0]!.requests.find(({ payload }) => payload.type === "findings.triaged")!.payload;
  expect(text).toMatch(/Findings triaged by .* on shop \(.*suppressed\)\n• /);
  expect(data).toMatchObject({ count: 2, findings: [{ target_id: "shop" }] });
  await expect(subscribe(["token.created"], { owner: "web" })).rejects.toThrow("must be about targets");
});

test("a failed run tells its team the target, the scanner and the cause, and links to the job, but has no error's text", async () => {
  const { tenant, subscribe, allSent } = await newTeams();
  const types = ["job.failed", "schedule.failing"];
  const [web, plant] = [await subscribe(types, { owner: "web" }), await subscribe(types, { owner: "plant" })];
  const jobs = ["shop", "plc"].map((target_id) => ({ type: "x-bandit", target_id, max_attempts: 1 }) as const);
  await server.admin.schedules.put.mutate({ tenant, name: "nightly", cron: "0 2 1 1 *", jobs });
  const [id] = (await server.admin.schedules.run.mutate({ tenant, name: "nightly" })).job_ids;
  const leases = await server.admin.jobs.leaseMany.mutate({ tenant, runner_id: "lab-1", executor: "docker", max: 2 });
  const failure = { status: "failed", exit_code: 2, error: "error-secret" } as const;
  const items = leases.map(({ job, lease_token }) => {
    return { tenant, job_id: job.id, lease_token, result: job.id === id ? failure : { status: "succeeded" as const } };
  });
  await server.admin.jobs.completeMany.mutate({ items });

  const payloads = (await web.heard(2)).sort((a, b) => a.id - b.id);
  const url = `${publicUrl}#/jobs/${tenant}/${id}?tenant=${tenant}`;
  const cause = "x-bandit on shop: it exited with code 2 on the runner lab-1";
  expect(payloads).toMatchObject([
    { url, text: `[${tenant}] Job ${id} failed (${cause})\n${url}` },
    { url, text: `[${tenant}] Schedule nightly failing on shop: a run ended as failed\n• ${cause}\n${url}` },
  ]);
  await allSent();
  expect(plant.requests).toEqual([]);
  expect(JSON.stringify(payloads)).not.toContain("error-secret");
});

test("a message about overdue findings links to them", async () => {
  const { tenant, subscribe } = await newTeams();
  const receiver = await subscribe(["findings.overdue"], { owner: "web" });
  await run(tenant, { findings });
  await server.sql`update werkbank.findings set first_seen_at = now() - interval '8 days' where tenant = ${tenant}`;
  await server.admin.tenants.update.mutate({ tenant, deadlines: { high: 7 } });
  const [{ text, url }] = await receiver.heard(1);
  expect(text).toContain("Findings overdue: 1 high on shop (Bandit)\n• high: Injection\n");
  expect(url).toBe(`${publicUrl}#/findings?tenant=${tenant}&target_id=shop&only=overdue`);
});

test("an input that could not be fetched is named as the cause, without its address", async () => {
  const { tenant, subscribe } = await newTeams();
  const web = await subscribe(["job.failed"], { owner: "web" });
  await run(tenant, { status: "failed", error: 'input "source": secret' }, { target_id: "shop", max_attempts: 1 });
  const [payload] = await web.heard(1);
  expect(payload?.text).toContain("could not fetch an input");
  expect(JSON.stringify(payload)).not.toContain("secret");
  await run(tenant, { status: "failed", error: 'input "q" is too long' }, { target_id: "shop", max_attempts: 1 });
  expect((await web.heard(2))[1]?.text).toContain("reported an error");
});

test("the link in a message's text has its filters as they are", async () => {
  const { tenant, subscribe } = await newTeams();
  const web = await subscribe(["findings.found"], { owner: "web" });
  await run(tenant, { findings }, { target_id: "shop" });
  const finding = { tenant, target_id: "shop", fingerprint: "f/1" };
  await server.admin.findings.triage.mutate({ ...finding, status: "suppressed" });
  await server.admin.findings.untriage.mutate(finding);
  const texts = (await web.heard(2)).map(({ text }) => text);
  expect(texts).toContainEqual(expect.stringMatching(/\?tenant=[^&]+&target_id=shop&status=open$/));
});
