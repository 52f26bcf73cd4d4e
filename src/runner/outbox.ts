import { WerkbankError } from "../contract/errors.js";
import type { Attempt } from "./attempt.js";
import { type Calls, retryMs } from "./calls.js";
import { type Completion, Delivery, extraMsFor, itemOf } from "./delivery.js";
import type { Leasing } from "./leasing.js";
import type { Outcome, Release, Report } from "./outcome.js";

/** Past this many calls under way, results gather into larger batches. */
const maxBatchCalls = 4;
const maxReleaseCalls = 8;
/** A lease that cannot be released expires, so a stopping runner does not wait out an outage for it. */
const releaseTriesWhenStopping = 3;
/** A full batch of results this long still fits in a body. */
const batchedChars = 4096;

/** Up to this length, a result that goes alone still asks for the next job in the same call. */
const exchangedChars = 256 * 1024;

/** It would hold up the others of a batch. */
function goesAlone({ chars, result }: Report): boolean {
  return (
    chars > batchedChars || Boolean(result.findings?.length || result.dast_findings?.length || result.sbom?.length)
  );
}

/** Tells the server how attempts ended, and asks in the same call for jobs to take their place. */
export class Outbox {
  readonly #calls: Calls;
  readonly #leasing: Leasing;
  readonly #delivery: Delivery;
  readonly #onSettled: (attempt: Attempt) => void;
  readonly #completions: Completion[] = [];
  readonly #releases: [Attempt, Release][] = [];
  #batchCalls = 0;
  #releaseCalls = 0;
  #scheduled = false;

  constructor(calls: Calls, leasing: Leasing, onSettled: (attempt: Attempt) => void) {
    this.#calls = calls;
    this.#leasing = leasing;
    this.#onSettled = (attempt) => {
      if (attempt.leftover) calls.spawn(this.#freeKeyLater(attempt));
      onSettled(attempt);
    };
    this.#delivery = new Delivery(calls, this.#onSettled);
  }

  add(attempt: Attempt, outcome: Outcome): void {
    if (!("result" in outcome)) this.#releases.push([attempt, outcome]);
    else if (goesAlone(outcome)) this.#calls.spawn(this.#sendAlone({ attempt, report: outcome }));
    else this.#completions.push({ attempt, report: outcome });
    this.#schedule();
  }

  /** Whatever ends in one turn of the event loop shares a call. */
  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#completions.length > 0 && this.#batchCalls < maxBatchCalls) {
        this.#calls.spawn(this.#sendBatch(this.#completions.splice(0, this.#leasing.batchSize)));
      }
      for (const [attempt, release] of this.#releases.splice(0, maxReleaseCalls - this.#releaseCalls)) {
        this.#calls.spawn(this.#release(attempt, release));
      }
      this.#leasing.poll();
    });
  }

  async #sendBatch(batch: Completion[]): Promise<void> {
    this.#batchCalls++;
    await this.#exchange(batch, this.#leasing.batchSize);
    this.#batchCalls--;
    this.#schedule();
  }

  async #sendAlone(completion: Completion): Promise<void> {
    if (completion.report.chars <= exchangedChars) await this.#exchange([completion], 1);
    else {
      // It keeps its slot until it is stored, so that a slow server cannot make large results pile up in memory.
      await this.#delivery.deliver([completion]);
      this.#leasing.free(1);
    }
    this.#schedule();
  }

  async #exchange(batch: Completion[], mostJobs: number): Promise<void> {
    this.#leasing.free(batch.length);
    const lease = this.#leasing.reserve(mostJobs);
    if (!lease) return this.#delivery.deliver(batch);
    const reply = await this.#calls.once(
      "jobs.exchange",
      { items: batch.map(itemOf), lease },
      { extraMs: extraMsFor(batch) },
    );
    if (reply instanceof WerkbankError) {
      // Either half may be the cause, so each is tried again on its own.
      await this.#calls.pause(retryMs(0));
      const delivered = this.#delivery.deliver(batch);
      // More jobs would only pile up more findings before a server that cannot take them.
      if (batch.some(({ report }) => goesAlone(report))) await delivered;
      await Promise.all([delivered, this.#leasing.ask(lease, 0)]);
    } else {
      this.#delivery.read(batch, reply.items);
      this.#leasing.settle(lease, reply.leases);
    }
  }

  /** The lease is over by now, so a release only says that its work has stopped. */
  async #freeKeyLater({ leftover, held }: Attempt): Promise<void> {
    if (await leftover) await this.#calls.persist("freeing a key", "jobs.release", held);
  }

  async #release(attempt: Attempt, { delaySecs }: Release): Promise<void> {
    this.#releaseCalls++;
    attempt.heartbeatAt = Infinity;
    const input = { ...attempt.ending, delay_secs: delaySecs };
    const reply = await this.#calls.persist("releasing a job", "jobs.release", input, {
      giveUp: (_, failures) => !this.#leasing.busy && failures >= releaseTriesWhenStopping,
    });
    if (reply instanceof WerkbankError) this.#calls.warn("a job was not released", reply, attempt.fields);
    this.#releaseCalls--;
    this.#leasing.free(1);
    this.#onSettled(attempt);
    this.#schedule();
  }
}
