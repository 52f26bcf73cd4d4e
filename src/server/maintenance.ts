import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { sql } from "drizzle-orm";
import type { Logger } from "pino";
import { pause } from "../lib/backoff.js";
import { purgeDeletedTenants } from "./access/tenants.js";
import { type Call, jsonParam } from "./db/call.js";
import { describeFault } from "./db/errors.js";
import { sharePool } from "./db/pool-shares.js";
import { eventRetentionTask } from "./events/feed.js";
import type { WebhookSender } from "./events/webhooks/sender.js";
import { removeUnusedBlobs } from "./files/retention.js";
import type { BlobOptions } from "./files/store.js";
import { overdueTask } from "./findings/deadlines.js";
import { applyExploits } from "./findings/exploits.js";
import { expireTriages } from "./findings/triage.js";
import { countWeeks } from "./findings/weeks.js";
import { settleScheduleRuns } from "./queue/schedules/fire.js";
import { fireSchedules } from "./queue/schedules/turns.js";
import type { QueueCall } from "./queue/state.js";
import { endOverdue, removeOldPreviews, retentionTask, tidyingTasks } from "./queue/upkeep.js";

const everyMs = 1000;
const reportEveryMs = 10_000;

/** Each does a bounded piece of work that is safe on every server at once, and returns counts of what it did. */
export type UpkeepTasks = Record<string, (call: QueueCall) => Promise<object>>;

/** The task that ends overdue attempts. */
export const expiryTask = "sweep";

export function upkeepTasks(webhooks: WebhookSender, eventRetentionDays?: number, blobs?: BlobOptions): UpkeepTasks {
  return {
    [expiryTask]: endOverdue,
    ...tidyingTasks(),
    schedules: fireSchedules,
    schedule_runs: settleScheduleRuns,
    blobs: (call) => removeUnusedBlobs({ ...call, blobs }),
    triages: expireTriages,
    exploits: applyExploits,
    overdue: overdueTask(),
    weeks: countWeeks,
    webhooks: (call) => webhooks.deliver(call),
    events: eventRetentionTask(eventRetentionDays),
    deleted_tenants: purgeDeletedTenants,
    retention: retentionTask(),
    previews: removeOldPreviews,
  };
}

/** How a task has gone on this server. */
interface TaskState {
  /** By `performance.now()`. */
  succeededAt?: number;
  /** Why its last run failed. */
  error?: string;
}

/** Gives a function that writes the states to `upkeep_status`: at once if one has changed, and otherwise now and then. */
function upkeepReporter(states: ReadonlyMap<string, TaskState>): (call: Call) => Promise<void> {
  const server = randomUUID();
  let last = { summary: "", at: -Infinity };
  return async (call) => {
    const at = performance.now();
    const tasks = [...states].map(([task, { succeededAt, error }]) => ({
      task,
      ok_secs_ago: succeededAt === undefined ? null : (at - succeededAt) / 1000,
      error,
    }));
    const summary = JSON.stringify(tasks.map(({ ok_secs_ago, error }) => error ?? ok_secs_ago === null));
    if (summary === last.summary && at - last.at < reportEveryMs) return;
    await call.db.rows(sql`select werkbank.report_upkeep(${server}::text::uuid, ${jsonParam(tasks)})`);
    last = { summary, at };
  };
}

export interface Maintenance {
  /** For each task, the time since it last ran to its end on this server, or since the server started. */
  secsSinceSuccess(): Map<string, number>;
  stop(): Promise<void>;
}

/** Runs each task once a second in a loop of its own, so that one which fails or hangs stops no other. */
export async function startMaintenance(server: QueueCall, tasks: UpkeepTasks, logger: Logger): Promise<Maintenance> {
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const startedAt = performance.now();
  const states = new Map<string, TaskState>(Object.keys(tasks).map((task) => [task, {}]));

  function callFor(task: string): QueueCall {
    const call = { ...server, db: server.db.named(`upkeep.${task}`) };
    // Expiry is in no share, so that leases expire whatever holds the shared connections.
    return task === expiryTask ? call : { ...call, ...sharePool(call, "upkeep", task) };
  }

  async function runOnce(task: string): Promise<void> {
    const before = states.get(task);
    try {
      const counts = (await tasks[task]?.({ ...callFor(task), signal })) ?? {};
      states.set(task, { succeededAt: performance.now() });
      if (before?.error !== undefined) logger.info({ task }, "maintenance works again");
      if (Object.values(counts).some(Boolean)) logger.info({ task, ...counts }, "maintenance");
    } catch (error) {
      if (signal.aborted) return;
      const fault = describeFault(error);
      // Once for an outage, not once a second.
      if (before?.error === undefined) logger.error({ task, error: fault }, "maintenance failed");
      states.set(task, { ...before, error: fault.message });
    }
  }

  // Before the first lease is granted, so that the grace period after an outage covers only older ones.
  await runOnce(expiryTask);

  async function repeat(work: () => Promise<void>): Promise<void> {
    for (await pause(everyMs, signal); !signal.aborted; await pause(everyMs, signal)) await work();
  }

  const report = upkeepReporter(states);
  const loops = [
    ...Object.keys(tasks).map((task) => repeat(() => runOnce(task))),
    // A report that fails is made again, and the log has what it would have said.
    repeat(() => report(callFor("report")).catch(() => undefined)),
  ];
  return {
    secsSinceSuccess: () =>
      new Map(
        [...states].map(([task, { succeededAt = startedAt }]) => [task, (performance.now() - succeededAt) / 1000]),
      ),
    async stop() {
      stopping.abort();
      await Promise.all(loops);
    },
  };
}
