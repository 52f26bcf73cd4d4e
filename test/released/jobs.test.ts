import { describe, expect, onTestFinished, test } from "vitest";
import { newTenant, useSite } from "./site.js";

const site = useSite();
const patience = { timeout: 30_000 };
const held = ({ job, lease_token }) => ({ job_id: job.id, lease_token });

/** A new tenant, and short forms of the calls on either server. */
async function begin() {
  const tenant = await newTenant(site.today);
  const job = { tenant, type: "x-test", target_id: "plc" };
  const [released, today] = [site.released, site.today].map(({ api }) => ({
    enqueue: async (...jobs: object[]) =>
      (await api.jobs.enqueueMany.mutate({ jobs: jobs.map((fields) => ({ ...job, ...fields })) })).map(({ id }) => id),
    lease: (fields = {}) => api.jobs.lease.mutate({ tenant, runner_id: "r", executor: "docker", ...fields }),
    finish: (lease, status = "succeeded") => api.jobs.complete.mutate({ ...held(lease), result: { status } }),
    get: (job_id: string) => api.jobs.get.query({ tenant, job_id }),
    retry: async (job_id: string) => (await api.jobs.retry.mutate({ tenant, job_id })).id,
    cancel: (job_id: string) => api.jobs.cancel.mutate({ tenant, job_id }),
    explain: (job_id: string) => api.jobs.explain.query({ tenant, job_id }),
  }));
  return { tenant, job, released: released!, today: today! };
}

describe.each([
  ["an input from git", { inputs: { source: { git: "https://git.example/shop.git", ref: "main" } } }],
  ["artifacts to collect", { collect: { artifacts: ["out/*.pcap"] } }],
])("a job with %s", (_, fields) => {
  test("waits for a server and a runner that understand it, and holds up no other", async () => {
    const { tenant, released, today } = await begin();
    await today.enqueue({ id: "new", ...fields }, { id: "plain" });

    expect((await released.lease({ features: ["files"] }))?.job.id).toBe("plain");
    expect(await released.lease({ features: ["files"] })).toBeNull();
    expect(await today.lease()).toBeNull();
    expect(await released.get("new")).toMatchObject({ status: "queued", attempts: 0 });
    expect(await today.explain("new")).toEqual({
      reason: "no_matching_runner",
      detail: expect.stringContaining("files"),
    });

    const handlers = { "x-test": async (job) => ({ output: job.id }) };
    const options = { url: site.today.url, token: site.today.token, tenant, handlers };
    await site.versions.today.createRunner(options).runOnce();
    expect(await released.get("new")).toMatchObject({ status: "succeeded", attempts: 1, result: { output: "new" } });
  });

  test("still waits after a released server has retried it", async () => {
    const { released, today } = await begin();
    await today.enqueue({ id: "new", ...fields });
    await released.cancel("new");
    const copy = await released.retry("new");

    expect([await released.lease(), await today.lease()]).toEqual([null, null]);
    expect((await today.lease({ features: ["files"] }))?.job).toMatchObject({ id: copy, ...fields });
  });

  test("is made by its schedule, and a released server takes no slot in its place", async () => {
    const { tenant, job, released, today } = await begin();
    const schedule = { tenant, name: "often" };
    await site.today.api.schedules.put.mutate({ ...schedule, cron: "* * * * * *", job: { ...job, ...fields } });
    onTestFinished(() => site.today.api.schedules.delete.mutate(schedule));

    expect((await site.released.api.schedules.list.query({ tenant })).items).toHaveLength(1);
    expect(await released.lease({ wait_secs: 2 })).toBeNull();
    expect((await today.lease({ features: ["files"], wait_secs: 30 }))?.job).toMatchObject(fields);
  });
});

describe("a chain", () => {
  const onDevice = { concurrency_key: "plc", keep_key: true };
  const chain = [
    { ...onDevice, step: "provision" },
    { ...onDevice, step: "test", needs: ["provision"] },
    { ...onDevice, step: "clean", after: ["test"] },
  ];

  test("keeps its key and cleans up, though a released server leases and ends every step", async () => {
    const { released, today } = await begin();
    const [provision, pentest, clean] = await today.enqueue(...chain);
    const order: string[] = [];
    for (const status of ["succeeded", "failed", "succeeded", "succeeded"]) {
      const lease = await released.lease({ wait_secs: 10 });
      if (order.push(lease?.job.id) === 1)
        await released.enqueue({ id: "urgent", concurrency_key: "plc", priority: 9 });
      expect(await released.lease()).toBeNull();
      await released.finish(lease, status);
    }
    expect(order).toEqual([provision, pentest, clean, "urgent"]);
  });

  test("cleans up when a released server cancels a step", async () => {
    const { released, today } = await begin();
    const [, pentest, clean] = await today.enqueue(...chain);
    await released.finish(await released.lease());
    await released.cancel(pentest);
    expect((await released.lease({ wait_secs: 10 }))?.job.id).toBe(clean);
  });

  test("in a schedule is made whole, and a released `schedules.put` replaces all of it", async () => {
    const { tenant, job, today } = await begin();
    const schedule = { tenant, name: "often", cron: "* * * * * *" };
    const count = async (target_id: string) =>
      (await site.today.api.jobs.list.query({ tenant, target_id })).items.length;
    await site.today.api.schedules.put.mutate({ ...schedule, jobs: chain.map((step) => ({ ...job, ...step })) });
    onTestFinished(() => site.today.api.schedules.delete.mutate({ tenant, name: schedule.name }));
    await expect.poll(() => count("plc"), patience).toBeGreaterThan(0);
    expect((await site.released.api.schedules.list.query({ tenant })).items).toHaveLength(1);

    // While any step is unfinished, neither server fires the schedule again.
    await today.finish(await today.lease());
    expect(await today.lease({ executor: "shell", wait_secs: 2 })).toBeNull();
    expect(await count("plc")).toBe(chain.length);

    await site.released.api.schedules.put.mutate({ ...schedule, overlap: "allow", job: { ...job, target_id: "lab" } });
    await expect.poll(() => count("lab"), patience).toBeGreaterThan(1);
    expect(await count("plc")).toBe(chain.length);
    expect((await site.today.api.schedules.list.query({ tenant })).items).toHaveLength(1);
  });
});

test("a job that a released server has ended no longer stands in for others with its dedupe key", async () => {
  const { released, today } = await begin();
  const job = { dedupe: { key: "main", keep: "first" } };
  const [first] = await today.enqueue(job);
  const lease = await released.lease();
  expect(await today.enqueue(job)).toEqual([first]);
  await released.finish(lease);
  expect(await today.enqueue(job)).not.toEqual([first]);
});

test.each([
  ["released", "today"],
  ["today", "released"],
] as const)("a job that %s stored is no conflict when it is submitted again to %s", async (first, second) => {
  const { job } = await begin();
  const full = { ...job, id: "j", labels: ["lab"], params: { a: 1 }, collect: { reports: ["out/*"] }, priority: 3 };
  await site[first].api.jobs.enqueue.mutate(full);
  expect(await site[second].api.jobs.enqueue.mutate(full)).toEqual({ id: "j", created: false });
});

test("a released server refuses the new fields by name, so that none is dropped unseen", async () => {
  const { job } = await begin();
  const { jobs } = site.versions.today.createClient(site.released);
  for (const [field, value] of Object.entries({ preview: true, after: ["j"], dedupe: { key: "k", keep: "last" } })) {
    await expect(jobs.enqueue.mutate({ ...job, [field]: value })).rejects.toThrow(field);
  }
});
