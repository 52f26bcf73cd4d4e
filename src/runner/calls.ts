import { setMaxListeners } from "node:events";
import type { FileClient } from "../client/blobs/index.js";
import type { Connection } from "../client/connect.js";
import { isRetryable, toWerkbankError } from "../client/errors.js";
import { WerkbankError } from "../contract/errors.js";
import type { InputOf, OutputOf, ProcedureName } from "../contract/procedures.js";
import { backoffMs, pause } from "../lib/backoff.js";
import type { Logger, Settings } from "./options.js";

export interface Clients {
  mutate: Connection["mutate"];
  files: FileClient;
}

interface CallOptions {
  /** How much longer than a quick call this one may take. */
  extraMs?: number;
  interrupt?: AbortSignal;
}

interface RetryOptions extends CallOptions {
  /** Ends the retries early. */
  giveUp?: (error: WerkbankError, failures: number) => boolean;
}

/** How long a runner waits before it calls the server again. */
export function retryMs(earlierFailures: number): number {
  return backoffMs(earlierFailures, { firstMs: 100, maxMs: 5000 });
}

/** Time to upload and store a large body, at 100 kB/s. */
export function uploadMs(chars: number): number {
  return chars / 100;
}

function wasAborted(error: unknown): boolean {
  return error instanceof Error && (error.name === "AbortError" || wasAborted(error.cause));
}

/** Calls to the server, with deadlines and retries. A fault is returned as a value, never thrown. */
export class Calls {
  readonly logger: Logger;
  readonly files: FileClient;
  /** Ends the job loop with this error. */
  readonly fail: (error: unknown) => void;
  readonly #mutate: Clients["mutate"];
  readonly #timeoutMs: number;
  /** Ends each call and pause under way. */
  readonly #closing = new AbortController();

  constructor({ mutate, files }: Clients, { logger, leaseRequest }: Settings, fail: (error: unknown) => void) {
    this.#mutate = mutate;
    this.files = files;
    this.logger = logger;
    this.fail = fail;
    setMaxListeners(0, this.#closing.signal);
    // Short enough to ask again for a lease whose reply went missing, before that lease expires.
    this.#timeoutMs = Math.min(10_000, Math.max(2000, (leaseRequest.lease_ttl_secs * 1000) / 3));
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  close(): void {
    this.#closing.abort();
  }

  /** Runs `work` in the background. */
  spawn(work: Promise<unknown>): void {
    work.catch(this.fail);
  }

  pause(ms: number, interrupt?: AbortSignal): Promise<void> {
    return pause(ms, interrupt, this.#closing.signal);
  }

  async once<Name extends ProcedureName>(
    name: Name,
    input: InputOf<Name>,
    { extraMs = 0, interrupt }: CallOptions = {},
  ): Promise<OutputOf<Name> | WerkbankError> {
    try {
      return await this.#mutate(name, input, {
        ms: this.#timeoutMs + extraMs,
        signals: [interrupt, this.#closing.signal],
      });
    } catch (cause) {
      if (this.closed || interrupt?.aborted) return new WerkbankError("shutdown", "the runner is stopping");
      if (wasAborted(cause)) return new WerkbankError("unavailable", "the server did not answer in time");
      const error = toWerkbankError(cause);
      if (error.code === "unauthorized" || error.code === "forbidden") this.fail(error);
      return error;
    }
  }

  /** Repeats the call until it is answered or refused. `doing` names it in the runner's log. */
  async persist<Name extends ProcedureName>(
    doing: string,
    name: Name,
    input: InputOf<Name>,
    { extraMs = 0, interrupt, giveUp }: RetryOptions = {},
  ): Promise<OutputOf<Name> | WerkbankError> {
    for (let failures = 0; ; failures++) {
      // Each try may take longer, so that a slow server is not cut off for ever.
      const reply = await this.once(name, input, {
        interrupt,
        extraMs: extraMs + Math.min(failures, 10) * this.#timeoutMs,
      });
      if (!(reply instanceof WerkbankError) || !isRetryable(reply) || giveUp?.(reply, failures + 1)) return reply;
      // An outage is logged ever more rarely: on failures 1, 2, 4, 8 and so on.
      if (Number.isInteger(Math.log2(failures + 1))) this.warn(`${doing} failed; trying again`, reply);
      await this.pause(retryMs(failures), interrupt);
    }
  }

  warn(message: string, { code, message: reason }: { code: string; message: string }, fields?: object): void {
    if (code !== "shutdown") this.logger.warn({ ...fields, code, reason }, message);
  }
}
