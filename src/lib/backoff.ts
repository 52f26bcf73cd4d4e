export interface Backoff {
  /** The longest wait after the first failure. */
  firstMs: number;
  maxMs: number;
}

/**
 * How long to wait before the next try, when `earlierFailures` came before the one that just happened.
 * The wait doubles up to `maxMs`, and is shortened by up to half at random, so that a fleet does not come back in step.
 */
export function backoffMs(earlierFailures: number, { firstMs, maxMs }: Backoff): number {
  return Math.min(maxMs, firstMs * 2 ** earlierFailures) * (0.5 + Math.random() / 2);
}

type Signals = readonly (AbortSignal | undefined)[];

/** When to give up: after `ms`, or as soon as one of the signals fires. */
export interface Deadline {
  ms?: number;
  signals: Signals;
}

/** Calls `end` at the deadline. Returns a function that calls it off. */
export function atDeadline({ ms, signals }: Deadline, end: () => void): () => void {
  function cancel(): void {
    clearTimeout(timer);
    for (const signal of signals) signal?.removeEventListener("abort", fire);
  }
  function fire(): void {
    cancel();
    end();
  }
  const timer = ms === undefined ? undefined : setTimeout(fire, ms);
  for (const signal of signals) signal?.addEventListener("abort", fire);
  if (signals.some((signal) => signal?.aborted)) fire();
  return cancel;
}

/** Resolves after `ms`, or as soon as one of the signals fires. */
export function pause(ms: number, ...signals: Signals): Promise<void> {
  return new Promise((resolve) => atDeadline({ ms, signals }, resolve));
}

/** Not AbortSignal.any, which on Node 20 lets a timeout among its signals be collected before it fires. */
export function withDeadline<Value>(
  ms: number,
  signals: Signals,
  work: (until: AbortSignal) => Promise<Value>,
): Promise<Value> {
  const until = new AbortController();
  const cancel = atDeadline({ ms, signals }, () => until.abort());
  return work(until.signal).finally(cancel);
}
