import type { SQL } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { drizzle, type PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import { LRUCache } from "lru-cache";
import postgres from "postgres";
import { messageOf, WerkbankError } from "../../contract/errors.js";
import { backoffMs } from "../../lib/backoff.js";
import { driverArguments, type DriverOptions } from "./connection-url.js";
import { describeFault, toNamedError } from "./errors.js";
import type { tokens } from "./schema/tenants.js";
import { withName } from "./statement-name.js";

export interface DatabaseOptions {
  databaseUrl: string;
  /** Default 10. */
  poolSize?: number;
  /** Set behind PgBouncer in transaction mode: no named statements, no session state. */
  pooler?: "transaction";
}

/** A caller's own transaction: of postgres.js's `sql.begin`, of Drizzle's `db.transaction`, or a node-postgres client. */
export type Transaction =
  | { unsafe(text: string, parameters: never[]): PromiseLike<unknown> }
  | { execute(query: SQL): PromiseLike<unknown> }
  | { query(text: string, values: never[]): PromiseLike<unknown> };

export type Orm = PgRemoteDatabase;

export type UsableToken = Pick<
  typeof tokens.$inferSelect,
  "id" | "name" | "role" | "tenants" | "previews_only" | "targets"
>;

/** An answer of the database. `askedAt` is from before the query, so that a slow reply never extends the trust. */
export interface Recent<Value> {
  askedAt: number;
  /** Calls that arrive during the query share it. */
  answer: Promise<Value>;
}

export interface Database {
  client: postgres.Sql;
  poolSize: number;
  /** Drizzle's builder, on the pool. */
  orm: Orm;
  /** What the database said a moment ago, so that a stream of calls does not ask it again for each. */
  recent: {
    /** The tenants that exist, by name. */
    tenants: LRUCache<string, true>;
    /** By hash, each with the table `token_changes` as it was then. */
    tokens: LRUCache<string, Recent<UsableToken & { changes: string | null }>>;
    tokenChanges?: Recent<string | null>;
  };
  /** Runs a statement whose parameters are text, numbers, booleans or null. */
  rows(query: SQL, tx?: Transaction): Promise<unknown[]>;
  /**
   * The same pool, where each statement of `rows` and `orm` starts with this name, such as `jobs.lease`. A procedure's
   * call has its name already. Work that serves several callers at once gives itself one.
   */
  named(operation: string): Database;
  /** The same pool, where each statement of `rows` and `orm` waits until `limit` lets it run. */
  limitedBy(limit: Limiter): Database;
  close(): Promise<void>;
}

/** Decides when a statement may run. */
export type Limiter = <Value>(statement: () => Promise<Value>) => Promise<Value>;

export const defaultPoolSize = 10;
/** How long a recent answer is trusted, and so how long another server may take to notice a revocation or a deletion. */
export const trustMs = 2000;

const dialect = new PgDialect();
const readOnly = "25006";
const pingMs = 1000;

/**
 * The planner overestimates a read that has a look-up for each row, and would compile it, which takes longer than
 * running it. A statement that only calls functions is spared the setting, since `sql/plans.sql` gives them their own.
 */
const readsRelation = /\b(?:from|join|update)\s+"?werkbank"?\."?\w+\b(?!\()/;
const jitOff = withName("server.settings", "select set_config('jit', 'off', true)");

/**
 * A postgres.js client with the settings that every Werkbank connection shares.
 * `options` override the URL, whereas `defaults` give way to it.
 */
export function openClient(
  databaseUrl: string,
  options: DriverOptions = {},
  defaults: DriverOptions = {},
): postgres.Sql {
  try {
    const chosen = driverArguments(databaseUrl, { connect_timeout: 5, cancel_timeout: 2, keep_alive: 10, ...defaults });
    return postgres(chosen.url, {
      ...chosen.options,
      backoff: (attempt) => backoffMs(attempt, { firstMs: 50, maxMs: 1000 }) / 1000,
      onnotice: () => undefined,
      ...options,
    });
  } catch (error) {
    if (error instanceof WerkbankError) throw error;
    // Only the message is passed on, since a URL parser's error holds the whole URL, with its password.
    throw new WerkbankError("invalid", `the database URL cannot be used: ${messageOf(error)}`);
  }
}

/** One statement's fault can show that the pool's other connections are bad too. The driver would keep them for an hour. */
function badConnectionDropper(client: postgres.Sql): (error: unknown) => never {
  let droppedAt = -Infinity;
  return (error) => {
    const { code } = describeFault(error);
    if ((code !== readOnly && code !== "QUERY_TIMEOUT") || performance.now() - droppedAt < 1000) throw error;
    droppedAt = performance.now();
    // After a failover, new connections may lead to the new primary.
    if (code === readOnly) void client.close();
    else {
      // Closing a silent connection would wait for its answer. A ping that is given up on destroys it.
      for (let left = client.stats.idle; left > 0; left--) {
        client`select`.signal(AbortSignal.timeout(pingMs)).catch(() => undefined);
      }
    }
    throw error;
  };
}

const txKinds = "tx: must be an open postgres.js or Drizzle transaction, or a node-postgres client";

/** Both drivers keep the severity of Postgres's own errors, and Drizzle wraps those. */
function isFromPostgres(error: unknown): boolean {
  return error instanceof Error && ("severity" in error || isFromPostgres(error.cause));
}

function runIn(tx: Transaction, operation: string, query: SQL): PromiseLike<unknown> | undefined {
  // Drizzle writes the text itself, so this one has no name.
  if ("execute" in tx) return tx.execute(query);
  const { sql: statement, params } = dialect.sqlToQuery(query);
  const text = withName(operation, statement);
  // `never[]` is the one parameter type that every version of postgres.js accepts.
  const values = params as never[];
  if ("unsafe" in tx) return tx.unsafe(text, values);
  return typeof tx.query === "function" ? tx.query(text, values) : undefined;
}

async function rowsIn(tx: Transaction, operation: string, query: SQL): Promise<unknown[]> {
  let result: unknown;
  try {
    result = await runIn(tx, operation, query);
  } catch (cause) {
    if (isFromPostgres(cause) || toNamedError(cause).code !== "internal") throw cause;
    // Another library's transaction may have a method of the same name, which takes other arguments.
    throw new WerkbankError("invalid", `${txKinds}. This one failed with: ${describeFault(cause).message}`, { cause });
  }
  // node-postgres wraps its rows.
  const rows = typeof result === "object" && result !== null && "rows" in result ? result.rows : result;
  if (!Array.isArray(rows)) throw new WerkbankError("invalid", txKinds);
  return rows as unknown[]; // Array.isArray narrows to any[].
}

interface Pool extends Pick<Database, "client" | "poolSize" | "recent"> {
  send: (text: string, params: unknown[], as: "objects" | "arrays") => Promise<unknown[]>;
}

/** Each call makes two, so it is a class: an object with a getter of its own is slow to build. */
class PoolView implements Database {
  readonly client: postgres.Sql;
  readonly poolSize: number;
  readonly recent: Database["recent"];
  readonly #pool: Pool;
  readonly #operation: string;
  readonly #limit: Limiter;
  #orm: Orm | undefined;

  constructor(pool: Pool, operation: string, limit: Limiter) {
    ({ client: this.client, poolSize: this.poolSize, recent: this.recent } = this.#pool = pool);
    this.#operation = operation;
    this.#limit = limit;
  }

  /** Through the proxy driver, since `drizzle(client)` would change how the client reads and writes times. */
  get orm(): Orm {
    return (this.#orm ??= drizzle(async (text, params, method) => ({
      rows: await this.#send(text, params, method === "all" ? "arrays" : "objects"),
    })));
  }

  rows(query: SQL, tx?: Transaction): Promise<unknown[]> {
    // A transaction has its connection already.
    if (tx) return rowsIn(tx, this.#operation, query);
    const { sql: text, params } = dialect.sqlToQuery(query);
    return this.#send(text, params, "objects");
  }

  #send(text: string, params: unknown[], as: "objects" | "arrays"): Promise<unknown[]> {
    return this.#limit(() => this.#pool.send(withName(this.#operation, text), params, as));
  }

  named(operation: string): Database {
    return new PoolView(this.#pool, operation, this.#limit);
  }

  limitedBy(limit: Limiter): Database {
    return new PoolView(this.#pool, this.#operation, limit);
  }

  close(): Promise<void> {
    return this.client.end({ timeout: 5 });
  }
}

/** Only the timeout ends a statement on a silent network, so by default it does that well within a lease's usual 60 s. */
export function openDatabase(options: DatabaseOptions, queryTimeoutSecs = 30): Database {
  const { databaseUrl, poolSize = defaultPoolSize, pooler } = options;
  const prepare = pooler === undefined;
  const client = openClient(
    databaseUrl,
    // A pipelined heartbeat would wait behind whatever slow statement has its connection.
    { max: poolSize, prepare, max_pipeline: 1 },
    { queue_timeout: 10, query_timeout: queryTimeoutSecs },
  );
  const onFault = badConnectionDropper(client);
  const extended = { prepare, simple: false };
  function send(text: string, params: unknown[], as: "objects" | "arrays"): Promise<unknown[]> {
    const query = client.unsafe(text, params as never[], extended); // As in runIn.
    if (as === "arrays") void query.values();
    if (!readsRelation.test(text)) return query.catch(onFault);
    // A batch is one round trip and one transaction, so the setting needs no session, and works through any pooler.
    return client.batch([client.unsafe(jitOff, [], extended), query]).then(([, rows]) => rows, onFault);
  }
  const recent: Database["recent"] = {
    tenants: new LRUCache({ max: 10_000, ttl: trustMs, ttlResolution: 0 }),
    tokens: new LRUCache({ max: 100_000, ttlResolution: 0 }),
  };

  return new PoolView({ client, poolSize, recent, send }, "server.other", (statement) => statement());
}
