import type { PartialScan, Result } from "../../contract/result.js";
import type { Exit } from "./backend.js";
import type { Collected } from "./collect.js";
import type { Checkout } from "./inputs/git.js";

const problemsShown = 10;

/** As shells and container runtimes use them. */
const exitCodeHints: Record<number, string> = { 126: " (not executable)", 127: " (command not found)" };

export function commandProblem({ code, problem }: Exit, successExitCodes: number[]): string | undefined {
  if (problem !== undefined || code === undefined) return problem ?? "the command did not finish";
  return successExitCodes.includes(code)
    ? undefined
    : `the command exited with code ${code}${exitCodeHints[code] ?? ""}`;
}

export function listsOf(parts: Result[]): Required<Pick<Result, "findings" | "dast_findings" | "sbom">> {
  return {
    findings: parts.flatMap(({ findings }) => findings ?? []),
    dast_findings: parts.flatMap(({ dast_findings }) => dast_findings ?? []),
    sbom: parts.flatMap(({ sbom }) => sbom ?? []),
  };
}

/** The exit code, out/result.json and the reports can each fail the job, and none can overrule another's failure. */
export function buildResult(exit: Exit, successExitCodes: number[], { written, reports, problems }: Collected): Result {
  const failures = [commandProblem(exit, successExitCodes), ...problems].filter((text) => text !== undefined);
  const status = failures.length > 0 ? "failed" : (written.status ?? "succeeded");
  const errors = [...(written.error ? [written.error] : []), ...failures.slice(0, problemsShown)];
  if (failures.length > problemsShown) errors.push(`and ${failures.length - problemsShown} more`);
  if (status === "failed" && errors.length === 0) errors.push("out/result.json says that the job failed");
  const parts: Result[] = [written, reports];
  if (exit.problem === undefined && commandProblem(exit, successExitCodes) && reports.findings?.length) {
    parts.push({
      warnings: [`if exit code ${exit.code} only means that something was found, list it in success_exit_codes`],
    });
  }
  const closes = status === "succeeded";
  return {
    status,
    error: errors.join("; ") || undefined,
    exit_code: exit.code,
    output: written.output,
    spawn: status === "succeeded" ? written.spawn : undefined,
    retry: written.retry,
    retry_after_secs: written.retry_after_secs,
    revision: written.revision,
    includes_earlier: written.includes_earlier,
    ...listsOf(parts),
    sbom_file: written.sbom_file ?? reports.sbom_file,
    partial_sbom: written.partial_sbom,
    scanned: closes ? parts.flatMap(({ scanned }) => scanned ?? []) : [],
    partly_scanned: closes ? parts.flatMap(({ partly_scanned }) => partly_scanned ?? []) : [],
    failed_scanners: parts.flatMap(({ failed_scanners }) => failed_scanners ?? []),
    suppressed: parts.flatMap(({ suppressed }) => suppressed ?? []),
    suppressed_results: parts.flatMap(({ suppressed_results }) => suppressed_results ?? []),
    source_hashes: parts.flatMap(({ source_hashes }) => source_hashes ?? []),
    vulnerability_scan: parts.some(({ vulnerability_scan }) => vulnerability_scan),
    warnings: parts.flatMap(({ warnings }) => warnings ?? []),
    incomplete: parts.flatMap(({ incomplete }) => incomplete ?? []),
  } satisfies Record<Exclude<keyof Result, "job_id">, unknown>;
}

const sbomIsPartial =
  "no SBOM file is stored and no package is removed, since the checkout is not whole: fetch what it lacks";

/** The packages in what a checkout lacks would look removed, now and to later scans of a stored file. */
export function withPartialSbom(result: Result): Result {
  if (!result.sbom?.length && !result.sbom_file) return result;
  return { ...result, partial_sbom: true, sbom_file: undefined, warnings: [...(result.warnings ?? []), sbomIsPartial] };
}

/** A scanner cannot know what a checkout lacks, so each counts as unable to read those paths. */
export function spareMissing(result: Result, checkouts: ReadonlyMap<string, Checkout>): Result {
  const files = [...checkouts.values()].flatMap(({ missing }) => missing);
  if (files.length === 0) return result;
  const aliases = [...checkouts].flatMap(([name, { missing }]) => missing.map((path) => `inputs/${name}/${path}`));
  const parts: PartialScan[] = [
    ...(result.scanned ?? []).map((scanner) => ({ scanner })),
    ...(result.partly_scanned ?? []),
  ];
  return {
    ...withPartialSbom(result),
    scanned: [],
    partly_scanned: parts.map((part) => ({
      ...part,
      spared_files: [...(part.spared_files ?? []), ...files],
      spared_aliases: [...(part.spared_aliases ?? []), ...aliases],
    })),
  };
}
