import type { SQL } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { drizzle, type PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import postgres from "postgres";
import { WerkbankError } from "../contract/errors.js";
import { describeFault } from "./errors.js";

export interface DatabaseOptions {
  databaseUrl: string;
  /** Default 10. */
  poolSize?: number;
  /** Set behind PgBouncer in transaction mode: no named statements, no session state. */
  pooler?: "transaction";
}

/** A caller's own transaction, from postgres.js's `sql.begin` or Drizzle's `db.transaction`. */
export type Transaction =
  { unsafe(text: string, parameters: never[]): PromiseLike<unknown> } | { execute(query: SQL): PromiseLike<unknown> };

export type Orm = PgRemoteDatabase;

export interface Database {
  client: postgres.Sql;
  poolSize: number;
  /** Drizzle's builder, on the pool. */
  orm: Orm;
  /** Runs a statement whose parameters are text, numbers, booleans or null. */
  rows(query: SQL, tx?: Transaction): Promise<unknown[]>;
  close(): Promise<void>;
}

const dialect = new PgDialect();
const readOnly = "25006";
const pingMs = 1000;

type ClientOptions = postgres.Options<Record<string, never>>;

const refusal = "the database URL must look like postgres://user:password@host:5432/database";

/** The driver lets options override the URL and the environment. These are only defaults, so they give way to both. */
function unlessChosen(url: string, defaults: ClientOptions): ClientOptions {
  const query = new URLSearchParams(/\?(.*)/.exec(url)?.[1]);
  const isChosen = (name: string): boolean => query.has(name) || Boolean(process.env[`PG${name.toUpperCase()}`]);
  return Object.fromEntries(Object.entries(defaults).filter(([name]) => !isChosen(name)));
}

/**
 * Of several hosts only the primary will do. The driver takes the first that answers, and even for `read-write` it
 * takes a standby. One host is taken as it is, so that Postgres itself can say that it is read-only.
 */
function primaryOnly(url: string): ClientOptions {
  const hosts = /^[^/]*\/\/(?:[^/?]*@)?([^/?]*)/.exec(url)?.[1] || process.env.PGHOST;
  const hasSeveral = hosts?.includes(",") || /[?&]host=[^&]*(,|%2c)/i.test(url);
  return hasSeveral ? { target_session_attrs: "primary" } : {};
}

/** The URL parser's error quotes the password, so only what is known to be harmless is passed on. */
function whyRefused(error: unknown): string {
  if (!(error instanceof Error)) return refusal;
  const isHarmless = "syscall" in error || /^(target_session_attrs|channel_binding|require_auth) /.test(error.message);
  return isHarmless ? `the database URL cannot be used: ${error.message}` : refusal;
}

/** A postgres.js client with the settings that every Werkbank connection shares. */
export function openClient(url: string, options: ClientOptions = {}): postgres.Sql {
  if (!/^postgres(ql)?:\/\//.test(url)) throw new WerkbankError("invalid", refusal);
  try {
    return postgres(url, {
      ...unlessChosen(url, { connect_timeout: 5, cancel_timeout: 2, keep_alive: 10 }),
      ...primaryOnly(url),
      backoff: (attempt) => Math.min(0.05 * 2 ** attempt, 1) * (0.5 + Math.random() / 2),
      onnotice: () => undefined,
      connection: { application_name: "werkbank" },
      ...options,
    });
  } catch (error) {
    throw new WerkbankError("invalid", whyRefused(error));
  }
}

/** One statement's fault can show that the pool's other connections are bad too. The driver would keep them for an hour. */
function poolMender(client: postgres.Sql): (error: unknown) => never {
  let mendedAt = -Infinity;
  return (error) => {
    const { code } = describeFault(error);
    if ((code !== readOnly && code !== "QUERY_TIMEOUT") || performance.now() - mendedAt < 1000) throw error;
    mendedAt = performance.now();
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

async function rowsIn(tx: Transaction, query: SQL): Promise<unknown[]> {
  let result: unknown;
  if ("unsafe" in tx) {
    const { sql: text, params } = dialect.sqlToQuery(query);
    // `never[]` is the one parameter type that every version of postgres.js accepts.
    result = await tx.unsafe(text, params as never[]);
  } else {
    result = await tx.execute(query);
  }
  // Drizzle over node-postgres wraps its rows.
  const rows = typeof result === "object" && result !== null && "rows" in result ? result.rows : result;
  if (!Array.isArray(rows)) throw new WerkbankError("invalid", "tx: must be a postgres.js or Drizzle transaction");
  return rows as unknown[]; // Array.isArray narrows to any[].
}

export function openDatabase({ databaseUrl, poolSize = 10, pooler }: DatabaseOptions): Database {
  const prepare = pooler === undefined;
  const client = openClient(databaseUrl, {
    max: poolSize,
    prepare,
    // A pipelined heartbeat would wait behind whatever slow statement has its connection.
    max_pipeline: 1,
    // Only the timeout ends a statement on a silent network, and must do so well within a lease's default 60 s.
    ...unlessChosen(databaseUrl, { queue_timeout: 10, query_timeout: 30 }),
  });
  const mend = poolMender(client);
  return {
    client,
    poolSize,
    // Through the proxy driver, since `drizzle(client)` would change how the client reads and writes times.
    orm: drizzle(async (text, params, method) => {
      const query = client.unsafe(text, params as never[], { prepare }); // As in rowsIn.
      return { rows: await (method === "all" ? query.values() : query).catch(mend) };
    }),
    rows(query, tx) {
      if (tx) return rowsIn(tx, query);
      const { sql: text, params } = dialect.sqlToQuery(query);
      return client.unsafe(text, params as never[], { prepare }).catch(mend); // As in rowsIn.
    },
    close: () => client.end({ timeout: 5 }),
  };
}
