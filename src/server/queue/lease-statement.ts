// One statement leases for all the runners that ask at the same moment for the same kind of job.

import { hash } from "node:crypto";
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import type { LeaseRequest } from "../../contract/leases.js";
import { hasEnded, whileValid } from "../access/still-valid.js";
import { type AllowedTenants, arrayText, jsonParam, nowParam, selectValue } from "../db/call.js";
import type { CompletionAnswer, CompletionRow } from "../db/completion.js";
import { type ScanAnswer, scanAnswer } from "../findings/store.js";
import { completeStatement, completionAnswers, weightOfResults } from "./complete.js";
import { type LeasedBatch, leasedBatch, type LeasedRow, toLeasedRows } from "./job-row.js";
import { newSecrets } from "./lease-token.js";
import { shared, splitAnswers } from "./sharing.js";
import type { QueueCall } from "./state.js";
import type { RunnerFilter } from "./waiters.js";

/** One runner's request for jobs. */
export interface Asker {
  call: QueueCall;
  request: LeaseRequest;
  filter: RunnerFilter;
  /** The filter as text. Only askers who have the same one share a statement. */
  filterKey: string;
  /** By which a repeat of the request finds its leases: 64 bits, in hexadecimal. */
  requestHash: string | null;
}

/** What a statement gave one asker. It was `crowdedOut` if others' large jobs left no room for its own in the reply. */
export interface Granted {
  rows: LeasedRow[];
  crowdedOut: boolean;
}

/** An expression that leases, and what its value means for each asker once it is committed. */
export interface LeaseStatement {
  expression: SQL;
  read: (batch: LeasedBatch) => Granted[];
}

export const ttlSecsOf = (request: LeaseRequest): number => request.lease_ttl_secs ?? 60;

export function toAsker(call: QueueCall, request: LeaseRequest, tenants: AllowedTenants): Asker {
  const { runner_id, request_id, executor } = request;
  const filter = { tenants, executor, labels: request.labels ?? [], types: request.types ?? null };
  // No id can hold a NUL.
  const digest = request_id == null ? null : hash("sha256", `${call.actor.id}\0${runner_id}\0${request_id}`);
  return { call, request, filter, filterKey: JSON.stringify(filter), requestHash: digest && digest.slice(0, 16) };
}

/** All askers have the filter of the first. One whose caller has gone, or whose credential has run out, gets nothing. */
export function leaseStatement(askers: readonly [Asker, ...Asker[]]): LeaseStatement {
  const [{ call, filter, filterKey }] = askers;
  const { runners, graceSecs } = call.queue;
  // With an explicit time or in a caller's transaction, this process cannot know what the database will hold.
  const isPlain = !call.now && !call.tx;
  const present = askers.filter((asker) => !asker.call.signal?.aborted && !hasEnded(asker.call));
  const listed = present.map((asker) => ({
    place: askers.indexOf(asker),
    runner_id: asker.request.runner_id,
    max: asker.request.max,
    ttl_secs: ttlSecsOf(asker.request),
    stop_secs: asker.request.stop_secs ?? Math.ceil(graceSecs),
    outlives_runner: asker.request.outlives_runner ?? false,
    request: asker.requestHash && String(BigInt.asIntN(64, BigInt(`0x${asker.requestHash}`))),
    is_news: !isPlain || runners.needsRecording(asker.request.runner_id, filterKey),
  }));
  const max = listed.reduce((sum, asker) => sum + asker.max, 0);

  const { tenants, executor, labels, types } = filter;
  // sql/queue/lease.sql defines it, down to FOR UPDATE SKIP LOCKED.
  const leasing = sql`werkbank.lease_batch(row(
    ${tenants && arrayText(tenants)}::text::text[], ${runners.lastTenant(filterKey)}::text, ${executor}::text,
    ${arrayText(labels)}::text::text[], ${types && arrayText(types)}::text::text[], ${max}::integer,
    ${newSecrets(max)}::text::bytea
  )::werkbank.lease_request, ${jsonParam(listed)}, ${nowParam(call)})`;

  function read(batch: LeasedBatch): Granted[] {
    for (const { runner_id, is_news } of listed) if (is_news && isPlain) runners.recorded(runner_id, filterKey);
    const rows = toLeasedRows(batch, executor);
    const last = rows.at(-1);
    if (last) runners.served(filterKey, last.tenant);
    const rowsByAsker = askers.map((): LeasedRow[] => []);
    for (const row of rows) rowsByAsker[row.asker]?.push(row);
    return rowsByAsker.map((own) => ({ rows: own, crowdedOut: own.length === 0 && batch?.is_full === true }));
  }
  const callers = present.map((asker) => asker.call);
  return { expression: whileValid(callers, leasing), read };
}

/** A request for jobs, with the results that its runner hands in first. */
interface Exchange {
  results: readonly CompletionRow[];
  asker: Asker;
}

interface Exchanged {
  answers: CompletionAnswer[];
  granted: Granted;
}

const exchanged = z.compile(z.object({ answers: completionAnswers.nullable(), leased: leasedBatch }));

async function exchange(call: QueueCall, parts: Exchange[]): Promise<Exchanged[]> {
  const [first, ...others] = parts.map(({ asker }) => asker);
  if (!first) return [];
  const lease = leaseStatement([first, ...others]);
  const lists = parts.map(({ results }) => results);
  const results = lists.flat();
  // The results come first, since any of them may free a key, a dependent job or room under `max_active`.
  const complete = results.length > 0 ? completeStatement(call, results) : sql`null::json`;
  const both = sql`json_build_object('answers', ${complete}, 'leased', ${lease.expression})`;
  const { answers, leased } = await selectValue(call, exchanged, both);
  const own = splitAnswers(lists, answers ?? []);
  return lease.read(leased).map((granted, index) => ({ answers: own[index] ?? [], granted }));
}

const sharable = {
  weigh: ({ results, asker }: Exchange): number => Math.max(weightOfResults(results), asker.request.max),
  claims: ({ results, asker }: Exchange): (string | null)[] => [
    asker.requestHash,
    ...results.map(({ token }) => token),
  ],
  run: exchange,
};
const withResults = shared({ share: "results", ...sharable });
const withoutResults = shared({ share: "leases", ...sharable });

/** Records results that have no findings, and then leases, in one statement. */
export function completeAndLease(results: readonly CompletionRow[], asker: Asker): Promise<Exchanged> {
  return (results.length > 0 ? withResults : withoutResults)(asker.call, asker.filterKey, { results, asker });
}

const scannedAndLeased = z.compile(z.object({ answer: scanAnswer, leased: leasedBatch }));

/** Runs what `scanStatement` gave, and leases in the same statement if that stored the scan. */
export async function storeScanAndLease(scan: SQL, asker: Asker): Promise<{ answer: ScanAnswer; granted?: Granted }> {
  const lease = leaseStatement([asker]);
  const { answer, leased } = await selectValue(
    asker.call,
    scannedAndLeased,
    sql`select json_build_object('answer', answer, 'leased', case json_typeof(answer) when 'object' then ${lease.expression} end)
      from (select ${scan} as answer offset 0) stored`,
  );
  return typeof answer === "string" ? { answer } : { answer, granted: lease.read(leased)[0] };
}
