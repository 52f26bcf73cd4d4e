import { describe, expect, test } from "vitest";
import { limits } from "../../../src/contract/limits.js";
import { promisedRelations } from "../../../src/server/db/roles.js";
import { at, held, useJobs } from "./harness.js";

const { world, fill, start, lease, leaseMany, complete, release, sweep, get } = useJobs();

const store = (leased, state) => world.queue.checkpoint({ ...held(leased), state }, { now: at(0) });

test("every later lease has the last checkpoint, however the attempts ended", async () => {
  const first = await start("a", { retry_delay_secs: 0, max_attempts: 9 });
  expect(first).not.toHaveProperty("checkpoint");
  await store(first, { done: 1 });
  expect(await store(first, { done: 2 })).toEqual({ stored: true });
  await release(first);
  const second = await lease();
  expect(second?.checkpoint).toEqual({ done: 2 });
  await complete(second, "failed");
  const third = await lease();
  expect(third?.checkpoint).toEqual({ done: 2 });
  await store(third, { done: 3 });
  await sweep(100);
  const fourth = await lease({ request_id: "r" }, 100);
  expect(fourth?.checkpoint).toEqual({ done: 3 });
  expect(await lease({ request_id: "r" }, 100)).toEqual(fourth);
});

test.each([[null], [0], [false], [""], ["\0 \ud800 '\\"], [[]], [JSON.parse('{"z":1,"__proto__":{"a":0.1}}')]])(
  "the state %j comes back as it was",
  async (state) => {
    const first = await start("a");
    await store(first, state);
    await release(first);
    expect(JSON.stringify((await lease())?.checkpoint)).toBe(JSON.stringify(state));
  },
);

test("a lost lease cannot store one", async () => {
  const first = await start("a");
  await sweep(100);
  await expect(store(first, "stale")).rejects.toMatchObject({ code: "conflict" });
  const second = await lease({}, 100);
  expect(second).not.toHaveProperty("checkpoint");
  await store(second, "new");
  await expect(store(first, "stale")).rejects.toMatchObject({ code: "conflict" });
  await release(second, 100);
  expect((await lease({}, 100))?.checkpoint).toBe("new");
});

test.each([
  ["x".repeat(limits.jsonBytes - 1), "state: is larger than 256 KiB"],
  [undefined, "state: is required"],
  [{ seen: new Set() }, "state.seen: is not a JSON value"],
  [{ cursor: [2 ** 60] }, "state: an integer beyond 2^53 must be quoted"],
])("bad state %# is refused by name, and the last one stays", async (state, message) => {
  const first = await start("a");
  const largest = "x".repeat(limits.jsonBytes - 2);
  await store(first, largest);
  await expect(store(first, state)).rejects.toMatchObject({
    code: "invalid",
    message: expect.stringContaining(message),
  });
  await release(first);
  expect((await lease())?.checkpoint).toBe(largest);
});

test("only runners see it, and a retry of a final job starts without it", async () => {
  const first = await start("a");
  await store(first, "session-cookie");
  const shown: unknown[] = [await get("a"), await world.queue.list({ tenant: "acme" })];
  for (const name of promisedRelations) shown.push(await world.sql.unsafe(`select r::text from werkbank.${name} r`));
  expect(JSON.stringify(shown)).not.toContain("session-cookie");

  await complete(first, "failed");
  await expect(store(first, 1)).rejects.toMatchObject({ code: "conflict" });
  await world.queue.retry({ tenant: "acme", job_id: "a" }, { now: at(0) });
  expect(Object.keys((await lease())!)).not.toContain("checkpoint");
});

test("large checkpoints make a batch smaller, until they are replaced", async () => {
  await fill(70);
  async function storeInAll(state) {
    const leases = [...(await leaseMany(70)), ...(await leaseMany(70))];
    for (const each of leases) await store(each, state).then(() => release(each));
  }
  await storeInAll("x".repeat(limits.jsonBytes - 2));
  const batch = await leaseMany(70);
  expect(batch).toHaveLength(64);
  for (const each of batch) await release(each);
  await storeInAll(1);
  expect(await leaseMany(70)).toHaveLength(70);
});

describe("a scan that leaves out the finding of its first half", () => {
  const resultOf = (names: string[], fields = {}) => ({
    status: "succeeded" as const,
    scanned: ["zap"],
    findings: names.map((name) => ({ fingerprint: name, scanner: "zap", title: name, severity: "high" as const })),
    sbom: names.map((name) => ({ name })),
    ...fields,
  });

  test.each([
    {
      when: "after it resumed",
      storedIn: 1,
      fields: {},
      first: "open",
      gaps: [expect.stringMatching(/includes_earlier/)],
    },
    {
      when: "after it resumed, and says that it is whole",
      storedIn: 1,
      fields: { includes_earlier: true },
      first: "fixed",
    },
    { when: "with only a checkpoint of its own", storedIn: 2, fields: {}, first: "fixed" },
  ])("$when: the finding is $first", async ({ storedIn, fields, first, gaps }) => {
    await world.queue.complete(
      { ...held(await start("earlier")), result: resultOf(["first", "second"]) },
      { now: at(0) },
    );
    const stopped = await start("a", {}, 1);
    if (storedIn === 1) await store(stopped, "halfway");
    await release(stopped, 1);
    const resumed = await lease({}, 2);
    await store(resumed, "done");
    await world.queue.complete({ ...held(resumed), result: resultOf(["second"], fields) }, { now: at(3) });
    const statuses = await world.sql`select status from werkbank.findings order by fingerprint`.values();
    expect(statuses.flat()).toEqual([first, "open"]);
    expect(await world.sql`select from werkbank.sbom_entries where name = 'first'`).toHaveLength(
      first === "open" ? 1 : 0,
    );
    expect((await get("a")).result?.incomplete ?? undefined).toEqual(gaps);
  });
});
