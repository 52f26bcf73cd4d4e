import type { Command } from "commander";
import { WerkbankError } from "../../contract/errors.js";
import { bySeverity } from "../../contract/findings.js";
import { parseReport, type Report, type ReportFormat, reportFormats, type ReportOptions } from "../../reports/index.js";
import { Failure } from "../failure.js";
import { findingColumns } from "../finding-columns.js";
import { type JsonOption, oneOf, withExample } from "../options.js";
import { readInput, shownName } from "../read-file.js";
import { printTable } from "../table.js";
import { counted, printJson, say } from "../terminal.js";

interface Options extends JsonOption {
  format?: ReportFormat;
  source?: string;
  vulnerabilityScan?: boolean;
}

async function readReport(path: string, options: ReportOptions): Promise<Report> {
  const fileName = shownName(path);
  try {
    return parseReport(await readInput(path), { ...options, fileName });
  } catch (error) {
    if (!(error instanceof WerkbankError)) throw error;
    throw new Failure(2, error.message.startsWith(fileName) ? error.message : `${fileName}: ${error.message}`);
  }
}

export function define(command: Command): void {
  withExample(command, "werkbank report out/trivy.sarif")
    .argument("<file>", "a scanner's report, or - for stdin")
    .option("--format <format>", `${reportFormats.join(", ")} (default: told from the content)`, oneOf(reportFormats))
    .option("--source <dir>", "the scanned files, which help to recognise a finding after an edit")
    .option("--vulnerability-scan", "an empty list of vulnerabilities in CycloneDX is a clean scan, not a plain SBOM")
    .option("--json", "print everything that a job would import from it")
    .action(async (path: string, { json, format, source, vulnerabilityScan }: Options) => {
      const report = await readReport(path, { format, sourceDirectory: source, vulnerabilityScan });
      for (const warning of report.warnings ?? []) say(`warning: ${warning}`);
      if (json) return printJson(report);
      const findings = [...report.findings, ...report.dast_findings];
      findings.sort(bySeverity);
      if (findings.length > 0) await printTable(findings, { ...findingColumns, SCANNER: (finding) => finding.scanner });
      const counts = [
        counted(report.findings.length, "finding"),
        counted(report.dast_findings.length, "DAST finding"),
        counted(report.sbom.length, "package"),
        `${report.suppressed.length} suppressed`,
      ];
      say(`${report.format}: ${counts.join(", ")}`);
    });
}
