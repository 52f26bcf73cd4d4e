import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { finalStatuses, isFinal, type JobStatus, jobStatusSchema } from "../contract/job.js";
import type { JobFilters } from "../contract/lists.js";
import { allOf, type Reach, textArrayParam, withinReach } from "../db/call.js";
import { cursorText, cursorTime, fromCursorTime } from "../db/paging.js";

/** It names the last job and not its `seq`, which would tell how much other tenants enqueue. */
export const cursorKey = z.tuple([cursorTime, cursorText, cursorText]);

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

/** The statuses that the filters leave, or undefined if they leave all. */
function statusesOf({ filters, byEnd }: Search): JobStatus[] | undefined {
  const named = filters.status?.length ? [...new Set(filters.status)] : undefined;
  const onlyFinal = byEnd || filters.finished_after || filters.finished_before;
  return onlyFinal ? (named ?? [...finalStatuses]).filter(isFinal) : named;
}

/** The filters on a row of `jobs` itself. */
function fieldsMatch(job: SQL, { type, target_id, executor }: JobFilters): SQL {
  // No index has type or executor. COALESCE hides how rare a value is, or the planner would read every tenant's jobs for it.
  return allOf(
    type && sql`coalesce(${job}.type = ${type}::text, false)`,
    executor && sql`coalesce(${job}.executor = ${executor}::text, false)`,
    target_id && sql`${job}.target_id = ${target_id}::text`,
  );
}

/** The indexes that lead most directly to the jobs wanted. What they do not decide is checked job by job. */
function sourcesOf(search: Search): Source[] {
  const { filters, byEnd } = search;
  const { target_id, type, runner_id } = filters;
  const statuses = statusesOf(search);
  // A partial index is used only if its predicate is spelt out.
  const finished = (also: SQL = sql`true`): Source[] =>
    (statuses ?? []).filter(isFinal).map((status) => ({
      table: "finished_jobs",
      where: allOf(
        status === "succeeded"
          ? sql`x.status = 'succeeded'`
          : sql`x.status <> 'succeeded' and x.status = ${status}::text`,
        also,
      ),
    }));

  if (filters.ids)
    return [{ table: byEnd ? "finished_jobs" : "jobs", where: sql`x.id = any(${textArrayParam(filters.ids)})` }];
  // EXISTS lets the planner start from whichever side has fewer matches.
  if (byEnd) {
    const ofJob = allOf(
      target_id && sql`j.seq > 0 and j.target_id = ${target_id}::text`,
      type && sql`j.type = ${type}::text`,
    );
    const hasJob = sql`exists(select from werkbank.jobs j where j.tenant = x.tenant and j.id = x.id and ${ofJob})`;
    return finished(allOf(runner_id && sql`x.runner_id = ${runner_id}::text`, (target_id ?? type) && hasJob));
  }
  // Most jobs succeed, so those are found among all jobs, and pay for no index of their own.
  if (target_id || !statuses || statuses.includes("succeeded")) {
    const all = sql`x.seq > 0 and ${fieldsMatch(sql`x`, filters)}`;
    if (!runner_id) return [{ table: "jobs", where: all }];
    const endedByRunner = sql`exists(
      select from werkbank.finished_jobs f where f.tenant = x.tenant and f.id = x.id and f.runner_id = ${runner_id}::text)`;
    return [
      { table: "jobs", where: sql`${all} and ${endedByRunner}` },
      { table: "live_jobs", where: sql`x.leased_at is not null and x.runner_id = ${runner_id}::text` },
    ];
  }
  const sources = finished();
  if (statuses.includes("queued")) sources.push({ table: "live_jobs", where: sql`x.leased_at is null` });
  if (statuses.includes("leased") || statuses.includes("running"))
    sources.push({ table: "live_jobs", where: sql`x.leased_at is not null` });
  return sources;
}

/** What the job `j` must match. */
function conditionOf(search: Search): SQL {
  const { runner_id, finished_after, finished_before } = search.filters;
  const statuses = statusesOf(search);
  const ofState = allOf(
    sql`s.status = any(${textArrayParam(statuses ?? jobStatusSchema.options)})`,
    runner_id && sql`s.leased_by = ${runner_id}::text`,
    finished_after && sql`s.finished_at >= ${finished_after}::text::timestamptz`,
    finished_before && sql`s.finished_at < ${finished_before}::text::timestamptz`,
  );
  return allOf(
    fieldsMatch(sql`j`, search.filters),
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
export function matchingJobs(search: Search): SQL {
  const { time, tie, inRange } = orderOf(search);
  const limit = sql`limit ${search.limit}::integer`;
  // OFFSET 0 keeps the index's order apart from the checks, so that the scan ends once the page is full. A second
  // ORDER BY would hide the LIMIT from the planner, which would then read and sort all of the tenant's jobs.
  const parts = sourcesOf(search).map(
    ({ table, where }) => sql`(
      select * from (
        select x.tenant, x.id, ${time} as sorted_at, ${tie} as tie from werkbank.${sql.identifier(table)} x
        where x.tenant = t.tenant and ${where} and ${inRange} order by sorted_at desc, tie desc offset 0
      ) x
      where (select ${conditionOf(search)} from werkbank.jobs j where j.tenant = x.tenant and j.id = x.id)
      ${limit})`,
  );
  if (parts.length === 0) return sql`select '' as tenant, '' as id, now() as sorted_at where false`;
  return sql`select found.tenant, found.id, found.sorted_at
    from werkbank.tenants t cross join lateral (${sql.join(parts, sql` union all `)}) found
    where ${withinReach(sql`t.tenant`, search.tenants)} order by found.sorted_at desc, found.tie desc ${limit}`;
}
