import { once } from "node:events";
import { checkpointInput } from "../contract/leases.js";
import { WerkbankError } from "../contract/errors.js";
import type { HeldLease } from "../contract/leases.js";
import { parse } from "../contract/parse.js";
import { type Calls, uploadMs } from "./calls.js";
import { withLateSignal } from "./late.js";

/** What its checkpoints need of an `Attempt`. */
interface Attempt {
  readonly phase: string;
  readonly held: HeldLease;
  readonly fields: object;
  signal(): AbortSignal;
  abort(code: "lease_lost"): void;
}

const stateOnly = checkpointInput.pick({ state: true });

/** The state as it is now, since a handler goes on changing it. Throws what the server would answer. */
export function checkpointJson(state: unknown): string {
  return JSON.stringify(parse(stateOnly, { state }).state);
}

/** One attempt's checkpoints. One is sent at a time, and of those that come meanwhile only the last. */
export class Checkpoints {
  readonly #attempt: Attempt;
  readonly #calls: Calls;
  #newest = "";
  #next: Promise<void> | undefined;
  #settled: Promise<void> = Promise.resolve();

  constructor(attempt: Attempt, calls: Calls) {
    this.#attempt = attempt;
    this.#calls = calls;
  }

  /** A handler need not await this, so a refusal also goes to the runner's log, and is never an unhandled rejection. */
  store(state: unknown): Promise<void> {
    try {
      if (this.#attempt.phase === "ended") throw new WerkbankError("lease_lost", "the attempt has ended");
      this.#newest = checkpointJson(state);
    } catch (error) {
      return this.#logged(Promise.reject(error));
    }
    return (this.#next ??= this.#logged(this.#sendInTurn()));
  }

  flush(): Promise<void> {
    return this.#settled;
  }

  #logged(stored: Promise<void>): Promise<void> {
    stored.catch((error: WerkbankError) =>
      this.#calls.warn("a checkpoint was not stored", error, this.#attempt.fields),
    );
    return stored;
  }

  /** A handler that is told to stop has most need of a checkpoint. So the signal ends only the wait for it, and late. */
  #sendInTurn(): Promise<void> {
    const sent = this.#settled.then(() => this.#send());
    this.#settled = sent.catch(() => {});
    return withLateSignal(this.#attempt.signal(), (late) =>
      Promise.race([sent, once(late, "abort").then(() => late.throwIfAborted())]),
    );
  }

  async #send(): Promise<void> {
    const input = { ...this.#attempt.held, state: JSON.parse(this.#newest) as unknown };
    this.#next = undefined;
    const reply = await this.#calls.persist("storing a checkpoint", "jobs.checkpoint", input, {
      extraMs: uploadMs(this.#newest.length),
    });
    if (!(reply instanceof WerkbankError)) return;
    if (reply.code !== "conflict") throw reply;
    this.#attempt.abort("lease_lost");
    throw new WerkbankError("lease_lost", reply.message, { cause: reply });
  }
}
