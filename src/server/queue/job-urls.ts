import { sql } from "drizzle-orm";
import { z } from "zod";
import type { HeldLease } from "../../contract/leases.js";
import { arrayText, type Call, selectValue } from "../db/call.js";
import { jobUrls } from "../db/completion.js";
import { readLeaseRef } from "./lease-token.js";

const urlsOfJobs = z.array(jobUrls);

/**
 * Passes each item that `isSuspect` through `hide`, with its job's `collect.dast.url` and input URLs. Most items are
 * not, and cost no statement.
 */
export async function hideJobUrls<Item extends HeldLease>(
  call: Call,
  items: Item[],
  isSuspect: (item: Item) => boolean,
  hide: (item: Item, urls: URL[]) => Item,
): Promise<Item[]> {
  const suspects = items.filter(isSuspect);
  if (suspects.length === 0) return items;
  const refs = suspects.map((item) => readLeaseRef(call.allowedTenants, item));
  const urls = await selectValue(
    call,
    urlsOfJobs,
    sql`werkbank.job_urls(${arrayText(refs.map(({ tenant }) => tenant))}::text::text[], ${arrayText(refs.map(({ id }) => id))}::text::text[])`,
  );
  const hidden = new Map(suspects.map((item, index) => [item, hide(item, urls[index] ?? [])]));
  return items.map((item) => hidden.get(item) ?? item);
}
