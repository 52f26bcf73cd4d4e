import { describe, expect, test } from "vitest";
import { resultSchema } from "../../src/contract/index.js";
import { parseReport, parseReports, reportFormats } from "../../src/reports/index.js";
import { gitlab, trivy } from "./native-samples.js";
import { cycloneDx, read, samples, sarif, zap } from "./samples.js";

const refusal = (message, code = "invalid") =>
  expect.objectContaining({ name: "WerkbankError", code, message: expect.stringContaining(message) });

describe.each(Object.entries({ ...samples, trivy, gitlab }))("a %s report", (format, document) => {
  const clean = JSON.stringify(document, null, 2);
  const marked = `\uFEFF${clean.replaceAll("\n", "\r\n")}`;

  test("is recognised by its content, whatever its name", () => {
    expect(parseReport(clean, { fileName: "report.jsonl" }).format).toBe(format);
  });

  test.each([
    ["text with a byte-order mark and CRLF", marked],
    ["UTF-8 with a byte-order mark", Buffer.from(marked)],
    ["UTF-16LE", Buffer.from(marked, "utf16le")],
    ["UTF-16BE", Buffer.from(marked, "utf16le").swap16()],
  ])("reads the same as %s", (_, content) => {
    expect({ ...parseReport(content), sbom_file: null }).toEqual({ ...parseReport(clean), sbom_file: null });
  });

  test("is refused when it is cut off anywhere", () => {
    for (let end = 1; end < clean.length; end += 7) {
      expect(() => parseReport(clean.slice(0, end))).toThrow(refusal("is not valid JSON"));
    }
  });

  test.each(reportFormats.filter((other) => other !== format))("is refused when declared as %s", (other) => {
    expect(() => parseReport(clean, { format: other })).toThrow(refusal(`is not a ${other} report`));
  });
});

test.each([
  ["", "is empty"],
  [" \r\n", "is empty"],
  ["[]", "is empty"],
  ["{}", "is not a SARIF 2.1.0, CycloneDX, SPDX 2, ZAP or Nuclei report"],
  ["null", "is not a SARIF"],
  ['{"runs":[]}', "is not a SARIF"],
  ['[{"error":"rate limited"}]', "is not a SARIF"],
  ['{"version":"2.0.0","runs":[]}', 'has SARIF version "2.0.0"'],
  ['{"spdxVersion":"SPDX-3.0"}', 'has SPDX version "SPDX-3.0"'],
  ['{"@context":"https://spdx.org/rdf/3.0.1/spdx-context.jsonld","@graph":[]}', "is SPDX 3"],
  ['{"version":"2.1.0","runs":[{"results":"none"}]}', "runs[0].results must be a list"],
  ['{"bomFormat":"CycloneDX","vulnerabilities":{}}', "vulnerabilities must be a list"],
  ['<?xml version="1.0"?>', "is not valid XML: it ends too early"],
  ['{\n"site": [],\n}', "is not valid JSON at line 3"],
  ['{"site": [', "is not valid JSON: it ends too early"],
  ['{"template-id":"a"}\r\n\r\n{"template-id":', "is not valid JSON at line 3"],
  ['{"site":[]}\n{"site":[]}', "is not a SARIF"],
])("%j is refused, naming the file and the cause", (text, cause) => {
  expect(() => parseReport(text, { fileName: "out/a.json" })).toThrow(refusal(`out/a.json: ${cause}`));
});

test("an error does not quote the file", () => {
  expect(() => parseReport('{"password": hunter2}')).toThrow(/^report: is not valid JSON: unexpected "h"$/);
});

test("a declared format wins over the content, but not over a wrong version", () => {
  expect(read({ ...sarif([{}]), site: [] }, { format: "zap" }).format).toBe("zap");
  expect(read({ components: [{ name: "a" }] }, { format: "cyclonedx" }).sbom).toHaveLength(1);
  expect(() => read({ version: "1.0.0", runs: [] }, { format: "sarif" })).toThrow(refusal("only 2.1.0"));
  expect(() => read({}, { format: "csv" })).toThrow(refusal('format "csv" is not one of sarif,'));
});

test.each(["", "\n", "[]"])("%j can be a clean scan only as Nuclei", (text) => {
  const clean = { format: "nuclei", findings: [], dast_findings: [], sbom: [], scanned: ["nuclei"], suppressed: [] };
  expect(parseReport(text, { format: "nuclei", emptyIsClean: true })).toEqual(clean);
  expect(parseReport(text, { fileName: "out/scan.jsonl", emptyIsClean: true })).toEqual(clean);
  expect(parseReport(text, { format: "nuclei" }).scanned).toEqual(text === "[]" ? ["nuclei"] : []);
  expect(() => parseReport(text, { format: "sarif", fileName: "scan.jsonl" })).toThrow(
    refusal("is not a sarif report"),
  );
});

test("NULs, lone surrogates and bytes that are not UTF-8 become U+FFFD, and long text is cut", () => {
  const [finding] = read(sarif([{ message: { text: `a\0b\uD800${"é".repeat(70_000)}` } }])).findings;
  expect(finding.title).toMatch(/^a\uFFFDb\uFFFDé+… \[cut\]$/);
  expect(Buffer.byteLength(finding.title)).toBeLessThanOrEqual(1024);
  expect(Buffer.byteLength(finding.description)).toBeLessThanOrEqual(65_536);
  expect(parseReport(Buffer.from('{"template-id":"caf\xe9"}', "latin1")).dast_findings[0].title).toBe("caf\uFFFD");
});

test.each(['{"template-id":"a"}', "\n"])("%j in UTF-16 without a byte-order mark is no clean scan", (text) => {
  for (const bytes of [Buffer.from(text, "utf16le"), Buffer.from(text, "utf16le").swap16()]) {
    expect(() => parseReport(bytes, { format: "nuclei" })).toThrow(refusal("UTF-16 without a byte-order mark"));
  }
});

test("a file over 64 MiB, or one that is neither text nor bytes, is refused", () => {
  expect(() => parseReport(new Uint8Array(2 ** 26 + 1))).toThrow(refusal("is larger than 64 MiB", "too_large"));
  expect(() => parseReport(samples.sarif)).toThrow(refusal("must be given as a string or as bytes"));
});

describe("the reports of one job", () => {
  const files = (...documents) => documents.map((document) => ({ content: JSON.stringify(document) }));

  test("give one valid result", () => {
    const result = resultSchema.parse(parseReports(files(...Object.values(samples))));
    expect([result.findings.length, result.dast_findings.length, result.sbom.length]).toEqual([5, 3, 3]);
    expect(result.scanned).toEqual(["lint", "depscan", "nuclei"]);
  });

  test("name a scanner as finished only if all of its reports are complete", () => {
    expect(parseReports(files(sarif([]), sarif(null), sarif([]), zap([])))).toMatchObject({
      scanned: [],
      partly_scanned: [{ scanner: "zap" }],
    });
  });

  test("are refused when they hold more than a result may", () => {
    const half = cycloneDx({ components: Array(50_001).fill({}) });
    expect(() => parseReports(files(half, half))).toThrow(
      refusal("hold 100002 findings and SBOM entries", "too_large"),
    );
  });
});
