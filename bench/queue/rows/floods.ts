import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { bystanderJobs, type Timings } from "../bystander.ts";
import type { Context, Figures, Row, World } from "../row.ts";
import { now, percentile, sampleFindings, timed, until } from "../tools.mjs";
import { withWorld } from "../world.mjs";

/** Prepares the tenant `bench`, and returns the flood that it then causes. */
type Flood = (world: World, scaled: Context["scaled"]) => Promise<() => Promise<unknown>>;

const tenant = "bench";
const job = { tenant, type: "x-empty", target_id: "none" } as const;
const request = { tenant, runner_id: "flood", executor: "docker", lease_ttl_secs: 3600 } as const;
const times = <Item>(count: number, make: (index: number) => Item): Item[] =>
  Array.from({ length: count }, (_, index) => make(index));

/** Posts a body that was serialised beforehand, and asks again after a 429 or 503 as a runner would. */
async function post({ queue }: World, procedure: string, body: string): Promise<void> {
  const headers = { authorization: `Bearer ${queue.adminToken}`, "content-type": "application/json" };
  await until(
    `${procedure} is accepted`,
    async () => {
      const response = await fetch(`${queue.target.url}/trpc/${procedure}`, { method: "POST", headers, body });
      const text = await response.text();
      assert([200, 429, 503].includes(response.status), text.slice(0, 500));
      return response.ok;
    },
    200,
  );
}

/** Eight callers repeat the call for three seconds. */
const repeat = (call: () => Promise<unknown>) => async (): Promise<void> => {
  const endAt = now() + 3000;
  const caller = async (): Promise<void> => {
    while (now() < endAt) await call();
  };
  await Promise.all(times(8, caller));
};

async function startJob(world: World, id: string): Promise<{ job_id: string; lease_token: string }> {
  await world.queue.admin.jobs.enqueue.mutate({ ...job, id });
  const lease = await world.queue.admin.jobs.lease.mutate(request);
  assert(lease?.job.id === id);
  return { job_id: id, lease_token: lease.lease_token };
}

const floodsByName: Record<string, Flood> = {
  none: async () => () => sleep(2000),

  async "leases behind 1,500 held keys, beside 50,000 jobs"(world, scaled) {
    const keys = scaled(1500);
    await world.enqueue(keys, (index) => ({ concurrency_key: `held-${index}` }));
    assert.equal((await world.queue.admin.jobs.leaseMany.mutate({ ...request, max: keys })).length, keys);
    await world.enqueue(keys, (index) => ({ concurrency_key: `held-${index}` }));
    await world.enqueue(scaled(50_000), (index) => ({ concurrency_key: `free-${index}` }));
    return repeat(() => post(world, "jobs.lease", JSON.stringify(request)));
  },

  async "a job with 20,000 dependants fails"(world, scaled) {
    const lease = await startJob(world, "first");
    await world.enqueue(scaled(20_000), () => ({ needs: ["first"] }));
    return async () => {
      await post(world, "jobs.complete", JSON.stringify({ ...lease, result: { status: "failed" } }));
      await until("the dependants are cancelled", async () => (await world.queue.unfinished()) === bystanderJobs, 100);
    };
  },

  async "leases among 20,000 labels"(world, scaled) {
    await world.enqueue(scaled(20_000), (index) => ({ labels: [`device-${index}`] }));
    let device = 0;
    return repeat(() => post(world, "jobs.lease", JSON.stringify({ ...request, labels: [`device-${device++}`] })));
  },

  async "lists of 50,000 queued jobs"(world, scaled) {
    await world.enqueue(scaled(50_000));
    return repeat(() => world.queue.admin.jobs.list.query({ tenant, status: "queued", limit: 10 }));
  },

  async "60,000 jobs with needs are enqueued at once"(world, scaled) {
    await startJob(world, "first");
    const body = JSON.stringify({ jobs: times(Math.min(5000, scaled(5000)), () => ({ ...job, needs: ["first"] })) });
    return () => Promise.all(times(12, () => post(world, "jobs.enqueueMany", body)));
  },

  async "100 searches of 100,000 SBOM entries at once"(world, scaled) {
    const sbom = times(Math.min(100_000, scaled(100_000)), (index) => ({ name: `package-${index}`, version: "1.0" }));
    await post(
      world,
      "jobs.complete",
      JSON.stringify({ ...(await startJob(world, "scan")), result: { status: "succeeded", sbom } }),
    );
    return () => Promise.all(times(100, () => world.queue.admin.sbom.list.query({ tenant, name: "absent" })));
  },

  async "a result of 62 MiB"(world, scaled) {
    const findings = sampleFindings(Math.min(100_000, scaled(100_000)));
    const spare = Math.floor((62 * 2 ** 20) / 100_000 - JSON.stringify(findings).length / findings.length);
    for (const finding of findings) finding.description += "x".repeat(spare);
    const body = JSON.stringify({ ...(await startJob(world, "scan")), result: { status: "succeeded", findings } });
    return () => post(world, "jobs.complete", body);
  },
};

async function measure(world: World, flood: () => Promise<unknown>): Promise<Figures> {
  const { admin, target } = world.queue;
  const tenants = ["bystander"];
  await admin.tenants.create.mutate({ tenant: "bystander" });
  await world.enqueue(bystanderJobs, () => ({ tenant: "bystander" }));
  const runner = await admin.tokens.create.mutate({ role: "runner", tenants });
  const reader = await admin.tokens.create.mutate({ role: "viewer", tenants });
  await world.settle();

  await world.worker.call("startBystander", { target: { ...target, token: runner.token }, readerToken: reader.token });
  // A flood that is over at once still leaves some calls to time.
  const [floodMs] = await Promise.all([timed(flood), sleep(100)]);
  const { heartbeats, reads } = await world.worker.call<Timings>("stopBystander");
  return {
    "heartbeat p99 ms": percentile(heartbeats, 0.99),
    "jobs.get p99 ms": percentile(reads, 0.99),
    "seconds of flood": floodMs / 1000,
  };
}

/** How long one tenant's calls take while another floods the server. */
export const floods: Row = {
  cases: Object.entries(floodsByName).map(([label, prepare]) => ({
    system: "werkbank",
    label,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name: "werkbank", kind: "slots" }, async (world: World) =>
        measure(world, await prepare(world, scaled)),
      ),
  })),
};
