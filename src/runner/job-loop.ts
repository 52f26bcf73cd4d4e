import { WerkbankError } from "../contract/errors.js";
import type { Lease } from "../contract/leases.js";
import { backoffMs } from "../lib/backoff.js";
import { Attempt } from "./attempt.js";
import { Calls, type Clients } from "./calls.js";
import { Heartbeats } from "./heartbeats.js";
import { Leasing } from "./leasing.js";
import type { Settings } from "./options.js";
import { Outbox } from "./outbox.js";
import { describeThrown } from "./outcome.js";
import { Slots } from "./slots.js";

/** After the grace period: time for aborted handlers to end, and for the server to hear of it. */
export const defaultWindDownMs = 10_000;
const pauseChecks = { firstMs: 1000, maxMs: 30_000 };
const jobsNamed = 10;
const longestTimerMs = 2 ** 31 - 1;

const jobKey = ({ job }: Lease): string => `${job.tenant}/${job.id}`;

function lostResults(jobs: string[]): WerkbankError {
  const more = jobs.length > jobsNamed ? ` and ${jobs.length - jobsNamed} more` : "";
  const names = jobs.slice(0, jobsNamed).join(", ") + more;
  return new WerkbankError("unavailable", `the runner stopped before the server had confirmed the result of ${names}`);
}

/** One call of `run` or `runOnce`. A job goes from `Leasing` through `Slots` to the `Outbox`, and `Heartbeats` keeps it meanwhile. */
export class JobLoop {
  /** Resolves to whether a job was taken on. */
  readonly done: Promise<boolean>;
  readonly #held = new Set<Attempt>();
  readonly #settings: Settings;
  readonly #calls: Calls;
  readonly #leasing: Leasing;
  readonly #slots: Slots;
  readonly #heartbeats: Heartbeats;
  #settle = (): void => {};
  #fault: { error: unknown } | undefined;
  #stopping = false;
  #paused = false;
  #tookJob = false;

  constructor(clients: Clients, settings: Settings, mode: "continuous" | "once") {
    this.#settings = settings;
    this.done = new Promise((resolve, reject) => {
      this.#settle = () => (this.#fault ? reject(this.#fault.error) : resolve(this.#tookJob));
    });
    this.#calls = new Calls(clients, settings, (error) => {
      this.#fault ??= { error };
      if (!this.#stopping) this.stop(0, defaultWindDownMs);
    });
    this.#leasing = new Leasing(settings, this.#calls, (leases, askedAt) => this.#accept(leases, askedAt));
    const outbox = new Outbox(this.#calls, this.#leasing, (attempt) => {
      if (this.#held.delete(attempt)) attempt.endSpan();
      this.#closeIfDone();
    });
    this.#slots = new Slots(settings, this.#calls, {
      onOutcome: (attempt, outcome) => outbox.add(attempt, outcome),
      onProgress: (attempt, progress) => this.#heartbeats.report(attempt, progress),
      onPause: (reason, isOver) => {
        if (mode === "continuous" && !this.#paused && !this.#stopping) this.#calls.spawn(this.#pause(reason, isOver));
      },
    });
    this.#heartbeats = new Heartbeats(this.#calls, this.#held, this.#slots);
    if (mode === "once") this.#leasing.askOnce();
    else this.#leasing.start();
  }

  /** May be called again, with a shorter grace period. */
  stop(graceMs: number, windDownMs: number): void {
    this.#stopping = true;
    this.#leasing.stop();
    this.#releaseWaiting();
    this.#calls.spawn(this.#windDown(Math.min(graceMs, longestTimerMs), Math.min(windDownMs, longestTimerMs)));
    this.#closeIfDone();
  }

  #releaseWaiting(): void {
    for (const attempt of this.#held) if (attempt.phase === "waiting") this.#slots.abort(attempt, "shutdown");
  }

  /** Handlers that run go on. A check that throws counts as a no. */
  async #pause(reason: string, isOver: () => boolean | Promise<boolean>): Promise<void> {
    const { logger } = this.#calls;
    this.#paused = true;
    this.#leasing.pause();
    this.#releaseWaiting();
    logger.error({ reason }, "the runner takes no jobs until this fault is over");
    for (let checks = 0; ; checks++) {
      await this.#calls.pause(backoffMs(checks, pauseChecks));
      if (this.#stopping) return;
      try {
        if (await isOver()) break;
      } catch (error) {
        logger.warn({ reason: describeThrown(error) }, "the runner stays paused");
      }
    }
    logger.warn({ reason }, "the fault is over, and the runner takes jobs again");
    this.#paused = false;
    this.#leasing.resume();
  }

  async #windDown(graceMs: number, windDownMs: number): Promise<void> {
    await this.#calls.pause(graceMs);
    for (const attempt of this.#held) this.#slots.abort(attempt, "shutdown");
    await this.#calls.pause(windDownMs);
    if (this.#calls.closed) return;
    // Releasing a job whose handler still runs would let it run twice at once, and free its key.
    for (const attempt of this.#held) {
      const why = attempt.phase === "running" ? "its handler ignored the signal" : "the server did not answer";
      this.#calls.logger.error(attempt.fields, `a job is left for its lease to expire: ${why}`);
      attempt.endSpan(why);
    }
    const undelivered = [...this.#held]
      .filter(({ outcome }) => outcome && "result" in outcome)
      .map(({ lease }) => jobKey(lease));
    if (undelivered.length > 0) this.#fault ??= { error: lostResults(undelivered) };
    this.#held.clear();
    this.#close();
  }

  #accept(leases: Lease[], askedAt: number): void {
    if (leases.some(({ attempt }) => attempt > 1)) this.#abortSuperseded(leases);
    const now = performance.now();
    const attempts = leases.map((lease) => new Attempt(lease, askedAt, now, this.#settings.continueOffline));
    for (const attempt of attempts) {
      this.#held.add(attempt);
      this.#heartbeats.wakeBy(attempt.heartbeatAt);
      if (this.#stopping || this.#paused) this.#slots.abort(attempt, "shutdown");
      else this.#tookJob = true;
    }
    this.#slots.add(attempts.filter(({ isInDoubt }) => !isInDoubt));
    this.#closeIfDone();
  }

  /** A new lease on a job that is still held here proves the old one lost, sooner than its heartbeat would. */
  #abortSuperseded(leases: Lease[]): void {
    const repeats = new Map(leases.filter(({ attempt }) => attempt > 1).map((lease) => [jobKey(lease), lease.attempt]));
    for (const held of this.#held) {
      if (held.lease.attempt < (repeats.get(jobKey(held.lease)) ?? 0)) this.#slots.abort(held, "lease_lost");
    }
  }

  #closeIfDone(): void {
    if (this.#held.size === 0 && !this.#leasing.busy) this.#close();
  }

  #close(): void {
    this.#calls.close();
    this.#heartbeats.close();
    this.#settle();
  }
}
