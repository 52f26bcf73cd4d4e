import { describe, expect, test } from "vitest";
import { check, maySpawn, useFamilies } from "./family-harness.js";
import { at, held, idsOf, lost, range } from "./harness.js";

const { world, enqueue, start, lease, leaseAll, finish, spawn, members, leaseById, get, sweep, cancel, setTenant } =
  useFamilies();

const finding = (fingerprint: string) => ({ fingerprint, scanner: "s", title: fingerprint, severity: "high" });
const scanOf = (...names: string[]) => ({ findings: names.map(finding), scanned: ["s"] });
const openFindings = async () =>
  (await world.sql`select fingerprint from werkbank.findings where status = 'open' order by 1`).map(
    (row) => row.fingerprint,
  );

test("a spawned job takes from its parent what it does not give itself", async () => {
  const rate = { key: "shop", limit: 100, per_secs: 1 };
  await enqueue("parent", { ...maySpawn, executor: "shell", labels: ["lab"], priority: 5, preview: true, rate });
  await world.sql`update werkbank.jobs set submitted_by = 'ci'`;
  const own = { executor: "docker", labels: [], priority: -1 };
  const list = [check("plain", { priority: null, preview: false }), check("own", own)];
  await finish(await lease({ executor: "shell", labels: ["lab"] }), { spawn: list });

  const inherited = { tenant: "acme", preview: true, rate };
  expect(await members()).toMatchObject([
    { spawned_by: "parent", job: { ...inherited, executor: "shell", labels: ["lab"], priority: 5 } },
    { spawned_by: "parent", job: { ...inherited, ...own } },
  ]);
  expect((await get("plain")).job.may_spawn).toBeUndefined();
  expect(await get("parent")).toMatchObject({ status: "succeeded", spawned: { count: 2, status: "running" } });
  expect(await world.sql`select submitted_by from werkbank.job_status where spawned_by = 'parent'`).toEqual([
    { submitted_by: "ci" },
    { submitted_by: "ci" },
  ]);
});

test("the jobs of a list may be steps that need each other", async () => {
  const step = (name: string, fields = {}) => ({ type: "x-check", target_id: "shop", step: name, ...fields });
  await spawn([step("second", { needs: ["first"] }), step("first")]);
  const first = await leaseAll();
  expect(first.map(({ job }) => job.step)).toEqual(["first"]);
  await finish(first[0], {});
  expect((await lease())?.job.step).toBe("second");
});

const source = { git: "https://git.example/shop.git", ref: "main" };
const parent = { inputs: { source, sbom: { sbom: true } }, rate: { key: "shop", limit: 9, per_secs: 1 } };

test("a spawned job may have its parent's inputs and artifacts, with no needs", async () => {
  const inputs = { code: source, list: { sbom: true }, ports: { job: "parent", artifact: "out/ports.txt" } };
  await spawn([check("a", { inputs })], parent);
  expect((await lease())?.job).toMatchObject({ inputs, needs: [] });
});

test.each<[string, unknown]>([
  ["spawn[1].type: dast is not in the parent's may_spawn", { type: "dast" }],
  ["spawn[1].may_spawn: dast is not", { may_spawn: ["dast"] }],
  ["spawn[1].tenant", { tenant: "globex" }],
  ["spawn[1].priority: must be at most the parent's, 0", { priority: 1 }],
  ["spawn[1].rate", { rate: { key: "shop", limit: 10, per_secs: 1 } }],
  ["spawn[1].params: an integer beyond 2^53", { params: { ids: [2 ** 60] } }],
  ["spawn[1].runtime", { runtime: { image: "other" } }],
  ["spawn[1].dedupe", { dedupe: { key: "k", keep: "last" } }],
  ["spawn[1].inputs.code", { inputs: { code: { ...source, ref: "other" } } }],
  ["spawn[1].inputs.list", { target_id: "bank", inputs: { list: { sbom: true } } }],
  ["spawn[1].inputs.file", { inputs: { file: { job: "other", artifact: "out/a" } } }],
  ['spawn[1].needs: "other" is no step or id of this list', { needs: ["other"] }],
  ["spawn[1].after", { after: ["parent"] }],
  ["spawn[1].needs: the steps wait for each other", { step: "s", needs: ["s"] }],
  ["spawn[1].needs", { needs: ["b"] }],
  ["spawn[1].id: a job with this id exists", { id: "other" }],
  ["spawn[1].id: a job with this id exists", { id: "a" }],
  ["spawn[1].target_id: is required", { target_id: undefined }],
  ["spawn[1]: unknown key", { parms: {} }],
  ["spawn: must have at most 5000 items", range(5001).map((n) => check(`c${n}`))],
  ["spawn: ", "x-check"],
  ["spawn[0]: ", [null]],
])(
  "a list that breaks a rule adds nothing, and fails its parent, whose findings are stored: %s",
  async (reason, bad) => {
    await enqueue("other", { executor: "shell" });
    const list = typeof bad === "object" && !Array.isArray(bad) ? [check("a"), check("b", bad!)] : bad;
    const record = await spawn(list, { ...parent, retry_delay_secs: 0 }, { ...scanOf("f1"), output: 7 });
    expect(record).toMatchObject({ status: "failed", error: expect.stringContaining(reason), spawned: null });
    expect(record.result).toMatchObject({ findings: 1, output: 7 });
    expect(await world.sql`select id from werkbank.jobs order by id`).toEqual([{ id: "other" }, { id: "parent" }]);
    expect(await openFindings()).toEqual(["f1"]);
  },
);

test("a job spawns nothing by default, nor with a failure or an empty list", async () => {
  await finish(await start("plain"), { spawn: [check("a")] });
  expect((await get("plain")).error).toBe("spawn[0].type: x-check is not in the parent's may_spawn");
  await finish(await start("failed", maySpawn), { status: "failed", error: "own", spawn: [check("a")] });
  expect(await get("failed")).toMatchObject({ error: "own", spawned: null });
  await finish(await start("empty"), { spawn: [] });
  expect(await get("empty")).toMatchObject({ status: "succeeded", spawned: null });
  expect(await lease()).toBeNull();
});

test("a list past max_queued adds nothing, and a later attempt may find room", async () => {
  await setTenant("acme", { max_queued: 2 });
  const list = [check("a"), check("b"), check("c")];
  expect(await spawn(list, { retry_delay_secs: 0 })).toMatchObject({
    status: "queued",
    error: expect.stringMatching(/^spawn: .*max_queued/),
  });
  expect(await members()).toEqual([]);
  await setTenant("acme", { max_queued: 3 });
  await finish(await lease(), { spawn: list });
  expect(idsOf(await leaseAll())).toEqual(["a", "b", "c"]);
});

test("a family ends at the eighth generation", async () => {
  await spawn([check("g1", maySpawn)]);
  for (let next = 2; next <= 9; next++) await finish(await lease(), { spawn: [check(`g${next}`, maySpawn)] });
  expect(await get("g8")).toMatchObject({ status: "failed", error: "spawn: a family is at most 8 generations deep" });
  expect((await get("parent")).spawned).toEqual({ count: 1, status: "failed" });
});

describe.each([{}, scanOf("f1")])("with the result %j", (rest) => {
  const result = { status: "succeeded", spawn: [{ type: "x-check", target_id: "shop" }], ...rest };

  test("one that is sent twice spawns once, also in one batch or at the same moment", async () => {
    const item = { ...held(await start("parent", maySpawn)), result };
    const replies = await Promise.all([1, 2].map(() => world.queue.completeMany({ items: [item, item] })));
    expect(replies.flat().filter((reply) => "recorded" in reply && reply.recorded)).toHaveLength(1);
    expect(await world.queue.complete(item)).toEqual({ recorded: false, reason: "duplicate" });
    expect(await members()).toHaveLength(1);
  });

  test("a runner that has lost its lease spawns nothing", async () => {
    const stale = await start("parent", maySpawn);
    await sweep(600);
    await lease({}, 600);
    expect(await finish(stale, result, 601)).toEqual(lost);
    expect(await members()).toEqual([]);
  });

  test("a job that was asked to stop spawns nothing, and meets no need", async () => {
    const asked = await start("parent", maySpawn);
    await enqueue("join", { needs: ["parent"] });
    await cancel("parent");
    await finish(asked, result);
    expect((await get("parent")).spawned).toEqual({ count: 0, status: "cancelled" });
    expect((await get("join")).status).toBe("cancelled");
  });
});

test("an exchange can lease what its own result spawned", async () => {
  const items = [{ ...held(await start("parent", maySpawn)), result: { status: "succeeded", spawn: [check("a")] } }];
  const request = { runner_id: "r1", executor: "docker", max: 5 };
  expect(idsOf((await world.queue.exchange({ items, lease: request }, { now: at(0) })).leases)).toEqual(["a"]);
});

describe("the jobs of a family that share a target and a scope", () => {
  const warned = async (id: string) => (await get(id)).result!.warnings.join().includes("a scope of its own");

  test("close none of each other's findings and warn, while one with its own scope closes", async () => {
    await finish(await start("earlier", { scope: "own" }), scanOf("old"));
    await spawn([check("a", { scope: "web" }), check("b", { scope: "web" }), check("own")]);
    const { a, b, own } = await leaseById(1);
    await finish(a, scanOf("fa"), 2);
    await finish(b, scanOf("fb"), 3);
    await finish(own, scanOf(), 4);
    expect(await openFindings()).toEqual(["fa", "fb"]);
    expect([await warned("a"), await warned("b"), await warned("own")]).toEqual([true, true, false]);

    const retried = await Promise.all(
      ["b", "own"].map((job_id) => world.queue.retry({ tenant: "acme", job_id }, { now: at(5) })),
    );
    for (const each of await leaseAll({}, 6)) await finish(each, scanOf(), 7);
    expect(await openFindings()).toEqual(["fa", "fb"]);
    expect([await warned(retried[0]!.id), await warned(retried[1]!.id)]).toEqual([true, false]);
  });

  test("drop none of each other's packages", async () => {
    await spawn([check("a", { scope: "web" }), check("b", { scope: "web" })]);
    const { a, b } = await leaseById(1);
    await finish(a, { status: "succeeded", sbom: [{ name: "log4j" }] }, 2);
    await finish(b, { status: "succeeded", sbom: [{ name: "zlib" }] }, 3);
    expect((await world.sql`select name from werkbank.sbom_entries order by 1`.values()).flat()).toEqual([
      "log4j",
      "zlib",
    ]);
  });

  test("are spared across generations too", async () => {
    await finish(await start("earlier", { scope: "web" }), scanOf("old"));
    await finish(
      await start("parent", { ...maySpawn, scope: "web" }, 1),
      { ...scanOf("page1"), spawn: [check("a", { scope: "web" })] },
      2,
    );
    await finish(await lease({}, 3), scanOf("page2"), 4);
    expect(await openFindings()).toEqual(["old", "page1", "page2"]);
  });
});
