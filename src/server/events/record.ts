import { type SQL, sql } from "drizzle-orm";
import type { EventType } from "../../contract/events.js";
import { actingAs } from "../access/credential.js";
import { type Caller, jsonParam } from "../db/call.js";

export interface NewEvent {
  tenant: string | null;
  type: EventType;
  subject: string | null;
  /** Readers and webhooks see it, so it must hold no secret. */
  data?: Record<string, unknown>;
}

/** An expression, such as a function call, whose events name the caller. CASE fixes the order of the two. */
export function asActor(call: Caller, expression: SQL): SQL {
  return sql`case when ${actingAs(call)} then (${expression}) end`;
}

/** An expression that records an event each time it is selected, as part of the statement that makes the change. */
export function eventStatement(call: Caller, { tenant, type, subject, data = {} }: NewEvent): SQL {
  const values = sql`${tenant}::text, ${type}::text, ${subject}::text, ${jsonParam(data)}::jsonb`;
  return asActor(call, sql`werkbank.record_event(${values})::text`);
}
