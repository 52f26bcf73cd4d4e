import type { Client } from "../client/endpoint.js";
import { isFamilyFinal } from "../contract/family.js";
import { isFinal } from "../contract/statuses.js";
import type { JobRecord, LogRecord } from "../contract/records.js";
import type { WatchEvent } from "../contract/watch.js";
import { followJob, type JobDetails, type JobName, mapAtOnce } from "./follow.js";
import { counted, safeLine, safeText, say } from "./terminal.js";

const followedAtOnce = 16;
const explainEveryMs = 3000;
/** A line with no end, such as a prompt, is shown once nothing has followed it for this long. */
const endLineAfterMs = 1000;

export function progressText({ progress }: JobRecord): string {
  const percent = progress?.percent == null ? "" : `${Math.round(progress.percent)}%`;
  return `${percent} ${progress?.message ?? ""}`.trim();
}

export function resultText({ result }: JobRecord): string {
  const findings = (result?.findings ?? 0) + (result?.dast_findings ?? 0);
  return counted(findings, "finding") + (result?.sbom ? `, ${counted(result.sbom, "package")}` : "");
}

function statusText(record: JobRecord): string {
  const { status, error, attempts, spawned } = record;
  const family = spawned ? `, and spawned ${counted(spawned.count, "job")} (${spawned.status})` : "";
  if (status === "succeeded") return `succeeded: ${resultText(record)}${family}`;
  if (isFinal(status)) return error ? `${status}: ${error}` : status;
  if (status === "queued") return attempts > 0 ? `queued again after attempt ${attempts}` : status;
  const running = `running on ${record.leased_by}${attempts > 1 ? ` (attempt ${attempts})` : ""}`;
  return progressText(record) ? `${running}: ${progressText(record)}` : running;
}

/** A job to wait for. Its step is easier to tell from the others than a generated id. */
export interface AwaitedJob extends JobName {
  step?: string;
}

interface Labels {
  title: string;
  logMark: string;
}

function labelsOf({ job_id, step }: AwaitedJob, all: AwaitedJob[]): Labels {
  const isNamed = step !== undefined && all.filter((other) => other.step === step).length === 1;
  return {
    title: step === undefined ? job_id : `${step} (${job_id})`,
    logMark: all.length > 1 ? `${safeLine(isNamed ? step : job_id)} | ` : "| ",
  };
}

/** Writes a log to stderr in whole lines. Each carries a mark, so that none can pose as a status. */
function logPrinter(mark: string): { add: (entry: LogRecord) => void; endLine: () => void } {
  let attempt = 0;
  let unfinishedLine = "";
  let quiet: NodeJS.Timeout | undefined;
  function show(text: string): void {
    const lines = (unfinishedLine + text).split("\n");
    unfinishedLine = lines.pop() ?? "";
    const safeLines = lines.flatMap((line) => safeText(line).split("\n"));
    process.stderr.write(safeLines.map((line) => `${mark}${line}\n`).join(""));
    clearTimeout(quiet);
    if (unfinishedLine) quiet = setTimeout(endLine, endLineAfterMs);
  }
  const endLine = (): void => show(unfinishedLine ? "\n" : "");
  function add(entry: LogRecord): void {
    if (entry.attempt !== attempt) endLine();
    attempt = entry.attempt;
    show(entry.text);
  }
  return { add, endLine };
}

/** Shows one job's progress and log on stderr until it is final. */
async function watch(client: Client, name: JobName, { title, logMark }: Labels): Promise<JobDetails> {
  const log = logPrinter(logMark);
  const shown = { status: "", reason: "" };
  let record: JobDetails | undefined;

  function onEvent(event: WatchEvent): void {
    if (event.type === "log") return log.add(event);
    if (event.type === "status") {
      const { type: _, ...details } = event;
      record = details;
    }
    if (!record) return;
    if (event.type === "progress") record.progress = { percent: event.percent, message: event.message };
    if (isFinal(record.status)) log.endLine();
    if (statusText(record) !== shown.status) say(`${title}: ${(shown.status = statusText(record))}`);
  }

  // Why a job waits depends on runners and other jobs, so no change of the job itself tells of it.
  async function explain(): Promise<void> {
    const answer = await client.jobs.explain.query(name).catch(() => undefined);
    if (!answer || record?.status !== "queued") return;
    if (answer.reason && answer.reason !== shown.reason) say(`${title}: ${answer.detail}`);
    shown.reason = answer.reason ?? "";
  }
  const explaining = setInterval(() => record?.status === "queued" && void explain(), explainEveryMs);

  await followJob(client, name, onEvent).finally(() => clearInterval(explaining));
  if (!record || !isFamilyFinal(record)) throw new Error(`stopped following ${name.job_id} before it ended`);
  for (const warning of record.result?.warnings ?? []) say(`${title}: warning: ${warning}`);
  return record;
}

/** The final record of each job, in order. */
export function waitForJobs(client: Client, jobs: AwaitedJob[]): Promise<JobDetails[]> {
  return mapAtOnce(jobs, followedAtOnce, (job) =>
    watch(client, { tenant: job.tenant, job_id: job.job_id }, labelsOf(job, jobs)),
  );
}
