import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { jobSchema } from "../../../src/contract/job.js";
import { parse } from "../../../src/contract/parse.js";
import { submoduleUrl } from "../../../src/runner/stock/inputs/submodules.js";
import { answerAsGit } from "../../support/git-http.js";
import { failedWith, scratchFolder, serveHttp, sh, useQueue, write } from "./harness.js";

const queue = useQueue();
const basic = `Basic ${btoa("ci:the password")}`;

/** A repository behind git's own HTTP back end. Under `/private` it wants a password, and `/moved` redirects. */
async function serveRepository(address?: string) {
  const dir = scratchFolder();
  const env = { PATH: process.env.PATH, HOME: dir, GIT_CONFIG_NOSYSTEM: "1" };
  const git = (...args: string[]) =>
    execFileSync("git", ["-c", "user.name=Test", "-c", "user.email=test@localhost", ...args], { cwd: dir, env })
      .toString()
      .trim();
  git("init", "-q", "-b", "main");
  function commit(content: string | Buffer) {
    git("add", write(join(dir, "file"), content));
    git("commit", "-qm", "change");
    return git("rev-parse", "HEAD");
  }
  const web = await serveHttp(async (request, response) => {
    const { pathname, search } = new URL(request.url!, "http://host");
    const [, area, path] = /^\/(\w+)\/shop\.git(.*)/.exec(pathname)!;
    if (area === "moved") return void response.writeHead(301, { location: `/public/shop.git${path}${search}` }).end();
    if (area === "private" && request.headers.authorization !== basic) return void response.writeHead(401).end();
    await answerAsGit(request, response, { ...env, GIT_PROJECT_ROOT: join(dir, ".git"), PATH_INFO: path });
  }, address);
  const at = (area: string, ref?: string) => ({ inputs: { a: { git: `${web.url}/${area}/shop.git`, ref } } });
  return { ...web, dir, git, commit, at };
}

const showing = (script: string) => ({ pentest: { command: sh(`cd inputs/a; ${script}`) } });

test("a branch, a tag or a commit is checked out without history, and sets the revision", async () => {
  const repository = await serveRepository();
  const first = repository.commit("1\n");
  repository.git("tag", "-am", "first", "v1");
  const second = repository.commit("2\n");
  const profiles = showing("cat file; git rev-list --count HEAD");
  const runner = queue.startRunner({ profiles, allow_input_hosts: [repository.host] });
  for (const [ref, text, revision] of [
    [undefined, 2, second],
    ["main", 2, second],
    ["v1", 1, first],
    [first, 1, first],
  ] as const) {
    expect(await runner.run(repository.at("public", ref))).toMatchObject({ log: `${text}\n1\n`, job: { revision } });
  }
  expect(await runner.run(repository.at("public", "none"))).toMatchObject(failedWith("remote ref none"));
});

test("a ref that is both a branch and a tag fails the job, unless it is written whole or both are one commit", async () => {
  const repository = await serveRepository();
  repository.commit("tag\n");
  repository.git("tag", "-am", "first", "main");
  const runner = queue.startRunner({ profiles: showing("cat file"), allow_input_hosts: [repository.host] });
  const run = (ref: string) => runner.run(repository.at("public", ref));
  expect((await run("main")).status).toBe("succeeded");
  repository.commit("branch\n");
  expect(await run("main")).toMatchObject({ ...failedWith("write refs/heads/main or refs/tags/main"), log: "" });
  expect([(await run("refs/heads/main")).log, (await run("refs/tags/main")).log]).toEqual(["branch\n", "tag\n"]);
});

test("a checkout obeys allow_input_hosts and max_input_mb, and brings no redirect, submodule or link to elsewhere", async () => {
  const [repository, other] = [await serveRepository(), await serveRepository()];
  write(join(repository.dir, ".gitmodules"), `[submodule "sub"]\npath = sub\nurl = ${other.url}/public/shop.git\n`);
  symlinkSync(other.dir, join(repository.dir, "elsewhere"));
  repository.git("add", ".");
  repository.git("update-index", "--add", "--cacheinfo", `160000,${other.commit("other")},sub`);
  repository.commit("");
  const runner = queue.startRunner({
    profiles: showing("find *"),
    allow_input_hosts: [repository.host],
    max_input_mb: 1,
  });
  expect((await runner.run(repository.at("public"))).log).toMatch(
    /the link elsewhere\n.*were not fetched.*: sub\nfile\nsub\n$/,
  );
  expect(await runner.run(other.at("public"))).toMatchObject(failedWith("allow_input_hosts"));
  expect(await runner.run(repository.at("moved"))).toMatchObject(failedWith("301"));
  expect(other.requests).toEqual([]);
  for (const large of [Buffer.alloc(2 ** 21), randomBytes(2 ** 21)]) {
    repository.commit(large);
    expect(await runner.run(repository.at("public"))).toMatchObject(failedWith("max_input_mb of 1"));
  }
});

function addSubmodule(repository, path: string, url: string, commit: string) {
  repository.git("config", "-f", ".gitmodules", `submodule.${path}.path`, path);
  repository.git("config", "-f", ".gitmodules", `submodule.${path}.url`, url);
  repository.git("add", ".gitmodules");
  repository.git("update-index", "--add", "--cacheinfo", `160000,${commit},${path}`);
}

test("submodules arrive at their commits, share max_input_mb, and fail the job if they cannot be fetched", async () => {
  const [top, library] = [await serveRepository(), await serveRepository()];
  addSubmodule(library, "inner", "../shop.git", library.commit("inner\n"));
  const address = `${library.url}/public/shop.git`;
  addSubmodule(top, "lib/ä b", address, library.commit("library\n"));
  library.commit("later\n");
  top.commit("top\n");
  const profiles = showing("cat file lib/*/file lib/*/inner/file");
  const runner = queue.startRunner({ profiles, allow_input_hosts: [top.host, library.host], max_input_mb: 2 });
  expect(await runner.run(top.at("public"))).toMatchObject({ log: "top\nlibrary\ninner\n", result: { warnings: [] } });

  addSubmodule(top, "lib/ä b", address, library.commit(Buffer.alloc(2 ** 20)));
  top.commit(Buffer.alloc(2 ** 20));
  expect(await runner.run(top.at("public"))).toMatchObject(failedWith("max_input_mb of 2"));
  addSubmodule(top, "lib/ä b", address.replace("public", "private"), library.commit(""));
  top.commit("");
  expect(await runner.run(top.at("public"))).toMatchObject(failedWith('submodule "lib/ä b": git fetch failed'));
});

test("findings in a submodule or an LFS file that was not fetched stay open, and the job says so", async () => {
  const repository = await serveRepository();
  const paths = ["sub/a.js", "inputs/a/sub/b.js", "app.jar", "file"];
  const findings = paths.map((path) => ({ fingerprint: path, title: path, file_path: path }));
  const report = (list) => {
    const result = { scanned: ["own"], findings: list.map((one) => ({ ...one, scanner: "own", severity: "high" })) };
    return repository.commit(JSON.stringify(result));
  };
  const profiles = { pentest: { command: sh("cp inputs/a/file out/result.json") } };
  const runner = queue.startRunner({ profiles, allow_input_hosts: [repository.host] });
  const first = report(findings);
  await runner.run(repository.at("public"));

  addSubmodule(repository, "sub", "../shop.git", first);
  repository.git("config", "-f", ".gitmodules", "submodule.sub.update", "none");
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"0".repeat(64)}\nsize 9\n`;
  const files = { ".gitattributes": "*.jar filter=lfs\n*.png filter=lfs\n", "app.jar": pointer, "logo.png": pointer };
  for (const [name, text] of Object.entries(files))
    repository.git("add", ".gitmodules", write(join(repository.dir, name), text));
  report([]);
  const { result } = await runner.run(repository.at("public"));
  expect(result.warnings).toContainEqual(expect.stringMatching(/were not fetched.*: app.jar, sub$/));
  const stored = await runner.findings();
  expect(Object.fromEntries(stored.map(({ title, status }) => [title, status]))).toEqual({
    ...Object.fromEntries(paths.map((path) => [path, "open"])),
    file: "fixed",
  });

  const bom = {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    components: [{ type: "library", name: "a", version: "1" }],
  };
  repository.commit(JSON.stringify(bom));
  const lister = queue.startRunner({
    profiles: { dast: { command: sh("cp inputs/a/file out/bom.json"), reports: ["out/bom.json"] } },
    allow_input_hosts: [repository.host],
  });
  const [{ admin }, of] = [queue.server(), { tenant: "acme", target_id: "listed" }];
  await admin.findings.import.mutate({ ...of, scope: "dast", result: { sbom: [{ name: "in-submodule" }] } });
  const listed = await lister.run({ ...repository.at("public"), type: "dast", target_id: of.target_id });
  expect((await admin.sbom.list.query(of)).items.map(({ name }) => name).sort()).toEqual(["a", "in-submodule"]);
  expect(listed.result.warnings).toContainEqual(expect.stringContaining("no SBOM file is stored"));
});

test.each([
  ["../lib.git", "http://localhost/team/lib.git"],
  ["git@localhost:team/lib.git", "https://localhost/team/lib.git"],
  ["ssh://git@localhost:2222/team/lib.git", "https://localhost/team/lib.git"],
  ["https://me:key@localhost:8443/lib.git?x", "https://localhost:8443/lib.git"],
  ["file:///lib.git", undefined],
  ["/lib.git", undefined],
  ["", undefined],
])("the submodule %j is fetched from %s", (written, url) => {
  expect(submoduleUrl(written, new URL("http://localhost/team/shop.git"))?.href).toBe(url);
});

test("git gets a credential only for its tenants, and leaves it nowhere in the workspace", async () => {
  const repository = await serveRepository();
  repository.commit("");
  const credential = {
    prefix: `${repository.url}/private`,
    tenants: ["acme"],
    username: "ci",
    password: { from_file: "key" },
  };
  const profiles = showing(`! grep -r -e password -e ${basic.slice(6)} ../..; [ $? = 0 ] && ! env | grep GIT_`);
  const runner = queue.configure({ profiles, allow_input_hosts: [repository.host], credentials: [credential] });
  write(join(runner.dir, "key"), "the password\r\n");
  queue.start(runner.configPath);
  expect(await runner.run(repository.at("private"))).toMatchObject({ status: "succeeded" });
  expect(await runner.run({ tenant: "globex", ...repository.at("private") })).toMatchObject(
    failedWith("git fetch failed"),
  );
});

test("a URL gets a credential only under its prefix, and never after a redirect", async () => {
  const web = await serveHttp(({ url, headers }, response) => {
    if (url === "/team/hop") response.writeHead(302, { location: "/team/a" }).end();
    else response.end(`${headers.authorization}\n`);
  });
  const runner = queue.startRunner({
    profiles: { pentest: { command: ["cat", "inputs/a"] } },
    allow_input_hosts: [web.host],
    credentials: [
      { prefix: `${web.url}/team`, tenants: ["acme"], token: "outer" },
      { prefix: `${web.url}/team/inner/`, tenants: ["acme"], token: "inner" },
    ],
  });
  const sent = async (path: string, tenant = "acme") =>
    (await runner.run({ tenant, inputs: { a: { url: web.url + path } } })).log.trim();
  expect([await sent("/team/a"), await sent("/team/inner/a")]).toEqual(["Bearer outer", "Bearer inner"]);
  for (const path of [
    "/team-b/a",
    "/team/../a",
    "/team/%2e%2e/a",
    "/team/..%2fa",
    "/team/x%2f..%2f..%2fa",
    "/team/hop",
  ]) {
    expect([path, await sent(path)]).toEqual([path, "undefined"]);
  }
  expect(await sent("/team/a", "globex")).toBe("undefined");
});

test("downloads and git go through HTTP_PROXY, unless NO_PROXY names the host", async () => {
  const repository = await serveRepository("127.0.0.2");
  repository.commit("direct\n");
  const proxy = await serveHttp((_, response) => response.writeHead(418).end());
  const url = { inputs: { a: { url: `${repository.url}/public/shop.git/HEAD` } } };
  async function outcomes(NO_PROXY: string) {
    const runner = queue.configure({
      profiles: { pentest: { command: ["true"] } },
      allow_input_hosts: [repository.host],
    });
    queue.spawn(runner.configPath, { HTTP_PROXY: proxy.url, http_proxy: undefined, NO_PROXY, no_proxy: undefined });
    return [await runner.run(url), await runner.run(repository.at("public"))];
  }
  expect(await outcomes("")).toMatchObject([failedWith("418"), failedWith("418")]);
  expect(repository.requests).toEqual([]);
  expect(await outcomes("127.0.0.2")).toMatchObject([{ status: "succeeded" }, { status: "succeeded" }]);
});

test.each([
  [{ git: "ssh://127.0.0.1/shop.git" }, "inputs.a.git: must be an http or https URL"],
  [{ git: "file:///shop.git" }, "inputs.a.git: must be an http or https URL"],
  [{ git: "https://ci:password@127.0.0.1/shop.git" }, "credentials belong in runner.toml"],
  [{ git: "https://127.0.0.1/shop.git", ref: "--upload-pack=x" }, "inputs.a.ref: must be a branch"],
  [{ git: "https://127.0.0.1/shop.git", ref: "+main:refs/x" }, "inputs.a.ref: must be a branch"],
  [{ blob: "x", ref: "main" }, "ref goes with git only"],
  [{ job: "build" }, "job and artifact go together"],
])("the input %j is refused", (a, message) => {
  expect(() => parse(jobSchema, { type: "pentest", target_id: "shop", inputs: { a } })).toThrow(message);
});
