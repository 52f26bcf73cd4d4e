import { chmodSync, readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { headerProblems } from "../../examples/demo/headers.js";
import { tempFolder, stopAfterTest } from "../cli/files.js";
import { spawnNode } from "../support/cli.js";

const lockfile = JSON.parse(readFileSync("package-lock.json", "utf8"));

test.each([
  ["Postgres", {}],
  ["PGlite", { WERKBANK_PG_BIN: "none" }],
])(
  "the demo on %s shows in SQL that a rescan fixes one finding and keeps a triage, and leaves nothing",
  { timeout: 120_000 },
  async (name, env) => {
    const TMPDIR = tempFolder();
    chmodSync(TMPDIR, 0o755);
    const demo = spawnNode(["--import", "tsx", "examples/demo/demo.ts"], {
      cwd: process.cwd(),
      env: { ...env, TMPDIR },
    });
    stopAfterTest(demo);
    const { code, stdout, stderr } = await demo.exited;

    expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
    expect(stdout).toMatch(new RegExp(`^${name}`, "m"));
    expect(stdout).toMatch(/^headers-again +dast +demo-shop +succeeded/m);
    const findings = stdout.slice(stdout.indexOf("from werkbank.dast_findings"));
    expect(findings).toMatch(/^high +fixed +Scripts can read the cookie session +http:\S+\/login$/m);
    expect(findings).toMatch(/^medium +open +No Content-Security-Policy /m);
    expect(findings).toMatch(/^low +accepted_risk +X-Powered-By names the software /m);
    const [, packageName, version] = /^(\S+) +(\S+) +pkg:npm\//m.exec(stdout)!;
    expect(lockfile.packages[`node_modules/${packageName}`].version).toBe(version);
    expect(readdirSync(TMPDIR).filter((entry) => entry.startsWith("werkbank"))).toEqual([]);
  },
);

test("the demo's check finds nothing in careful headers", () => {
  const headers = new Headers({
    "content-security-policy": "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "set-cookie": "session=1; HttpOnly",
  });
  expect([...headerProblems(headers)]).toEqual([]);
});
