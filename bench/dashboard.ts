// Times each view of the dashboard over a large queue. Usage: npm run bench:dashboard [-- JOBS]
import { cpus } from "node:os";
import type { Client } from "../src/client/index.js";
import type { JobInput, Result } from "../src/contract/index.js";
import { startCluster } from "../src/dev/cluster.js";
import { launchChromium } from "../test/browser/chromium.js";
import { type Site, startSite } from "../test/browser/site.js";

const jobCount = Number(process.argv[2] ?? 1_000_000);
const batchSize = 5000;
const batches = Math.ceil(jobCount / batchSize);
const scans = 100;
const rounds = 5;
const tenants = ["acme", "globex"];

const range = (length: number) => Array.from({ length }, (_, index) => index);

async function drain(admin: Client, tenant: string, max: number, resultOf: (index: number) => Result) {
  const leases = await admin.jobs.leaseMany.mutate({
    tenant,
    runner_id: "rig",
    executor: "docker",
    max,
    lease_ttl_secs: 600,
  });
  const items = leases.map(({ job, lease_token }, index) => ({ job_id: job.id, lease_token, result: resultOf(index) }));
  const replies = await admin.jobs.completeMany.mutate({ tenant, items });
  if (replies.filter((reply) => "recorded" in reply && reply.recorded).length !== max)
    throw new Error("a job was lost");
}

/** 1,000 findings and 1,000 packages. Only the oldest scan has anything critical. */
function scanResult(scan: number): Result {
  const severities = ["high", "medium", "low", "info"] as const;
  const findings = range(1000).map((index) => ({
    fingerprint: `${scan}-${index}`,
    scanner: "semgrep",
    title: `Finding ${index} of scan ${scan}`,
    severity: scan === 0 && index < 10 ? ("critical" as const) : severities[index % 4]!,
    description: "Untrusted input reaches a sensitive call. ".repeat(10),
    file_path: `src/module-${index}.ts`,
  }));
  const sbom = range(1000).map((index) => ({ name: `package-${index}`, version: `1.${scan}` }));
  return { status: "succeeded", findings, sbom };
}

/** The last tenth of the jobs stays queued. One in a hundred of the others fails. */
async function load(admin: Client) {
  for (const scan of range(scans)) {
    const tenant = tenants[scan % 2]!;
    await admin.jobs.enqueue.mutate({ tenant, id: `scan-${scan}`, type: "pentest", target_id: `target-${scan}` });
    await drain(admin, tenant, 1, () => scanResult(scan));
  }
  for (const batch of range(batches)) {
    const tenant = tenants[batch % 2]!;
    const jobs = range(batchSize).map((index): JobInput => ({
      id: `job-${batch}-${index}`,
      type: "dast",
      target_id: `target-${index % 1000}`,
    }));
    await admin.jobs.enqueueMany.mutate({ tenant, jobs });
    if (batch >= batches * 0.9) continue;
    await drain(admin, tenant, batchSize, (index) => ({ status: index % 100 === 0 ? "failed" : "succeeded" }));
  }
}

/** Does at once what autovacuum soon would. That never analyses a table of 50 rows or fewer, such as the tenants. */
async function analyseLargeTables({ sql }: Site) {
  const tables = await sql<{ name: string }[]>`select tablename as name from pg_tables where schemaname = 'werkbank'`;
  for (const { name } of tables) {
    const rows = await sql`select from werkbank.${sql(name)} limit 51`;
    if (rows.length > 50) await sql`analyze werkbank.${sql(name)}`;
  }
}

const routes = [
  "/",
  "/?tenant=acme",
  "/jobs",
  "/jobs?tenant=acme",
  "/jobs?status=queued",
  "/jobs?status=succeeded",
  "/jobs?status=failed,expired",
  "/jobs?status=running",
  "/jobs?status=cancelled",
  "/jobs?target_id=target-7",
  "/jobs?target_id=absent",
  "/jobs?target_id=target-7&status=failed",
  "/jobs?type=pentest",
  "/jobs?executor=k8s",
  "/jobs?runner_id=rig",
  "/jobs?runner_id=absent",
  "/jobs?runner_id=rig&type=pentest",
  "/jobs?runner_id=rig&executor=k8s",
  "/jobs?status=running,succeeded",
  "/jobs?status=succeeded&type=pentest",
  "/jobs?status=queued,failed&type=pentest",
  "/jobs?finished_after=2020-01-01T00:00:00Z",
  "/jobs?finished_before=2020-01-01T00:00:00Z",
  "/jobs/acme/scan-0",
  `/jobs/${tenants[(batches - 1) % 2]}/job-${batches - 1}-0`,
  "/targets",
  "/findings",
  "/findings?order=newest",
  "/findings?search=module-777",
  "/findings?search=absent",
  "/findings?package=absent",
  "/findings?status=open",
  "/findings?severity=critical",
  "/findings?status=accepted_risk",
  "/findings?target_id=target-7",
  "/findings?scanner=absent",
  "/findings?scope=absent",
  "/findings/acme/target-0/finding/0-0",
  "/sbom",
  "/sbom?name=kage-77",
  "/sbom?name=absent",
  "/runners",
  "/schedules",
  "/activity",
  "/activity?topic=triage",
];

/** Resolves, in the page, to the time since the load began, at the first frame in which nothing is loading or being counted. */
const whenDrawn = `new Promise(function check(resolve) {
  const isCounting = [...document.querySelectorAll(".figure, .list-head strong")].some((it) => it.textContent.endsWith("…"));
  if (document.querySelector(".shell h1") && !document.querySelector(".loading") && !isCounting) resolve(performance.now());
  else requestAnimationFrame(() => check(resolve));
})`;

const cluster = await startCluster();
process.env.TEST_DATABASE_URL = cluster.url;
const browser = await launchChromium();
const site = await startSite();
try {
  await load(site.admin);
  await analyseLargeTables(site);
  console.log(`${batches * batchSize} jobs, ${scans * 1000} findings and as many packages, on ${cpus().length} cores`);
  const page = await browser.newPage();
  await page.goto(`${site.url}/#token=${site.adminToken}`);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  for (const route of routes) {
    const times: number[] = [];
    for (const _ of range(rounds)) {
      // A full page load each time, so that nothing comes from the dashboard's cache.
      await page.goto("about:blank");
      await page.goto(`${site.url}/#${route}`);
      times.push(await page.evaluate<number>(whenDrawn));
      const alerts = await page.getByRole("alert").allTextContents();
      if (alerts.length > 0) throw new Error(`${route}: ${alerts.join()}`);
    }
    console.log(
      `${times
        .toSorted((a, b) => a - b)
        [rounds >> 1]!.toFixed(0)
        .padStart(6)} ms  ${route}`,
    );
  }
  await page.goto(`${site.url}/#/findings`);
  const started = performance.now();
  const saved = page.waitForEvent("download", { timeout: 600_000 });
  await page.getByRole("button", { name: "Export SARIF" }).click();
  await (await saved).path();
  console.log(`${(performance.now() - started).toFixed(0).padStart(6)} ms  every finding, exported as SARIF`);
} finally {
  await browser.close();
  await site.close();
  await cluster.remove();
}
