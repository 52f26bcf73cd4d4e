// Calls that arrive together share a statement, and so its round trip and its commit. There is no timer: a call that
// finds its line free starts in the same turn of the event loop, and those that arrive while it is busy go in the next statement.

import { setImmediate as endOfTurn } from "node:timers/promises";
import { WerkbankError } from "../../contract/errors.js";
import type { AllowedTenants } from "../db/call.js";
import { wasRolledBack } from "../db/errors.js";
import { type Share, withinShare } from "../db/pool-shares.js";
import type { QueueCall, QueueState } from "./state.js";

/**
 * A statement with one caller takes half of its line, so that a runner which fetches ahead can have two calls under way.
 * Any other takes all of it: in paired rounds of the `fleet` row, two at once were slower and cost Postgres a quarter more.
 */
const partOfLine = { alone: 0.5, shared: 1, none: 0 };
/** A statement that takes this long waits for a lock or a dead connection, and its line goes on without it. */
const stalledMs = 250;
/** Of one statement. A call with more than half of this has little to gain, and goes alone. */
export const maxWeight = 256;

/** One kind of statement. Each caller brings a part of it. */
export interface Sharable<Part, Answer> {
  share: Share;
  /** One for each job, and more for a large one: see `weightOfText`. */
  weigh: (part: Part) => number;
  /** What the part uses up, such as a lease. Two parts with the same claim never meet in a statement. */
  claims?: (part: Part) => (string | null)[];
  /**
   * Runs one statement, and answers for each part in order. `call` is one of the callers' and only lends its
   * connection, so whatever differs between the callers of a line must be in their parts.
   */
  run: (call: QueueCall, parts: Part[]) => Promise<Answer[]>;
}

/** `line` names the calls that may meet. It holds the tenants that they reach, so that each tenant keeps its own turn. */
export type Shared<Part, Answer> = (call: QueueCall, line: string | AllowedTenants, part: Part) => Promise<Answer>;

interface Caller<Part, Answer> {
  call: QueueCall;
  part: Part;
  weight: number;
  resolve: (answer: Answer | Promise<Answer>) => void;
  reject: (error: unknown) => void;
}

export function weightOfText(text: string | null | undefined): number {
  return (text?.length ?? 0) / 8192;
}

function missingAnswer(): never {
  throw new WerkbankError("internal", "a statement did not answer for each of its callers");
}

/** Gives each part its own answers, of a statement that had all their items in one list. */
export function splitAnswers<Answer>(parts: readonly { length: number }[], answers: Answer[]): Answer[][] {
  let end = 0;
  return parts.map(({ length }) => answers.slice(end, (end += length)));
}

async function runAlone<Part, Answer>(kind: Sharable<Part, Answer>, call: QueueCall, part: Part): Promise<Answer> {
  const [answer = missingAnswer()] = await withinShare(call, kind.share, () => kind.run(call, [part]));
  return answer;
}

/** The callers who wait for a statement, first come first served. */
class Line<Part, Answer> {
  readonly #kind: Sharable<Part, Answer>;
  readonly #onIdle: () => void;
  #waiting: Caller<Part, Answer>[] = [];
  /** The sum of its statements' `partOfLine`. */
  #taken = 0;

  constructor(kind: Sharable<Part, Answer>, onIdle: () => void) {
    this.#kind = kind;
    this.#onIdle = onIdle;
  }

  join(caller: Caller<Part, Answer>): void {
    this.#waiting.push(caller);
    this.#advance();
  }

  #advance(): void {
    const first = this.#taken < 1 ? this.#waiting.shift() : undefined;
    if (first) void this.#serve(first);
    else if (this.#taken === 0) this.#onIdle();
  }

  /** Takes out of the line those who fit beside `first`. */
  #companyFor(first: Caller<Part, Answer>): Caller<Part, Answer>[] {
    const company = [first];
    if (this.#waiting.length === 0) return company;
    const claimed = new Set(this.#kind.claims?.(first.part));
    let { weight } = first;
    this.#waiting = this.#waiting.filter((caller) => {
      if (weight + caller.weight > maxWeight) return true;
      const claims = this.#kind.claims?.(caller.part) ?? [];
      if (claims.some((claim) => claim !== null && claimed.has(claim))) return true;
      for (const claim of claims) claimed.add(claim);
      weight += caller.weight;
      company.push(caller);
      return false;
    });
    return company;
  }

  async #serve(first: Caller<Part, Answer>): Promise<void> {
    let company: Caller<Part, Answer>[] | undefined;
    let stall: NodeJS.Timeout | undefined;
    let own = partOfLine.none;
    const take = (part: number): void => {
      if (part === own) return;
      this.#taken += part - own;
      own = part;
      this.#advance();
    };

    // Until it has chosen its callers, it will see any who join.
    take(partOfLine.shared);
    try {
      // The requests that were read together with this one have not joined yet.
      await endOfTurn();
      const answers = await withinShare(first.call, this.#kind.share, () => {
        stall = setTimeout(take, stalledMs, partOfLine.none);
        company = this.#companyFor(first);
        if (company.length === 1) take(partOfLine.alone);
        const parts = company.map(({ part }) => part);
        return this.#kind.run(first.call, parts);
      });
      company?.forEach(({ resolve }, index) => resolve(answers[index] ?? missingAnswer()));
    } catch (error) {
      // With no company, no connection came free, and the rest of the line has waited for one too.
      const failed = company ?? [first, ...this.#waiting.splice(0)];
      // Any one part may be the cause, so each tries alone. That is safe only if nothing was committed.
      const triesAlone = failed.length > 1 && wasRolledBack(error);
      for (const { call, part, resolve, reject } of failed) {
        if (triesAlone) resolve(runAlone(this.#kind, call, part));
        else reject(error);
      }
    } finally {
      clearTimeout(stall);
      take(partOfLine.none);
    }
  }
}

/** A function that runs one caller's part, in a statement with whichever others are waiting. */
export function shared<Part, Answer>(kind: Sharable<Part, Answer>): Shared<Part, Answer> {
  const linesByQueue = new WeakMap<QueueState, Map<string, Line<Part, Answer>>>();

  return (call, name, part) => {
    const weight = Math.max(1, kind.weigh(part));
    if (call.tx || weight > maxWeight / 2) return runAlone(kind, call, part);

    let lines = linesByQueue.get(call.queue);
    if (!lines) linesByQueue.set(call.queue, (lines = new Map()));
    const key = call.now ? JSON.stringify([name, call.now]) : String(name ?? "*");
    let line = lines.get(key);
    if (!line) lines.set(key, (line = new Line(kind, () => lines.delete(key))));
    return new Promise((resolve, reject) => line.join({ call, part, weight, resolve, reject }));
  };
}
