import { WerkbankError } from "../contract/errors.js";
import { limits } from "../contract/limits.js";
import { readCycloneDx } from "./cyclonedx.js";
import { detectFormat } from "./detect.js";
import { readJsonValues } from "./json.js";
import { readNuclei } from "./nuclei.js";
import { Collector, type Report, type ReportFormat, type ReportLists } from "./report.js";
import { readSarif } from "./sarif/read.js";
import { readSpdx } from "./spdx.js";
import { fieldsOf } from "./values.js";
import { readZap } from "./zap.js";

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

const documentReaders = { sarif: readSarif, cyclonedx: readCycloneDx, spdx: readSpdx, zap: readZap };

function readInto(collector: Collector, file: ReportFile): ReportFormat {
  try {
    const values = readJsonValues(file.content);
    const format = detectFormat(values, file.format, file.fileName);
    if (format === "nuclei") readNuclei(values, collector);
    else documentReaders[format](fieldsOf(values[0]), collector, file.workingDirectory);
    return format;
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
  for (const file of files) readInto(collector, file);
  const lists = collector.lists();
  const sizes = [
    [
      "findings and SBOM entries",
      lists.findings.length + lists.dast_findings.length + lists.sbom.length,
      limits.resultItems,
    ],
    ["suppressed results", lists.suppressed.length, limits.resultItems],
    ["scanners", lists.scanned.length, limits.batchItems],
  ] as const;
  for (const [what, size, limit] of sizes) {
    if (size > limit)
      throw new WerkbankError("too_large", `the reports hold ${size} ${what}; one job may report ${limit}`);
  }
  return lists;
}
