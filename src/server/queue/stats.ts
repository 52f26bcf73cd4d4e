import { sql } from "drizzle-orm";
import { finalStatuses } from "../../contract/job.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { type QueueStats, queueStats as statsSchema, runnerRecord } from "../../contract/records.js";
import { someTenants } from "../access/allowed.js";
import { type Call, inTenants, isoTime, nowOf, selectFromViews } from "../db/call.js";
import { selectNewest } from "../db/paging.js";

const countsByStatus = sql.raw(
  finalStatuses.map((status) => `coalesce(sum(jobs) filter (where status = '${status}'), 0) as ${status}`).join(", "),
);

/** Reads unfinished jobs and an hour of tallies, so its cost does not grow with history. */
export async function queueStats(call: Call, input: ParsedInputOf<"queue.stats">): Promise<QueueStats> {
  const ofTenants = inTenants(sql`tenant`, await someTenants(call, input.tenant));
  const now = nowOf(call);
  const stats = sql`select json_build_object(
      'depths', coalesce(
        json_agg(json_build_object('tenant', tenant, 'executor', executor, 'ready', ready, 'delayed', delayed,
          'blocked', blocked, 'active', active, 'oldest_ready_at', ${isoTime(sql`oldest_ready_at`)})
          order by tenant, executor),
        '[]'),
      'oldest_wait_secs', date_part('epoch', ${now} - min(oldest_ready_at)),
      'throughput', (
        select coalesce(json_agg(ended order by minute, tenant), '[]') from (
          select tenant, ${isoTime(sql`minute`)} as minute, ${countsByStatus}
          from (
            select tenant, minute, status, jobs from werkbank.throughput
            union all
            select tenant, minute, status, jobs from werkbank.new_throughput
          ) tally
          where ${ofTenants} and minute > ${now} - interval '1 hour' and minute <= ${now}
          group by tenant, tally.minute
        ) ended))
    from werkbank.queue_depth where ${ofTenants}`;
  return selectFromViews(call, statsSchema, stats);
}

/** The runners that serve the caller's tenants, the last to join first. */
export async function listRunners(call: Call, input: ParsedInputOf<"runners.list">): Promise<OutputOf<"runners.list">> {
  const ofTenants = inTenants(sql`tenant`, await someTenants(call, input.tenant));
  const now = nowOf(call);
  // A runner is busy whoever it works for. But in a tenant that the caller cannot read, its name may be another's.
  return selectNewest(call, runnerRecord, input, {
    item: sql`json_build_object('runner_id', runner_id, 'executor', executor, 'labels', labels, 'types', types,
      'last_seen_at', ${isoTime(sql`last_seen_at`)}, 'active', coalesce(active, 0),
      'state', case
        when works_for_caller or works and seen.tenant = '*' then 'busy'
        when last_seen_at < greatest(lease_lost_at, ran_out_at, ${now} - interval '2 minutes') then 'gone'
        else 'idle'
      end,
      'drained', exists(select from werkbank.drained_runners d where d.runner_id = seen.runner_id))`,
    from: sql`(
        select distinct on (runner_id) *, min(first_seen_at) over (partition by runner_id) as joined_at
        from werkbank.runners_seen where tenant = '*' or ${ofTenants}
        order by runner_id, last_seen_at desc, tenant
      ) seen
      left join (
        select runner_id as holder, count(*) filter (where is_held and ${ofTenants}) as active,
          max(lease_expires_at) filter (where ${ofTenants}) as ran_out_at, bool_or(is_held) as works,
          bool_or(is_held and ${inTenants(sql`tenant`, call.allowedTenants)}) as works_for_caller
        from werkbank.active_leases, lateral (select lease_expires_at > ${now} as is_held) lease group by runner_id
      ) held on holder = runner_id`,
    order: ["joined_at", "runner_id"],
  });
}
