import { readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Command } from "commander";
import { describe, expect, test } from "vitest";
import { readJobFiles } from "../../src/cli/job-files/index.js";
import { overridesOf, withOverrides } from "../../src/cli/job-files/overrides.js";
import { tempFile } from "./files.js";

const fixture = (name: string) => readFileSync(new URL(`fixtures/${name}`, import.meta.url), "utf8");
const minimal = "type: dast\ntarget_id: shop\n";

async function read(name: string, content: string, ...flags: string[]) {
  const command = withOverrides(new Command().exitOverride().configureOutput({ writeErr() {} }));
  return readJobFiles([tempFile(name, content)], overridesOf(command.parse(flags, { from: "user" }).opts()));
}

describe("YAML", () => {
  test.each(["job.yaml", "JOB.YML", "job.txt"])("in %s gives the same job as TOML", async (name) => {
    const saved = `\uFEFF${fixture("job.yaml").replaceAll("\n", "\r\n")}`;
    expect(await read(name, saved)).toEqual(await read("job.toml", fixture("job.toml")));
  });

  test.each([
    "- {type: dast, target_id: a}\n- {type: dast, target_id: b}",
    "jobs:\n  - &scan {type: dast, target_id: a}\n  - <<: *scan\n    target_id: b",
    "---\ntype: dast\ntarget_id: a\n---\ntype: dast\ntarget_id: b\n---\n",
  ])("holds several jobs as %j", async (content) => {
    expect((await read("jobs", content)).map((job) => job.target_id)).toEqual(["a", "b"]);
  });

  test("keeps no, a date and a clock time as text, also when it names version 1.1", async () => {
    const [job] = await read(
      "job.yaml",
      `%YAML 1.1\n---\n${minimal}params: {on: no, day: 2026-11-05, at: 12:30, 80: 1.0}`,
    );
    expect(job?.params).toEqual({ on: "no", day: "2026-11-05", at: "12:30", 80: 1 });
  });

  test("is not forced on a file that is TOML under its name", async () => {
    expect(await read("job.yaml", 'type = "dast"\ntarget_id = "shop"')).toHaveLength(1);
  });

  test.each([
    [`${minimal}target_id: b`, /line 3: invalid YAML: map keys must be unique/],
    [`${minimal}timeout: 5`, /line 3: unknown key "timeout"/],
    [`${minimal}---\n${minimal}priority: high`, /line 6: \[1\]\.priority: /],
    [`${minimal}runtime:\n\tcpus: 2`, /line 4: invalid YAML: tabs/],
    [`${minimal}params:\n  serial: 0123`, /line 4: a number that starts with 0 must be quoted/],
    [`${minimal}params:\n  version: 1.10`, /line 4: a fraction that ends in 0 must be quoted/],
    [`${minimal}params:\n  serial: 9007199254740993`, /line 4: an integer this large must be quoted/],
    [`${minimal}params:\n  commit: 12e4567`, /line 4: an integer this large must be quoted/],
    [`${minimal}params:\n  key: !hunter2 x`, /line 4: invalid YAML: unresolved tag$/],
    [`${minimal}params:\n  key: *hunter2`, /invalid YAML: unresolved alias(?!.*hunter2)/],
    [`${minimal}params: &self\n  again: *self`, /params: is nested more than 32 deep/],
    [`${minimal}params:\n\u00A0\u00A0host: a`, /line 4: .*no-break space/],
    [`${minimal}scope: \u201Cweb\u201D`, /line 3: .*typographic quote/],
    [`${minimal}params: ${"[".repeat(20_000)}`, /invalid YAML/],
    ["# nothing\n", /holds no jobs/],
  ])("refuses a bad file with its cause (%#)", async (content, message) => {
    await expect(read("job.yaml", content)).rejects.toMatchObject({
      exitCode: 2,
      message: expect.stringMatching(message),
    });
  });
});

describe("--set", () => {
  test.each([
    ["target_id=7", { target_id: "7" }],
    ["priority=-5", { priority: -5 }],
    ['labels=["a","b"]', { labels: ["a", "b"] }],
    ["runtime.env.DEBUG=true", { runtime: { env: { DEBUG: "true" } } }],
    ["params.query=a=b", { params: { query: "a=b", commit: "abc" } }],
    ["params.deep.count=3", { params: { deep: { count: 3 } } }],
    ["params.version=1.10", { params: { version: "1.10" } }],
    ["params.commit=1234567", { params: { commit: "1234567" } }],
    ['params.pin="42"', { params: { pin: "42" } }],
  ])("%s is set in each job", async (assignment, fields) => {
    const one = `${minimal}params: {commit: abc}\n`;
    expect(await read("jobs.yaml", `${one}---\n${one}`, "--set", assignment)).toMatchObject([fields, fields]);
  });

  test("can give a field that the file lacks", async () => {
    expect(await read("job.yaml", "type: dast", "--set", "target_id=shop")).toMatchObject([{ target_id: "shop" }]);
  });

  test.each([
    ["priority", "KEY=VALUE"],
    ["params..a=1", "must be a field"],
    ["priorty=1", 'job.yaml: --set priorty: unknown key "priorty"'],
    ["priority=high", "job.yaml: --set priority: priority: "],
    ["target_id.a=1", "--set target_id.a: a is not inside a table"],
    ["params.hosts=[a,b]", "--set params.hosts: starts as JSON"],
    ["params.__proto__.polluted=1", 'must not have the key "__proto__"'],
  ])("%s is refused", async (assignment, message) => {
    await expect(read("job.yaml", minimal, "--set", assignment)).rejects.toThrow(message);
  });
});

test("a path is relative to its job file, and that of --input to the working directory", async () => {
  const file = tempFile("job.yaml", `${minimal}inputs: {fw: {path: out/fw.bin}, source: {blob: "sha256:00"}}`);
  const options = withOverrides(new Command()).parse(["--input", "source=src"], { from: "user" }).opts();
  const [job] = await readJobFiles([file], overridesOf(options));
  expect(job?.inputs).toEqual({ fw: { path: join(dirname(file), "out/fw.bin") }, source: { path: resolve("src") } });
  await expect(read("job.yaml", minimal, "--input", "source=")).rejects.toThrow("must not be empty");
  await expect(read("job.yaml", minimal, "--input", "../x=app")).rejects.toThrow("plain file name");
  await expect(read("job.yaml", minimal, "--input", "source=https://git.example/a")).rejects.toThrow("local path");
});
