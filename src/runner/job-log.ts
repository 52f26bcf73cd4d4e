import { setImmediate as nextTurn } from "node:timers/promises";
import { WerkbankError } from "../contract/errors.js";
import type { HeldLease, Progress } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import { toStorable } from "../contract/text.js";
import { type Calls, uploadMs } from "./calls.js";
import { LogEnd } from "./log-end.js";

/** JSON writes a character in at most six bytes, so a chunk always fits in a body. */
const chunkChars = limits.bodyBytes / 8;
/** A writer that awaits is held while more than this is unsent. One that does not is bounded by the log's limit. */
const roomChars = 4 * chunkChars;
/**
 * Lines are gathered until the clock's next tenth of a second. So a chatty job does not cost a row for each, and the logs
 * of a fleet reach the server together, where they share a statement.
 */
const gatherMs = 100;
/** The end of a log is where its error is. So much of the limit is kept for it, less room for the mark of the cut. */
const endBytes = 2 ** 20;
const markBytes = 128;

const withLineEnd = (text: string): string => (text.endsWith("\n") ? text : `${text}\n`);

/** The text as the server will store it, and count it: a NUL becomes a character of three bytes. */
export function asLine(text: string): string {
  return toStorable(withLineEnd(text));
}

/** What its log needs of an `Attempt`. */
interface Attempt {
  readonly held: HeldLease;
  readonly fields: object;
  readonly progress: Progress | undefined;
  renewedByLog(sentAt: number, progress: Progress | undefined, cancelled: boolean): void;
}

/** One attempt's log, sent in order, one chunk at a time. Each chunk is a heartbeat too. What does not fit waits in `LogEnd` until the attempt ends. */
export class JobLog {
  readonly #calls: Calls;
  readonly #attempt: Attempt;
  #unsent = "";
  #bytesLeft = limits.logBytes - endBytes;
  #end: LogEnd | undefined;
  #discarded = false;
  #seq = 0;
  #sending: Promise<void> | undefined;
  #gathering = new AbortController();
  #flushing = false;
  #holdsWriters = true;
  #room: { promise: Promise<void>; open(): void } | undefined;
  #turn: Promise<void> | undefined;

  constructor(calls: Calls, attempt: Attempt) {
    this.#calls = calls;
    this.#attempt = attempt;
  }

  write(text: string): Promise<void> {
    if (this.#end) this.#end.add(withLineEnd(text));
    else if (!this.#discarded) this.#add(asLine(text));
    if (this.#discarded || this.#end) return this.#nextTurn();
    if (this.#unsent.length < roomChars) return Promise.resolve();
    if (!this.#holdsWriters) return this.#nextTurn();
    if (!this.#room) {
      let open = (): void => {};
      const promise = new Promise<void>((resolve) => (open = resolve));
      this.#room = { promise, open };
    }
    return this.#room.promise;
  }

  /** Lets a handler that must end get past `await log()`, even in an outage. */
  stopHoldingWriters(): void {
    this.#holdsWriters = false;
    this.#openRoom();
  }

  /** Drops what is unsent and all that follows. */
  discard(): void {
    this.#discarded = true;
    this.#end = undefined;
    this.#unsent = "";
    this.#openRoom();
  }

  async flush(): Promise<void> {
    this.#flushing = true;
    if (this.#end) this.#queue(this.#end.toString());
    this.#gathering.abort();
    await this.#sending;
  }

  /** A loop of `await log()` must let heartbeats through, also when nothing holds it. */
  #nextTurn(): Promise<void> {
    return (this.#turn ??= nextTurn().then(() => (this.#turn = undefined)));
  }

  /** Queues what fits in the start of the log, and keeps the rest for its end. */
  #add(line: string): void {
    const bytes = Buffer.byteLength(line);
    if (bytes <= this.#bytesLeft) {
      this.#bytesLeft -= bytes;
      return this.#queue(line);
    }
    const { read } = new TextEncoder().encodeInto(line, new Uint8Array(this.#bytesLeft));
    this.#queue(line.slice(0, read));
    this.#end = new LogEnd(endBytes - markBytes);
    this.#end.add(line.slice(read));
  }

  #queue(text: string): void {
    if (text === "") return;
    this.#unsent += text;
    this.#sending ??= this.#send().catch(this.#calls.fail);
    if (this.#unsent.length >= chunkChars) this.#gathering.abort();
  }

  #openRoom(): void {
    this.#room?.open();
    this.#room = undefined;
  }

  #takeChunk(): string {
    const splitsPair = (this.#unsent.codePointAt(chunkChars - 1) ?? 0) > 0xffff;
    const chunk = this.#unsent.slice(0, splitsPair ? chunkChars - 1 : chunkChars);
    this.#unsent = this.#unsent.slice(chunk.length);
    if (this.#unsent.length < roomChars) this.#openRoom();
    return chunk;
  }

  async #send(): Promise<void> {
    const attempt = this.#attempt;
    while (this.#unsent !== "") {
      if (!this.#flushing && this.#unsent.length < chunkChars) {
        this.#gathering = new AbortController();
        await this.#calls.pause(gatherMs - (Date.now() % gatherMs), this.#gathering.signal);
        if (this.#unsent === "") break;
      }
      const { progress } = attempt;
      const chunk = { ...attempt.held, seq: this.#seq++, text: this.#takeChunk(), heartbeat: { progress } };
      const sentAt = performance.now();
      const reply = await this.#calls.persist("sending a log", "jobs.appendLog", chunk, {
        extraMs: uploadMs(chunk.text.length),
      });
      if (reply instanceof WerkbankError) {
        this.#calls.warn("a part of a job's log was refused", reply, attempt.fields);
        if (reply.code !== "too_large") this.discard();
      } else if (reply.cancelled !== undefined) attempt.renewedByLog(sentAt, progress, reply.cancelled);
    }
    this.#sending = undefined;
  }
}
