// A credential is checked when its request begins, and may end while the call waits. An issued token is looked up
// again. A JWT's end is known beforehand, so a wait stops there, and its caller asks again with a renewed one.

import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { type Call, type Caller, selectValue, textArrayParam } from "../db/call.js";

/** How long a call may wait that asks for so many seconds. */
export function allowedWaitMs({ actor: { endsAt = Infinity } }: Caller, secs: number): number {
  return Math.max(0, Math.min(secs * 1000, endsAt - Date.now()));
}

/** Whether the caller's JWT has run out since its request began. */
export function hasEnded({ actor: { endsAt = Infinity } }: Caller): boolean {
  return Date.now() >= endsAt;
}

/** A JSON expression that throws, and does not run, if the issued token of one of the callers has ended. */
export function whileValid(callers: readonly Caller[], expression: SQL): SQL {
  const ids = [...new Set(callers.flatMap(({ actor }) => actor.tokenId ?? []))];
  if (ids.length === 0) return expression;
  return sql`case when werkbank.check_tokens(${textArrayParam(ids)}) then (${expression}) end`;
}

/** Throws `unauthorized` if the caller's issued token has been revoked, through any server, or has expired. */
export async function assertTokenValid(call: Pick<Call, "actor" | "db">): Promise<void> {
  if (call.actor.tokenId) await selectValue(call, z.unknown(), whileValid([call], sql`null::json`));
}
