import { sql } from "drizzle-orm";
import { WerkbankError } from "../contract/errors.js";
import { type Call, nowParam, selectJson } from "../db/call.js";

const batchSize = 1000;

/** Puts committed events into the feed and queues them for their webhooks, in at most so many batches. */
export async function publishEvents(call: Call, batches: number): Promise<void> {
  for (let batch = 0; batch < batches; batch++) {
    const published = await selectJson<number>(call, sql`to_json(werkbank.publish_events(${batchSize}::integer))`);
    if (published < batchSize) return;
  }
}

/** Removes one batch of the events that are past their retention. Safe on every server at once. */
export async function removeOldEvents(call: Call, retentionDays: number = 365): Promise<{ removed: number }> {
  if (!Number.isInteger(retentionDays) || retentionDays < 1) {
    throw new WerkbankError(
      "invalid",
      "eventRetentionDays: must be a whole number of at least 1, so no event is removed",
    );
  }
  const remove = sql`werkbank.remove_old_events(${retentionDays}::integer, ${5 * batchSize}::integer, ${nowParam(call)})`;
  return { removed: await selectJson<number>(call, sql`to_json(${remove})`) };
}
