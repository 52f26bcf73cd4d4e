import { stat } from "node:fs/promises";
import type { Command } from "commander";
import type { JobType } from "../../contract/job.js";
import type { Result } from "../../contract/result.js";
import type { FileHash } from "../../contract/source-hashes.js";
import { foldersOf } from "../../lib/paths.js";
import type { ReportFile } from "../../reports/index.js";
import { withPartialSbom } from "../../runner/stock/result.js";
import { type JobDetails, patiently } from "../follow.js";
import { type GateOptions, judge, withGate } from "../gate.js";
import { commitOf, missingFromCheckout, subfolderOf } from "../git.js";
import { callServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { Failure, printLines, safeLine, say } from "../terminal.js";
import { resultText } from "../wait.js";
import { readReport, type ReportFlags, withReportFlags } from "./report.js";

export interface ImportOptions extends RemoteOptions, GateOptions {
  target: string;
  type?: JobType;
  source?: string;
  scope?: string;
  revision?: string;
  preview?: boolean;
}

async function readFiles(paths: string[], options: ReportFlags): Promise<ReportFile[]> {
  const { source } = options;
  if (source !== undefined && !(await stat(source).catch(() => undefined))?.isDirectory()) {
    throw new Failure(2, `--source: ${source} is not a folder`);
  }
  const files: ReportFile[] = [];
  for (const path of paths) files.push(await readReport(path, options));
  return files;
}

export function flaggedFilesOf(
  { client, tenant }: Remote,
  { target, scope, preview }: ImportOptions,
): Promise<FileHash[]> {
  // A preview may be compared with another scope than its own.
  const asked = { tenant, target_id: target, scope: preview ? undefined : (scope ?? "x-import") };
  return patiently(() => client.findings.flaggedFiles.query(asked));
}

/** A file that the checkout has not fetched would look deleted. One that is not asked for counts as unchanged. */
function withoutUnfetched(flagged: FileHash[], unfetched: string[]): FileHash[] {
  const missing = new Set(unfetched.map((path) => `${path}/`));
  return flagged.filter(({ path }) => !foldersOf(`${path}/`).some((place) => missing.has(place)));
}

/** Stores a result with the reports that it came from, and says what it changed. */
export async function storeImport(
  remote: Remote,
  options: ImportOptions,
  result: Result,
  files: ReportFile[],
): Promise<JobDetails> {
  const { client, connection, tenant } = remote;
  const { target, type, scope, source, revision, preview } = options;
  const [{ whereBehind }, { uploadReports }] = await Promise.all([import("../behind.js"), import("../upload.js")]);
  const behind = preview && source !== undefined ? await whereBehind(remote, target, source, result) : undefined;
  const job = { tenant, target_id: target, type, scope, revision, preview, behind };
  // Emptying the list lets the files' memory go before the request takes as much again.
  const { artifacts, warnings } = await uploadReports(connection, { tenant, preview }, files.splice(0));
  result.warnings = [...warnings, ...(result.warnings ?? [])];
  const { id } = await client.findings.import.mutate({ ...job, result, artifacts });
  if (!options.json) await printLines([safeLine(id)]);
  const record = await patiently(() => client.jobs.get.query({ tenant, job_id: id }));
  if (record.status === "succeeded") say(`Imported ${resultText(record)}.`);
  if (!preview && record.status === "succeeded") {
    const opened = await client.findings.count.query({ tenant, job_id: id, is_new: true });
    const fixed = await client.findings.count.query({
      tenant,
      target_id: target,
      status: "fixed",
      fixed_by_job_id: id,
    });
    const doubted = await client.findings.count.query({ tenant, job_id: id, unconfirmed: true });
    const rest = doubted.count > 0 ? `, with ${doubted.count} newly unconfirmed` : "";
    say(`On ${target}, ${opened.count} new or reopened, and ${fixed.count} now fixed${rest}.`);
  }
  for (const warning of record.result?.warnings ?? []) say(`warning: ${warning}`);
  return record;
}

async function importReports(paths: string[], options: ImportOptions & ReportFlags): Promise<void> {
  const { source } = options;
  const revision = options.revision ?? (source === undefined ? undefined : await commitOf(source));
  const files = await readFiles(paths, options);
  // Loaded here, since the readers would slow the start of every other `findings` command by a quarter.
  const { parseReports } = await import("../../reports/index.js");
  const unfetched = source === undefined ? [] : await missingFromCheckout(source);
  await callServer(options, async (remote) => {
    if (source !== undefined) {
      const flaggedFiles = withoutUnfetched(await flaggedFilesOf(remote, options), unfetched);
      const subfolder = await subfolderOf(source, flaggedFiles);
      for (const file of files) Object.assign(file, { flaggedFiles, subfolder });
    }
    const result = unfetched.length > 0 ? withPartialSbom(parseReports(files)) : parseReports(files);
    const record = await storeImport(remote, { ...options, revision }, result, files);
    await judge(remote, [record], options);
  });
}

export function withImportTarget(command: Command, defaultScope: string): Command {
  return command
    .requiredOption("--target <id>", "what was scanned")
    .option("--scope <scope>", `the part of the target that the reports cover (default: ${defaultScope})`)
    .option("--revision <revision>", "what was scanned (default: the commit that the scanned folder has checked out)")
    .option("--preview", "compare with the target's findings, and change none of them");
}

export function defineImport(findings: Command): void {
  const example = "werkbank findings import bandit.sarif --target shop --source . --preview --fail-on high";
  const description = "Store scanners' reports as one scan of a target";
  const command = withReportFlags(withGate(tenantCommand(findings, "import <files...>", description, example)));
  withImportTarget(command, "x-import").action(importReports);
}
