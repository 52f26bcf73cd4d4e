import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { Executor } from "../../contract/job.js";
import type { Lease } from "../../contract/leases.js";
import { covers } from "../access/allowed.js";
import { jsonParam, type AllowedTenants, selectValue } from "../db/call.js";
import type { Database } from "../db/connection.js";
import { Allowance } from "./job-poller.js";
import type { LeasedBatch } from "./job-row.js";

const pollMs = 1000;
/** Polls that notifications ask for are at least this far apart. */
const pollGapMs = 10;

const laneSchema = z.object({
  tenant: z.string(),
  executor: z.string(),
  type: z.string(),
  labels: z.array(z.string()),
});
const lanesWithWork = z.object({ lanes: z.array(laneSchema), next_due_ms: z.number().nullable() });

/** A lane that may have a job. `passes` counts the runners in a row that found one there. */
type WakeUp = z.infer<typeof laneSchema> & { passes?: number };

/** Which jobs a runner can take. */
export interface RunnerFilter {
  tenants: AllowedTenants;
  executor: Executor;
  labels: readonly string[];
  types: readonly string[] | null;
}

/** One try at leasing: an expression that leases, and what to do with its value once that is committed. */
export interface LeaseQuery {
  expression: SQL;
  accept(leased: LeasedBatch): Promise<Lease[]>;
}

/** One long poll. It is listed before its first try, so that no wake-up can slip by in between. */
export interface Waiter {
  filter: RunnerFilter;
  /** Gives its place back. */
  leave: () => void;
  /** The wake-ups given to it since it last found nothing. The first `seen` came before its latest try began. */
  wakeUps: WakeUp[];
  seen: number;
  /** Set while it sleeps. */
  wake?: () => void;
  prepareLease: () => LeaseQuery;
  /** The outcome of a try that an enqueue makes on its behalf. Undefined means that it failed. */
  leased?: Promise<Lease[] | undefined>;
}

function fits({ tenants, executor, labels, types }: RunnerFilter, lane: WakeUp): boolean {
  return (
    executor === lane.executor &&
    covers(tenants, lane.tenant) &&
    (types === null || types.includes(lane.type)) &&
    lane.labels.every((label) => labels.includes(label))
  );
}

/** The long polls of one process. They hold no connection, and one new job wakes one of them. */
export class Waiters {
  readonly #db: Database;
  readonly #waiters = new Set<Waiter>();
  readonly #places = new Allowance({ ofOne: 4000, inAll: 10_000 });
  #timer: NodeJS.Timeout | undefined;
  #pollAt = Infinity;
  #polledAt = -Infinity;
  #polling = false;
  #closed = false;
  /** Called whenever a long poll goes to sleep. */
  onWait: (() => void) | undefined;

  constructor(db: Database) {
    this.#db = db;
  }

  enter(filter: RunnerFilter, credential: string, prepareLease: () => LeaseQuery): Waiter {
    const leave = this.#places.take(credential, 1);
    if (!leave) throw new WerkbankError("too_many_requests", "too many leases are waiting; try again");
    const waiter: Waiter = { filter, leave, prepareLease, wakeUps: [], seen: 0 };
    this.#waiters.add(waiter);
    return waiter;
  }

  /** Call after a try that found nothing. Resolves to whether another is worth it. */
  async sleep(waiter: Waiter, deadline: number, signal?: AbortSignal): Promise<boolean> {
    waiter.wakeUps.splice(0, waiter.seen);
    const isOver = (): boolean => this.#closed || signal?.aborted === true;
    if (waiter.wakeUps.length === 0 && !isOver()) {
      this.onWait?.();
      // A second after the last poll, which also learns when the next delayed job is due.
      this.#pollIn(this.#polledAt + pollMs - performance.now());
      await new Promise<void>((resolve) => {
        const wake = (): void => {
          clearTimeout(timer);
          signal?.removeEventListener("abort", wake);
          waiter.wake = undefined;
          resolve();
        };
        const timer = setTimeout(wake, Math.max(0, deadline - performance.now()));
        signal?.addEventListener("abort", wake);
        waiter.wake = wake;
      });
    }
    waiter.seen = waiter.wakeUps.length;
    return waiter.leased !== undefined || (waiter.seen > 0 && !isOver() && performance.now() < deadline);
  }

  /** `drained` says that its last try took all that there was, so the wake-ups that led to it are used up. */
  leave(waiter: Waiter, drained: boolean): void {
    this.#waiters.delete(waiter);
    waiter.leave();

    const [wakeUp, ...others] = waiter.wakeUps.slice(drained ? waiter.seen : 0);
    if (others.length > 0) return this.#pollSoon();
    if (!wakeUp) return;
    // One job costs one more try. A lane that keeps giving wakes twice as many runners at each step.
    const passed = { ...wakeUp, passes: (wakeUp.passes ?? 0) + 1 };
    this.#give(passed);
    if (passed.passes > 1) this.#give(passed);
  }

  /** The one that has slept longest, of those that fit. */
  sleeperFor(lane: WakeUp): Waiter | undefined {
    for (const waiter of this.#waiters) if (waiter.wake && fits(waiter.filter, lane)) return waiter;
    return undefined;
  }

  /** Takes the payload of a notification. One that names no lane could mean any. */
  notify(payload: string): void {
    if (this.#waiters.size === 0) {
      this.#polledAt = -Infinity;
      return;
    }
    try {
      this.#give(laneSchema.parse(JSON.parse(payload)));
    } catch {
      this.#pollSoon();
    }
  }

  /** Ends every wait, now and from now on. */
  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
    for (const waiter of this.#waiters) waiter.wake?.();
  }

  /** To the longest sleeper that fits, or else to one that is trying, since its try may have begun too early. */
  #give(wakeUp: WakeUp): void {
    const chosen = this.sleeperFor(wakeUp) ?? [...this.#waiters].find(({ filter }) => fits(filter, wakeUp));
    chosen?.wakeUps.push(wakeUp);
    chosen?.wake?.();
  }

  /** Each executor and label under which a lane that fits one of the waiters could be filed. */
  #labelsOffered(): { executor: string; label: string }[] {
    const byExecutor = new Map<string, Set<string>>();
    for (const { filter } of this.#waiters) {
      const labels = byExecutor.get(filter.executor) ?? new Set([""]);
      for (const label of filter.labels) labels.add(label);
      byExecutor.set(filter.executor, labels);
    }
    return [...byExecutor].flatMap(([executor, labels]) => [...labels].map((label) => ({ executor, label })));
  }

  #pollSoon(): void {
    this.#pollIn(this.#polledAt + pollGapMs - performance.now());
  }

  #pollIn(delayMs: number): void {
    const at = performance.now() + Math.max(0, delayMs);
    if (this.#closed || at >= this.#pollAt) return;
    clearTimeout(this.#timer);
    this.#pollAt = at;
    this.#timer = setTimeout(() => void this.#poll(), Math.max(0, delayMs)).unref();
  }

  /** A notification may be lost, so one query a second asks on behalf of all who wait. */
  async #poll(): Promise<void> {
    this.#pollAt = Infinity;
    if (this.#waiters.size === 0) {
      this.#polledAt = -Infinity;
      return;
    }
    if (this.#polling) return this.#pollIn(pollGapMs);
    this.#polling = true;
    const found = await selectValue(
      { db: this.#db },
      lanesWithWork,
      sql`werkbank.lanes_with_work(${jsonParam(this.#labelsOffered())})`,
    ).catch(() => undefined); // The sweeper reports an outage. Those who wait go on waiting.
    this.#polling = false;
    this.#polledAt = performance.now();
    for (const lane of found?.lanes ?? []) this.#give(lane);
    this.#pollIn(Math.min(pollMs, Math.ceil(found?.next_due_ms ?? pollMs)));
  }
}
