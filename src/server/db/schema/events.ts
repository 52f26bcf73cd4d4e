import { sql } from "drizzle-orm";
import { bigint, index, text, uniqueIndex } from "drizzle-orm/pg-core";
import { json, keyText, time, werkbank } from "./columns.js";

/** What the view `events` shows too. */
export const shownOfEvent = {
  id: bigint({ mode: "bigint" }).generatedAlwaysAsIdentity().primaryKey(),
  tenant: keyText(),
  at: time()
    .notNull()
    .default(sql`clock_timestamp()`),
  type: text().notNull(),
  actor: text().notNull(),
  actor_id: text().notNull(),
  subject: text(),
  data: json().$type<Record<string, unknown>>().notNull(),
};

export const eventLog = werkbank.table(
  "event_log",
  {
    ...shownOfEvent,
    /** Null until `publish_events` has seen the event committed. */
    place: bigint({ mode: "bigint" }),
  },
  (table) => [
    // `id > 0` keeps a list of one tenant off this index, on which it would read every other tenant's events.
    uniqueIndex("event_log_in_order")
      .on(table.place)
      .where(sql`place is not null and id > 0`),
    index("event_log_unpublished")
      .on(table.id)
      .where(sql`place is null`),
    index("event_log_by_tenant").on(table.tenant, table.place),
    index("event_log_by_subject").on(table.tenant, table.subject, table.place),
    index("event_log_by_type").on(table.tenant, table.type, table.place),
    // As `indexedName` in feed.ts asks for them.
    index("event_log_by_actor")
      .on(table.tenant, sql`left(actor, 200)`, table.place)
      .where(sql`place is not null`),
    index("event_log_by_name")
      .on(table.tenant, sql`left(coalesce(data ->> 'target_id', data ->> 'name'), 200)`, table.place)
      .where(sql`place is not null`),
    index("event_log_by_age").on(table.at),
  ],
);

export const eventPlaces = werkbank.sequence("event_places");
