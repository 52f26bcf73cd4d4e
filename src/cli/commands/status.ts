import type { Command } from "commander";
import { finalStatuses } from "../../contract/statuses.js";
import type { QueueStats, RunnerRecord } from "../../contract/records.js";
import { allItems } from "../follow.js";
import { withExample, withJson, withTenant, withUrl } from "../options.js";
import { onServer, type Remote, type RemoteOptions } from "../remote.js";
import { brief, printTable, time } from "../table.js";
import { printJson, printLines } from "../terminal.js";

function duration(secs: number): string {
  if (secs < 120) return `${Math.round(secs)} s`;
  return secs < 7200 ? `${Math.round(secs / 60)} min` : `${Math.round(secs / 3600)} h`;
}

async function printQueue({ depths, oldest_wait_secs, throughput }: QueueStats): Promise<void> {
  if (depths.length === 0) await printLines(["No job is waiting or active."]);
  else {
    await printTable(depths, {
      TENANT: (depth) => depth.tenant,
      EXECUTOR: (depth) => depth.executor,
      READY: (depth) => depth.ready,
      DELAYED: (depth) => depth.delayed,
      BLOCKED: (depth) => depth.blocked,
      ACTIVE: (depth) => depth.active,
      "OLDEST READY": (depth) => time(depth.oldest_ready_at),
    });
  }
  const ended = finalStatuses.map((status) => `${throughput.reduce((sum, row) => sum + row[status], 0)} ${status}`);
  const wait = oldest_wait_secs === null ? [] : [`Longest wait: ${duration(oldest_wait_secs)}`];
  await printLines(["", ...wait, `Last hour: ${ended.join(", ")}`, ""]);
}

function printRunners(runners: RunnerRecord[]): Promise<void> {
  if (runners.length === 0) return printLines(["No runner has been seen."]);
  return printTable(runners, {
    RUNNER: (runner) => runner.runner_id,
    EXECUTOR: (runner) => runner.executor,
    ACTIVE: (runner) => runner.active,
    "LAST SEEN": (runner) => time(runner.last_seen_at),
    TYPES: (runner) => brief(runner.types?.join(",") ?? "any"),
    LABELS: (runner) => brief(runner.labels.join(",")),
  });
}

async function status({ client, tenant }: Remote, options: RemoteOptions): Promise<void> {
  const stats = await client.queue.stats.query({ tenant });
  const runners = await allItems((page) => client.runners.list.query({ tenant, ...page }));
  if (options.json) return printJson({ ...stats, runners });
  await printQueue(stats);
  await printRunners(runners);
}

export function define(command: Command): void {
  withTenant(withJson(withUrl(withExample(command, "werkbank status")))).action(onServer(status));
}
