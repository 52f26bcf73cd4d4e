import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { mapTexts } from "../../contract/json.js";
import { heartbeatInput, type HeldLease, type NeededJob, neededJob } from "../../contract/leases.js";
import { limits } from "../../contract/limits.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { hiderOf, mayHoldSecret } from "../access/url-secrets.js";
import type { FileHash } from "../../contract/source-hashes.js";
import { type Call, jsonParam, nowParam, selectValue } from "../db/call.js";
import { type LeaseRef, leaseRefusal } from "../db/completion.js";
import { flaggedFilesOfLease } from "../findings/flagged-files.js";
import { answerEach, answerOne, busyItem, checkItems, lostItem, lostLease, onlyReply } from "./answers.js";
import { hideJobUrls } from "./job-urls.js";
import { leaseRefParams, readLeaseRef } from "./lease-token.js";
import { shared, splitAnswers } from "./sharing.js";
import type { QueueCall } from "./state.js";

type Heartbeat = ParsedInputOf<"jobs.heartbeat">;

const itemSchema = z.compile(heartbeatInput);
const heartbeatAnswers = z.array(z.enum(["renewed", "cancelled", ...leaseRefusal.options]));
const releaseAnswer = z.enum(["released", "cancelled", ...leaseRefusal.options]);
const checkpointAnswer = z.enum(["stored", ...leaseRefusal.options]);
const neededAnswer = z.union([z.array(neededJob), z.enum(["lease_lost", "too_large"])]);

const leaseOf = (call: Call, lease: HeldLease): SQL => leaseRefParams(readLeaseRef(call.allowedTenants, lease));

const sharedHeartbeats = shared({
  share: "heartbeats",
  weigh: (rows: readonly LeaseRef[]) => rows.length,
  async run(call, parts) {
    const renewal = sql`werkbank.heartbeat_jobs(${jsonParam(parts.flat())}, ${nowParam(call)})`;
    return splitAnswers(parts, await selectValue(call, heartbeatAnswers, renewal));
  },
});

async function renew(call: QueueCall, heartbeats: Heartbeat[]): Promise<OutputOf<"jobs.heartbeatMany">> {
  const shown = await hideJobUrls(
    call,
    heartbeats,
    ({ progress }) => mayHoldSecret(progress?.message ?? ""),
    (item, urls) => ({ ...item, progress: mapTexts(item.progress, hiderOf(urls)) }),
  );
  const rows = shown.map((item) => ({
    ...readLeaseRef(call.allowedTenants, item),
    ttl_secs: item.lease_ttl_secs,
    progress: item.progress,
  }));
  const answers = await answerEach(rows, (asked) => sharedHeartbeats(call, call.allowedTenants, asked));
  return answers.map((answer) => {
    if (answer === "renewed" || answer === "cancelled") return { cancelled: answer === "cancelled" };
    if (answer === "busy") return busyItem;
    // A heartbeat that crosses its own completion is no sign of trouble.
    if (answer === "lease_lost") call.queue.observer?.leaseLost();
    return lostItem;
  });
}

export async function heartbeatJobs(
  call: QueueCall,
  batch: ParsedInputOf<"jobs.heartbeatMany">,
): Promise<OutputOf<"jobs.heartbeatMany">> {
  const { good, inPlaces } = checkItems(call.allowedTenants, batch, itemSchema);
  return inPlaces(await renew(call, good));
}

export async function heartbeatJob(call: QueueCall, heartbeat: Heartbeat): Promise<OutputOf<"jobs.heartbeat">> {
  return onlyReply<OutputOf<"jobs.heartbeat">>(await renew(call, [heartbeat]));
}

export async function releaseJob(
  call: QueueCall,
  lease: ParsedInputOf<"jobs.release">,
): Promise<OutputOf<"jobs.release">> {
  const statement = sql`werkbank.release_lease(${leaseOf(call, lease)},
    ${lease.delay_secs ?? 0}::integer, ${lease.still_running ?? false}::boolean, ${nowParam(call)})`;
  const answer = await answerOne(() => selectValue(call, releaseAnswer, statement));
  if (answer === "duplicate" || answer === "lease_lost") return { released: false };
  call.queue.observer?.attemptEnded(answer);
  return { released: true };
}

export async function storeCheckpoint(call: Call, input: ParsedInputOf<"jobs.checkpoint">): Promise<{ stored: true }> {
  const statement = sql`werkbank.store_checkpoint(${leaseOf(call, input)}, ${JSON.stringify(input.state)}::text)`;
  if ((await answerOne(() => selectValue(call, checkpointAnswer, statement))) !== "stored") throw lostLease();
  return { stored: true };
}

/** The jobs that a leased job waited for, with their output. Only the holder of the lease may read them. */
export async function neededJobs(call: Call, lease: ParsedInputOf<"jobs.needed">): Promise<NeededJob[]> {
  const maxBytes = limits.largeBodyBytes;
  const needed = sql`werkbank.needed_jobs(${leaseOf(call, lease)}, ${lease.type ?? null}::text, ${maxBytes}::integer)`;
  const answer = await selectValue(call, neededAnswer, needed);
  if (answer === "too_large") {
    throw new WerkbankError("too_large", `the outputs of the needed jobs are larger than ${maxBytes / 2 ** 20} MiB`);
  }
  if (answer === "lease_lost") throw lostLease();
  return answer;
}

/** The files that the findings of a leased job's target rest on. Only the holder of the lease may read them. */
export async function flaggedFilesOfJob(call: Call, lease: HeldLease): Promise<FileHash[]> {
  const files = await flaggedFilesOfLease(call, leaseOf(call, lease));
  if (!files) throw lostLease();
  return files;
}
