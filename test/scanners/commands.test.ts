// What `werkbank scan` and the stock runner do around a scanner. A script stands in for Bandit.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chmodSync, mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { missingFromCheckout, subfolderOf } from "../../src/cli/git.js";
import { uploadPath } from "../../src/cli/upload.js";
import { failedWith, sarif, useQueue, write } from "../runner/stock/harness.js";
import { folderOf, stateOf } from "../server/findings/folder.js";
import { spawnCli } from "../support/cli.js";

const queue = useQueue();
const python = { "a.py": "eval(x)\n" };
const report = sarif(["B307"], { tool: "Bandit", uri: "a.py" });
const working = `echo '${report}' >out/bandit.sarif`;
const git = (cwd, ...args) => execFileSync("git", args, { cwd, stdio: "pipe" });

/** A `PATH` with git, and with this script as `bandit`. */
function pathWith(script?: string) {
  const bin = folderOf({});
  symlinkSync(execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim(), join(bin, "git"));
  if (script) chmodSync(write(join(bin, "bandit"), `#!/bin/sh\nPATH=/usr/bin:/bin\n${script}\n`), 0o755);
  return bin;
}

function newTarget() {
  const id = randomUUID();
  const TMPDIR = folderOf({});
  const start = (args: string[], cwd: string, script?: string) => {
    const { url, adminToken } = queue.server();
    const env = {
      WERKBANK_URL: url,
      WERKBANK_TOKEN: adminToken,
      WERKBANK_TENANT: "acme",
      PATH: pathWith(script),
      TMPDIR,
    };
    return spawnCli(args, { cwd, env });
  };
  return {
    id,
    start,
    scan: (cwd: string, script?: string, ...flags: string[]) =>
      start(["scan", "--target", id, ...flags], cwd, script).exited,
    states: async () => (await queue.findings(id)).map(stateOf),
    leftovers: () => readdirSync(TMPDIR),
  };
}

const ends = (code: number, text: string) => ({ code, stderr: expect.stringContaining(text) });

test("it runs what is installed, with no token, says how to install the rest, and closes what has gone", async () => {
  const target = newTarget();
  const { code, stderr } = await target.scan(folderOf(python), `test -z "$WERKBANK_TOKEN" && ${working}`);
  expect(code).toBe(0);
  expect(stderr).toContain("Scanning with bandit.");
  expect(stderr).toContain("ruff is not installed. To install it, run pipx install ruff");
  expect(stderr).not.toContain("zizmor");
  expect(await target.states()).toEqual(["open"]);
  expect(await target.scan(folderOf({ "a.go": "" }))).toMatchObject(ends(0, "There is no file for bandit."));
  expect(await target.states()).toEqual(["fixed"]);
  expect(target.leftovers()).toEqual([]);
});

test("a folder in another language passes the gate, and an empty one or one with no scanner is refused", async () => {
  const { scan } = newTarget();
  const exits = await Promise.all([
    scan(folderOf({ "a.go": "" }), "exit 9", "--fail-on", "low"),
    scan(folderOf({ ".werkbank/dev.json": "{}" }), working),
    scan(folderOf(python)),
    scan(folderOf(python), working, "--scanners", "bandit,ruff"),
  ]);
  expect(exits).toMatchObject([
    ends(0, "There is no file for bandit."),
    ends(2, "the folder has no files"),
    ends(2, "no scanner that fits this folder is installed"),
    ends(2, "ruff is not installed"),
  ]);
});

test("a gate fails without a scanner that the target has, unless the scanners are chosen", async () => {
  const { id, scan } = newTarget();
  const folder = folderOf(python);
  await scan(folder, working);
  await queue
    .server()
    .admin.findings.import.mutate({ tenant: "acme", target_id: id, scope: "x-ruff", result: { scanned: ["ruff"] } });
  const gate = (...flags: string[]) => scan(folder, working, "--preview", "--fail-on", "high", ...flags);
  expect(await Promise.all([gate(), gate("--scanners", "bandit,zizmor"), gate("--allow-incomplete")])).toMatchObject([
    ends(1, "is scanned with ruff, which did not run here"),
    { code: 0, stderr: expect.stringMatching(/^Bandit: Preview of .*\nzizmor: Preview of /m) },
    { code: 0 },
  ]);
});

test("a scanner that fails, is killed or leaves no whole report fails the scan and closes nothing", async () => {
  const { scan, states } = newTarget();
  await scan(folderOf(python), working);
  const repaired = folderOf({ "a.py": "int(x)\n" });
  const clean = `echo '${sarif([], { tool: "Bandit" })}' >out/bandit.sarif`;
  const scripts = [
    `${clean}; echo "no memory" >&2; exit 3`,
    `${clean}; kill -9 $$`,
    "true",
    "echo '{\"runs' >out/bandit.sarif",
  ];
  expect(await Promise.all(scripts.map((script) => scan(repaired, script)))).toMatchObject([
    ends(1, 'bandit exited with code 3: "no memory"'),
    ends(1, "bandit was killed by SIGKILL"),
    ends(1, "bandit wrote no report"),
    ends(1, "error: out/bandit.sarif: "),
  ]);
  expect(await states()).toEqual([expect.stringMatching(/^open/)]);
});

test("an interrupted scan stores nothing, and leaves no copy of the code", async () => {
  const { id, start, leftovers } = newTarget();
  const exit = await start(["scan", "--target", id], folderOf(python), "kill -TERM $PPID; exec sleep 50").exited;
  expect(exit).toMatchObject(ends(1, "bandit was interrupted"));
  expect(leftovers()).toEqual([]);
  expect((await queue.server().admin.targets.list.query({ tenant: "acme", target_id: id })).items).toEqual([]);
});

test("in a repository it scans what is committed or not ignored, and spares a submodule that was not fetched", async () => {
  const { scan, states } = newTarget();
  const folder = folderOf({ ...python, "lib/b.py": "eval(y)\n", ".venv/c.py": "", ".gitignore": ".venv\na.py\n" });
  git(folder, "init");
  git(folder, "add", "--force", "a.py");
  const inLib = `echo '${sarif(["B307"], { tool: "Bandit", uri: "lib/b.py" })}' >out/bandit.sarif`;
  expect(await scan(folder, `test "$(ls -A scanned-copy | xargs)" = "a.py lib" && ${inLib}`)).toMatchObject({
    code: 0,
  });
  rmSync(join(folder, "lib"), { recursive: true });
  mkdirSync(join(folder, "lib"));
  git(folder, "update-index", "--add", "--cacheinfo", `160000,${"1".repeat(40)},lib`);
  const clean = `echo '${sarif([], { tool: "Bandit" })}' >out/bandit.sarif`;
  expect(await scan(folder, clean)).toMatchObject(ends(0, "the checkout lacks lib"));
  expect(await states()).toEqual(["open?"]);
});

test("a Git LFS file that was not fetched closes nothing, in a submodule too, and a fetched one does", async () => {
  const { scan, states } = newTarget();
  const folder = folderOf({ ...python, "lib/b.py": "eval(y)\n", "lib/.gitattributes": "b.py filter=lfs\n" });
  git(join(folder, "lib"), "init");
  git(join(folder, "lib"), "add", ".");
  git(folder, "init");
  git(folder, "update-index", "--add", "--cacheinfo", `160000,${"1".repeat(40)},lib`);
  await scan(folder, `echo '${sarif(["B307"], { tool: "Bandit", uri: "lib/b.py" })}' >out/bandit.sarif`);
  const clean = `echo '${sarif([], { tool: "Bandit" })}' >out/bandit.sarif`;
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"0".repeat(64)}\nsize 8\n`;
  writeFileSync(join(folder, "lib/b.py"), pointer);
  expect(await scan(folder, clean)).toMatchObject(ends(0, "the checkout lacks lib/b.py"));
  expect(await states()).toEqual(["open?"]);
  writeFileSync(join(folder, "lib/b.py"), "int(y)\n");
  await scan(folder, clean);
  expect(await states()).toEqual(["fixed"]);
});

test("in a subfolder of a repository, only that folder's Git LFS files count", async () => {
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"0".repeat(64)}\nsize 8\n`;
  const attributes = "api/lib/*.jar filter=lfs\nweb/*.jar filter=lfs\n";
  const folder = folderOf({ ".gitattributes": attributes, "api/lib/a.jar": pointer, "web/b.jar": pointer });
  git(folder, "init");
  git(folder, "add", ".");
  expect(await missingFromCheckout(join(folder, "api"))).toEqual(["lib/a.jar"]);
});

test("it says how to retire plain imports, and that command keeps the finding and its verdict", async () => {
  const { id, start, scan, states } = newTarget();
  const folder = folderOf({ ...python, "bandit.sarif": report });
  await start(["findings", "import", "bandit.sarif", "--target", id, "--source", "."], folder).exited;
  const { fingerprint } = (await queue.findings(id))[0]!;
  await queue
    .server()
    .admin.findings.triage.mutate({ tenant: "acme", target_id: id, fingerprint, status: "accepted_risk" });
  const { stderr } = await scan(folder, working.replace("a.py", "scanned-copy/a.py"));
  const command = /werkbank (targets forget .*)/.exec(stderr)![1]!;
  expect(await start(command.split(" "), folder).exited).toMatchObject({ code: 0 });
  expect(await states()).toEqual(["accepted_risk"]);
  expect((await scan(folder, working)).stderr).not.toContain("forget");
});

test("a runner refuses a host that it does not allow and a job with nothing to scan, and starts no idle scanner", async () => {
  const settings = { PATH: pathWith() };
  const profiles = { "x-nmap": { settings }, "x-bandit": { settings } };
  const runner = queue.startRunner({ scanners: ["nmap", "bandit"], profiles, allow_target_hosts: ["127.0.0.1:80"] });
  const nmap = (host?: string) => runner.run({ type: "x-nmap", params: { host } });
  // No program is on this PATH, so nothing is scanned even if the host is let through.
  expect(await nmap("127.0.0.1:80")).toMatchObject(failedWith('cannot start "nmap"'));
  for (const host of ["127.0.0.1", "127.0.0.1:81"])
    expect(await nmap(host)).toMatchObject(failedWith("allow_target_hosts"));
  for (const host of [undefined, "-V"])
    expect(await nmap(host)).toMatchObject(failedWith("params.host must be one host"));

  const { url, adminToken: token } = queue.server();
  const bandit = async (files) =>
    runner.run({
      type: "x-bandit",
      inputs: { source: await uploadPath({ url, token }, { tenant: "acme" }, folderOf(files)) },
    });
  expect(await runner.run({ type: "x-bandit" })).toMatchObject(failedWith('needs a folder as the input "source"'));
  expect(await bandit({ "a.go": "" })).toMatchObject({ status: "succeeded", result: { scanners: ["Bandit"] } });
  expect(await bandit(python)).toMatchObject(failedWith('cannot start "bandit"'));
});

test.each(["from a repository", "of which git knows nothing"])(
  "an upload %s closes nothing in a submodule that was not fetched",
  async (how) => {
    const { id, start, states } = newTarget();
    const job = { type: "x-lint", target_id: id, executor: "shell" };
    const folder = folderOf({
      "job.json": JSON.stringify(job),
      ".gitmodules": '[submodule "lib"]\r\n\tpath = lib ü\r\n',
      "lib ü/b.py": "eval(y)\n",
      report: sarif(["B307"], { uri: "lib ü/b.py" }),
    });
    const command = ["cp", "inputs/source/report", "out/lint.sarif"];
    queue.startRunner({ profiles: { "x-lint": { command, reports: ["out/*.sarif"] } } });
    const submit = () => start(["submit", "job.json", "--input", "source=.", "--wait"], folder).exited;
    await submit();
    rmSync(join(folder, "lib ü/b.py"));
    write(join(folder, "report"), sarif([]));
    if (how === "from a repository") {
      git(folder, "init");
      git(folder, "update-index", "--add", "--cacheinfo", `160000,${"1".repeat(40)},lib ü`);
    }
    expect(await submit()).toMatchObject(ends(0, "no finding in them closes: lib ü"));
    expect(await states()).toEqual(["open?"]);
  },
);

test.each([
  ["a file at the top", "a.py", "eval(x)\n"],
  ["a changed file in another folder", "web/a.py", "\neval(x)\n"],
])("without git, a scan of a subfolder does not close a finding in %s", async (_, uri, later) => {
  const { scan, states } = newTarget();
  const folder = folderOf({ [uri]: "eval(x)\n", "api/a.py": "int(x)\n" });
  const clean = `echo '${sarif([], { tool: "Bandit" })}' >out/bandit.sarif`;
  await scan(folder, `echo '${sarif(["B307"], { tool: "Bandit", uri })}' >out/bandit.sarif`);
  writeFileSync(join(folder, uri), later);
  expect(await scan(join(folder, "api"), clean)).toMatchObject(ends(0, "outside the folder that it scanned"));
  expect(await states()).toEqual(["open?"]);
  writeFileSync(join(folder, uri), "int(x)\n");
  await scan(folder, clean);
  expect(await states()).toEqual(["fixed"]);
});

test("where git cannot say, the top of a checkout is still known, and a namesake above it does not count", async () => {
  for (const mark of [".git", ".hg", ".svn"])
    expect(await subfolderOf(join(folderOf({ [`${mark}/x`]: "", "a/b/c": "" }), "a/b"), [])).toBe("a/b/");
  const flagged = ["a.py", "lib/b.py"].map((path) => ({ path, hash: "other" }));
  const folder = folderOf({ ...python, "lib/b.py": "", "shop/lib/b.py": "" });
  expect(await subfolderOf(join(folder, "shop"), flagged)).toBeUndefined();
});
