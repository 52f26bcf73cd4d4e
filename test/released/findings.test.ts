import { describe, expect, test } from "vitest";
import { newTenant, reportAt, useSite } from "./site.js";

type Name = "released" | "today";

const site = useSite();
const mixes = [
  { server: "released", runner: "released" },
  { server: "released", runner: "today" },
  { server: "today", runner: "released" },
  { server: "today", runner: "today" },
] as const;

/** A new tenant with one target. */
async function begin() {
  const tenant = await newTenant(site.today);
  const target = { tenant, target_id: "shop" };
  const lease = async (server: Name) => {
    const given = await site[server].api.jobs.lease.mutate({ tenant, runner_id: "r", executor: "docker" });
    return given && { job_id: given.job.id, lease_token: given.lease_token };
  };
  const enqueue = (fields = {}) => site.today.api.jobs.enqueue.mutate({ ...target, type: "pentest", ...fields });
  return {
    tenant,
    lease,
    enqueue,
    /** A runner of one version imports a report with a flaw at each of `lines`, and sends it to a server of one version. */
    scan: async ({ server, runner }: { server: Name; runner: Name }, ...lines: number[]) => {
      const { id } = await enqueue();
      const { createRunner, parseReport } = site.versions[runner];
      const handlers = { pentest: async () => parseReport(reportAt(...lines)) };
      await createRunner({ url: site[server].url, token: site[server].token, tenant, handlers }).runOnce();
      expect((await site.today.api.jobs.get.query({ tenant, job_id: id })).status).toBe("succeeded");
    },
    /** The status of each finding by its line, which both servers and the promised table must agree on. */
    statuses: async () => {
      const lists = [
        (await site.released.api.findings.list.query(target)).items,
        (await site.today.api.findings.list.query(target)).items,
        await site.database.sql`select line_number, status from werkbank.findings where tenant = ${tenant}`,
      ].map((list) => list.map(({ line_number, status }) => `${line_number} ${status}`).sort());
      expect(lists).toEqual([lists[0], lists[0], lists[0]]);
      return lists[0];
    },
    triage: async (server: Name, line: number, status: string) => {
      const { findings } = site[server].api;
      const { fingerprint } = (await findings.list.query(target)).items.find((it) => it.line_number === line);
      await findings.triage.mutate({ ...target, fingerprint, status, note: `by ${server}` });
      return fingerprint;
    },
  };
}

describe.each(mixes)("findings that a $runner runner first sent to a $server server", (first) => {
  test("get no twins and keep their triage, whichever versions scan next", async () => {
    const { scan, statuses, triage } = await begin();
    await scan(first, 10, 20, 30);
    await triage("released", 10, "accepted_risk");
    await triage("today", 20, "false_positive");
    for (const next of [...mixes, ...mixes.toReversed()]) {
      await scan(next, 10, 20, 30);
      expect(await statuses(), JSON.stringify(next)).toEqual(["10 accepted_risk", "20 false_positive", "30 open"]);
    }
  });

  test.each(mixes)("are fixed and reopened by a $runner runner on a $server server", async (next) => {
    const { scan, statuses } = await begin();
    await scan(first, 10, 20);
    await scan(next, 10);
    expect(await statuses()).toEqual(["10 open", "20 fixed"]);
    await scan(next, 10, 20);
    expect(await statuses()).toEqual(["10 open", "20 open"]);
  });
});

const newest = mixes[3];

test("a released server's triage follows its flaw, outlasts a fix, and is in the history", async () => {
  const { tenant, scan, statuses, triage } = await begin();
  await scan(newest, 10);
  const fingerprint = await triage("released", 10, "accepted_risk");
  await scan(newest, 14);
  expect(await statuses()).toEqual(["14 accepted_risk"]);
  await scan(newest);
  expect(await statuses()).toEqual(["14 fixed"]);
  await scan(newest, 14);
  expect(await statuses()).toEqual(["14 accepted_risk"]);
  const { items } = await site.today.api.findings.history.query({ tenant, target_id: "shop", fingerprint });
  expect(items.map(({ change }) => change)).toEqual(["reopened", "fixed", "triaged", "found"]);
});

describe("a preview", () => {
  const resultWith = (...lines: number[]) => ({
    ...site.versions.released.parseReport(reportAt(...lines)),
    status: "succeeded",
    sbom: [{ name: "only-on-the-branch" }],
  });

  test.each([
    ["adds a flaw", [10, 20]],
    ["fixes a flaw", []],
  ])("that %s changes nothing when a released server completes it", async (_, lines) => {
    const { tenant, scan, statuses, enqueue, lease } = await begin();
    await scan(newest, 10);
    const { id } = await enqueue({ preview: true });
    expect(await lease("released")).toBeNull();
    const completion = { ...(await lease("today")), result: resultWith(...lines) };
    expect(await site.released.api.jobs.complete.mutate(completion)).toEqual({ recorded: true });

    expect(await statuses()).toEqual(["10 open"]);
    expect((await site.today.api.sbom.list.query({ tenant })).items).toEqual([]);
    const added = await site.today.api.findings.list.query({ tenant, job_id: id, is_new: true });
    expect(added.items.map(({ line_number }) => line_number)).toEqual(lines.filter((line) => line !== 10));
  });

  test("that a released server retries is still a preview", async () => {
    const { tenant, scan, statuses, enqueue, lease } = await begin();
    await scan(newest, 10);
    const { id } = await enqueue({ preview: true, revision: "abc123" });
    await site.released.api.jobs.cancel.mutate({ tenant, job_id: id });
    const copy = await site.released.api.jobs.retry.mutate({ tenant, job_id: id });

    const { job } = await site.today.api.jobs.get.query({ tenant, job_id: copy.id });
    expect(job).toMatchObject({ preview: true, revision: "abc123" });
    expect(await lease("released")).toBeNull();
    await site.today.api.jobs.complete.mutate({ ...(await lease("today")), result: resultWith() });
    expect(await statuses()).toEqual(["10 open"]);
  });
});
