import { hash } from "node:crypto";
import { sql } from "drizzle-orm";
import type { Lease, LeaseRequest } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import type { ParsedInputOf } from "../contract/procedures.js";
import { cutText } from "../contract/text.js";
import { nowParam, selectJson, textArrayParam } from "../db/call.js";
import { someTenants } from "../tenants/reach.js";
import type { CompletionRow } from "../db/completion.js";
import { completeStatement } from "./complete.js";
import type { QueueCall } from "./context.js";
import { withinShare } from "./pool-shares.js";
import { fromJobRow } from "./job-row.js";
import { formatLeaseToken, newSecretsParam, storedToken } from "./lease-token.js";
import { type LeasedRow, type LeaseFields, toLeasedRow } from "./leased-rows.js";
import { releaseJob } from "./release.js";
import type { Look, Offer } from "./waiters.js";

export async function offerOf(call: QueueCall, request: LeaseRequest): Promise<Offer> {
  const tenants = await someTenants(call, request.tenant);
  return { tenants, executor: request.executor, labels: request.labels ?? [], types: request.types ?? null };
}

function requestHash(call: QueueCall, { runner_id, request_id }: LeaseRequest): string | null {
  if (request_id == null) return null;
  const digest = hash("sha256", JSON.stringify([call.actor.id, runner_id, request_id]), "buffer");
  return digest.readBigInt64BE().toString();
}

/** A job that no runner could read fails for good, here and now, so that it holds up nothing. */
function failure({ tenant, id, secret }: LeasedRow, problem: string): CompletionRow {
  const error = cutText(`the stored job is invalid: ${problem}`, limits.textBytes);
  return { tenant, id, token: storedToken(secret), status: "failed", error };
}

export function prepareLook(call: QueueCall, request: LeaseRequest, offer: Offer): Look {
  const { runners, observer } = call.queue;
  const offerKey = JSON.stringify(offer);
  const ttlSecs = request.lease_ttl_secs ?? 60;
  // With an explicit time or in a caller's transaction, this process cannot know what the database will hold.
  const isPlain = !call.now && !call.tx;
  const record = !isPlain || runners.needsRecording(request.runner_id, offerKey);

  const statement = sql`werkbank.lease_jobs(
    ${textArrayParam(offer.tenants)}, ${runners.lastTenant(offerKey)}::text, ${request.runner_id}::text,
    ${offer.executor}::text, ${textArrayParam(offer.labels)}, ${textArrayParam(offer.types)}, ${request.max}::integer,
    ${ttlSecs}::integer, ${requestHash(call, request)}::text::bigint, ${newSecretsParam(request.max)},
    ${record}::boolean, ${nowParam(call)})`;

  async function accept(leased: LeaseFields[]): Promise<Lease[]> {
    const rows = leased.map((fields) => toLeasedRow(fields, offer.executor));
    if (record && isPlain) runners.recorded(request.runner_id, offerKey);
    const last = rows.at(-1);
    if (last) runners.served(offerKey, last.tenant);

    const leases: Lease[] = [];
    const broken: CompletionRow[] = [];
    for (const row of rows) {
      const { job, problem } = fromJobRow(row);
      if (problem !== undefined) {
        broken.push(failure(row, problem));
        continue;
      }
      observer?.leased(row.waited_ms / 1000);
      const lease_token = formatLeaseToken(row.tenant, row.secret);
      leases.push({ job, lease_token, attempt: row.attempts, lease_ttl_secs: ttlSecs });
    }
    if (broken.length === 0) return leases;

    await selectJson(call, completeStatement(call, broken, false));
    if (leases.length > 0) return leases;
    const next = prepareLook(call, request, offer);
    return next.accept(await selectJson(call, next.statement));
  }
  return { statement, accept };
}

async function lookForJobs(call: QueueCall, request: LeaseRequest, offer: Offer, handed?: Lease[]): Promise<Lease[]> {
  const leases =
    handed ??
    (await withinShare(call, "leases", async () => {
      if (call.signal?.aborted) return [];
      const look = prepareLook(call, request, offer);
      return look.accept(await selectJson(call, look.statement));
    }));
  // A caller that gave a request id may be repeating it on another server at this moment, and so still want these.
  if (!call.signal?.aborted || request.request_id != null) return leases;
  for (const { job, lease_token } of leases) await releaseJob(call, { job_id: job.id, lease_token });
  return [];
}

export async function leaseJobs(call: QueueCall, request: LeaseRequest): Promise<Lease[]> {
  const offer = await offerOf(call, request);
  if (!request.wait_secs || request.max === 0 || call.tx) return lookForJobs(call, request, offer);

  const { waiters } = call.queue;
  const deadline = performance.now() + request.wait_secs * 1000;
  const waiter = waiters.enter(offer, call.actor.id, () => prepareLook(call, request, offer));
  let drained = false;
  try {
    do {
      const handed = await waiter.handed;
      waiter.handed = undefined;
      const leases = await lookForJobs(call, request, offer, handed);
      if (leases.length > 0) {
        drained = leases.length < request.max && !call.signal?.aborted;
        return leases;
      }
    } while (await waiters.sleep(waiter, deadline, call.signal));
    return [];
  } finally {
    waiters.leave(waiter, drained);
  }
}

export async function leaseJob(call: QueueCall, request: ParsedInputOf<"jobs.lease">): Promise<Lease | null> {
  const [lease = null] = await leaseJobs(call, { ...request, max: 1 });
  return lease;
}
