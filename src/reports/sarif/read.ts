import type { Finding } from "../../contract/findings.js";
import { addTo } from "../../lib/values.js";
import { CodeEvidenceWriter } from "../evidence/code.js";
import type { JsonFile, JsonFormat, Reading } from "../format.js";
import { longText, quote, shortText } from "../text.js";
import { type Fields, fieldsOf, isFields, itemsOf, listOf, refuse, textOf, wordOf } from "../values.js";
import { type Base, basesOf } from "./bases.js";
import { noteCoverage } from "./coverage.js";
import { Occurrences } from "./identity.js";
import { placeFinder } from "./locations.js";
import { readResult, type SarifRun } from "./result.js";
import { overrideFinder, ruleFinder } from "./rules.js";

/** A rule's help and description are copied into each of its findings. Each may add this many characters in all. */
const ruleTextChars = 16_000_000;

/** The kinds of result that deny a flaw. `fail` asserts one, and the others, such as `open` and `review`, leave it undecided. */
const harmlessKinds = new Set(["pass", "informational", "notapplicable"]);

function spareUndecided(results: readonly Fields[], { scanner, findRule, findPlace, reading }: SarifRun): void {
  const byRule = new Map<string | undefined, string[]>();
  for (const result of results) {
    const [{ id }, { path }] = [findRule(fieldsOf(result.rule), result), findPlace(listOf(result.locations)[0])];
    reading.collector.count(id, path);
    addTo(byRule, id, longText(path ?? "."));
  }
  const spared_places = [...byRule].map(([id, files]) => ({
    files: [...new Set(files)],
    only: [shortText(id ?? "*")],
  }));
  if (results.length > 0) reading.collector.ran(scanner, { spared_places });
}

function isSuppressed(result: Fields): boolean {
  return listOf(result.suppressions).some(
    (entry) => isFields(entry) && (wordOf(entry.status) ?? "accepted") === "accepted",
  );
}

function driverOf(run: Fields): string {
  return textOf(fieldsOf(fieldsOf(run.tool).driver).name) ?? "sarif";
}

function basesByRun(runs: readonly Fields[], { paths }: Reading): Map<Fields, Map<string, Base>> {
  const byDriver = new Map<string, Fields[]>(runs.map((run) => [driverOf(run), []]));
  for (const run of runs) byDriver.get(driverOf(run))?.push(run);
  return new Map([...byDriver.values()].flatMap((own) => [...basesOf(own, paths)]));
}

function* writtenPaths(runs: readonly Fields[], { paths }: Reading): Generator<string | undefined> {
  for (const run of runs) {
    const findPlace = placeFinder(run, undefined, paths);
    for (const result of listOf(run.results)) yield findPlace(listOf(fieldsOf(result).locations)[0]).written;
  }
}

function read({ document }: JsonFile, reading: Reading): void {
  if (document.version != null && textOf(document.version)?.trim() !== "2.1.0") {
    refuse(`has SARIF version ${quote(document.version)}; only 2.1.0 can be imported`);
  }
  const { collector } = reading;
  const runs = itemsOf(document.runs, "runs");
  if (!runs.some(isFields)) collector.failed(undefined, "it has no runs");
  if (listOf(document.inlineExternalProperties).some((part) => listOf(fieldsOf(part).results).length > 0)) {
    for (const run of runs.filter(isFields)) collector.unread(shortText(driverOf(run)), "inlineExternalProperties");
  }
  reading.paths.learnFrom(writtenPaths(runs.filter(isFields), reading));
  const bases = basesByRun(runs.filter(isFields), reading);
  const resultCount = runs.reduce((sum: number, run) => sum + listOf(fieldsOf(run).results).length, 0);
  const allReadable = runs.every(isFields);
  const [occurrences, evidenceWriter] = [new Occurrences(), new CodeEvidenceWriter(reading)];
  // Suppressed results are numbered too, or suppressing one would change the fingerprints of those after it.
  const suppressed: Finding[] = [];
  for (const [index, fields] of runs.entries()) {
    if (!isFields(fields)) continue;
    collector.count();
    const tool = fieldsOf(fields.tool);
    const driverName = driverOf(fields);
    const results = itemsOf(fields.results, `runs[${index}].results`);
    const findRule = ruleFinder(tool);
    const run: SarifRun = {
      driverName,
      scanner: shortText(driverName),
      maxRuleText: Math.floor(ruleTextChars / resultCount),
      findRule,
      findOverride: overrideFinder(listOf(fields.invocations).map(fieldsOf), findRule),
      findPlace: placeFinder(fields, bases.get(fields), reading.paths),
      occurrences,
      evidenceWriter,
      reading,
    };
    collector.ranIfReadable(run.scanner, allReadable);
    noteCoverage(fields, run.scanner, run.findPlace, reading);
    const undecided: Fields[] = [];
    for (const result of results.filter(isFields)) {
      const kind = wordOf(result.kind) ?? "fail";
      if (harmlessKinds.has(kind) || wordOf(result.baselineState) === "absent") continue;
      if (kind !== "fail") undecided.push(result);
      else (isSuppressed(result) ? suppressed : collector.findings).push(readResult(result, run));
    }
    spareUndecided(undecided, run);
  }
  occurrences.number();
  for (const finding of suppressed) collector.suppress(finding);
}

export const sarif: JsonFormat = {
  // Another version is recognised too, to be refused by its number.
  recognises: ({ document }) => "runs" in document && document.version != null,
  typicalKeys: ["runs", "version"],
  read,
};
