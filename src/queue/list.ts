import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../contract/errors.js";
import { finalStatuses, isFinal, type JobStatus, jobStatusSchema } from "../contract/job.js";
import { limits } from "../contract/limits.js";
import type { JobFilters } from "../contract/lists.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { allOf, type Call, type Reach, selectJson, textArrayParam, withinReach } from "../db/call.js";
import {
  cursorText,
  cursorTime,
  fromCursorTime,
  pageSize,
  readCursor,
  selectPage,
  toCursorTime,
} from "../db/paging.js";
import { oneTenant, someTenants } from "../tenants/reach.js";
import { jobRecordJson, type JobRecordRow, toJobRecord } from "./job-record.js";

/** It names the last job and not its `seq`, which would tell how much other tenants enqueue. */
const cursorKey = z.tuple([cursorTime, cursorText, cursorText]);

interface Search {
  filters: JobFilters;
  tenants: Reach;
  byEnd?: boolean;
  cursor?: z.infer<typeof cursorKey>;
  /** A further condition on the row `j` of `jobs`. */
  also?: SQL;
  limit: number;
}

/** An index that holds some of a tenant's jobs in the order of the list. Its table is called `x`. */
interface Source {
  table: "jobs" | "live_jobs" | "finished_jobs";
  where: SQL;
}

function addTo(lists: Map<string, string[]>, key: string, item: string): void {
  if (!lists.get(key)?.push(item)) lists.set(key, [item]);
}

/** The statuses that the filters leave, or undefined if they leave all. */
function statusesOf({ filters, byEnd }: Search): JobStatus[] | undefined {
  const named = filters.status?.length ? [...new Set(filters.status)] : undefined;
  const onlyFinal = byEnd || filters.finished_after || filters.finished_before;
  return onlyFinal ? (named ?? [...finalStatuses]).filter(isFinal) : named;
}

/** The indexes that lead most directly to the jobs wanted. What they do not decide is checked job by job. */
function sourcesOf(search: Search): Source[] {
  const { filters, byEnd } = search;
  const statuses = statusesOf(search);
  const finished = (predicate: SQL): Source[] =>
    (statuses ?? [])
      .filter(isFinal)
      .map((status) => ({ table: "finished_jobs", where: sql`x.status = ${status}::text and ${predicate}` }));

  if (filters.ids)
    return [{ table: byEnd ? "finished_jobs" : "jobs", where: sql`x.id = any(${textArrayParam(filters.ids)})` }];
  if (byEnd) return finished(sql`x.attempts >= 0`);
  if (filters.target_id) return [{ table: "jobs", where: sql`x.seq > 0 and x.target_id = ${filters.target_id}::text` }];
  // Most jobs succeed, so those are found among all jobs, and pay for no index of their own.
  if (!statuses || statuses.includes("succeeded")) return [{ table: "jobs", where: sql`x.seq > 0` }];
  const sources = finished(sql`x.status <> 'succeeded'`);
  if (statuses.includes("queued")) sources.push({ table: "live_jobs", where: sql`x.leased_at is null` });
  if (statuses.includes("leased") || statuses.includes("running"))
    sources.push({ table: "live_jobs", where: sql`x.leased_at is not null` });
  return sources;
}

/** What the job `j` must match. */
function conditionOf(search: Search): SQL {
  const { type, target_id, executor, runner_id, finished_after, finished_before } = search.filters;
  const statuses = statusesOf(search);
  const ofState = allOf(
    sql`s.status = any(${textArrayParam(statuses ?? jobStatusSchema.options)})`,
    runner_id && sql`s.leased_by = ${runner_id}::text`,
    finished_after && sql`s.finished_at >= ${finished_after}::text::timestamptz`,
    finished_before && sql`s.finished_at < ${finished_before}::text::timestamptz`,
  );
  return allOf(
    type && sql`j.type = ${type}::text`,
    target_id && sql`j.target_id = ${target_id}::text`,
    executor && sql`j.executor = ${executor}::text`,
    (statuses ?? runner_id) &&
      sql`(select ${ofState} from werkbank.job_status s where s.tenant = j.tenant and s.id = j.id)`,
    search.also,
  );
}

/** The order of the list as columns of `x`, and the condition for being past the cursor. */
function orderOf({ byEnd, cursor, tenants, filters }: Search): { time: SQL; tie: SQL; inRange: SQL } {
  const at = cursor && fromCursorTime(cursor[0]);
  if (byEnd) {
    // No tenant has a space in its name, so this sorts by tenant and then by id.
    const tie = sql`(x.tenant || ' ' || x.id)`;
    const inRange = allOf(
      cursor &&
        sql`x.finished_at <= ${at} and (x.finished_at < ${at} or ${tie} < ${`${cursor[1]} ${cursor[2]}`}::text)`,
      filters.finished_after && sql`x.finished_at >= ${filters.finished_after}::text::timestamptz`,
      filters.finished_before && sql`x.finished_at < ${filters.finished_before}::text::timestamptz`,
    );
    return { time: sql`x.finished_at`, tie, inRange };
  }
  const inRange =
    cursor &&
    sql`(x.created_at, x.seq) < (${at}, coalesce((select seq from werkbank.jobs
    where tenant = ${cursor[1]}::text and id = ${cursor[2]}::text and ${withinReach(sql`tenant`, tenants)}), 0))`;
  return { time: sql`x.created_at`, tie: sql`x.seq`, inRange: allOf(inRange) };
}

/** Selects `tenant`, `id` and `sorted_at` of the jobs that match, newest first. */
function matchingJobs(search: Search): SQL {
  const { time, tie, inRange } = orderOf(search);
  const limit = sql`limit ${search.limit}::integer`;
  // OFFSET 0 keeps the index's order apart from the checks, so that the scan ends once the page is full.
  const parts = sourcesOf(search).map(
    ({ table, where }) => sql`(
      select * from (
        select x.tenant, x.id, ${time} as sorted_at, ${tie} as tie from werkbank.${sql.identifier(table)} x
        where x.tenant = t.tenant and ${where} and ${inRange} order by sorted_at desc, tie desc offset 0
      ) x
      where (select ${conditionOf(search)} from werkbank.jobs j where j.tenant = x.tenant and j.id = x.id)
      order by sorted_at desc, tie desc ${limit})`,
  );
  if (parts.length === 0) return sql`select '' as tenant, '' as id, now() as sorted_at where false`;
  return sql`select found.tenant, found.id, found.sorted_at
    from werkbank.tenants t cross join lateral (${sql.join(parts, sql` union all `)}) found
    where ${withinReach(sql`t.tenant`, search.tenants)} order by found.sorted_at desc, found.tie desc ${limit}`;
}

/** The filters with `chain_of` turned into ids. The jobs of a submission share their time and their batch number. */
async function resolveChain(call: Call, filters: JobFilters): Promise<JobFilters> {
  if (filters.chain_of == null) return filters;
  const tenant = await oneTenant(call, filters.tenant);
  const links = await selectJson<[job: string, need: string][]>(
    call,
    sql`select coalesce(json_agg(json_build_array(j.id, need)), '[]')
      from werkbank.jobs given
      join werkbank.jobs j on j.tenant = given.tenant and j.created_at = given.created_at and j.seq > 0 and j.seq / 8192 = given.seq / 8192
      cross join unnest(j.needs || j.after_jobs) need
      where given.tenant = ${tenant}::text and given.id = ${filters.chain_of}::text`,
  );
  const neighbours = new Map<string, string[]>();
  for (const [job, need] of links) {
    addTo(neighbours, job, need);
    addTo(neighbours, need, job);
  }
  const chain = new Set([filters.chain_of]);
  for (const id of chain) for (const next of neighbours.get(id) ?? []) chain.add(next);
  return { ...filters, tenant, ids: filters.ids?.filter((id) => chain.has(id)) ?? [...chain] };
}

export async function listJobs(call: Call, input: ParsedInputOf<"jobs.list">): Promise<OutputOf<"jobs.list">> {
  const size = pageSize(input);
  const found = matchingJobs({
    filters: await resolveChain(call, input),
    tenants: await someTenants(call, input.tenant),
    byEnd: input.order === "finished_at",
    cursor: readCursor(input, cursorKey),
    limit: size + 1,
  });
  const page = await selectPage<JobRecordRow>(
    call,
    sql`select (select ${jobRecordJson} from werkbank.jobs j where j.tenant = listed.tenant and j.id = listed.id) as item,
      json_build_array(${toCursorTime(sql`sorted_at`)}, tenant, id) as key from (${found}) listed`,
    size,
  );
  return { ...page, items: page.items.map(toJobRecord) };
}

/** For a bulk change: the ids of all jobs that match and have one of `statuses`, by tenant and newest first. */
export async function findJobs(
  call: Call,
  { tenant, where }: { tenant?: string | null; where: JobFilters },
  statuses: readonly JobStatus[],
  also?: SQL,
): Promise<Map<string, string[]>> {
  if (tenant != null && where.tenant != null && tenant !== where.tenant) {
    throw new WerkbankError("invalid", "where.tenant: must be the same as tenant");
  }
  const tenants = await someTenants(call, where.tenant ?? tenant);
  const status = statuses.filter((possible) => !where.status || where.status.includes(possible));
  if (status.length === 0) return new Map();
  const filters = await resolveChain(call, { ...where, tenant: where.tenant ?? tenant, status });
  const found = matchingJobs({ filters, tenants, also, limit: limits.bulkJobs + 1 });
  const jobs = await selectJson<[tenant: string, id: string][]>(
    call,
    sql`select coalesce(json_agg(json_build_array(tenant, id)), '[]') from (${found}) listed`,
  );
  if (jobs.length > limits.bulkJobs) {
    throw new WerkbankError(
      "invalid",
      `where: matches more than ${limits.bulkJobs} jobs, so nothing was changed; narrow it`,
    );
  }
  const byTenant = new Map<string, string[]>();
  for (const [name, id] of jobs) addTo(byTenant, name, id);
  return byTenant;
}
