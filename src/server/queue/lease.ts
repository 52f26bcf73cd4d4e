import type { Lease, LeaseRequest } from "../../contract/leases.js";
import { limits } from "../../contract/limits.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { cutText } from "../../contract/text.js";
import { someTenants } from "../access/allowed.js";
import { allowedWaitMs } from "../access/still-valid.js";
import { selectValue } from "../db/call.js";
import type { CompletionRow } from "../db/completion.js";
import { checkItems } from "./answers.js";
import {
  completeStatement,
  completionAnswers,
  completionSchema,
  noteAnswers,
  type Pending,
  record,
  type SendScan,
  toPending,
  toReply,
} from "./complete.js";
import { releaseJob } from "./held-leases.js";
import { fromJobRow, type LeasedRow } from "./job-row.js";
import {
  type Asker,
  completeAndLease,
  type Granted,
  leaseStatement,
  storeScanAndLease,
  toAsker,
  ttlSecsOf,
} from "./lease-statement.js";
import { formatLeaseToken, storedToken } from "./lease-token.js";
import type { QueueCall } from "./state.js";
import type { LeaseQuery } from "./waiters.js";

/** A job that no runner could read fails for good, here and now, so that it holds up nothing. */
function failure({ tenant, id, secret }: LeasedRow, problem: string): CompletionRow {
  const error = cutText(`the stored job is invalid: ${problem}`, limits.textBytes);
  return { tenant, id, token: storedToken(secret), status: "failed", error };
}

async function accept(asker: Asker, { rows, crowdedOut }: Granted): Promise<Lease[]> {
  const { call, request } = asker;
  const leases: Lease[] = [];
  const broken: CompletionRow[] = [];
  for (const row of rows) {
    const { job, problem } = fromJobRow(row);
    if (problem !== undefined) {
      broken.push(failure(row, problem));
      continue;
    }
    call.queue.observer?.leased(row.waited_ms / 1000);
    const lease_token = formatLeaseToken(row.tenant, row.secret);
    const lease: Lease = { job, lease_token, attempt: row.attempt, lease_ttl_secs: ttlSecsOf(request) };
    if (row.trace) lease.trace = row.trace;
    if (row.checkpoint) lease.checkpoint = JSON.parse(row.checkpoint);
    leases.push(lease);
  }
  if (broken.length > 0) await selectValue(call, completionAnswers, completeStatement(call, broken, false));
  return leases.length === 0 && (broken.length > 0 || crowdedOut) ? leaseNow(asker) : leases;
}

async function leaseNow(asker: Asker): Promise<Lease[]> {
  return accept(asker, (await completeAndLease([], asker)).granted);
}

/** For an enqueue, which leases in its own statement on behalf of a runner that waits. */
function leaseQuery(asker: Asker): LeaseQuery {
  const { expression, read } = leaseStatement([asker]);
  return {
    expression,
    accept: async (batch) => (await Promise.all(read(batch).map((own) => accept(asker, own)))).flat(),
  };
}

/** Gives back the jobs of a caller that has gone. Each would otherwise lose an attempt. */
async function unlessGone({ call, request }: Asker, leases: Lease[]): Promise<Lease[]> {
  // A caller that gave a request id may be repeating it on another server at this moment, and so still want these.
  if (!call.signal?.aborted || request.request_id != null) return leases;
  for (const { job, lease_token } of leases) await releaseJob(call, { job_id: job.id, lease_token });
  return [];
}

async function tryLease(asker: Asker, leased?: Lease[]): Promise<Lease[]> {
  return unlessGone(asker, leased ?? (await leaseNow(asker)));
}

export async function leaseJobs(call: QueueCall, request: LeaseRequest): Promise<Lease[]> {
  const asker = toAsker(call, request, await someTenants(call, request.tenant));
  if (!request.wait_secs || request.max === 0 || call.tx) return tryLease(asker);

  const { waiters } = call.queue;
  const deadline = performance.now() + allowedWaitMs(call, request.wait_secs);
  const waiter = waiters.enter(asker.filter, call.actor.id, () => leaseQuery(asker));
  let drained = false;
  try {
    do {
      const leased = await waiter.leased;
      waiter.leased = undefined;
      const leases = await tryLease(asker, leased);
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

/** Any result may free a key, a dependent job or room under `max_active`, so the lease comes last. */
async function recordAndLease(all: Pending[], asker: Asker): Promise<Lease[]> {
  const { call } = asker;
  if (all.some(({ goesAlone }) => goesAlone)) {
    let granted: Granted | undefined;
    const withLease: SendScan = async (scan) => {
      const both = await storeScanAndLease(scan, asker);
      ({ granted } = both);
      return both.answer;
    };
    await record(call, all, all.length === 1 ? withLease : undefined);
    return granted ? accept(asker, granted) : leaseNow(asker);
  }
  const { answers, granted } = await completeAndLease(
    all.map(({ row }) => row),
    asker,
  );
  noteAnswers(all, answers);
  const leases = await accept(asker, granted);
  if (answers.includes("busy"))
    await record(
      call,
      all.filter(({ answer }) => answer === "busy"),
    );
  return leases;
}

/** Completes and leases in one statement. It waits for jobs only if it has no results to acknowledge. */
export async function exchangeJobs(
  call: QueueCall,
  { items, lease }: ParsedInputOf<"jobs.exchange">,
): Promise<OutputOf<"jobs.exchange">> {
  if (items.length === 0) return { items: [], leases: await leaseJobs(call, lease) };

  const asker = toAsker(call, lease, await someTenants(call, lease.tenant));
  const { good, inPlaces } = checkItems(call.allowedTenants, { items }, completionSchema);
  const all = await toPending(call, good);
  const leases = await recordAndLease(all, asker);
  return { items: inPlaces(all.map((pending) => toReply(call, pending))), leases: await unlessGone(asker, leases) };
}
