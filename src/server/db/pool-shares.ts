import { WerkbankError } from "../../contract/errors.js";
import { type ProcedureName, procedures } from "../../contract/procedures.js";
import type { Call } from "./call.js";

/** The kinds of work. Each has a share of the pool, so that a flood of one leaves connections for the others. */
export type Share = "heartbeats" | "leases" | "results" | "findings" | "reads" | "writes" | "files" | "upkeep";

const runnerShares: Partial<Record<ProcedureName, Share>> = {
  "jobs.heartbeat": "heartbeats",
  "jobs.heartbeatMany": "heartbeats",
  "jobs.lease": "leases",
  "jobs.leaseMany": "leases",
  "jobs.complete": "results",
  "jobs.completeMany": "results",
  "jobs.exchange": "results",
  "jobs.release": "results",
};

export function shareOf(name: ProcedureName): Share {
  return runnerShares[name] ?? (procedures[name].type === "mutation" ? "writes" : "reads");
}

const maxWaitSecs = 30;
/** Other calls are bounded by the memory for their bodies, but a query has no body. */
const maxWaitingQueries = { ofOneRequester: 1000, inAll: 10_000 };

interface Waiting {
  start: () => void;
  giveUp: NodeJS.Timeout;
}

/** The work of one kind. Its lines are in the order in which the requesters are served next. */
interface Kind {
  share: Share;
  running: number;
  runningByRequester: Map<string, number>;
  waiting: number;
  lines: Map<string, Set<Waiting>>;
}

/** Moves an entry to the back, since a Map keeps the order of insertion. */
function sendToBack<Key, Value>(map: Map<Key, Value>, key: Key, value: Value): void {
  map.delete(key);
  map.set(key, value);
}

/**
 * Decides which requester (a tenant, a credential for several, or an upkeep task) gets the next connection. Shares follow
 * what is free: a requester may start more work of a kind only while it runs less of it than there are free connections,
 * and a kind only while it runs less than twice that. So one flood stops at half of the pool, two at a third each, and
 * a newcomer still finds a connection. Those who wait are served in rotation.
 */
export class PoolShares {
  readonly #poolSize: number;
  readonly #reserved: number;
  readonly #kinds = new Map<Share, Kind>();
  #heartbeats = 0;
  #others = 0;

  /** `reserved` connections are left to heartbeats and to what is in no share: lease expiry, token checks and the probes. */
  constructor(poolSize: number, reserved: number) {
    this.#poolSize = poolSize;
    this.#reserved = reserved;
  }

  get waiting(): number {
    return [...this.#kinds.values()].reduce((sum, kind) => sum + kind.waiting, 0);
  }

  /** Runs `work`, which uses one connection, when this requester may have one. */
  async run<Value>(share: Share, requester: string, work: () => Promise<Value>): Promise<Value> {
    let kind = this.#kinds.get(share);
    if (!kind) {
      kind = { share, running: 0, runningByRequester: new Map(), waiting: 0, lines: new Map() };
      this.#kinds.set(share, kind);
    }
    // Whoever waits was refused by the same rule, so this passes nobody who could have started.
    if (this.#mayStart(kind, requester)) this.#count(kind, requester, 1);
    else await this.#wait(kind, requester);
    try {
      return await work();
    } finally {
      this.#count(kind, requester, -1);
      while (this.#startNext());
    }
  }

  #freeFor({ share }: Kind): number {
    return this.#poolSize - this.#others - (share === "heartbeats" ? this.#heartbeats : this.#reserved);
  }

  #mayStart(kind: Kind, requester: string): boolean {
    const free = this.#freeFor(kind);
    const own = kind.runningByRequester.get(requester);
    // For a requester's first connection each other requester counts once, so that their floods do not keep it out.
    return own === undefined ? kind.runningByRequester.size < 2 * free : own < free && kind.running < 2 * free;
  }

  #count(kind: Kind, requester: string, change: 1 | -1): void {
    if (kind.share === "heartbeats") this.#heartbeats += change;
    else this.#others += change;
    kind.running += change;
    const running = (kind.runningByRequester.get(requester) ?? 0) + change;
    if (running > 0) kind.runningByRequester.set(requester, running);
    else kind.runningByRequester.delete(requester);
  }

  #wait(kind: Kind, requester: string): Promise<void> {
    const line = kind.lines.get(requester) ?? new Set();
    const isFull = line.size >= maxWaitingQueries.ofOneRequester || kind.waiting >= maxWaitingQueries.inAll;
    if (isFull && kind.share === "reads") {
      throw new WerkbankError("too_many_requests", "too many queries are waiting; try again");
    }
    return new Promise((start, reject) => {
      const giveUp = setTimeout(() => {
        this.#leave(kind, requester, line, waiting);
        reject(new WerkbankError("unavailable", `no database connection came free in ${maxWaitSecs} s; try again`));
      }, maxWaitSecs * 1000);
      const waiting = { start, giveUp };
      kind.lines.set(requester, line.add(waiting));
      kind.waiting++;
    });
  }

  #leave(kind: Kind, requester: string, line: Set<Waiting>, waiting: Waiting): void {
    clearTimeout(waiting.giveUp);
    line.delete(waiting);
    kind.waiting--;
    if (line.size === 0) kind.lines.delete(requester);
  }

  #startNext(): boolean {
    for (const kind of this.#kinds.values()) {
      if (kind.runningByRequester.size >= 2 * this.#freeFor(kind)) continue;
      for (const [requester, line] of kind.lines) {
        const [first] = line;
        if (!first || !this.#mayStart(kind, requester)) continue;
        sendToBack(this.#kinds, kind.share, kind);
        sendToBack(kind.lines, requester, line);
        this.#leave(kind, requester, line, first);
        this.#count(kind, requester, 1);
        first.start();
        return true;
      }
    }
    return false;
  }
}

export function createPoolShares(poolSize: number): PoolShares {
  return new PoolShares(poolSize, Math.min(2, Math.floor(poolSize / 2)));
}

/** Runs `work` on one connection of a share. The call's statements inside it wait for no other. */
export type HoldConnection = <Value>(share: Share, work: () => Promise<Value>) => Promise<Value>;

type SharingCall = Pick<Call, "db" | "tx"> & { queue: { poolShare: PoolShares }; holdConnection?: HoldConnection };

/** What to put into a call so that each of its statements waits for a connection of `share`. Between them it holds none. */
export function sharePool(
  { db, queue }: SharingCall,
  share: Share,
  requester: string,
): { db: Call["db"]; holdConnection: HoldConnection } {
  let holding = 0;
  const holdConnection: HoldConnection = (other, work) => {
    if (holding > 0) return work();
    return queue.poolShare.run(other, requester, () => {
      holding++;
      return work().finally(() => holding--);
    });
  };
  return {
    db: db.limitedBy((statement) => (holding > 0 ? statement() : queue.poolShare.run(share, requester, statement))),
    holdConnection,
  };
}

/**
 * Runs `work` on one connection: for a transaction, or for work that belongs to another share than its procedure.
 * A caller's transaction has its own connection, and never queues.
 */
export function withinShare<Value>(call: SharingCall, share: Share, work: () => Promise<Value>): Promise<Value> {
  if (call.tx) return work();
  return call.holdConnection ? call.holdConnection(share, work) : call.queue.poolShare.run(share, "", work);
}
