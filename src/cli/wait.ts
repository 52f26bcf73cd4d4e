import type { Client } from "../client/endpoint.js";
import { isFinal } from "../contract/job.js";
import type { JobRecord } from "../contract/records.js";
import { followJob, type JobDetails, type JobName, patiently } from "./follow.js";
import { counted, safeLine, safeText, say } from "./terminal.js";

const followedAtOnce = 16;
const explainEveryMs = 3000;

export function progressText({ progress }: JobRecord): string {
  const percent = progress?.percent == null ? "" : `${Math.round(progress.percent)}%`;
  return `${percent} ${progress?.message ?? ""}`.trim();
}

export function resultText({ result }: JobRecord): string {
  const findings = (result?.findings ?? 0) + (result?.dast_findings ?? 0);
  return counted(findings, "finding") + (result?.sbom ? `, ${counted(result.sbom, "package")}` : "");
}

function statusText(record: JobRecord): string {
  const { status, error, attempts } = record;
  if (status === "succeeded") return `succeeded: ${resultText(record)}`;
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

/** Shows one job's progress and log on stderr until it is final. Log lines carry a mark, so none can pose as a status. */
async function watch(client: Client, name: JobName, { title, logMark }: Labels): Promise<JobDetails> {
  const shown = { status: "", reason: "", attempt: 0 };
  let explainedAt = performance.now();
  let unfinishedLine = "";
  let logGrew = false;
  function showLog(text: string): void {
    const lines = (unfinishedLine + text).split("\n");
    unfinishedLine = lines.pop() ?? "";
    const safeLines = lines.flatMap((line) => safeText(line).split("\n"));
    process.stderr.write(safeLines.map((line) => `${logMark}${line}\n`).join(""));
  }
  const endLine = (): void => showLog(unfinishedLine ? "\n" : "");

  for await (const event of followJob(client, name)) {
    if ("entry" in event) {
      if (event.entry.attempt !== shown.attempt) endLine();
      shown.attempt = event.entry.attempt;
      showLog(event.entry.text);
      logGrew = true;
      continue;
    }
    const { record } = event;
    if (!logGrew || isFinal(record.status)) endLine();
    logGrew = false;
    if (statusText(record) !== shown.status) say(`${title}: ${(shown.status = statusText(record))}`);
    if (isFinal(record.status)) {
      for (const warning of record.result?.warnings ?? []) say(`${title}: warning: ${warning}`);
      return record;
    }
    if (record.status === "queued" && performance.now() - explainedAt > explainEveryMs) {
      const { reason, detail } = await patiently(() => client.jobs.explain.query(name));
      explainedAt = performance.now();
      if (reason && reason !== shown.reason) say(`${title}: ${detail}`);
      shown.reason = reason ?? "";
    }
  }
  throw new Error(`stopped following ${name.job_id} before it ended`);
}

/** The final record of each job, in order. */
export async function waitForJobs(client: Client, jobs: AwaitedJob[]): Promise<JobDetails[]> {
  const records: JobDetails[] = [];
  const pending = jobs.entries();
  async function followSome(): Promise<void> {
    for (const [index, job] of pending) {
      records[index] = await watch(client, { tenant: job.tenant, job_id: job.job_id }, labelsOf(job, jobs));
    }
  }
  await Promise.all(Array.from({ length: followedAtOnce }, followSome));
  return records;
}
