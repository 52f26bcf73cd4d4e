import type { Span } from "@opentelemetry/api";
import { type AbortCode, WerkbankError } from "../contract/errors.js";
import type { Lease, Progress } from "../contract/leases.js";
import { endSpan } from "../lib/tracing.js";
import type { Calls } from "./calls.js";
import { Checkpoints } from "./checkpoints.js";
import { JobLog } from "./job-log.js";
import type { Outcome } from "./outcome.js";

const abortMessages: Record<AbortCode, string> = {
  cancelled: "the job was cancelled",
  timeout: "the job ran past its timeout",
  lease_lost: "the lease on the job was lost",
  shutdown: "the runner is stopping",
};

/**
 * One lease, from its arrival until the server has heard how it ended. Two leases of one job share nothing.
 * Times are those of `performance.now()`. The signal and the log are made on first use, since most short jobs use neither.
 */
export class Attempt {
  readonly lease: Lease;
  readonly timeoutAt: number;
  phase: "waiting" | "running" | "ended" = "waiting";
  /** When the lease may have run out, for all that this runner knows. */
  expiresAt: number;
  heartbeatAt: number;
  /** When the last heartbeat was sent, or else when the lease came. */
  lastHeartbeatAt: number;
  /** The job must not start before a heartbeat has shown that the lease still stands. */
  isInDoubt: boolean;
  /** Set if work may outlast the handler. Resolves to whether it has then ended. */
  leftover: Promise<boolean> | undefined;
  abortCode: AbortCode | undefined;
  progress: Progress | undefined;
  log: JobLog | undefined;
  /** What the server has yet to hear, once the handler has ended. */
  outcome: Outcome | undefined;
  span: Span | undefined;
  readonly #continuesOffline: boolean;
  /** How many pieces of that work have not yet ended. */
  #unended = 0;
  #controller: AbortController | undefined;
  #checkpoints: Checkpoints | undefined;

  /** The lease was granted at some time between `askedAt` and `now`. */
  constructor(lease: Lease, askedAt: number, now: number, continueOffline: boolean) {
    this.lease = lease;
    // The server gives the key of a lost lease to another job, so a job with a key must stop in time.
    this.#continuesOffline = continueOffline && !this.hasKey;
    // Its time must not be counted from a reply that may have lain unread, as while this process was frozen.
    this.isInDoubt = this.hasKey && now - askedAt > this.ttlMs / 6;
    this.timeoutAt = now + lease.job.timeout_secs * 1000;
    this.expiresAt = (this.hasKey && !this.isInDoubt ? askedAt : now) + this.ttlMs;
    this.lastHeartbeatAt = now;
    this.heartbeatAt = this.isInDoubt ? now : now + Math.min(1000, this.ttlMs / 3);
  }

  get hasKey(): boolean {
    return this.lease.job.concurrency_key !== undefined;
  }

  get ttlMs(): number {
    return this.lease.lease_ttl_secs * 1000;
  }

  /** When the runner takes the lease for lost without being told so. */
  get givesUpAt(): number {
    return this.#continuesOffline && this.phase === "running" ? Infinity : this.expiresAt;
  }

  /** Names the attempt to the server. */
  get held(): { job_id: string; lease_token: string } {
    return { job_id: this.lease.job.id, lease_token: this.lease.lease_token };
  }

  /** Names the attempt in a call that ends it, which frees its key unless it says otherwise. */
  get ending(): Attempt["held"] & { still_running?: true } {
    return this.hasKey && this.#unended > 0 ? { ...this.held, still_running: true } : this.held;
  }

  /** Without `ended`, or if that rejects, the key is held for as long as the server allows. */
  leaveRunning(ended: Promise<unknown> = Promise.reject()): void {
    const counted = Promise.resolve(ended).then(() => this.#unended--);
    const all = Promise.all([this.leftover ?? true, counted]).then(
      ([earlier]) => earlier,
      () => false,
    );
    this.#unended++;
    if (this.hasKey) this.leftover = all;
  }

  /** Names the attempt in the runner's log. */
  get fields(): object {
    return { tenant: this.lease.job.tenant, job_id: this.lease.job.id, attempt: this.lease.attempt };
  }

  /** Counted from the sending, so that a heartbeat which hangs does not hold up the next. */
  noteHeartbeat(sentAt: number): void {
    this.lastHeartbeatAt = sentAt;
    this.heartbeatAt = sentAt + Math.min(5000, this.ttlMs / 3);
  }

  /** The server has renewed the lease, at some time after `sentAt`. */
  renewed(sentAt: number): void {
    this.expiresAt = Math.max(this.expiresAt, sentAt + this.ttlMs);
  }

  /** A chunk of the log takes the place of the next heartbeat, unless that has newer progress to tell. */
  renewedByLog(sentAt: number, progress: Progress | undefined, cancelled: boolean): void {
    this.renewed(sentAt);
    if (cancelled) this.abort("cancelled");
    const isNewest = progress === this.progress && sentAt > this.lastHeartbeatAt;
    if (isNewest && this.heartbeatAt !== Infinity) this.noteHeartbeat(sentAt);
  }

  /** Why the attempt must end by now, if it must. */
  overdue(now: number): AbortCode | undefined {
    if (now < this.givesUpAt && now < this.timeoutAt) return undefined;
    return this.givesUpAt < this.timeoutAt ? "lease_lost" : "timeout";
  }

  /** The first reason stands. */
  abort(code: AbortCode): void {
    if (this.abortCode || this.phase === "ended") return;
    this.abortCode = code;
    this.log?.stopHoldingWriters();
    this.#fireSignal();
  }

  #fireSignal(): void {
    if (this.abortCode) this.#controller?.abort(new WerkbankError(this.abortCode, abortMessages[this.abortCode]));
  }

  signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      this.#fireSignal();
    }
    return this.#controller.signal;
  }

  /** Ends the span, which lasts until the server has the outcome, or will never get it. */
  endSpan(undelivered?: string): void {
    if (!this.span) return;
    const result = this.outcome && "result" in this.outcome ? this.outcome.result : undefined;
    if (this.outcome) this.span.setAttribute("werkbank.outcome", result?.status ?? "released");
    endSpan(this.span, undelivered ?? (result?.status === "failed" ? (result.error ?? "failed") : undefined));
  }

  storeCheckpoint(calls: Calls, state: unknown): Promise<void> {
    return (this.#checkpoints ??= new Checkpoints(this, calls)).store(state);
  }

  /** Sends the rest of the log and the last checkpoint. Undefined if the attempt has had neither. */
  flush(): Promise<unknown> | undefined {
    return (this.log ?? this.#checkpoints) && Promise.all([this.log?.flush(), this.#checkpoints?.flush()]);
  }

  write(calls: Calls, text: unknown): Promise<void> {
    if (this.phase === "ended") return Promise.resolve();
    this.log ??= new JobLog(calls, this);
    if (this.abortCode) this.log.stopHoldingWriters();
    return this.log.write(String(text));
  }
}
