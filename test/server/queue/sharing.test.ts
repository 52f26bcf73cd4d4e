import { beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../../src/client/index.js";
import { at, eventually, held, idsOf, range, runner, scan, useJobs } from "./harness.js";

const jobs = useJobs();
const { world, begin, replica } = jobs;
/** Jobs that are due by the database's own clock. */
const fill = (count, fieldsOf?) => jobs.fill(count, fieldsOf, -1e9);

/** How many transactions wrote the rows that a table has now. */
const writersOf = async (table) =>
  (await world.sql`select distinct xmin::text from werkbank.${world.sql(table)}`).length;
const codeOf = (call) =>
  call.then(
    () => "ok",
    ({ code, data }) => data?.reason ?? code,
  );
const succeeded = (lease, output?) => ({ ...held(lease), result: { status: "succeeded" as const, output } });
const leaseEach = (count, fieldsOf: (index: number) => object = () => ({})) =>
  Promise.all(
    range(count).map((n) => world.queue.leaseMany({ ...runner, runner_id: `r${n}`, max: 1, ...fieldsOf(n) })),
  );

/** A queue that has just looked the tenant up, so that its next enqueues need not, and arrive together. */
async function warmQueue() {
  const queue = replica();
  await queue.enqueue({ ...scan, id: "old", run_at: at(1e9).toISOString() });
  return queue;
}

describe("calls that arrive together", () => {
  // A queue's first lease asks a question beforehand, and first leases would arrive one by one.
  beforeAll(() => world.queue.lease(runner));

  test("take one commit for each kind of work", async () => {
    const queue = await warmQueue();
    await Promise.all(range(40).map((n) => queue.enqueue({ ...scan, id: `j${n}` })));
    expect(await writersOf("jobs")).toBe(2);
    const leases = (await leaseEach(40)).flat();
    expect(await writersOf("live_jobs")).toBe(2);
    await Promise.all(leases.map((lease) => queue.heartbeat(held(lease))));
    expect(await writersOf("live_jobs")).toBe(2);
    await Promise.all(leases.map((lease) => queue.appendLog({ ...held(lease), seq: 1, text: lease.job.id })));
    expect(await writersOf("job_logs")).toBe(1);
    await Promise.all(leases.map((lease) => queue.complete(succeeded(lease))));
    expect(await writersOf("finished_jobs")).toBe(1);
    expect(await world.sql`select from werkbank.job_logs where text = job_id`).toHaveLength(40);
  });

  test("each lease has its own runner, size and time, and the first to ask gets the first jobs", async () => {
    await fill(9);
    const batches = await leaseEach(5, (n) => ({ runner_id: `new${n}`, max: n + 1, lease_ttl_secs: 10 + n }));
    expect(batches.map(idsOf)).toEqual([["j0"], ["j1", "j2"], ["j3", "j4", "j5"], ["j6", "j7", "j8"], []]);
    const stored = await world.sql`select id, runner_id, lease_ttl_secs from werkbank.live_jobs order by id`;
    expect(stored).toEqual(
      batches.flatMap((leases, n) => idsOf(leases).map((id) => ({ id, runner_id: `new${n}`, lease_ttl_secs: 10 + n }))),
    );
    expect(new Set(batches.flat().map((lease) => lease.lease_token)).size).toBe(9);
    expect(await world.sql`select from werkbank.runners`).toHaveLength(5);
  });

  test("the askers keep their places when taken keys make the lease go several rounds", async () => {
    await fill(1, () => ({ id: "holder", concurrency_key: "plc" }));
    await jobs.lease();
    await fill(8, (n) => ({ priority: -n, concurrency_key: n % 2 ? `own-${n}` : "bench" }));
    const batches = await leaseEach(3, () => ({ max: 2 }));
    expect(batches.map((leases) => leases.length)).toEqual([2, 2, 1]);
    const owners =
      await world.sql`select id, runner_id from werkbank.live_jobs where state = 'active' and id <> 'holder'`;
    expect(owners).toEqual(
      expect.arrayContaining(batches.flatMap((leases, n) => idsOf(leases).map((id) => ({ id, runner_id: `r${n}` })))),
    );
  });

  test("a repeated request gets its own leases, a drained runner none, and their neighbours new ones", async () => {
    await fill(6);
    const asked = (n) => ({ request_id: `request-${n}` });
    const [first] = await leaseEach(1, asked);
    await world.sql`select werkbank.drain_runner('r1')`;
    const batches = await leaseEach(4, asked);
    expect(batches.map(idsOf)).toEqual([["j0"], [], ["j1"], ["j2"]]);
    expect(batches[0][0].lease_token).toBe(first[0].lease_token);
  });

  test("a request that is sent twice at once leases once, and a result that is sent twice is recorded once", async () => {
    await fill(3);
    const [[one], [again]] = await leaseEach(2, () => ({ runner_id: "r", request_id: "same" }));
    expect(again.lease_token).toBe(one.lease_token);
    const replies = await Promise.all(range(2).map(() => world.queue.complete(succeeded(one))));
    expect(replies).toEqual(expect.arrayContaining([{ recorded: true }, { recorded: false, reason: "duplicate" }]));
  });

  test("a runner gets a job although others' large jobs filled the reply", async () => {
    const params = { text: "x".repeat(250_000) };
    await fill(80, () => ({ params }));
    expect((await leaseEach(80)).map((leases) => leases.length)).toEqual(range(80).map(() => 1));
  });

  test("each exchange gets the answers to its own results", async () => {
    await fill(6);
    const [[a], [b], [c]] = await leaseEach(3);
    await world.queue.complete(succeeded(b));
    const wrong = { ...succeeded(c), lease_token: a.lease_token.replace(/.{4}$/, "0000") };
    const replies = await Promise.all(
      [[succeeded(a, "a"), wrong], [succeeded(b)], [succeeded(c, "c")]].map((items, n) =>
        world.queue.exchange({ items, lease: { ...runner, runner_id: `r${n}`, max: 1 } }),
      ),
    );
    expect(replies.map(({ items }) => items)).toEqual([
      [{ recorded: true }, { recorded: false, reason: "lease_lost" }],
      [{ recorded: false, reason: "duplicate" }],
      [{ recorded: true }],
    ]);
    expect(replies.map(({ leases }) => idsOf(leases))).toEqual([["j3"], ["j4"], ["j5"]]);
    expect((await jobs.get(c.job.id)).result?.output).toBe("c");
  });

  test("only the cancelled job's heartbeat says so, and only the locked one is busy", async () => {
    await fill(3);
    const leases = (await leaseEach(3)).flat();
    await jobs.cancel("j1");
    const blocker = await begin();
    await blocker.tx`select from werkbank.live_jobs where id = 'j2' for update`;
    const replies = leases.map((lease) => world.queue.heartbeat(held(lease)).catch((error) => error.code));
    expect(await Promise.all(replies)).toEqual([{ cancelled: false }, { cancelled: true }, "busy"]);
  });

  test("each enqueue hears of its own duplicate or conflict", async () => {
    const queue = await warmQueue();
    const replies = await Promise.all([
      queue.enqueueMany({ jobs: ["a", "b"].map((id) => ({ ...scan, id })) }),
      queue.enqueueMany({ jobs: ["c", "old"].map((id) => ({ ...scan, id, run_at: at(1e9).toISOString() })) }),
      queue.enqueueMany({ jobs: [{ ...scan, id: "a", priority: 5 }] }),
    ]);
    expect(
      replies.map((reply) => reply.map(({ id, created, conflict }) => [id, conflict ? "conflict" : created])),
    ).toEqual([
      [
        ["a", true],
        ["b", true],
      ],
      [
        ["c", true],
        ["old", false],
      ],
      [["a", "conflict"]],
    ]);
  });

  test("an enqueue that is too large for max_queued fails no neighbour", async () => {
    await jobs.setTenant("acme", { max_queued: 5 });
    const sizes = [1, 10, 1];
    const codes = sizes.map((size) => codeOf(world.queue.enqueueMany({ jobs: range(size).map(() => scan) })));
    expect(await Promise.all(codes)).toEqual(["ok", "too_many_requests", "ok"]);
    expect(await world.sql`select from werkbank.jobs`).toHaveLength(2);
  });

  test("enqueues that wait behind an open transaction fail no neighbour, and hold up no later one", async () => {
    const open = await begin();
    await world.queue.enqueue({ ...scan, id: "taken" }, open.options);
    const queue = await warmQueue();
    const send = (id) => codeOf(queue.enqueue({ ...scan, id }));
    const waitsFor = (count) =>
      eventually(async () =>
        expect(
          (
            await world.sql`select from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'`
          ).length,
        ).toBeGreaterThanOrEqual(count),
      );
    const together = [send("taken"), send("neighbour")];
    await waitsFor(1);
    expect(await send("later")).toBe("ok");
    expect(await Promise.all(together)).toEqual(["busy", "ok"]);
  });

  test("separate submissions on one key do not become a chain", async () => {
    const queue = await warmQueue();
    await Promise.all(["a", "b"].map((id) => queue.enqueue({ ...scan, id, concurrency_key: "plc" })));
    expect(await writersOf("jobs")).toBe(2);
    for (const _ of range(2)) await world.queue.complete(succeeded(await world.queue.lease(runner)));
    await world.queue.retry({ tenant: "acme", job_id: "a" });
    expect(await world.sql`select retry_of from werkbank.jobs where retry_of is not null`).toEqual([{ retry_of: "a" }]);
  });
});

describe("over HTTP", () => {
  async function clientsFor(server, role, tenants: (string[] | "*")[]) {
    return Promise.all(
      tenants.map(async (reach) => {
        const issued = await server.admin.tokens.create.mutate({ role, tenants: reach });
        const client = createClient({ url: server.url, token: issued.token });
        await client.tokens.whoami.query();
        return { id: issued.id, jobs: client.jobs };
      }),
    );
  }

  test("each job is its own submitter's", async () => {
    const callers = await clientsFor(
      await jobs.serve(),
      "submitter",
      range(20).map(() => ["acme"]),
    );
    await Promise.all(callers.map(({ id, jobs }) => jobs.enqueue.mutate({ ...scan, id })));
    expect(await world.sql`select from werkbank.jobs where submitted_by = 'token:' || id`).toHaveLength(20);
  });

  test("a revoked token gets no job and fails no neighbour, and no runner gets another tenant's job", async () => {
    const reach = (n) => [n % 2 ? "acme" : "globex"];
    const callers = await clientsFor(await jobs.serve(), "runner", range(20).map(reach));
    await fill(40, (n) => ({ tenant: reach(n)[0] }));
    await world.sql`update werkbank.tokens set revoked_at = now() where id = ${callers[7].id}`;
    const tenants = callers.map(({ id, jobs }) =>
      jobs.lease.mutate({ executor: runner.executor, runner_id: id }).then(
        (lease) => lease?.job.tenant,
        (error) => error.data.reason,
      ),
    );
    expect(await Promise.all(tenants)).toEqual(range(20).map((n) => (n === 7 ? "unauthorized" : reach(n)[0])));
  });
});
