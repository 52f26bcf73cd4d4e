import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import type { TargetRecord } from "../contract/finding-records.js";
import { findingStatuses, severities } from "../contract/findings.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { allOf, type Call, isoTime, nowParam, selectJson, textArrayParam, withinReach } from "../db/call.js";
import { cursorText, pageSize, readCursor, selectPage } from "../db/paging.js";
import { asActor } from "../events/record.js";
import { oneTenant, someTenants } from "../tenants/reach.js";
import { tablesOf } from "./tables.js";

const isOfTarget = (row: SQL): SQL => sql`(${row}.tenant, ${row}.target_id) = (t.tenant, t.target_id)`;

/** The aggregates that turn rows of `target_scans` into the last scan and the last good one. */
const lastScans = sql`'last_scan_at', ${isoTime(sql`max(scanned_at)`)}, 'last_job_id', (array_agg(job_id order by scanned_at desc))[1],
  'last_good_scan_at', ${isoTime(sql`max(good_at)`)}, 'last_good_job_id', (array_agg(good_job_id order by good_at desc nulls last))[1]`;

function trend(call: Call): SQL {
  const since = sql`coalesce(${nowParam(call)}, now()) - interval '7 days'`;
  const changes = (change: "fixed" | "reopened"): SQL => sql`(select count(*) from werkbank.finding_changes c
    where ${isOfTarget(sql`c`)} and c.change = ${sql.raw(`'${change}'`)} and c.at >= ${since})`;
  // The index by target has the time after status and severity, so each pair of them is counted by itself.
  const firstSeen = tablesOf(null).map(
    ({ table }) => sql`(select count(*) from ${table} f
      where ${isOfTarget(sql`f`)} and f.status = each_status and f.severity = each_severity and f.first_seen_at >= ${since})`,
  );
  return sql`json_build_object('fixed', ${changes("fixed")}, 'found', ${changes("reopened")} + (
    select sum(${sql.join(firstSeen, sql` + `)})
    from unnest(${textArrayParam(findingStatuses)}) each_status, unnest(${textArrayParam(severities)}) each_severity))`;
}

/** Targets by tenant and name. */
export async function listTargets(call: Call, input: ParsedInputOf<"targets.list">): Promise<OutputOf<"targets.list">> {
  const tenants = await someTenants(call, input.tenant);
  const [lastTenant, lastTarget] = readCursor(input, z.tuple([cursorText, cursorText])) ?? ["", ""];
  const size = pageSize(input);
  const limit = sql`limit ${size + 1}::integer`;
  const isStale =
    input.stale_since &&
    sql`not exists(select from werkbank.target_scans good
      where (good.tenant, good.target_id, good.scope) = (s.tenant, s.target_id, s.scope)
        and good.good_at >= ${input.stale_since}::text::timestamptz offset 0)`;
  const open = tablesOf(null).map(
    ({ table }) => sql`(select count(*) from ${table} f
      where ${isOfTarget(sql`f`)} and f.status = 'open' and f.severity = wanted and f.first_seen_at > '-infinity')`,
  );
  return selectPage<TargetRecord>(
    call,
    sql`select json_build_array(t.tenant, t.target_id) as key, (
        select json_build_object('tenant', t.tenant, 'target_id', t.target_id,
          'open', (select json_object_agg(wanted, ${sql.join(open, sql` + `)}) from unnest(${textArrayParam(severities)}) wanted),
          'trend', ${trend(call)}, ${lastScans},
          'scopes', array(select json_build_object('scope', scope, ${lastScans}) from werkbank.target_scans s
            where ${isOfTarget(sql`s`)} group by scope order by scope))
        from werkbank.target_scans s where ${isOfTarget(sql`s`)}) as item
      from (
        select s.* from werkbank.tenants t cross join lateral (
          select distinct s.tenant, s.target_id from werkbank.target_scans s
          where s.tenant = t.tenant and s.target_id > case when t.tenant = ${lastTenant} then ${lastTarget}::text else '' end
            and ${allOf(input.target_id && sql`s.target_id = ${input.target_id}`, isStale)}
          order by s.tenant, s.target_id ${limit}) s
        where ${withinReach(sql`t.tenant`, tenants)} and t.tenant >= ${lastTenant}
        order by s.tenant, s.target_id ${limit}) t`,
    size,
  );
}

export async function forgetTarget(
  call: Call,
  input: ParsedInputOf<"targets.forget">,
): Promise<OutputOf<"targets.forget"> | "target_busy"> {
  const tenant = await oneTenant(call, input.tenant);
  const names = sql`${tenant}::text, ${input.target_id}::text, ${input.scope ?? null}::text`;
  return selectJson(call, asActor(call, sql`werkbank.forget_target(${names}, ${nowParam(call)})`));
}
