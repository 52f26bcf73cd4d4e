import { z } from "zod";
import { eventData } from "./event-data.js";
import { boundedList, instant, storableText, timestamp } from "./fields.js";
import { pageInput } from "./lists.js";

export type EventType = keyof typeof eventData;
export const eventTypes = Object.keys(eventData).filter((type): type is EventType => type in eventData);
export const eventTypeSchema = z.enum(eventTypes, `must be one of ${eventTypes.join(", ")}`);

const anyEvent = z.object({
  id: z.string(),
  /** Null if the event is about no single tenant. */
  tenant: z.string().nullable(),
  at: timestamp,
  type: z.string(),
  actor: z.string(),
  actor_id: z.string(),
  subject: z.string().nullable(),
  data: z.record(z.string(), z.unknown()),
});
/** For what passes events on, whatever their type: a webhook's test has one that the feed lacks. */
export type AnyEvent = z.infer<typeof anyEvent>;

/** An event, whose `type` tells what its `data` holds. A newer server may record types that are not among these. */
export type EventRecord<Type extends EventType = EventType> = {
  [One in Type]: Omit<AnyEvent, "type" | "data"> & { type: One; data: z.infer<(typeof eventData)[One]> };
}[Type];

/** A list with this `cursor` goes on after the event. */
type ListedEvent = EventRecord & { cursor: string };

const listed = anyEvent.extend({ type: eventTypeSchema, cursor: z.string() });
export const listedEvent = z.custom<ListedEvent>((given) => {
  const event = listed.safeParse(given).data;
  return event !== undefined && eventData[event.type].safeParse(event.data).success;
});

export const eventsListInput = pageInput.extend({
  types: boundedList(eventTypeSchema, 100).nullish(),
  subject: storableText.max(1000).nullish(),
  /** The whole name of an event's subject, its actor, its token or one of its targets. */
  about: storableText.max(1000).nullish(),
  actor: storableText.max(1000).nullish(),
  since: instant.nullish(),
  order: z.enum(["oldest", "newest"]).nullish(),
});
