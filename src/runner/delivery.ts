import { isRetryableCode, WerkbankError } from "../contract/errors.js";
import type { InputOf, OutputOf } from "../contract/procedures.js";
import type { Attempt } from "./attempt.js";
import { type Calls, retryMs, uploadMs } from "./calls.js";
import { failure, failureWithFindings, type Report } from "./outcome.js";

export interface Completion {
  attempt: Attempt;
  report: Report;
  /** Set if `report` stands in for a result that the server refused. */
  replaced?: "with findings" | "bare";
}

export function itemOf({ attempt, report }: Completion): InputOf<"jobs.complete"> {
  return { ...attempt.ending, result: report.result, progress: attempt.progress };
}

export function extraMsFor(batch: Completion[]): number {
  return uploadMs(batch.reduce((chars, { report }) => chars + report.chars, 0));
}

const isRefusal = (code: string): boolean => code === "invalid" || code === "too_large";

/** Sends results until the server has answered each. */
export class Delivery {
  readonly #calls: Calls;
  readonly #onSettled: (attempt: Attempt) => void;

  constructor(calls: Calls, onSettled: (attempt: Attempt) => void) {
    this.#calls = calls;
    this.#onSettled = onSettled;
  }

  async deliver(batch: Completion[]): Promise<void> {
    const input = { items: batch.map(itemOf) };
    const replies = await this.#calls.persist("sending results", "jobs.completeMany", input, {
      extraMs: extraMsFor(batch),
      giveUp: ({ code }) => code === "internal" && batch.length > 1,
    });
    if (!(replies instanceof WerkbankError)) return this.read(batch, replies);
    if (batch.length > 1 && (isRefusal(replies.code) || replies.code === "internal")) {
      // One result may be the cause, and must take no other with it.
      const half = batch.length >> 1;
      await Promise.all([this.deliver(batch.slice(0, half)), this.deliver(batch.slice(half))]);
    } else {
      this.#sendAgain(batch.flatMap((completion) => this.#refused(completion, replies)));
    }
  }

  /** Acts on the server's answer to each item. */
  read(batch: Completion[], replies: OutputOf<"jobs.completeMany">): void {
    const again: Completion[] = [];
    for (const [index, completion] of batch.entries()) {
      const reply = replies[index];
      if (reply && "recorded" in reply) {
        if (!reply.recorded && reply.reason === "lease_lost") {
          this.#calls.logger.warn(completion.attempt.fields, "a result came too late: the lease was lost");
        }
        this.#onSettled(completion.attempt);
      } else if (!reply || isRetryableCode(reply.error.code)) again.push(completion);
      else again.push(...this.#refused(completion, reply.error));
    }
    this.#sendAgain(again);
  }

  /** The failure to send in place of a refused result, if sending one can help. */
  #refused({ attempt, report: refused, replaced }: Completion, error: { code: string; message: string }): Completion[] {
    this.#calls.warn("a result was refused", error, attempt.fields);
    if (isRefusal(error.code) && replaced !== "bare") {
      const why = error.code === "invalid" ? "invalid" : "too large";
      const reason = `the result was refused as ${why}: ${error.message}`;
      // A proxy's limit is not known, so the room is halved until the findings pass.
      const room = error.code === "too_large" ? refused.chars / 2 : undefined;
      const { job_id, findings, dast_findings, sbom } = refused.result;
      const isForeign = job_id != null && job_id !== attempt.lease.job.id;
      const isEmpty = [findings, dast_findings, sbom].every((list) => list == null || list.length === 0);
      const isBare = isForeign || isEmpty || (replaced !== undefined && room === undefined);
      const report = isBare ? failure(reason) : failureWithFindings(reason, refused.result, room);
      attempt.outcome = report;
      return [{ attempt, report, replaced: isBare ? "bare" : "with findings" }];
    }
    this.#onSettled(attempt);
    return [];
  }

  #sendAgain(batch: Completion[]): void {
    if (batch.length > 0) this.#calls.spawn(this.#calls.pause(retryMs(1)).then(() => this.deliver(batch)));
  }
}
