import { trace } from "@opentelemetry/api";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { expect, onTestFinished, test } from "vitest";
import { createClient } from "../../src/client/index.js";
import { createRunner } from "../../src/runner/index.js";
import { jobFile } from "../cli/files.js";
import { newTenant, useSite } from "../released/site.js";
import { spawnCli } from "../support/cli.js";

const site = useSite();
const job = { type: "x-test", target_id: "t" } as const;

test("a client with a tracing SDK enqueues through a released server", async () => {
  trace.setGlobalTracerProvider(new NodeTracerProvider());
  onTestFinished(() => trace.disable());
  const tenant = await newTenant(site.released);
  const { jobs } = createClient({ url: site.released.url, token: site.released.token });
  await jobs.enqueue.mutate({ ...job, tenant });
  await jobs.enqueueMany.mutate({ tenant, jobs: [job] });
  expect((await jobs.list.query({ tenant })).items).toHaveLength(2);
});

test("submit --wait and the schedule commands work against a released server", async () => {
  const { url, token } = site.released;
  const tenant = await newTenant(site.released);
  const start = (...args: string[]) =>
    spawnCli(args, { env: { WERKBANK_URL: url, WERKBANK_TOKEN: token, WERKBANK_TENANT: tenant } });
  const waiting = start("submit", jobFile(job), "--wait");
  await waiting.waitFor(/queued/);
  await createRunner({ url, token, tenant, handlers: { "x-test": () => {} } }).runOnce();
  expect(await waiting.exited).toMatchObject({ code: 0 });

  const put = await start("schedules", "put", "yearly", jobFile(job), "--cron", "@yearly").exited;
  expect(put.stderr).toMatch(/It next runs at \d{4}-01-01T00:00:00Z\.\n$/);
  expect((await start("schedules", "list").exited).stdout).toMatch(/yearly .* x-test /);
});
