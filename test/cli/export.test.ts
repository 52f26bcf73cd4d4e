import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { runCli } from "../support/cli.js";
import { useServer } from "./remote.js";

const { server, env, cli, take } = useServer();

beforeAll(async () => {
  await server().admin.jobs.enqueue.mutate({ tenant: "acme", id: "scan", type: "x-many", target_id: "shop" });
  const findings = Array.from({ length: 1100 }, (_, index) => {
    return { fingerprint: `f${index}`, scanner: "lint", title: `Prüfung ${index}`, severity: "low" } as const;
  });
  await (await take("x-many")).finish({ findings, sbom: [{ name: "zlib" }] });
});

/** The address of a gateway to the server, which fails each call of `procedure` after the first `passed`. */
async function gatewayFailing(procedure: string, passed: number) {
  let calls = 0;
  const gateway = createServer((incoming, reply) => {
    const { url = "", method, headers } = incoming;
    if (url.includes(procedure) && ++calls > passed) return void reply.writeHead(502).end();
    const onward = request(`${server().url}${url}`, { method, headers }, (answer) =>
      answer.pipe(reply.writeHead(answer.statusCode!, answer.headers)),
    );
    incoming.pipe(onward);
  });
  await once(gateway.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void gateway.close());
  return `http://127.0.0.1:${(gateway.address() as AddressInfo).port}`;
}

test.each([
  ["findings export --format code-scanning --target mistyped", "targets.list", 0],
  ["findings export --format code-scanning --job mistyped", "jobs.list", 0],
  ["findings export --format csv", "findings.list", 0],
  ["findings export --format csv", "findings.list", 1],
  ["findings list --count --target mistyped", "targets.list", 0],
  ["sbom export", "findings.list", 0],
])("%s writes nothing and fails if %s fails after %i calls", async (command, procedure, passed) => {
  const WERKBANK_URL = await gatewayFailing(procedure, passed);
  expect(await runCli(command.split(" "), { env: { ...env(), WERKBANK_URL } })).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("502"),
  });
});

test("an export of several pages arrives whole, with its byte-order mark", async () => {
  const { stdout } = await cli("findings", "export", "--format", "csv", "--job", "scan");
  expect(stdout).toMatch(/^\uFEFFtenant,/);
  expect(stdout.match(/"Prüfung \d+"/g)).toHaveLength(1100);
});

test.each([
  ["findings export --target shpo", "no scan of target shpo is known"],
  ["findings export --format csv --target shop --scope nigthly", "shop in the scope nigthly"],
  ["findings export --format sarif --scope nigthly", "no scan in the scope nigthly"],
  ["findings export --job scan --target shpo", "no job scan of target shpo"],
  ["findings export --format code-scanning --target shop --scanner lnit", "no scan by lnit is known"],
  ["findings export --job scan --scanner lnit", "no scan by lnit is known"],
  ["sbom export --target shpo", "no scan of target shpo is known"],
])("%s is an error, and no empty file", async (command, message) => {
  expect(await cli(...command.split(" "))).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining(message),
  });
});

test("an export for GitHub names its target, so that it does not replace another target's", async () => {
  const { stdout } = await cli("findings", "export", "--format", "code-scanning", "--target", "shop");
  expect(JSON.parse(stdout).runs[0].automationDetails).toEqual({ id: "werkbank/target_id=shop/" });
});

test("a known target and scope are exported, though no finding matches", async () => {
  const { code, stdout } = await cli(
    "findings",
    "export",
    "--target",
    "shop",
    "--scope",
    "x-many",
    "--severity",
    "high",
  );
  expect([code, JSON.parse(stdout)]).toEqual([0, []]);
});

test("a job that has not scanned gives a code host no empty file", async () => {
  const exported = (id: string, format = "code-scanning") => cli("findings", "export", "--format", format, "--job", id);
  const refusal = (text: string) => ({ code: 1, stdout: "", stderr: expect.stringContaining(text) });
  for (const id of ["broken", "idle"]) {
    await server().admin.jobs.enqueue.mutate({ tenant: "acme", id, type: `x-${id}`, target_id: "shop" });
  }
  expect(await exported("broken", "csv")).toMatchObject(refusal("has not ended"));
  await (await take("x-broken")).finish({ status: "failed" });
  await (await take("x-idle")).finish();
  expect(await Promise.all([exported("broken"), exported("idle"), exported("broken", "json")])).toMatchObject([
    refusal("ended as failed"),
    refusal("did not look for flaws"),
    { code: 0, stdout: "[]\n" },
  ]);
});

test.each(["--search", "--scanner"])("triage-many refuses an empty %s, which would match all", async (filter) => {
  expect(await cli("findings", "triage-many", filter, "", "--status", "accepted_risk", "--yes")).toMatchObject({
    code: 2,
    stderr: `error: ${filter} must not be empty\n`,
  });
});

test("a mistyped scanner is pointed out, and one that found nothing or has editions is known", async () => {
  const findings = [{ fingerprint: "a", scanner: "Semgrep OSS", title: "Flaw", severity: "low" } as const];
  const result = { findings, scanned: ["Clean Pro"] };
  const { id } = await server().admin.findings.import.mutate({ tenant: "acme", target_id: "web", result });
  const exported = async (...flags: string[]) => JSON.parse((await cli("findings", "export", ...flags)).stdout);
  expect(await exported("--target", "web", "--scanner", "semgrep")).toHaveLength(1);
  expect(await exported("--target", "web", "--scanner", "clean")).toEqual([]);
  expect(await exported("--job", id, "--scanner", "Clean Pro")).toEqual([]);
  for (const command of [["list"], ["triage-many", "--status", "fixed"]]) {
    const { stderr } = await cli("findings", ...command, "--target", "web", "--scanner", "lint");
    expect(stderr).toContain("No scan by lint is known, only by Clean, semgrep.");
  }
});
