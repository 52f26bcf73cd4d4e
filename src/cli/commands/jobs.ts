import type { Command } from "commander";
import { allPages } from "../../client/endpoint.js";
import type { Page, PageInput } from "../../contract/lists.js";
import type { JobRecord, LogRecord } from "../../contract/records.js";
import { byteSize } from "../../lib/values.js";
import type { DownloadOptions } from "../download.js";
import { allItems, followLog } from "../follow.js";
import { type ListOptions, printList, withPaging } from "../listing.js";
import { oneOf, wholeNumber, withExample } from "../options.js";
import { onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { brief, printFields, printTable, time } from "../table.js";
import { jsonText, printJson, printLines, safeLine, safeText, say, write } from "../terminal.js";
import { progressText, resultText } from "../wait.js";
import { addChangeCommands } from "./jobs-change.js";
import { type FilterOptions, filtersOf, withFilters } from "./jobs-filters.js";

const orders = ["created", "finished"] as const;

interface JobsListOptions extends ListOptions, FilterOptions {
  order?: (typeof orders)[number];
}

interface LogsOptions extends RemoteOptions {
  follow?: boolean;
  attempt?: number;
}

function list({ client, tenant }: Remote, options: JobsListOptions): Promise<void> {
  const order = options.order && (`${options.order}_at` as const);
  return printList<JobRecord>(options, {
    noun: "jobs",
    fetchPage: (page) => client.jobs.list.query({ ...filtersOf(options), tenant, order, ...page }),
    columns: {
      ...(tenant === undefined && { TENANT: ({ job }) => job.tenant }),
      ID: ({ job }) => job.id,
      TYPE: ({ job }) => job.type,
      TARGET: ({ job }) => job.target_id,
      STATUS: (record) => record.status,
      ATTEMPTS: (record) => record.attempts,
      CREATED: (record) => time(record.created_at),
      ...(order === "finished_at" && { FINISHED: (record) => time(record.finished_at) }),
      ERROR: (record) => brief(record.error),
    },
  });
}

async function show({ client, tenant }: Remote, job_id: string, options: RemoteOptions): Promise<void> {
  const record = await client.jobs.get.query({ tenant, job_id });
  if (options.json) return printJson(record);
  const { job, result } = record;
  await printFields({
    id: job.id,
    tenant: job.tenant,
    type: job.type,
    target_id: job.target_id,
    executor: job.executor,
    labels: job.labels.join(", "),
    step: job.step,
    needs: job.needs.join(", "),
    after: job.after?.join(", "),
    concurrency_key: job.concurrency_key,
    keep_key: job.keep_key,
    rate: job.rate && `${job.rate.limit} in ${job.rate.per_secs} s for ${job.rate.key}`,
    preview: job.preview,
    revision: job.revision,
    run_at: job.run_at,
    status: record.status,
    cancel_requested: record.cancel_requested || undefined,
    attempts: `${record.attempts} of ${job.max_attempts}`,
    leased_by: record.leased_by,
    lease_expires_at: time(record.lease_expires_at),
    progress: progressText(record),
    error: record.error,
    exit_code: result?.exit_code,
    result: result && resultText(record),
    output: result?.output == null ? undefined : brief(JSON.stringify(result.output), 200),
    may_spawn: job.may_spawn?.join(", "),
    spawned: record.spawned && `${record.spawned.count}, ${record.spawned.status}`,
    spawned_by: record.spawned_by,
    retry_of: record.retry_of,
    retried_as: record.retried_as,
    created_at: time(record.created_at),
    updated_at: time(record.updated_at),
  });
  await printLines((result?.warnings ?? []).map((warning) => `warning: ${safeLine(warning)}`));
  if (record.history.length === 0) return;
  await printLines([""]);
  await printTable(record.history, {
    ATTEMPT: (attempt) => attempt.attempt,
    RUNNER: (attempt) => attempt.runner_id,
    STARTED: (attempt) => time(attempt.started_at),
    FINISHED: (attempt) => time(attempt.finished_at),
    OUTCOME: (attempt) => attempt.outcome,
    ERROR: (attempt) => brief(attempt.error),
  });
}

async function logs({ client, tenant }: Remote, job_id: string, options: LogsOptions): Promise<void> {
  const input = { tenant, job_id, attempt: options.attempt };
  let attempt = options.attempt ?? 1;
  /** Resolves to whether anyone still reads. */
  function print(entry: LogRecord): Promise<boolean> {
    if (entry.attempt !== attempt && !options.json) say(`Attempt ${entry.attempt}:`);
    attempt = entry.attempt;
    return write(options.json ? jsonText(entry) : safeText(entry.text));
  }

  if (options.follow) {
    // Fails at once on a server that is not there, where following would wait.
    await client.jobs.get.query({ tenant, job_id });
    return followLog(client, input, print);
  }
  const fetchPage = (page: PageInput): Promise<Page<LogRecord>> => client.jobs.logs.query({ ...input, ...page });
  if (options.json) return printJson(await allItems(fetchPage));
  for await (const entry of allPages(fetchPage)) if (!(await print(entry))) return;
}

async function explain({ client, tenant }: Remote, job_id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.jobs.explain.query({ tenant, job_id });
  const line = reply.reason ? `${reply.reason}: ${reply.detail}` : reply.detail;
  await (options.json ? printJson(reply) : printLines([safeLine(line)]));
}

function listArtifacts(
  { client, tenant }: Remote,
  job_id: string,
  options: ListOptions & { attempt?: number },
): Promise<void> {
  return printList(options, {
    noun: "artifacts",
    fetchPage: (page) => client.artifacts.list.query({ tenant, job_id, attempt: options.attempt, ...page }),
    columns: { PATH: ({ path }) => path, SIZE: ({ size }) => byteSize(size), SHA256: ({ sha256 }) => sha256 },
  });
}

function addArtifactCommands(jobs: Command): void {
  const ofAttempt = (command: Command): Command =>
    command.option("--attempt <number>", "those of this attempt (default: the latest)", wholeNumber(1));

  const listExample = "werkbank jobs artifacts scan-7";
  ofAttempt(withPaging(tenantCommand(jobs, "artifacts <id>", "List the files that a job left", listExample))).action(
    onServer(listArtifacts),
  );

  const example = "werkbank jobs download scan-7 --to evidence";
  ofAttempt(tenantCommand(jobs, "download <id>", "Write a job's artifacts under their paths", example))
    .option("--to <folder>", "where out/ is written", ".")
    .action(
      onServer(async (remote, id: string, options: DownloadOptions) => {
        const { download } = await import("../download.js");
        await download(remote, id, options);
      }),
    );
}

export function define(jobs: Command): void {
  withExample(jobs, "werkbank jobs list --status failed", "werkbank jobs logs plc-7-nightly --follow");

  withFilters(
    withPaging(tenantCommand(jobs, "list", "List jobs, newest first", "werkbank jobs list --status queued,running")),
  )
    .option(
      "--order <time>",
      "created (the default), or finished, which lists only jobs that have ended",
      oneOf(orders),
    )
    .action(onServer(list));

  tenantCommand(jobs, "show <id>", "Show a job and its attempts", "werkbank jobs show scan-7").action(onServer(show));

  tenantCommand(jobs, "logs <id>", "Print a job's log", "werkbank jobs logs scan-7 --follow")
    .option("-f, --follow", "keep printing until the job ends; with --json, one entry a line")
    .option("--attempt <number>", "only this attempt", wholeNumber(1))
    .action(onServer(logs));

  tenantCommand(jobs, "explain <id>", "Say why a job waits", "werkbank jobs explain scan-7").action(onServer(explain));

  addChangeCommands(jobs);
  addArtifactCommands(jobs);
}
