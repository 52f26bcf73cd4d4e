import { resolve } from "node:path";
import { WerkbankError } from "../contract/errors.js";
import type { Finding } from "../contract/findings.js";
import { limits } from "../contract/limits.js";
import type { FileHash } from "../contract/source-hashes.js";
import { declaredFormat, detectJson, detectXml } from "./detect.js";
import { noteLockFiles } from "./evidence/lock-files.js";
import { ScannedFiles } from "./evidence/scanned-files.js";
import type { Reading, ReportFormat } from "./format.js";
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
  /** Named in errors. A blank file is Nuclei's if this ends in `.jsonl`. */
  fileName?: string;
  /** Where the scanner ran. It is taken off paths, so that findings keep their identity from one folder to the next. */
  workingDirectory?: string;
  /** The scanned folder, from which paths start. Its files are read only for their hashes, and none outside it. */
  sourceDirectory?: string;
  /** The path of `sourceDirectory` as the scanner saw it, if that was elsewhere, as in a container. */
  scannedDirectory?: string;
  /** What `git rev-parse --show-prefix` prints in `sourceDirectory`. Findings elsewhere in the repository then stay. */
  subfolder?: string;
  /** What `findings.flaggedFiles` answers. Only these files are then hashed, instead of the folder up to a limit. */
  flaggedFiles?: readonly FileHash[];
  /** The report's packages were checked, so it closes a vulnerability even if the package is still listed. */
  vulnerabilityScan?: boolean;
  /** A report that shows nothing, such as a blank file from Nuclei, is a clean scan. */
  emptyIsClean?: boolean;
}

export interface ReportFile extends ReportOptions {
  content: string | Uint8Array;
}

export interface ReviewedFile extends ReportFile {
  /** For a caller that knows the scanner better than its report does. It answers the findings that stand. */
  review?: (findings: Finding[], reading: Reading) => Finding[];
}

/** The reports of one job. Those that name the same source folder share what has been read of it. */
class JobReports {
  readonly collector = new Collector();
  readonly #files: readonly ReportOptions[];
  readonly #folders = new Map<string, ScannedFiles>();

  constructor(files: readonly ReportOptions[]) {
    this.#files = files;
  }

  /** Throws if the report's folder cannot be read, or has no files. */
  sourceOf(file: ReportOptions): ScannedFiles | undefined {
    if (!file.sourceDirectory) return undefined;
    const path = resolve(file.sourceDirectory);
    if (!this.#folders.has(path)) {
      const names = this.#files.flatMap(({ fileName }) => fileName ?? []);
      this.#folders.set(path, new ScannedFiles(path, file, names, (text) => this.collector.warn(text)));
    }
    return this.#folders.get(path);
  }

  lists(): ReportLists {
    const isDeclared = this.#files.length > 0 && this.#files.every(({ vulnerabilityScan }) => vulnerabilityScan);
    return {
      ...this.collector.lists(),
      ...(this.#folders.size > 0 && { source_hashes: Array.from(this.#folders.values(), (one) => one.hashes()) }),
      ...(isDeclared && { vulnerability_scan: true }),
    };
  }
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

function readInto(job: JobReports, file: ReviewedFile): ReportFormat {
  const [{ collector }, scannedFiles] = [job, job.sourceOf(file)];
  const [start, firstPackage] = [collector.findings.length, collector.sbom.length];
  try {
    const folder = file.sourceDirectory ? resolve(file.sourceDirectory) : undefined;
    const paths = new PathCleaner({ ...file, sourceDirectory: folder });
    const reading = { collector, paths, scannedFiles, vulnerabilityScan: file.vulnerabilityScan ?? false };
    const format = collector.report(file, () => read(file, reading));
    for (const kept of file.review?.(collector.findings.splice(start), reading) ?? []) collector.findings.push(kept);
    if (scannedFiles) noteLockFiles(collector.findings.slice(start), scannedFiles);
    if (format === "cyclonedx" || format === "spdx") {
      const entries = collector.sbom.slice(firstPackage);
      // With flaws and no packages it is a statement about another SBOM.
      if (entries.length > 0 || collector.findings.length === start)
        collector.sbomDocuments.push({ format, content: file.content, entries, emptyIsClean: file.emptyIsClean });
    }
    return format;
  } catch (error) {
    if (!(error instanceof WerkbankError)) throw error;
    throw new WerkbankError(error.code, `${file.fileName ?? "report"}: ${error.message}`, { cause: error.cause });
  }
}

/** Reads a scanner's report. One that cannot be read throws a `WerkbankError`, and never looks like a clean scan. */
export function parseReport(text: string | Uint8Array, options?: ReportOptions): Report {
  const file = { ...options, content: text };
  const job = new JobReports([file]);
  return { format: readInto(job, file), ...job.lists() };
}

/**
 * Reads all the reports of one job into lists that fit one result.
 * A scanner counts as `scanned` only if every one of its reports is complete.
 */
export function parseReports(files: Iterable<ReportFile>): ReportLists {
  return parseReadable(files, (error) => {
    throw error;
  });
}

/** As `parseReports`, but goes on after a report that cannot be read, and gives lists that are too long. They must then close nothing. */
export function parseReadable(files: Iterable<ReviewedFile>, onUnreadable: (error: unknown) => void): ReportLists {
  function checkSize(what: string, size = 0, limit: number = limits.resultItems): boolean {
    if (size <= limit) return true;
    onUnreadable(new WerkbankError("too_large", `the reports hold ${size} ${what}; one job may report ${limit}`));
    return false;
  }
  const fromSarif = new Set<Finding>();
  const all = [...files];
  const job = new JobReports(all);
  const { collector } = job;
  for (const file of all) {
    const start = collector.findings.length;
    try {
      if (readInto(job, file) === "sarif") {
        for (const finding of collector.findings.slice(start)) fromSarif.add(finding);
      }
    } catch (error) {
      onUnreadable(error);
    }
    // After each report, so that none is parsed for a result that is too large already.
    const others = collector.dastFindings.length + collector.sbom.length;
    if (collector.findings.length + others <= limits.resultItems) continue;
    if (!checkSize("findings and SBOM entries", withoutCopies(collector.findings, fromSarif).length + others)) break;
  }
  const lists = { ...job.lists(), findings: withoutCopies(collector.findings, fromSarif) };
  checkSize("suppressed results", lists.suppressed_results?.length);
  checkSize("scanners", lists.scanned.length, limits.batchItems);
  checkSize("partial scans", lists.partly_scanned?.length, limits.batchItems);
  for (const part of (lists.partly_scanned ?? []).flatMap((one) => [one, ...(one.spared_places ?? [])])) {
    const sizes = Object.values(part).map((list) => (Array.isArray(list) ? list.length : 0));
    checkSize("files, hosts or ports in one scan", Math.max(...sizes));
  }
  return lists;
}

/** Trivy's SARIF puts a result about a whole file on line 1, and its JSON gives it no line. */
function keyOf({ scanner, rule_id, file_path, line_number, severity }: Finding): string {
  return JSON.stringify([scanner, rule_id, file_path, line_number ?? 1, severity]);
}

/**
 * A job may hold one scan both as SARIF and in the scanner's own format. The two give a result in code different
 * fingerprints, so the server would store it twice. This drops one copy for each result in `fromSarif`. Packages are
 * left to the server, which recognises them in any format.
 */
function withoutCopies(findings: Finding[], fromSarif: ReadonlySet<Finding>): Finding[] {
  if (fromSarif.size === 0 || fromSarif.size === findings.length) return findings;
  const counts = new Map<string, number>();
  for (const finding of fromSarif) {
    if (finding.component || !finding.file_path) continue;
    const key = keyOf(finding);
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return findings.filter((finding) => {
    if (fromSarif.has(finding) || finding.component) return true;
    const key = keyOf(finding);
    const count = counts.get(key) ?? 0;
    if (count > 0) counts.set(key, count - 1);
    return count === 0;
  });
}
