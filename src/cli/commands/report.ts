import type { Command } from "commander";
import { bySeverity } from "../../contract/verdicts.js";
import { type ReportFormat, reportFormats } from "../../reports/format.js";
import type { ReportFile } from "../../reports/index.js";
import { findingColumns } from "../finding-columns.js";
import { type JsonOption, oneOf, withExample } from "../options.js";
import { readInput, shownName } from "../read-file.js";
import { printTable } from "../table.js";
import { counted, printJson, say } from "../terminal.js";

export interface ReportFlags extends JsonOption {
  format?: ReportFormat;
  source?: string;
  vulnerabilityScan?: boolean;
  emptyIsClean?: boolean;
}

export function withReportFlags(command: Command): Command {
  return command
    .option("--format <format>", `${reportFormats.join(", ")} (default: told from the content)`, oneOf(reportFormats))
    .option("--source <dir>", "the scanned files, which tell a repair from a silenced scanner")
    .option("--vulnerability-scan", "the listed packages were checked, so a vulnerability that is left out has gone")
    .option("--empty-is-clean", "a report that shows nothing, such as a blank file from Nuclei, is a clean scan");
}

export async function readReport(path: string, flags: ReportFlags): Promise<ReportFile> {
  const { format, source: sourceDirectory, vulnerabilityScan, emptyIsClean } = flags;
  const options = { format, sourceDirectory, workingDirectory: process.cwd(), vulnerabilityScan, emptyIsClean };
  return { content: await readInput(path), fileName: shownName(path), ...options };
}

export function define(command: Command): void {
  withReportFlags(withExample(command, "werkbank report out/trivy.sarif"))
    .argument("<file>", "a scanner's report, or - for stdin")
    .option("--json", "print everything that a job would import from it")
    .action(async (path: string, flags: ReportFlags) => {
      const file = await readReport(path, flags);
      const { parseReport } = await import("../../reports/index.js");
      const report = parseReport(file.content, file);
      for (const warning of report.warnings ?? []) say(`warning: ${warning}`);
      if (flags.json) return printJson(report);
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
