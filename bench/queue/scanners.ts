// The `scans` row's runners, which run in the worker process.
import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type * as RunnerLibrary from "../../src/runner/index.js";
import { built } from "./checkout.ts";
import type { Target } from "./row.ts";
import { now, sampleFindings } from "./tools.mjs";

export const findingsPerScan = 20;
const linesPerScan = 3;
/** A piece of the log is a heartbeat too. */
const renews = /heartbeat|appendLog/;

/** Fills the returned list with the milliseconds that each heartbeat of this process waits for its reply. */
function timeHeartbeats(): number[] {
  const times: number[] = [];
  subscribe("http.client.request.created", (message) => {
    const { request } = message as { request: ClientRequest }; // Node documents the channel, but does not type it.
    if (!renews.test(request.path)) return;
    const sentAt = now();
    request.once("response", () => times.push(now() - sentAt));
  });
  // A checkout's client is built on either node:http or undici.
  const sent = new WeakMap<object, number>();
  const requestOf = (message: unknown) => (message as { request: { path: string } }).request; // As undici documents it.
  subscribe("undici:request:create", (message) => {
    if (renews.test(requestOf(message).path)) sent.set(requestOf(message), now());
  });
  subscribe("undici:request:headers", (message) => {
    const sentAt = sent.get(requestOf(message));
    if (sentAt !== undefined) times.push(now() - sentAt);
  });
  return times;
}

/** Runs `count` jobs on that many `runners`, each with one slot, and gives the time of every heartbeat. */
export async function runScans(input: { target: Target; runners: number; count: number }): Promise<number[]> {
  const { checkout, ...target } = input.target;
  const { createRunner }: typeof RunnerLibrary = await import(built(checkout, "runner/index.js"));
  const heartbeats = timeHeartbeats();
  const allScanned = Promise.withResolvers<void>();
  let scanned = 0;

  const fleet = Array.from({ length: input.runners }, (_, index) =>
    createRunner({
      ...target,
      runnerId: `scanner-${index}`,
      handlers: {
        async "x-empty"(job, { log, progress }) {
          for (let line = 1; line <= linesPerScan; line++) {
            await log(`Checking part ${line} of ${job.target_id}`);
            progress({ percent: Math.round((100 * line) / linesPerScan) });
            await sleep(Number(job.params.ms) / linesPerScan);
          }
          if (++scanned === input.count) allScanned.resolve();
          return { findings: sampleFindings(findingsPerScan), scanned: ["bench"] };
        },
      },
    }),
  );
  const running = Promise.all(fleet.map((runner) => runner.run()));
  await Promise.race([allScanned.promise, running]);
  await Promise.all([running, ...fleet.map((runner) => runner.stop())]);
  return heartbeats;
}
