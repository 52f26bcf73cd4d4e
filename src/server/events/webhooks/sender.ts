import { setMaxListeners } from "node:events";
import { eq, sql } from "drizzle-orm";
import { z } from "zod";
import type { AnyEvent } from "../../../contract/events.js";
import { httpUrl } from "../../../contract/fields.js";
import { severities } from "../../../contract/findings.js";
import { parse } from "../../../contract/parse.js";
import type { DeliveryOutcome } from "../../../contract/webhooks.js";
import { hostRuleSchema } from "../../../lib/host-rule-schema.js";
import { type Call, nowParam, selectValue, stored, textArrayParam } from "../../db/call.js";
import { webhooks } from "../../db/schema/webhooks.js";
import { publishEvents } from "../feed.js";
import { payloadOf } from "./payload.js";
import { requestTimeoutSecs, send, type Sent } from "./request.js";

/** Requests to one receiver at a time. */
const batchSize = 16;
/** How long other servers leave a delivery to the one that took it. */
const holdSecs = requestTimeoutSecs + 5;

/** It is sent to every receiver, so it must hold no login. */
export const publicUrlSchema = httpUrl.refine((url) => !/[@?#]/.test(url), "must have no login, query or fragment");

const senderOptions = z.object({ webhookHosts: z.array(hostRuleSchema), publicUrl: publicUrlSchema.optional() });

export type Receiver = Pick<typeof webhooks.$inferSelect, "id" | "url" | "secret" | "min_severity">;

const takenDeliveries = z
  .object({
    url: z.string(),
    secret: z.string(),
    min_severity: z.enum(severities).nullable(),
    events: z.array(stored<AnyEvent>()),
  })
  .nullable();
const dueWebhooks = z.array(z.object({ tenant: z.string(), id: z.string() }));

export interface WebhookSender {
  hosts: readonly string[];
  /** Starts to send what is due, and waits for no receiver. Counts the requests that ended since the last call. */
  deliver(call: Call): Promise<{ delivered: number; failed: number }>;
  /** Sends one event at once, and does not try again. */
  sendNow(call: Call, receiver: Receiver, event: AnyEvent): Promise<DeliveryOutcome>;
  /** Cuts off the requests under way. Any server sends their events again. */
  close(): Promise<void>;
}

/** A failure is what an admin needs to see, so it stands for a batch that had one. */
async function recordOutcomes(call: Call, id: string, outcomes: DeliveryOutcome[]): Promise<void> {
  const now = sql`coalesce(${nowParam(call)}, clock_timestamp())`;
  const shown = outcomes.find(({ delivered }) => !delivered) ?? outcomes[0];
  if (!shown) return;
  const last_delivered_at = outcomes.some(({ delivered }) => delivered) ? now : undefined;
  await call.db.orm
    .update(webhooks)
    .set({ last_attempt_at: now, last_outcome: shown.outcome, last_delivered_at })
    .where(eq(webhooks.id, id));
}

/** Each webhook has a loop of its own, which holds no connection while it waits, so a dead receiver delays no other. */
export function createWebhookSender(options: {
  hosts?: readonly string[];
  publicUrl?: string;
  onError: (error: unknown) => void;
}): WebhookSender {
  const { webhookHosts: hosts, publicUrl } = parse(senderOptions, { ...options, webhookHosts: options.hosts ?? [] });
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const loops = new Map<string, Promise<void>>();
  let counts = { delivered: 0, failed: 0 };

  function sendEvent({ id, url, secret, min_severity }: Receiver, event: AnyEvent): Promise<Sent> {
    const body = payloadOf(event, min_severity, publicUrl);
    return send({ url, secret, id: `${id}_${event.id}`, body }, hosts, stop.signal);
  }

  /** Says whether the receiver accepted any, so that one which is down gets a batch a second and no more. */
  async function sendBatch(call: Call, tenant: string, id: string): Promise<boolean> {
    const taken = await selectValue(
      call,
      takenDeliveries,
      sql`werkbank.take_deliveries(${tenant}::text, ${id}::text, ${batchSize}::integer, ${holdSecs}::integer, ${nowParam(call)})`,
    );
    if (!taken?.events.length) return false;
    const outcomes = await Promise.all(taken.events.map((event) => sendEvent({ ...taken, id }, event)));
    if (stop.signal.aborted) return false;

    const ids = taken.events.map((event) => event.id);
    const delivered = ids.filter((_, index) => outcomes[index]?.delivered);
    const failed = ids.filter((eventId) => !delivered.includes(eventId));
    const statuses = outcomes.flatMap(({ status }) => (status ? String(status) : []));
    const retryAfterSecs = Math.max(...outcomes.map((outcome) => outcome.retryAfterSecs ?? 0)) || null;
    await call.db.rows(
      sql`select werkbank.settle_deliveries(${id}::text, ${textArrayParam(delivered)}::bigint[],
        ${textArrayParam(failed)}::bigint[], ${textArrayParam(statuses)}::integer[], ${retryAfterSecs}::integer,
        ${nowParam(call)})`,
    );
    await recordOutcomes(call, id, outcomes);
    counts.delivered += delivered.length;
    counts.failed += failed.length;
    return delivered.length > 0;
  }

  async function sendAllDue(call: Call, tenant: string, id: string): Promise<void> {
    try {
      while (!stop.signal.aborted && (await sendBatch(call, tenant, id)));
    } catch (error) {
      if (!stop.signal.aborted) options.onError(error);
    }
  }

  return {
    hosts,
    async deliver(call) {
      await publishEvents(call, 20);
      const due = await selectValue(call, dueWebhooks, sql`werkbank.due_webhooks(${nowParam(call)})`);
      for (const { tenant, id } of due) {
        if (loops.has(id)) continue;
        const loop = sendAllDue(call, tenant, id).finally(() => loops.delete(id));
        loops.set(id, loop);
      }
      const ended = counts;
      counts = { delivered: 0, failed: 0 };
      return ended;
    },
    async sendNow(call, receiver, event) {
      const { delivered, outcome } = await sendEvent(receiver, event);
      await recordOutcomes(call, receiver.id, [{ delivered, outcome }]);
      return { delivered, outcome };
    },
    async close() {
      stop.abort();
      await Promise.all(loops.values());
    },
  };
}
