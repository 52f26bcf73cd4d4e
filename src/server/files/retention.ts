import { eq, lte, sql } from "drizzle-orm";
import { z } from "zod";
import { startOf } from "../../client/blobs/request.js";
import type { S3Bucket } from "../../client/blobs/s3.js";
import { nowOf, nowParam, selectValue } from "../db/call.js";
import { s3Removals } from "../db/schema/blobs.js";
import { callS3 } from "./storage.js";
import type { BlobCall } from "./store.js";

const batchSize = 100;

type Upkeep = BlobCall & { signal?: AbortSignal };

/** One at a time, so that an object which the store will not remove keeps no other waiting behind it. */
async function removeNextObject(call: Upkeep, bucket: S3Bucket): Promise<boolean> {
  const { orm } = call.db;
  const { object, due_at } = s3Removals;
  const due = orm
    .select({ object })
    .from(s3Removals)
    .where(lte(due_at, nowOf(call)))
    .orderBy(due_at)
    .limit(1);
  // Other servers leave it alone for a minute, after which a removal that failed is tried again.
  const [claimed] = await orm
    .update(s3Removals)
    .set({ due_at: sql`${nowOf(call)} + interval '1 minute'` })
    .where(sql`${object} = any(array(${due.for("update", { skipLocked: true })}))`)
    .returning({ object });
  if (!claimed) return false;
  await startOf(await callS3(bucket, claimed.object, { method: "DELETE", signal: call.signal }));
  await orm.delete(s3Removals).where(eq(object, claimed.object));
  return true;
}

/** Removes one batch of the blobs that nothing refers to, and one of their S3 objects. Safe on every server at once. */
export async function removeUnusedBlobs(call: Upkeep): Promise<{ blobs: number; objects: number }> {
  const removal = sql`werkbank.remove_unused_blobs(${batchSize}::integer, ${nowParam(call)})`;
  const blobs = await selectValue(call, z.number(), removal);
  let objects = 0;
  while (call.blobs?.s3 && objects < batchSize && (await removeNextObject(call, call.blobs.s3))) objects++;
  return { blobs, objects };
}
