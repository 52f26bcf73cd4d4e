import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { pause } from "../../lib/backoff.js";
import { arrayText, selectValue, textArrayParam } from "../db/call.js";
import type { Database } from "../db/connection.js";

/** A poll looks up each job, so a crowd is polled less often. Even then progress arrives within a second. */
const pollMs = (jobs: number): number => Math.min(Math.max(jobs / 5, 100), 400);
const changedMarks = z.array(z.tuple([z.number(), z.string()]));

/** `isFamilyFinal` in SQL. It also holds for a job that does not exist. */
export function hasEndedWithFamily(tenant: SQL, id: SQL): SQL {
  return sql`(select true from werkbank.live_jobs l where l.tenant = ${tenant} and l.id = ${id}) is null
    and (select f.finished_at is null from werkbank.families f where f.tenant = ${tenant} and f.job_id = ${id}) is not true`;
}

/** An amount that is limited for each holder, such as a tenant, and for all together. */
export class Allowance {
  readonly #most: { ofOne: number; inAll: number };
  readonly #perHolder = new Map<string, number>();
  #inAll = 0;

  constructor(most: { ofOne: number; inAll: number }) {
    this.#most = most;
  }

  /** Gives a function that hands the amount back, or nothing if a limit has been reached. */
  take(holder: string, amount: number): (() => void) | undefined {
    const own = (): number => this.#perHolder.get(holder) ?? 0;
    if (this.#inAll >= this.#most.inAll || own() >= this.#most.ofOne) return undefined;
    const add = (change: number): void => {
      this.#inAll += change;
      if (own() + change === 0) this.#perHolder.delete(holder);
      else this.#perHolder.set(holder, own() + change);
    };
    add(amount);
    return () => add(-amount);
  }
}

interface Subject {
  tenant: string;
  id: string;
  tokenId?: string;
  /** How the job stood when its watch last woke. Without one, only the job's end counts. */
  mark?: string;
}

export interface Watcher {
  /** Resolves once the job may have changed since the last sleep, the token has ended, the time is up or `signal` fires. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  /** Counts text that a slow reader may keep in memory, until the returned function is called. */
  hold(chars: number): () => void;
  leave(): void;
}

/** A socket takes this much at once. */
const smallChars = 64 * 1024;

/**
 * The calls of one process that wait for a job to change or end. One query asks for all of them, and none holds a
 * connection. A notification for each change would be quicker, but every job would pay for it, watched or not.
 */
export class JobPoller {
  readonly #db: Database;
  readonly #sleepers = new Map<Subject, () => void>();
  readonly #waits = new Allowance({ ofOne: 4000, inAll: 10_000 });
  /** The streams of one take about 80 kB of heap. */
  readonly #watches = new Allowance({ ofOne: 2000, inAll: 3000 });
  readonly #unreadChars = new Allowance({ ofOne: 32 * 2 ** 20, inAll: 96 * 2 ** 20 });
  #polling = false;
  #closed = false;

  constructor(db: Database) {
    this.#db = db;
  }

  /** Resolves once the job and its family have ended, the time is up, the caller has gone, or the process is stopping. */
  async waitForEnd(tenant: string, id: string, ms: number, signal?: AbortSignal): Promise<void> {
    const leave = this.#admit(this.#waits, tenant);
    await this.#sleep({ tenant, id }, ms, signal);
    leave();
  }

  watch(tenant: string, id: string, tokenId: string | undefined): Watcher {
    const subject = { tenant, id, tokenId, mark: "" };
    return {
      leave: this.#admit(this.#watches, tenant),
      sleep: async (ms, signal) => {
        await this.#sleep(subject, ms, signal);
        if (this.#closed) throw new WerkbankError("unavailable", "the server is stopping; try again");
      },
      hold: (chars) => {
        const release = chars > smallChars ? this.#unreadChars.take(tenant, chars) : () => {};
        if (!release) throw new WerkbankError("busy", "too many long logs are being read; try again");
        return release;
      },
    };
  }

  close(): void {
    this.#closed = true;
    for (const wake of this.#sleepers.values()) wake();
  }

  #admit(calls: Allowance, tenant: string): () => void {
    const leave = calls.take(tenant, 1);
    if (!leave) throw new WerkbankError("too_many_requests", "too many calls are waiting for a job; try again");
    return leave;
  }

  async #sleep(subject: Subject, ms: number, signal?: AbortSignal): Promise<void> {
    if (this.#closed) return;
    const woken = new AbortController();
    this.#sleepers.set(subject, () => woken.abort());
    this.#pollSoon();
    await pause(ms, signal, woken.signal);
    this.#sleepers.delete(subject);
  }

  #pollSoon(): void {
    if (this.#polling || this.#sleepers.size === 0) return;
    this.#polling = true;
    setTimeout(() => void this.#poll(), pollMs(this.#sleepers.size)).unref();
  }

  async #poll(): Promise<void> {
    const sleepers = [...this.#sleepers];
    const column = (name: keyof Subject): SQL =>
      sql`${arrayText(sleepers.map(([subject]) => subject[name]))}::text::text[]`;
    const tokenIds = textArrayParam([...new Set(sleepers.flatMap(([{ tokenId }]) => tokenId ?? []))]);
    // Whatever a watch shows, a piece of the log included, is written with the job's live row, and so changes its xmin.
    const changed = sql`select coalesce(json_agg(json_build_array(place - 1, mark)), '[]') from (
        select w.place, w.seen, case
          when w.token_id = any(array(select id from unnest(${tokenIds}) id where werkbank.usable_tokens(array[id]) = 0)) then 'refused'
          when ${hasEndedWithFamily(sql`w.tenant`, sql`w.id`)} then 'ended'
          when w.seen is not null
            then coalesce((select l.xmin::text from werkbank.live_jobs l where l.tenant = w.tenant and l.id = w.id), 'family')
        end as mark
        from unnest(${column("tenant")}, ${column("id")}, ${column("tokenId")}, ${column("mark")})
          with ordinality w (tenant, id, token_id, seen, place)
        offset 0
      ) marked where mark is distinct from seen`;
    // In an outage, those who wait go on waiting.
    const marks = sleepers.length > 0 ? await selectValue({ db: this.#db }, changedMarks, changed).catch(() => []) : [];
    for (const [place, mark] of marks) {
      const [subject, wake] = sleepers[place] ?? [];
      // One that has woken meanwhile may have read the job before this change, and must still be told of it.
      if (!subject || this.#sleepers.get(subject) !== wake) continue;
      subject.mark = mark;
      wake?.();
    }
    this.#polling = false;
    this.#pollSoon();
  }
}
