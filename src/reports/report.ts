import { WerkbankError } from "../contract/errors.js";
import {
  type DastFinding,
  type Finding,
  findingLimits,
  type SbomEntry,
  type SuppressedResult,
} from "../contract/findings.js";
import type { SbomFile } from "../contract/sbom-files.js";
import type { SourceHashes } from "../contract/source-hashes.js";
import { Coverage, type CoverageLists, type ReportFacts } from "./coverage.js";
import { chooseSbomFile, type SbomDocument } from "./sbom-file.js";
import { longText, shortText } from "./text.js";

/** The part of a job's result that reports give. Duplicates are kept: the server merges them. */
export interface ReportLists extends CoverageLists {
  findings: Finding[];
  dast_findings: DastFinding[];
  sbom: SbomEntry[];
  /** The report that is the SBOM, if one is CycloneDX or SPDX. */
  sbom_file?: SbomFile;
  /** Fingerprints of the results that the scanner suppressed. */
  suppressed: string[];
  /** Left out when it is empty. */
  suppressed_results?: SuppressedResult[];
  /** What tells a repair from a scanner's silence, for each source folder. Left out if there is none. */
  source_hashes?: SourceHashes[];
  /** All the reports are declared to be scans for vulnerabilities. */
  vulnerability_scan?: true;
}

/** A package as a report lists it. */
interface Listed extends Partial<Record<"name" | "version" | "group" | "purl" | "type", string>> {
  licenses: readonly string[];
  known?: SbomEntry["known_vulnerabilities"];
}

export function sbomEntry({ name, version, group, purl, type, licenses, known = [] }: Listed): SbomEntry {
  const distinct = [...new Set(licenses)];
  return {
    name: shortText(name ?? purl ?? "unnamed"),
    version: shortText(version),
    group: shortText(group),
    // The purl's type, such as `npm`.
    package_manager: /^pkg:\/*([a-z][a-z0-9.+-]{0,63})\//i.exec(purl ?? "")?.[1]?.toLowerCase() ?? null,
    purl: longText(purl),
    ...(type !== undefined && { type: shortText(type) }),
    license: longText(distinct.join(", ") || undefined),
    ...(distinct.length > 1 && { licenses: distinct.slice(0, findingLimits.aliases).map((one) => longText(one)) }),
    known_vulnerabilities: known,
  };
}

const maxItems = 1_000_000;
const maxChars = 400_000_000;

/** Gathers the items of one or more reports. */
export class Collector extends Coverage {
  readonly findings: Finding[] = [];
  readonly dastFindings: DastFinding[] = [];
  readonly sbom: SbomEntry[] = [];
  readonly sbomDocuments: SbomDocument[] = [];
  readonly suppressed: SuppressedResult[] = [];
  #items = 0;
  #chars = 0;

  /** Reads one report with `read`, which closes nothing unless it tells what the report shows of its scan. */
  report<Value>(about: ReportFacts, read: () => Value): Value {
    const [findings, dastFindings] = [this.findings.length, this.dastFindings.length];
    this.begin(about);
    const value = read();
    const added = [...this.findings.slice(findings), ...this.dastFindings.slice(dastFindings)];
    this.end(new Set(added.map(({ scanner }) => scanner ?? undefined)));
    return value;
  }

  /** A result that the scanner was told to ignore. */
  suppress({ fingerprint, scanner, rule_id, file_path, line_number, match }: Finding): void {
    this.suppressed.push({ fingerprint, scanner, rule_id, file_path, line_number, match });
  }

  /**
   * Accounts for one item and the texts it is made from. Items share texts by reference (a rule, an alert, a path),
   * so a small file can describe a result that no machine has the time or memory for.
   */
  count(...texts: (string | null | undefined)[]): void {
    this.#items += 1;
    for (const text of texts) this.#chars += text?.length ?? 0;
    if (this.#items > maxItems) throw new WerkbankError("too_large", `has more than ${maxItems} items`);
    if (this.#chars > maxChars) throw new WerkbankError("too_large", `expands to more than ${maxChars} characters`);
  }

  lists(): ReportLists {
    const shown = new Set(this.suppressed.length > 0 ? this.findings.map(({ fingerprint }) => fingerprint) : []);
    const suppressed = this.suppressed.filter(({ fingerprint }) => !shown.has(fingerprint));
    // What is said from here on concerns no single report.
    this.begin({});
    const sbom_file = chooseSbomFile(this.sbomDocuments, this.sbom.length > 0, (text) => this.warn(text));
    return {
      findings: this.findings,
      dast_findings: this.dastFindings,
      sbom: this.sbom,
      ...(sbom_file && { sbom_file }),
      suppressed: [...new Set(suppressed.map(({ fingerprint }) => fingerprint))],
      ...(suppressed.length > 0 && { suppressed_results: suppressed }),
      ...this.coverageLists(),
    };
  }
}
