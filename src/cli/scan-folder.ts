// Runs a built-in scanner on this machine, as the stock runner would in a workspace.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:fs";
import { access, mkdtemp, open, readFile, realpath, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import { messageOf } from "../contract/errors.js";
import type { Result } from "../contract/result.js";
import type { FileHash } from "../contract/source-hashes.js";
import { allBelow, type FolderEntry } from "../lib/folders.js";
import { parseReadable, type ReviewedFile } from "../reports/parse.js";
import type { Exit } from "../runner/stock/backend.js";
import { buildResult, spareMissing } from "../runner/stock/result.js";
import type { Scanner } from "../scanners/definition.js";
import { exitCodesOf, inheritedEnv } from "../scanners/index.js";
import { finishRun, readingOf, ScannerLog } from "../scanners/outcome.js";
import { filesAmong, prepareFolder, type SourceFile } from "../scanners/prepare.js";
import { entriesToUpload, repositoryOf } from "./folder-entries.js";
import { missingFromCheckout, subfolderOf } from "./git.js";
import { Failure, say } from "./terminal.js";

const logLinesShown = 20;

export interface Folder {
  path: string;
  files: SourceFile[];
  /** What its repository has, and it lacks. */
  missing: string[];
}

/** Without git nothing shows which files are committed, so a `.gitignore` could hide any of them. */
async function* allButDevServer(path: string): AsyncIterable<FolderEntry> {
  for await (const entry of allBelow(path)) if (!entry.name.startsWith(".werkbank/")) yield entry;
}

export async function readFolder(given: string): Promise<Folder> {
  if (!(await stat(given).catch(() => undefined))?.isDirectory()) throw new Failure(2, `${given} is not a folder`);
  try {
    const path = await realpath(given);
    const files = await filesAmong((await repositoryOf(path)) ? entriesToUpload(path) : allButDevServer(path));
    return { path, files, missing: await missingFromCheckout(path) };
  } catch (error) {
    throw new Failure(2, `${given}: ${messageOf(error)}`);
  }
}

/** A relative folder of `PATH` is passed over, since it could be the scanned code's own. */
export async function programOf({ name }: Scanner): Promise<string | undefined> {
  for (const folder of (process.env.PATH ?? "").split(delimiter).filter(isAbsolute)) {
    const path = join(folder, process.platform === "win32" ? `${name}.exe` : name);
    const isProgram = await access(path, constants.X_OK).then(
      async () => (await stat(path)).isFile(),
      () => false,
    );
    if (isProgram) return path;
  }
  return undefined;
}

export interface LocalScan {
  scanner: Scanner;
  /** It need not be installed if it has nothing to do. */
  program: string | undefined;
  folder: Folder;
  targetId: string;
  flaggedFiles: FileHash[];
}

async function start(scan: LocalScan, dir: string, log: ScannerLog, signal: AbortSignal): Promise<Exit> {
  const { scanner, program = scanner.name, targetId } = scan;
  // No token, and none of the variables by which it would take other settings than on a runner.
  const env = { ...inheritedEnv(scanner), ...scanner.env };
  const report = scanner.printsReport ? await open(join(dir, scanner.report), "w") : undefined;
  try {
    const child = spawn(program, scanner.args({ targetId, env }), {
      cwd: dir,
      env: { PATH: process.env.PATH, HOME: process.env.HOME, ...env },
      stdio: ["ignore", report?.fd ?? "pipe", "pipe"],
      signal,
    });
    for (const stream of [child.stdout, child.stderr]) stream?.on("data", log.open());
    await once(child, "close");
    const { exitCode, signalCode } = child;
    return {
      code: exitCode ?? undefined,
      ...(signalCode && { problem: `${scanner.name} was killed by ${signalCode}` }),
    };
  } catch (error) {
    return { code: undefined, problem: `cannot start ${program}: ${messageOf(error)}` };
  } finally {
    await report?.close();
  }
}

/** Its result, and its report if it left one. */
export interface Scanned {
  result: Result;
  reports: ReviewedFile[];
}

async function scanIn(dir: string, scan: LocalScan, signal: AbortSignal): Promise<Scanned> {
  const { scanner, folder, flaggedFiles } = scan;
  const log = new ScannerLog();
  const hasWork = await prepareFolder(scanner, dir, folder.files, signal);
  const exit: Exit = hasWork ? await start(scan, dir, log, signal) : { code: 0 };
  signal.throwIfAborted();
  const { trouble, problem } = await finishRun(scanner, dir, log, hasWork ? exit.code : "not started");
  const ended = { problem, ...exit };
  if (ended.problem) for (const line of log.lines().slice(-logLinesShown)) say(`| ${line}`);

  const problems: string[] = [];
  const content = await readFile(join(dir, scanner.report)).catch(() => undefined);
  const reading = readingOf(scanner, { dir, source: folder.path }, trouble);
  const subfolder = await subfolderOf(folder.path, flaggedFiles);
  const files = content?.length ? [{ ...reading, content, flaggedFiles, subfolder }] : [];
  if (files.length === 0 && !ended.problem) problems.push(`${scanner.name} wrote no report`);
  const reports = parseReadable(files, (error) => problems.push(messageOf(error)));
  const result = buildResult(ended, exitCodesOf(scanner), { written: {}, reports, problems });
  return {
    result: spareMissing(result, new Map([["source", { missing: folder.missing }]])),
    reports: files,
  };
}

/** The copy of the code is removed however it ends, Ctrl-C included. */
export async function scanFolder(scan: LocalScan): Promise<Scanned> {
  const stopping = new AbortController();
  const stop = (): void => stopping.abort(new Failure(1, `${scan.scanner.name} was interrupted`));
  const dir = await realpath(await mkdtemp(join(tmpdir(), "werkbank-scan-")));
  process.once("SIGINT", stop).once("SIGTERM", stop);
  try {
    return await scanIn(dir, scan, stopping.signal);
  } finally {
    await rm(dir, { recursive: true, force: true, maxRetries: 2 });
    process.off("SIGINT", stop).off("SIGTERM", stop);
  }
}
