import { resolve } from "node:path";
import { WerkbankError } from "../contract/errors.js";
import type { Finding } from "../contract/findings.js";
import { limits } from "../contract/limits.js";
import { withoutCopies } from "./copies.js";
import { declaredFormat, detectJson, detectXml } from "./detect.js";
import { SourceFiles } from "./evidence/source-files.js";
import type { Reading } from "./format.js";
import type { ReportFormat } from "./formats.js";
import { readJsonValues } from "./json.js";
import { PathCleaner } from "./paths.js";
import { Collector, type ReportLists } from "./report.js";
import { fieldsOf, refuse } from "./values.js";
import { isXml, readXml, rootOf } from "./xml.js";

export interface Report extends ReportLists {
  format: ReportFormat;
}

export interface ReportOptions {
  /** Found from the content when left out. */
  format?: ReportFormat;
  /** Named in errors. A blank file is a clean Nuclei scan if this ends in `.jsonl`. */
  fileName?: string;
  /** Where the scanner ran. It is taken off paths, so that findings keep their identity from one folder to the next. */
  workingDirectory?: string;
  /** Where the scanned files are. They are read only to recognise findings later, and never outside this folder. */
  sourceDirectory?: string;
  /** A CycloneDX file with an empty list of vulnerabilities is a clean scan, and no plain SBOM. */
  vulnerabilityScan?: boolean;
}

export interface ReportFile extends ReportOptions {
  content: string | Uint8Array;
}

function read({ content, format: given, fileName }: ReportFile, reading: Reading): ReportFormat {
  if (typeof content !== "string" && !ArrayBuffer.isView(content)) refuse("must be given as a string or as bytes");
  if (Buffer.byteLength(content) > limits.largeBodyBytes) {
    throw new WerkbankError("too_large", `is larger than ${limits.largeBodyBytes / 2 ** 20} MiB`);
  }
  const declared = declaredFormat(given);
  if (isXml(content)) {
    const [name, format] = detectXml(rootOf(content), declared);
    format.read(readXml(content, format.items, format.skipped), reading);
    return name;
  }
  const values = readJsonValues(content);
  const file = { values, document: fieldsOf(values.length === 1 ? values[0] : undefined) };
  const [name, format] = detectJson(file, declared, fileName);
  format.read(file, reading);
  return name;
}

function readInto(collector: Collector, file: ReportFile): ReportFormat {
  collector.fileName = file.fileName;
  try {
    const folder = file.sourceDirectory ? resolve(file.sourceDirectory) : undefined;
    return read(file, {
      collector,
      paths: new PathCleaner(file.workingDirectory, folder),
      sources: folder === undefined ? undefined : new SourceFiles(folder, (text) => collector.warn(text)),
      vulnerabilityScan: file.vulnerabilityScan ?? false,
    });
  } catch (error) {
    if (!(error instanceof WerkbankError)) throw error;
    throw new WerkbankError(error.code, `${file.fileName ?? "report"}: ${error.message}`, { cause: error.cause });
  }
}

/** Reads a scanner's report. One that cannot be read throws a `WerkbankError`, and never looks like a clean scan. */
export function parseReport(text: string | Uint8Array, options?: ReportOptions): Report {
  const collector = new Collector();
  const format = readInto(collector, { ...options, content: text });
  return { format, ...collector.lists() };
}

/**
 * Reads all the reports of one job into lists that fit one result.
 * A scanner counts as `scanned` only if every one of its reports is complete.
 */
export function parseReports(files: Iterable<ReportFile>): ReportLists {
  const collector = new Collector();
  const fromSarif = new Set<Finding>();
  for (const file of files) {
    const start = collector.findings.length;
    if (readInto(collector, file) !== "sarif") continue;
    for (const finding of collector.findings.slice(start)) fromSarif.add(finding);
  }
  const lists = { ...collector.lists(), findings: withoutCopies(collector.findings, fromSarif) };
  const sizes = [
    [
      "findings and SBOM entries",
      lists.findings.length + lists.dast_findings.length + lists.sbom.length,
      limits.resultItems,
    ],
    ["suppressed results", lists.suppressed_results?.length ?? 0, limits.resultItems],
    ["scanners", lists.scanned.length, limits.batchItems],
    ["partial scans", lists.partly_scanned?.length ?? 0, limits.batchItems],
    ...(lists.partly_scanned ?? []).map((part) => {
      const longest = Math.max(
        ...[part.spared_files, part.spared_endpoints, part.hosts, part.ports].map((list) => list?.length ?? 0),
      );
      return ["files, hosts or ports in one scan", longest, limits.resultItems] as const;
    }),
  ] as const;
  for (const [what, size, limit] of sizes) {
    if (size > limit)
      throw new WerkbankError("too_large", `the reports hold ${size} ${what}; one job may report ${limit}`);
  }
  return lists;
}
