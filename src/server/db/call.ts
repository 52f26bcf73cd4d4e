// How the server asks Postgres. The type of an answer is a Zod schema, declared beside the call:
//
//   const retried = z.object({ count: z.number(), skipped: z.number() });
//   const counts = await selectValue(call, retried, sql`werkbank.retry_jobs(...)`);
//
// Every answer is parsed, so any test that makes the call fails once the SQL and the schema differ. A function answers
// with named fields (OUT parameters or a JSON object), and a field that may be empty is `nullable`, since an `optional`
// one could be misspelt unnoticed. Build an object's schema once, outside the function, and `z.compile` it on a hot path.
// What users stored is not judged again here: give it `z.unknown()`, or `stored<Type>()`.

import { and, type SQL, sql, type SQLWrapper } from "drizzle-orm";
import { z } from "zod";
import type { Role } from "../../contract/admin.js";
import type { Database, Transaction } from "./connection.js";

/** The tenants that a call may touch. Null means all. */
export type AllowedTenants = readonly string[] | null;

/** Who is calling. One with no credential, such as `createQueue` or a schedule, has no roles and none of the limits. */
export interface Actor {
  /** The same for one credential on every replica, and when a JWT is renewed. */
  id: string;
  name: string;
  roles?: readonly Role[];
  /** A submitter that may submit and import nothing but previews. */
  previewsOnly?: boolean;
  /** If it is limited to these targets. */
  targets?: readonly string[];
  /** Of an issued token, which may be revoked at any time. */
  tokenId?: string;
  /** From when a JWT is refused, as `Date.now()` counts. */
  endsAt?: number;
}

export type Caller = Pick<Call, "actor">;

/** What every repository function is given besides its input. */
export interface Call {
  db: Database;
  allowedTenants: AllowedTenants;
  actor: Actor;
  /** Stands in for the database's clock. Never set from the wire. */
  now?: Date;
  tx?: Transaction;
}

/** A value that was checked when it was stored, and that must stay readable whatever the rules are today. */
export function stored<Value>(): z.ZodType<Value> {
  return z.custom<Value>((value) => value !== undefined);
}

export function parseAnswer<Value>(schema: z.ZodType<Value>, answer: unknown): Value {
  const parsed = schema.safeParse(answer);
  if (parsed.success) return parsed.data;
  throw new Error(`the database's answer is not of the declared type: ${z.prettifyError(parsed.error)}`);
}

/** Runs a statement, in the caller's transaction if there is one, and gives its rows. */
export async function selectEach<Row>(call: Pick<Call, "db" | "tx">, row: z.ZodType<Row>, query: SQL): Promise<Row[]> {
  return Array.from(await call.db.rows(query, call.tx), (found) => parseAnswer(row, found));
}

const jsonRow = z.object({ json: z.string().nullable() });

/** The value of an expression or subquery of any type. It travels as JSON text, so that every driver reads it alike. */
export async function selectValue<Value>(
  call: Pick<Call, "db" | "tx">,
  schema: z.ZodType<Value>,
  expression: SQL,
): Promise<Value> {
  const json = sql`to_json((${expression}))::text as json`;
  // Postgres sends a reply before it commits. If a large one cannot reach a frozen or vanished server, the statement
  // would keep its locks for as long as TCP keeps trying, so it is given 10 s.
  const query = call.tx
    ? sql`select ${json}`
    : sql`select json, case when octet_length(json) > 16384 then set_config('tcp_user_timeout', '10000', true) end
      from (select ${json} offset 0) reply`;
  const [row] = await selectEach(call, jsonRow, query);
  return parseAnswer(schema, JSON.parse(row?.json ?? "null"));
}

/** As `selectValue`, for an expression that reads views: they take the call's explicit time from a setting. */
export function selectFromViews<Value>(call: Call, schema: z.ZodType<Value>, expression: SQL): Promise<Value> {
  if (!call.now) return selectValue(call, schema, expression);
  // Each OFFSET 0 fixes the order: set, read, reset. A caller's own transaction keeps its clock.
  return selectValue(
    call,
    schema,
    sql`select answer from (
      select answer, set_config('werkbank.now', '', true) from (
        select (${expression}) as answer
        from (select set_config('werkbank.now', ${call.now.toISOString()}::text, true) offset 0) clock_set offset 0
      ) answered offset 0
    ) clock_reset`,
  );
}

export function jsonParam(value: unknown): SQL {
  return sql`${JSON.stringify(value)}::text::json`;
}

function arrayElement(value: string | null | undefined): string {
  return value == null ? "NULL" : `"${value.replace(/["\\]/g, "\\$&")}"`;
}

/** An array as Postgres reads it from text. Its elements are given in their own text form. */
export function arrayText(values: readonly (string | null | undefined)[]): string {
  // Most lists need no escape. See `completeStatement` for what that saves.
  const needsNoEscape = values.length > 0 && values.every((value) => value != null) && !/["\\]/.test(values.join(""));
  return needsNoEscape ? `{"${values.join('","')}"}` : `{${values.map(arrayElement).join(",")}}`;
}

export function textArrayParam(values: readonly string[] | null | undefined): SQL {
  return sql`${values ? arrayText(values) : null}::text::text[]`;
}

/** The call's explicit time, or null. SQL functions fall back to the database's clock. */
export function nowParam(call: Call): SQL {
  return sql`${call.now?.toISOString() ?? null}::text::timestamptz`;
}

/** The call's explicit time, or else the start of the statement. */
export function nowOf(call: Call): SQL {
  return sql`coalesce(${nowParam(call)}, statement_timestamp())`;
}

/** The filters that apply, for a WHERE clause. */
export function allOf(...filters: (SQL | "" | 0 | null | undefined)[]): SQL {
  return and(...filters.map((filter) => filter || undefined)) ?? sql`true`;
}

export function inTenants(tenantColumn: SQLWrapper, allowedTenants: AllowedTenants): SQL {
  return allowedTenants === null ? sql`true` : sql`${tenantColumn} = any(${textArrayParam(allowedTenants)})`;
}

/** A timestamptz as the API writes it, whatever the session's time zone and date style. */
export function isoTime(time: SQLWrapper): SQL {
  return sql`to_char((${time}) at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;
}
