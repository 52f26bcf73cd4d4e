import { describe, expect, test } from "vitest";
import { createFileClient } from "../../src/client/blobs/index.js";
import { enqueue, finding, runJob } from "./data.js";
import { button, download, link, notice, region, rowNames, rows, textOf, useDashboard } from "./harness.js";

const dashboard = useDashboard();

describe("jobs", () => {
  test("filters and pages are part of the address, so Back and reload keep them", async () => {
    const ids = Array.from({ length: 120 }, (_, index) => `bulk-${String(index).padStart(3, "0")}`);
    const jobs = ids.map((id) => ({ id, type: "x-bulk" as const, target_id: "fleet", executor: "k8s" as const }));
    await dashboard.admin.jobs.enqueueMany.mutate({ tenant: "globex", jobs });
    await dashboard.admin.jobs.cancel.mutate({ tenant: "globex", job_id: "bulk-007" });
    await enqueue(dashboard.admin, { tenant: "globex", id: "other" });
    const newest = ids.toReversed();

    const page = await dashboard.open("/jobs?tenant=globex");
    await page.getByRole("combobox", { name: "Target" }).fill("fleet");
    await page.keyboard.press("Enter");
    await expect.poll(() => rowNames(page)).toEqual(newest.slice(0, 50));
    await button(page, "Next").click();
    await expect.poll(() => rowNames(page)).toEqual(newest.slice(50, 100));
    await button(page, "Next").click();
    await expect.poll(() => rowNames(page)).toEqual(newest.slice(100));
    await button(page, "Previous").click();
    await page.reload();
    await expect.poll(() => rowNames(page)).toEqual(newest.slice(50, 100));
    await button(page, "Cancelled").click();
    await expect.poll(() => rowNames(page)).toEqual(["bulk-007"]);
    await page.goBack();
    await expect.poll(() => rowNames(page)).toEqual(newest.slice(50, 100));
    await link(page, "Clear filters").click();
    await button(page, "More filters").click();
    await page.getByLabel("Executor").selectOption("docker");
    await expect.poll(() => rowNames(page)).toEqual(["other"]);
    await page.getByLabel("Job id").fill("bulk-042");
    await page.keyboard.press("Enter");
    await expect.poll(() => page.title()).toBe("bulk-042 · Werkbank");
  });

  test("a job's page follows it from its wait through two attempts to its findings", async () => {
    const { admin } = dashboard;
    const job = await enqueue(admin, { id: "followed", labels: ["arch=riscv"], retry_delay_secs: 0 });
    const page = await dashboard.open("/jobs/acme/followed");
    const text = (name: string) => expect.poll(() => region(page, name).innerText());
    await text("State").toMatch(/Why it waits: No .*runner/);

    const first = await job.lease("rig-a");
    await first.log("first try\n");
    const files = createFileClient({ url: dashboard.site.url, token: dashboard.site.adminToken });
    const keep = (held: typeof first.held, text: string) =>
      files.keep(held, "out/report.txt", async function* () {
        yield Buffer.from(text);
      });
    await keep(first.held, "of the first");
    await first.complete({ status: "failed", error: "out of memory" });
    const second = await job.lease("rig-b");
    await second.log("\u001B[32mone\u001B[0m\n");
    await admin.jobs.heartbeat.mutate({ ...second.held, progress: { percent: 40, message: "crawling" } });
    await text("State").toMatch(/Running\s+40%\s+crawling/);
    await expect.poll(() => page.locator(".log").textContent()).toBe("one\n");

    await second.log("two\n");
    await keep(second.held, "of the second");
    await second.complete({ findings: [finding("Open port")] });
    await expect.poll(() => page.locator(".log").textContent()).toBe("one\ntwo\n");
    await expect.poll(() => rowNames(page)).toEqual(["Open port"]);
    await text("Attempts").toMatch(/rig-a reported a failure.*out of memory.*rig-b finished it/s);
    await text("Artifacts").toContain("attempt 2");
    await page.getByRole("combobox", { name: "Attempt" }).selectOption("1");
    await expect.poll(() => page.locator(".log").textContent()).toBe("first try\n");
    await text("Artifacts").toContain("attempt 1");
    expect(await download(page, "Download out/report.txt")).toEqual({ name: "report.txt", text: "of the first" });
  });

  test("a job's page asks for nothing while its watch is quiet, keeps none when hidden, and then catches up", async () => {
    const attempt = await (await enqueue(dashboard.admin, { id: "watched" })).lease();
    await attempt.log("one\n");
    const page = await dashboard.open("/jobs/acme/watched");
    const log = () => expect.poll(() => page.locator(".log").textContent());
    await log().toBe("one\n");
    const asked: string[] = [];
    page.on("request", (request) => asked.push(...(/jobs\.(get|logs|watch)/.exec(request.url()) ?? []).slice(1)));
    await attempt.log("two\n");
    await log().toBe("one\ntwo\n");
    expect(asked).toEqual([]);

    const become = (state: string) =>
      page.evaluate(`Object.defineProperty(document, "visibilityState", { value: "${state}", configurable: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true }))`);
    const closed = page.waitForEvent("requestfailed", (request) => request.url().includes("jobs.watch"));
    await become("hidden");
    await closed;
    await attempt.log("three\n");
    await attempt.complete({});
    await become("visible");
    await log().toBe("one\ntwo\nthree\n");
    await textOf(page, "State").toContain("Succeeded");
  });

  test("a long log shows its end, and downloads whole", async () => {
    const attempt = await (await enqueue(dashboard.admin, { id: "chatty" })).lease();
    const chunks = ["a", "b", "c"].map((letter) => `${letter.repeat(99)}\n`.repeat(1000));
    for (const chunk of chunks) await attempt.log(chunk);
    const page = await dashboard.open("/jobs/acme/chatty");
    await page.getByText("Only the end of this log is shown").waitFor();
    expect(await page.locator(".log").textContent()).toBe(chunks[1]! + chunks[2]!);
    expect(await download(page, "Download log")).toEqual({ name: "attempt-1.log", text: chunks.join("") });
  });

  test("cancel asks first, and a job and its retry link to each other", async () => {
    await enqueue(dashboard.admin, { id: "unwanted" });
    const status = async () => (await dashboard.admin.jobs.get.query({ tenant: "acme", job_id: "unwanted" })).status;
    const page = await dashboard.open("/jobs/acme/unwanted");
    await button(page, "Cancel job").click();
    await button(page, "Keep it").click();
    expect(await status()).toBe("queued");
    await button(page, "Cancel job").click();
    await page.getByRole("dialog").getByRole("button", { name: "Cancel job" }).click();
    await expect.poll(status).toBe("cancelled");
    await button(page, "Retry as a new job").click();
    await textOf(page, "State").toMatch(/Retry of unwanted/);
    const retry = await page.getByRole("heading", { level: 1 }).innerText();
    await link(page, "unwanted").click();
    await textOf(page, "State").toContain(`Retried as ${retry}`);
  });

  test("a reader who scrolls up in a long live log keeps their lines, and an outage ends its claim to be live", async () => {
    const attempt = await (await enqueue(dashboard.admin, { id: "streaming" })).lease();
    const lines = (from: number) =>
      Array.from({ length: 1000 }, (_, n) => `${`line ${from + n}`.padEnd(69, ".")}\n`).join("");
    for (const from of [0, 1000, 2000]) await attempt.log(lines(from));
    const page = await dashboard.open("/jobs/acme/streaming");
    await page.getByText("Only the end of this log is shown").waitFor();
    const log = `document.querySelector(".log")`;
    await page.evaluate(`new Promise((onscroll) => Object.assign(${log}, { onscroll, scrollTop: 5000 }))`);
    const view = () => page.evaluate(`[${log}.scrollTop, ${log}.textContent.slice(0, 100)]`);
    const before = await view();
    await attempt.log(lines(3000));
    await button(page, "Show new lines").waitFor();
    expect(await view()).toEqual(before);
    await button(page, "Show new lines").click();
    await expect.poll(() => page.locator(".log").textContent()).toContain("line 3999");
    await page.getByText("Live", { exact: true }).waitFor();
    await page.route(/trpc/, (route) => route.abort());
    await notice(page).toContain("not answering");
    expect(await page.getByText("Live", { exact: true }).count()).toBe(0);
  });

  test("a job shows its chain, its warnings and its artifacts, and a step is retried with its needs", async () => {
    const { admin, site } = dashboard;
    const shared = { type: "x-rig" as const, target_id: "plc", labels: ["chain"] };
    const jobs = [
      // On the same target it would be a clean-up, and a plain retry would take the whole chain.
      { ...shared, id: "c-off", step: "power-off", target_id: "rack", after: ["scan"] },
      { ...shared, id: "c-flash", step: "flash" },
      { ...shared, id: "c-scan", step: "scan", needs: ["flash"] },
    ];
    await admin.jobs.enqueueMany.mutate({ tenant: "acme", jobs });
    const request = {
      tenant: "acme",
      runner_id: "rig-c",
      executor: "docker" as const,
      labels: ["chain"],
      types: [shared.type],
    };
    const lease = await admin.jobs.lease.mutate({ ...request, wait_secs: 20, lease_ttl_secs: 600 });
    const held = { tenant: "acme", job_id: "c-flash", lease_token: lease!.lease_token };
    await createFileClient({ url: site.url, token: site.adminToken }).keep(held, "out/flash.txt", async function* () {
      yield Buffer.from("sector 7 is bad");
    });
    await admin.jobs.complete.mutate({
      ...held,
      result: { status: "failed", warnings: ["The supply voltage is low"] },
    });

    const page = await dashboard.open("/jobs/acme/c-flash");
    await textOf(page, "Chain").toMatch(
      /flash\s+Failed\s+scan\s+Cancelled\s+needs flash\s+power-off\s+Queued\s+after scan/,
    );
    await textOf(page, "Warnings").toContain("The supply voltage is low");
    expect(await download(page, "Download out/flash.txt")).toEqual({ name: "flash.txt", text: "sector 7 is bad" });
    await link(page, "scan").click();
    await page.getByRole("heading", { name: "c-scan" }).waitFor();
    await button(page, "Retry as a new job").click();
    await notice(page).toMatch(/Could not retry: .*c-flash/);
    await button(page, "Retry with its needs").click();
    await textOf(page, "State").toContain("Retry of c-scan");
    await notice(page).toContain("with its chain, as 2 new jobs");
  });

  test("a parent shows its family, a child its parent and checkpoint, and a join what it waits for", async () => {
    const { admin } = dashboard;
    const tenant = await dashboard.newTenant("family");
    const job = { tenant, type: "x-check", target_id: "plc" } as const;
    const rate = { key: "plc", limit: 9, per_secs: 60 };
    await admin.jobs.enqueueMany.mutate({
      jobs: [
        { ...job, id: "parent", may_spawn: ["x-check"], rate },
        { ...job, id: "join", needs: ["parent"] },
      ],
    });
    const lease = async () => {
      const granted = await admin.jobs.lease.mutate({ tenant, runner_id: "rig", executor: "docker", wait_secs: 20 });
      return { tenant, job_id: granted!.job.id, lease_token: granted!.lease_token };
    };
    const spawn = ["ftp", "ssh"].map((scope) => ({ type: job.type, target_id: "plc", scope }));
    await admin.jobs.complete.mutate({ ...(await lease()), result: { status: "succeeded", spawn } });
    await admin.jobs.complete.mutate({ ...(await lease()), result: { status: "failed", error: "refused" } });
    const child = await lease();
    await admin.jobs.checkpoint.mutate({ ...child, state: { port: 22 } });

    const page = await dashboard.open("/jobs/family/join");
    await textOf(page, "State").toContain("with all that was spawned");
    await textOf(page, "Chain").toMatch(/parent\s+Spawned jobs running/);
    await link(page, "parent").click();
    await textOf(page, "Spawned 2 jobs").toMatch(/ftp\s+Failed\s+refused\s+ssh\s+Leased/);
    await button(page, "Cancel job").waitFor();
    await link(page, "See as a list").click();
    await page.getByRole("row", { name: "ssh, spawned by parent" }).getByRole("link").click();
    await textOf(page, "State").toMatch(/It has a checkpoint.*Spawned by parent/s);
    await textOf(page, "Details").toContain("At most 9 starts in 1 min for plc");
    await link(page, "parent").click();
    await admin.jobs.complete.mutate({ ...child, result: { status: "succeeded" } });
    await textOf(page, "State").toContain("Spawned jobs failed");
  });

  test("a gate's link shows its verdict and what blocked it, and an import offers no retry", async () => {
    const { admin } = dashboard;
    const ofTarget = { tenant: "acme", target_id: "gated" };
    const scan = (findings: ReturnType<typeof finding>[], preview: boolean) =>
      admin.findings.import.mutate({
        ...ofTarget,
        preview,
        result: { status: "succeeded", scanned: ["semgrep"], findings },
      });
    await scan([finding("Known")], false);
    const { id } = await scan([finding("Known"), finding("Injection"), finding("Typo", { severity: "low" })], true);
    const page = await dashboard.open(`/jobs/acme/${id}?fail_on=high`);
    await textOf(page, "Gate").toMatch(/fails the gate at high\s+1 new finding of severity high or above$/);
    await rows(page).toEqual(["Injection"]);
    expect(await button(page, "Retry as a new job").count()).toBe(0);
    await page.go(`/jobs/acme/${id}?fail_on=critical`);
    await textOf(page, "Gate").toContain("passes the gate at critical");
    await page.go(`/jobs/acme/${id}`);
    await textOf(page, "Gate").toContain("fails a gate at high");
    await rows(page).toEqual(["Injection", "Typo"]);
  });

  test("a job still fails its gate after a later scan has rated its finding lower", async () => {
    const job = { target_id: "rerated" };
    await runJob(dashboard.admin, { ...job, id: "rated-high" }, { findings: [finding("Injection")] });
    await runJob(
      dashboard.admin,
      { ...job, id: "rated-low" },
      { findings: [finding("Injection", { severity: "low" })] },
    );
    const page = await dashboard.open("/jobs/acme/rated-high?fail_on=high");
    await rows(page).toEqual(["Injection"]);
    await textOf(page, "Gate").toMatch(/fails the gate at high\s+1 open finding/);
  });

  test("jobs are filtered by their runner, and by when they ended in the reader's zone", async () => {
    for (const id of ["on-x", "on-y"]) {
      await (await (await enqueue(dashboard.admin, { tenant: "initech", id })).lease(`Rig-${id}`)).complete({});
    }
    await (await enqueue(dashboard.admin, { tenant: "initech", id: "still-on-x" })).lease("Rig-on-x");
    const page = await dashboard.open("/jobs?tenant=initech", { timezoneId: "Asia/Tokyo" });
    await page.getByRole("combobox", { name: "Runner" }).fill("rig-on-x");
    await rows(page).toEqual(["still-on-x", "on-x"]);
    await button(page, "More filters").click();
    await page.getByLabel("Ended before").fill("2020-01-01T09:00");
    await page.getByText("No job matches these filters").waitFor();
    expect(decodeURIComponent(page.url())).toContain("finished_before=2020-01-01T00:00:00.000Z");
  });
});
