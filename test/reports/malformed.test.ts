import fc from "fast-check";
import { expect, test } from "vitest";
import { resultSchema, WerkbankError } from "../../src/contract/index.js";
import { parseReport } from "../../src/reports/index.js";
import { gitlab, trivy } from "./native-samples.js";
import { cycloneDx, read, samples, sarif, zap } from "./samples.js";

/** Either a result that the server would store unchanged, or an error that names its cause. */
function expectResultOrRefusal(content, options) {
  let report;
  try {
    report = parseReport(content, options);
  } catch (error) {
    if (!(error instanceof WerkbankError)) throw error;
    return expect(error.message).toMatch(/^report: \w/);
  }
  const { format: _, ...lists } = report;
  expect(resultSchema.parse(lists)).toEqual(lists);
}

function pathsIn(value, path = []) {
  const children = typeof value === "object" ? Object.entries(value) : [];
  return children.flatMap(([key, child]) => [[...path, key], ...pathsIn(child, [...path, key])]);
}

function mutated(document, changes) {
  const copy = structuredClone(document);
  for (const [path, value] of changes) {
    const parent = path.slice(0, -1).reduce((node, key) => node?.[key], copy);
    if (typeof parent === "object" && parent !== null) parent[path.at(-1)] = structuredClone(value);
  }
  return JSON.stringify(copy);
}

const oddTexts = ["", " ", "\0", "\uD800", "__proto__", "constructor", "%E0%A4%A", "{9}", "http://[", "x".repeat(1100)];
const oddValues = [undefined, null, true, -1, 0.5, 2 ** 31, 1e308, [], [null], [[]], {}, { toString: 1 }, ...oddTexts];

test.each(Object.entries({ ...samples, trivy, gitlab }))(
  "%s survives each odd value in each of its fields",
  (_, document) => {
    for (const path of pathsIn(document)) {
      for (const value of oddValues) expectResultOrRefusal(mutated(document, [[path, value]]));
    }
  },
);

test.each(Object.entries({ ...samples, trivy, gitlab }))(
  "%s survives several changes at once, declared or not",
  (format, document) => {
    const value = fc.oneof(fc.constantFrom(...oddValues), fc.jsonValue({ maxDepth: 2 }));
    const changes = fc.array(fc.tuple(fc.constantFrom(...pathsIn(document)), value), { minLength: 2, maxLength: 8 });
    const property = fc.property(changes, fc.boolean(), (made, declared) => {
      expectResultOrRefusal(mutated(document, made), declared ? { format } : {});
    });
    fc.assert(property, { seed: 4, numRuns: 200 });
  },
);

test.each(Object.entries({ ...samples, trivy, gitlab }))("%s survives damaged bytes", (_, document) => {
  const clean = Buffer.from(JSON.stringify(document));
  const property = fc.property(
    fc.nat(clean.length),
    fc.nat(4),
    fc.uint8Array({ maxLength: 4 }),
    (at, removed, added) => {
      expectResultOrRefusal(Buffer.concat([clean.subarray(0, at), added, clean.subarray(at + removed)]));
    },
  );
  fc.assert(property, { seed: 4, numRuns: 200 });
});

test("deep nesting overflows no stack", () => {
  const depth = 30_000;
  const nested = `{"bomFormat":"CycloneDX",${'"components":[{'.repeat(depth)}${"}]".repeat(depth)}}`;
  expect(parseReport(nested).sbom).toHaveLength(depth);
  const arrays = "[".repeat(depth) + "]".repeat(depth);
  expect(() => parseReport(arrays)).toThrow(WerkbankError);
  expect(parseReport(`{"version":"2.1.0","runs":[{"results":[{"ruleId":${arrays}}]}]}`).findings).toHaveLength(1);
  expect(read(zap([{ desc: `${"<div>".repeat(depth)}text` }])).dast_findings[0].description).toBe("text");
});

test.each([" ", "<p ", "{0", "/v1", "1", "?", "./", "%", "cyclonedx", "&"])(
  "a long run of %j hangs no pattern",
  (unit) => {
    const text = `${unit.repeat(200_000)}!`;
    const location = {
      physicalLocation: { artifactLocation: { uri: text }, region: { startLine: text, snippet: { text } } },
    };
    const result = {
      ruleId: text,
      message: { text, arguments: [] },
      locations: [location],
      fingerprints: { [text]: " " },
    };
    const documents = [
      sarif([result, { fingerprints: { [text]: "x" }, properties: { "security-severity": text, cwe: text } }]),
      cycloneDx({ metadata: { tools: [{ name: text }] }, components: [{ "bom-ref": "a", purl: text }] }),
      zap([{ desc: text, riskcode: text, instances: [{ uri: `http://a/${text}` }] }]),
    ];
    for (const document of documents) expectResultOrRefusal(JSON.stringify(document));
  },
);

test("a message that repeats a long argument is cut, not expanded in full", () => {
  const message = { text: "{0}".repeat(10_000), arguments: ["x".repeat(1_000_000)] };
  expect(read(sarif([{ message }])).findings[0].description).toMatch(/^x+… \[cut\]$/);
});

test("a small file whose items share so much text that no result could hold it is refused", () => {
  const alert = { desc: "x".repeat(60_000), instances: Array(7000).fill({}) };
  expect(() => read(zap([alert]))).toThrow("expands to more than");
});
