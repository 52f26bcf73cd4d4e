import { once } from "node:events";
import { chmodSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createClient } from "../../src/client/index.js";
import { jobFile, tempFolder, stopAfterTest } from "../cli/files.js";
import { type ProcessOptions, runCli, spawnCli } from "../support/cli.js";
import { createDatabase } from "../support/database.js";

async function startDev(options: ProcessOptions) {
  const dev = spawnCli(["dev", "--port", "0"], options);
  stopAfterTest(dev);
  await dev.waitFor(/Ctrl-C stops it/);
  const [, url, token] = /(http:\S+)\/#token=(\S+)/.exec(dev.stdout())!;
  return { ...dev, url: url!, token: token!, admin: createClient({ url: url!, token: token! }) };
}

test.each([
  ["Postgres", {}],
  ["PGlite", { WERKBANK_PG_BIN: "none" }],
])("dev on %s keeps its data and its tokens when it is killed", { timeout: 120_000 }, async (name, settings) => {
  const [cwd, TMPDIR] = [tempFolder(), tempFolder()];
  chmodSync(cwd, 0o755);
  const env = { ...settings, TMPDIR };
  const first = await startDev({ cwd, env });
  expect(first.stdout()).toContain(`${name}, in ${join(cwd, ".werkbank")}`);
  expect(statSync(join(cwd, ".werkbank/dev.json")).mode & 0o777).toBe(0o600);
  await first.admin.jobs.enqueue.mutate({ tenant: "dev", id: "kept", type: "dast", target_id: "shop" });
  await first.stop("SIGKILL");
  expect((await runCli(["jobs", "list"], { cwd, env })).stderr).toContain("start `werkbank dev`");

  // What holds the data is used again, whatever is installed by now.
  // And what the environment asks of another database's TLS does not concern it.
  const otherTls = name === "Postgres" && { PGSSLMODE: "verify-full", PGSSLROOTCERT: join(cwd, "other.crt") };
  const second = await startDev({ cwd, env: { TMPDIR, ...otherTls } });
  expect(second.token).toBe(first.token);
  expect((await runCli(["jobs", "list"], { cwd, env })).stdout).toMatch(/^kept +dast +shop +queued/m);
  expect(await second.stop("SIGINT")).toMatchObject({ code: 0, stderr: "" });
  expect(existsSync(join(cwd, ".werkbank/postgres/postmaster.pid"))).toBe(false);
});

test("dev works in a folder that no other user can enter, and doctor finds its database", async () => {
  const cwd = tempFolder();
  const dev = await startDev({ cwd });
  const dataDir = /Postgres, in (.*)/.exec(dev.stdout())![1]!;
  expect((await runCli(["doctor"], { cwd })).stdout).toMatch(/^ok +migrations/m);
  expect(await runCli(["migrate"], { cwd })).toMatchObject({ code: 0, stderr: expect.not.stringContaining("Applied") });
  await dev.stop();
  expect(readdirSync(dataDir)).toContain("PG_VERSION");
  rmSync(dataDir, { recursive: true });
});

test("commands in dev's folder need no settings, and its tokens go nowhere else", async () => {
  const cwd = tempFolder();
  const database = await createDatabase({ migrated: false });
  onTestFinished(() => database.drop());
  const dev = await startDev({ cwd, env: { DATABASE_URL: database.url } });
  expect(await runCli(["dev", "--port", "0"], { cwd })).toMatchObject({
    code: 1,
    stderr: `error: werkbank dev already runs in this folder, on ${dev.url}\n`,
  });

  writeFileSync(join(cwd, "runner.toml"), 'executor = "shell"\n[profiles.x-echo]\ncommand = ["echo", "hello"]\n');
  const runner = spawnCli(["run", "--config", "runner.toml"], { cwd });
  stopAfterTest(runner);
  const file = jobFile({ type: "x-echo", target_id: "app", executor: "shell" });
  const submitted = await runCli(["submit", file, "--wait"], { cwd });
  expect(submitted).toMatchObject({ code: 0, stderr: expect.stringContaining("| hello\n") });
  expect((await runner.stop()).code).toBe(0);
  expect(await database.sql`select tenant from werkbank.job_status`).toEqual([{ tenant: "dev" }]);

  const received: unknown[] = [];
  const other = createServer((request, response) => response.end(String(received.push(request.headers.authorization))));
  await once(other.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void other.close());
  const WERKBANK_URL = `http://127.0.0.1:${(other.address() as AddressInfo).port}`;
  expect(await runCli(["status"], { cwd, env: { WERKBANK_URL } })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("WERKBANK_TOKEN is not set"),
  });
  expect((await runCli(["run", "--config", "runner.toml", "--url", WERKBANK_URL], { cwd })).code).toBe(2);
  expect(received).toEqual([]);
});
