import { readdirSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { buildProgram } from "../../src/cli/program.js";
import { parseReport } from "../../src/reports/index.js";
import { runCli, spawnCli } from "../support/cli.js";
import { jobFile, tempFile } from "./files.js";

const job = { type: "dast", target_id: "shop" };

test("every command has an example in its help and is in docs/cli.md", async () => {
  const { stdout, code } = await runCli(["--help"]);
  const names = [...stdout.matchAll(/^ {2}([a-z]+) {2,}/gm)].map(([, name]) => name!);
  const manual = readFileSync("docs/cli.md", "utf8");
  expect(code).toBe(0);
  expect(names).toEqual(expect.arrayContaining(["dev", "jobs", "targets", "schema"]));
  for (const name of names) {
    const command = (await buildProgram([name])).commands.find((each) => each.name() === name)!;
    for (const each of [command, ...command.commands]) {
      let help = "";
      each.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
      const path = each === command ? name : `${name} ${each.name()}`;
      expect(help).toMatch(new RegExp(`Example:\\n.*werkbank ${path}`));
      expect(manual).toContain(`\`${path}`);
      for (const { long } of each.options) expect(manual).toContain(long);
    }
  }
});

test("every setting that the command line or a server reads is in docs/cli.md", () => {
  const files = ["src/cli", "src/server", "src/server/files", "src/dev"].flatMap((folder) =>
    readdirSync(folder, { recursive: true, encoding: "utf8" }).map((file) => `${folder}/${file}`),
  );
  const source = files.filter((file) => file.endsWith(".ts")).map((file) => readFileSync(file, "utf8"));
  const names = new Set(source.join("\n").match(/\bWERKBANK_[A-Z0-9_]*[A-Z0-9]\b/g));
  const manual = readFileSync("docs/cli.md", "utf8");
  expect(names).toContain("WERKBANK_URL");
  expect([...names].filter((name) => !manual.includes(name.replace(/_FILE$/, "")))).toEqual([]);
});

/** Settings under which a command fails as soon as it loads one of these packages. */
function refusing(packages: RegExp) {
  const refuse = `export function resolve(name, context, next) {
    if (${String(packages)}.test(name)) throw new Error("loaded " + name);
    return next(name, context);
  }`;
  const hooks = pathToFileURL(tempFile("hooks.mjs", refuse));
  const register = tempFile("register.mjs", `import { register } from "node:module"; register("${hooks.href}");`);
  return { NODE_OPTIONS: `--import=${pathToFileURL(register).href}` };
}

test.each(["jobs", "findings"])("%s starts without the schemas", async (command) => {
  expect(await runCli([command, "--help"], { env: refusing(/^zod/) })).toMatchObject({ code: 0, stderr: "" });
});

test("help loads no server code", async () => {
  const env = refusing(/^(postgres|drizzle-orm|pino|jose|prom-client)/);
  expect((await runCli(["--help"], { env })).code).toBe(0);
  expect((await runCli(["serve", "--help"], { env })).code).toBe(0);
  expect((await runCli(["help", "dev"], { env })).stdout).toContain("--port");
  expect((await runCli(["migrate", "--sql"], { env })).stderr).toContain("loaded ");
});

test.each([
  [["sumbit"], /Did you mean submit/],
  [["jobs", "list", "--status", "done"], /must be one of queued, /],
  [["jobs", "list"], /start `werkbank dev` in this folder, or set WERKBANK_URL/],
  [["serve"], /DATABASE_URL/],
  [["report", "gone.sarif"], /gone\.sarif: cannot be read/],
])("bad usage exits 2 and says why: %j", async (args, message) => {
  expect(await runCli(args)).toEqual({ code: 2, stdout: "", stderr: expect.stringMatching(message) });
});

test("validate fills in defaults and generates no id", async () => {
  const run = spawnCli(["validate", "-", "--json"]);
  run.process.stdin!.end('type = "dast"\ntarget_id = "shop"');
  const [read] = JSON.parse((await run.exited).stdout);
  expect(read).toMatchObject({ ...job, executor: "docker", scope: "dast", max_attempts: 3 });
  expect(read).not.toHaveProperty("id");
});

test("a reader that goes away causes no error", async () => {
  const run = spawnCli(["validate", jobFile(Array(2000).fill(job)), "--json"]);
  run.process.stdout!.destroy();
  expect(await run.exited).toMatchObject({ code: 0, stderr: "" });
});

test("schema describes a job as it is written", async () => {
  const schema = JSON.parse((await runCli(["schema"])).stdout);
  expect(schema).toMatchObject({ required: ["type", "target_id"], additionalProperties: false });
  expect(schema.properties.labels.anyOf[0]).toMatchObject({ type: "array", maxItems: 32 });
});

test("report prints what parseReport returns, or a table that is coloured only on request", async () => {
  const results = [{ ruleId: "r1", level: "error", message: { text: "Weak key" } }];
  const sarif = JSON.stringify({ version: "2.1.0", runs: [{ tool: { driver: { name: "lint" } }, results }] });
  const file = tempFile("scan.sarif", sarif);
  expect(JSON.parse((await runCli(["report", file, "--json"])).stdout)).toEqual(parseReport(sarif));
  expect((await runCli(["report", file], { env: { FORCE_COLOR: "1" } })).stdout).toContain("\u001b[31mhigh");
  expect((await runCli(["report", file], { env: { FORCE_COLOR: "1", NO_COLOR: "1" } })).stdout).toMatch(/^high +\w/m);
});
