import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startProxy } from "../support/proxy.js";
import { sarif, sh, useQueue, write } from "../runner/stock/harness.js";

const queue = useQueue();

test("a renewed WERKBANK_TOKEN_FILE serves for leases and for artifacts", async () => {
  const { admin, issueToken } = queue.server();
  const command = sh(
    'echo up; until [ -e "$WERKBANK_PARAM_GO" ]; do sleep 0.05; done; printf %s "$WERKBANK_PARAM_REPORT" > out/a',
  );
  const runner = queue.configure({ profiles: { pentest: { command, reports: ["out/a"] } } });
  const old = await admin.tokens.create.mutate({ role: "runner", tenants: ["acme"] });
  const file = write(join(runner.dir, "token"), old.token);
  queue.spawn(runner.configPath, { WERKBANK_TOKEN: undefined, WERKBANK_TOKEN_FILE: file });
  const params = { go: join(runner.dir, "go"), report: sarif([]) };
  const job = await runner.submit({ params });
  await job.logged(/up/);
  write(file, await issueToken("runner", ["acme"]));
  await admin.tokens.revoke.mutate({ id: old.id });
  write(params.go, "");
  expect([(await job.ended()).status, await job.artifacts()]).toEqual(["succeeded", { "out/a": params.report }]);
  expect((await runner.run({ params })).status).toBe("succeeded");
});

test("SIGTERM with a result that cannot be delivered names the job and exits with 1", async () => {
  const proxy = await startProxy(queue.server().url);
  onTestFinished(() => proxy.close());
  const command = sh('echo up; until [ -e "$WERKBANK_PARAM_GO" ]; do sleep 0.05; done');
  const runner = queue.configure({ profiles: { pentest: { command } } });
  const running = queue.spawn(runner.configPath, { WERKBANK_URL: proxy.url });
  const job = await runner.submit({ params: { go: join(runner.dir, "go") } });
  await job.logged(/up/);
  proxy.refuse();
  write(join(runner.dir, "go"), "");
  await running.waitFor(/job succeeded/);
  const { code, stderr } = await running.stop();
  expect([code, stderr.trimEnd().split("\n").at(-1)]).toEqual([1, expect.stringContaining(job.id)]);
});
