import { errorCode, messageOf } from "../../contract/errors.js";
import type { Result } from "../../contract/result.js";
import type { FileHash } from "../../contract/source-hashes.js";
import { withDeadline } from "../../lib/backoff.js";
import { scanners } from "../../scanners/index.js";
import { lateMs } from "../late.js";
import { keepArtifacts } from "./artifacts.js";
import type { Exit, SharedParts, Task } from "./backend.js";
import { runScanner } from "./built-in.js";
import { withCheckpoints } from "./checkpoint.js";
import type { BuiltInRun } from "./collect.js";
import { nothingCollected } from "./collectors.js";
import { diskProblem, roomFor } from "./health.js";
import { fetchInputs } from "./inputs/fetch-inputs.js";
import type { Checkout } from "./inputs/git.js";
import { ServerOutage } from "./inputs/locate.js";
import { buildResult, commandProblem, listsOf, spareMissing } from "./result.js";
import { runCleanup, runGuarded } from "./run.js";
import { createWorkspace } from "./workspace.js";

/**
 * How an attempt ended, which tells whose fault a failure was.
 * - `done`: the result stands, unless the executor turns out to be broken.
 * - `stopped`: the job's signal ended it. It has a result only if findings were left.
 * - `interrupted`: the SIGTERM that stops the runner reached the command too.
 * - `disk`: the disk was unfit, so nothing that the command left can be trusted.
 * - `executor`: the executor broke while the command ran.
 */
export type Ending =
  { is: "done" | "disk" | "executor"; result: Result } | { is: "stopped"; result?: Result } | { is: "interrupted" };

interface CommandOutcome {
  exit: Exit;
  /** False if the command could not be started, so that `out/` has nothing to say. */
  hasOutput: boolean;
  checkouts: Map<string, Checkout>;
  builtIn?: BuiltInRun;
  thrown?: unknown;
}

async function runCommand(task: Task, shared: SharedParts): Promise<CommandOutcome> {
  let checkouts = new Map<string, Checkout>();
  try {
    await createWorkspace(task.workspace, task.plan.job, shared.folders);
    checkouts = await fetchInputs(task, shared);
    task.signal.throwIfAborted();
    const run = (ready: Task): Promise<Exit> => runGuarded(ready, shared);
    const { scanner } = task.plan;
    const ran = scanner
      ? await runScanner(scanners[scanner], task, run)
      : { exit: await withCheckpoints(task, () => run(task)) };
    return { ...ran, hasOutput: true, checkouts };
  } catch (thrown) {
    return { exit: { code: undefined, problem: messageOf(thrown) }, hasOutput: false, checkouts, thrown };
  }
}

/** A download that filled the disk may have been removed again by now. */
function ranOutOfSpace(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT" || ranOutOfSpace(error.cause);
}

/** A scanner that writes as it goes has found something by now. Reports that were cut short are to be expected. */
async function foundBeforeTimeout(task: Task, { backend, collectors }: SharedParts): Promise<Result | undefined> {
  const { plan, workspace, secrets, signal } = task;
  const { written, reports } = await collectors
    .collect({ args: [workspace.dir, backend.workspacePath, plan, []], secrets }, signal)
    .catch(() => nothingCollected());
  const lists = listsOf([written, reports]);
  return Object.values(lists).some((list) => list?.length)
    ? { status: "failed", error: "timeout", ...lists }
    : undefined;
}

/** Undefined if the server does not say. The source is then hashed as far as the limit. */
function flaggedFiles(task: Task, { server: { client } }: SharedParts): Promise<FileHash[] | undefined> {
  const ask = (signal: AbortSignal): Promise<FileHash[]> =>
    client.findings.flaggedFilesOfJob.mutate(task.lease, { signal });
  return withDeadline(lateMs, [task.signal], ask).catch(() => undefined);
}

/** Takes one attempt from its inputs to its artifacts. The caller removes the workspace. */
export async function perform(task: Task, shared: SharedParts): Promise<Ending> {
  const { plan, workspace, secrets, signal } = task;
  const { backend, collectors, files, folders } = shared;
  const { exit, hasOutput, checkouts, builtIn, thrown } = await runCommand(task, shared);

  if (signal.aborted && !hasOutput) {
    const reason = errorCode(signal.reason) ?? "shutdown";
    await runCleanup(task, shared, reason);
    // After any other reason the job runs again, and its next attempt leaves artifacts of its own.
    const [result] = await Promise.all([
      reason === "timeout" ? foundBeforeTimeout(task, shared) : undefined,
      (reason === "cancelled" || reason === "timeout") && keepArtifacts(task, files),
    ]);
    return { is: "stopped", result };
  }

  const failed = commandProblem(exit, plan.successExitCodes) !== undefined;
  const unfitDisk = ranOutOfSpace(thrown)
    ? "the disk of work_dir is full"
    : await diskProblem(folders, failed ? roomFor.trustingFailure : roomFor.trustingSuccess);
  const interrupted = await shared.shutdown.interrupted(exit);
  const cleanupProblem = await runCleanup(task, shared, interrupted ? "shutdown" : failed ? "failed" : "succeeded");
  // The signal may also have come during the cleanup.
  if (interrupted || (cleanupProblem && (await shared.shutdown.interrupted(exit)))) return { is: "interrupted" };
  const flagged = hasOutput && plan.reports.length > 0 ? await flaggedFiles(task, shared) : undefined;
  const collected = hasOutput
    ? await collectors.collect(
        { args: [workspace.dir, backend.workspacePath, plan, flagged, builtIn], secrets },
        signal,
      )
    : nothingCollected();
  collected.problems.push(...[cleanupProblem, unfitDisk].filter((problem) => problem !== undefined));
  if (hasOutput) await keepArtifacts(task, files);
  const result = spareMissing(buildResult(exit, plan.successExitCodes, collected), checkouts);
  result.revision ??= [...checkouts.values()].find(({ commit }) => commit)?.commit;
  // The job is not at fault, and without this it would be tried again only if it had `retry_delay_secs`.
  if (thrown instanceof Error && thrown.cause instanceof ServerOutage) result.retry = true;
  return { is: unfitDisk ? "disk" : exit.executorBroke ? "executor" : "done", result };
}
