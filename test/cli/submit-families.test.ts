import { expect, test } from "vitest";
import { jobFile } from "./files.js";
import { useServer } from "./remote.js";

const { cli, json, take } = useServer();

const high = { fingerprint: "f", scanner: "s", title: "Open admin page", severity: "high" } as const;

/** Submits a parent, plays it, and gives the command's exit to come. */
async function submit(name: string, ...flags: string[]) {
  const type = `x-${name}` as const;
  const exit = cli("submit", jobFile({ id: name, type, target_id: name, may_spawn: [type] }), ...flags);
  await (await take(type)).finish({ spawn: ["a", "b"].map((scope) => ({ type, target_id: name, scope })) });
  return { exit, next: () => take(type) };
}

test("the gate waits for the spawned jobs, and judges what they found", async () => {
  const { exit, next } = await submit("gated", "--fail-on", "high", "--json");
  await (await next()).finish({ scanned: ["s"] });
  const flawed = await next();
  await flawed.finish({ scanned: ["s"], findings: [high] });
  const { code, stdout, stderr } = await exit;
  expect([code, stderr]).toEqual([1, expect.stringContaining("1 open finding of severity high")]);
  expect(JSON.parse(stdout).map(({ spawned_by }) => spawned_by)).toEqual([null, "gated", "gated"]);
  expect(/The job's page: .*/.exec(stderr)?.[0]).toContain(flawed.held.job_id);
});

test("the gate judges what an earlier attempt of a spawned job found", async () => {
  const { exit, next } = await submit("twice", "--fail-on", "high");
  await (await next()).finish({ scanned: ["s"] });
  await (await next()).finish({ status: "failed", retry: true, retry_after_secs: 0, findings: [high] });
  await (await next()).finish();
  expect(await exit).toMatchObject({ code: 1, stderr: expect.stringContaining("1 open finding of severity high") });
});

test("--wait fails with a spawned job, unless a retry has made up for it", async () => {
  const failing = await submit("failing", "--wait");
  await (await failing.next()).finish();
  const bad = await failing.next();
  await bad.finish({ status: "failed" });
  expect(await failing.exit).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`${bad.held.job_id} ended as failed`),
  });

  const repaired = await submit("repaired", "--wait");
  const first = await repaired.next();
  await first.finish({ status: "failed" });
  await cli("jobs", "retry", first.held.job_id);
  await (await repaired.next()).finish();
  await (await repaired.next()).finish();
  expect(await repaired.exit).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("2 of 2 spawned jobs succeeded"),
  });
});

test("a family can be listed and cancelled", async () => {
  const { exit } = await submit("doomed", "--wait");
  expect(await cli("jobs", "cancel", "doomed")).toMatchObject({ code: 0 });
  expect(await exit).toMatchObject({ code: 1 });
  const listed = await json("jobs", "list", "--spawned-by", "doomed", "--order", "finished");
  expect(listed.map(({ status }) => status)).toEqual(["cancelled", "cancelled"]);
});

test("--wait fails if the job succeeded, but a cancel kept it from spawning", async () => {
  const exit = cli("submit", jobFile({ id: "late", type: "x-late", target_id: "t", may_spawn: ["dast"] }), "--wait");
  const parent = await take("x-late");
  await cli("jobs", "cancel", "late");
  await parent.finish({ spawn: [{ type: "dast", target_id: "t" }] });
  expect(await exit).toMatchObject({ code: 1, stderr: expect.stringContaining("ended as cancelled") });
});
