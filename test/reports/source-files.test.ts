import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { readEvidence } from "../../src/contract/evidence.js";
import { at, read, sarif } from "./samples.js";

const outer = mkdtempSync(join(tmpdir(), "werkbank-source-"));
const sourceDirectory = join(outer, "source");
afterAll(() => rmSync(outer, { recursive: true }));
for (const folder of ["source/inputs/app", "source/inputs/lib", "source2"])
  mkdirSync(join(outer, folder), { recursive: true });
for (const file of [
  "outside.py",
  "source2/b.py",
  "source/a.py",
  "source/inputs/app/c.py",
  "source/inputs/app/d.py",
  "source/inputs/lib/d.py",
]) {
  writeFileSync(join(outer, file), "key = 'hunter2'\n");
}
writeFileSync(join(sourceDirectory, "huge.py"), "x".repeat(2 ** 23 + 1));
symlinkSync("../outside.py", join(sourceDirectory, "link.py"));
symlinkSync("../source2", join(sourceDirectory, "linked"));
symlinkSync("a.py", join(sourceDirectory, "alias.py"));
execFileSync("mkfifo", [join(sourceDirectory, "pipe")]);

const reportOn = (uri, region = {}) => read(sarif([at(uri, { startLine: 1, ...region })]), { sourceDirectory });
const wasRead = (report) => readEvidence(report.findings[0].match).text !== "";

test.each(["a.py", "alias.py", "source/a.py", "/a.py", `file://${sourceDirectory}/a.py`, "/builds/7/a.py", "c.py"])(
  "%s is read, and only hashes are kept",
  (uri) => {
    expect(wasRead(reportOn(uri))).toBe(true);
    expect(JSON.stringify(reportOn(uri))).not.toContain("hunter2");
  },
);

test.each([
  "../outside.py",
  "%2e%2e/outside.py",
  "..\\outside.py",
  "inputs/../../outside.py",
  "../source2/b.py",
  join(outer, "outside.py"),
  "link.py",
  "linked/b.py",
  "pipe",
  "inputs",
  "d.py",
  "a.py%00",
  "missing.py",
])("%s is not read", (uri) => {
  expect(wasRead(reportOn(uri))).toBe(false);
});

test("the run's base folder says which of two files is meant, and leads nowhere outside", () => {
  const under = (base, uri) => {
    const location = { physicalLocation: { artifactLocation: { uri, uriBaseId: "ROOT" }, region: { startLine: 1 } } };
    return read(sarif([{ locations: [location] }], { originalUriBaseIds: { ROOT: { uri: base } } }), {
      sourceDirectory,
      workingDirectory: "/work",
    });
  };
  expect(wasRead(under("file:///work/inputs/lib/", "d.py"))).toBe(true);
  expect(wasRead(under("../", "outside.py"))).toBe(false);
});

test("a file that is not the one that was scanned is passed over", () => {
  expect(wasRead(reportOn("a.py", { snippet: { text: "'hunter2'" } }))).toBe(true);
  expect(wasRead(reportOn("a.py", { snippet: { text: "other()" } }))).toBe(false);
  expect(wasRead(reportOn("a.py", { startLine: 90 }))).toBe(false);
});

test("a huge file and a missing folder give warnings", () => {
  expect(reportOn("huge.py").warnings).toEqual([expect.stringContaining("over 8 MiB")]);
  expect(read(sarif([]), { sourceDirectory: join(outer, "missing") }).warnings).toEqual([
    expect.stringContaining("cannot be read"),
  ]);
});
