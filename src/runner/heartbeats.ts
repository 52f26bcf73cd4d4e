import { WerkbankError } from "../contract/errors.js";
import type { Progress } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import type { InputOf } from "../contract/procedures.js";
import type { Attempt } from "./attempt.js";
import { type Calls, retryMs } from "./calls.js";
import type { Slots } from "./slots.js";

/** Heartbeats due within this time go out together. */
const gatherMs = 50;
/** New progress brings a heartbeat forward, to this long after the last. A shorter job sends it with its result. */
const progressEveryMs = 500;
/** Progress often comes with a line of the log, and then goes with that. */
const waitForLogMs = 250;
const itemsPerCall = 1000;

function itemOf({ held, progress }: Attempt): InputOf<"jobs.heartbeat"> {
  return { ...held, progress };
}

function* inBatches(attempts: Attempt[]): Generator<Attempt[]> {
  let batch: Attempt[] = [];
  let bytes = 0;
  for (const attempt of attempts) {
    batch.push(attempt);
    bytes += Buffer.byteLength(JSON.stringify(itemOf(attempt)));
    if (batch.length < itemsPerCall && bytes < limits.bodyBytes / 2) continue;
    yield batch;
    batch = [];
    bytes = 0;
  }
  if (batch.length > 0) yield batch;
}

/** Renews every held lease and watches its deadlines, all on one timer. */
export class Heartbeats {
  readonly #calls: Calls;
  readonly #held: ReadonlySet<Attempt>;
  readonly #slots: Slots;
  #timer: NodeJS.Timeout | undefined;
  #wakesAt = Infinity;
  #failures = 0;

  constructor(calls: Calls, held: ReadonlySet<Attempt>, slots: Slots) {
    this.#calls = calls;
    this.#held = held;
    this.#slots = slots;
  }

  /** Makes sure that the timer fires by `time`. */
  wakeBy(time: number): void {
    if (time >= this.#wakesAt || this.#calls.closed) return;
    clearTimeout(this.#timer);
    this.#wakesAt = time;
    this.#timer = setTimeout(() => this.#tick(), Math.max(1, Math.ceil(time - performance.now())));
  }

  /** Keeps the attempt's progress, and sends it soon if it is new. */
  report(attempt: Attempt, progress: Progress): void {
    if (progress.percent === attempt.progress?.percent && progress.message === attempt.progress?.message) return;
    attempt.progress = progress;
    if (attempt.heartbeatAt === Infinity) return;
    const soon = Math.max(attempt.lastHeartbeatAt + progressEveryMs, performance.now() + waitForLogMs);
    attempt.heartbeatAt = Math.min(attempt.heartbeatAt, soon);
    this.wakeBy(attempt.heartbeatAt);
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #tick(): void {
    this.#wakesAt = Infinity;
    const now = performance.now();
    const due: Attempt[] = [];
    let next = Infinity;
    for (const attempt of this.#held) {
      if (!attempt.abortCode && attempt.phase !== "ended") {
        const overdue = attempt.overdue(now);
        if (overdue) this.#slots.abort(attempt, overdue);
        else next = Math.min(next, attempt.givesUpAt, attempt.timeoutAt);
      }
      if (attempt.heartbeatAt <= now + gatherMs) {
        attempt.noteHeartbeat(now);
        due.push(attempt);
      }
      next = Math.min(next, attempt.heartbeatAt);
    }
    this.wakeBy(next);
    for (const batch of inBatches(due)) this.#calls.spawn(this.#send(batch, now));
  }

  async #send(batch: Attempt[], sentAt: number): Promise<void> {
    const items = batch.map(itemOf);
    // A slow answer is still of use until the lease would have run out.
    const extraMs = Math.min(batch[0]?.ttlMs ?? 0, 30_000);
    const replies = await this.#calls.once("jobs.heartbeatMany", { items }, { extraMs });
    if (replies instanceof WerkbankError) {
      if (this.#failures === 0) this.#calls.warn("a heartbeat failed; trying again", replies);
      return this.#retry(batch, this.#failures++);
    }
    this.#failures = 0;
    const unanswered: Attempt[] = [];
    const confirmed: Attempt[] = [];
    for (const [index, attempt] of batch.entries()) {
      const reply = replies[index];
      if (reply && "cancelled" in reply) {
        attempt.renewed(sentAt);
        if (reply.cancelled) this.#slots.abort(attempt, "cancelled");
        if (attempt.isInDoubt) confirmed.push(attempt);
        attempt.isInDoubt = false;
      } else if (reply?.error.code === "lease_lost") {
        attempt.heartbeatAt = Infinity;
        attempt.log?.discard();
        this.#slots.abort(attempt, "lease_lost");
      } else unanswered.push(attempt);
    }
    this.#retry(unanswered, 1);
    if (confirmed.length > 0) this.#slots.add(confirmed);
  }

  #retry(attempts: Attempt[], failures: number): void {
    const time = performance.now() + retryMs(failures);
    for (const attempt of attempts) {
      if (attempt.heartbeatAt === Infinity) continue;
      attempt.heartbeatAt = Math.min(attempt.heartbeatAt, time);
      this.wakeBy(time);
    }
  }
}
