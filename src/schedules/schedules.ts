import { sql } from "drizzle-orm";
import type { ScheduleRecord } from "../contract/schedules.js";
import { WerkbankError } from "../contract/errors.js";
import type { JobSpec } from "../contract/job.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { type Call, isoTime, jsonParam, nowParam, selectJson, selectRows, withinReach } from "../db/call.js";
import { selectNewest } from "../db/paging.js";
import { redactJob } from "../queue/job-record.js";
import { oneTenant, someTenants } from "../tenants/reach.js";
import { nextSlot } from "./slots.js";

const record = sql`json_build_object('tenant', tenant, 'name', name, 'cron', cron, 'timezone', timezone,
  'overlap', overlap, 'paused', paused, 'job', job, 'next_run_at', ${isoTime(sql`next_run_at`)},
  'last_job_id', last_job_id, 'created_at', ${isoTime(sql`created_at`)})`;

function redact(schedule: ScheduleRecord): ScheduleRecord {
  return { ...schedule, job: redactJob(schedule.job) };
}

function whyNotRepeatable(job: JobSpec, tenant: string): string | undefined {
  if (job.id !== undefined) return "job.id: must be left out, since each slot makes a new job";
  if (job.run_at !== undefined) return "job.run_at: must be left out, since the cron line says when the job runs";
  if (job.needs.length > 0) return "job.needs: must be left out, since it names single jobs and a schedule repeats";
  if (job.tenant !== undefined && job.tenant !== tenant) return `job.tenant: must be the schedule's, "${tenant}"`;
  return undefined;
}

/** Creates or replaces a schedule. With its timing unchanged it keeps its next slot, so a deployment loses none. */
export async function putSchedule(call: Call, input: ParsedInputOf<"schedules.put">): Promise<ScheduleRecord> {
  const tenant = await oneTenant(call, input.tenant ?? input.job.tenant);
  const refusal = whyNotRepeatable(input.job, tenant);
  if (refusal) throw new WerkbankError("invalid", refusal);

  const now = await selectJson<string>(
    call,
    sql`to_json(${isoTime(sql`coalesce(${nowParam(call)}, clock_timestamp())`)})`,
  );
  const timing = { cron: input.cron.trim(), timezone: input.timezone ?? "UTC" };
  const next = nextSlot(timing, new Date(now));
  if (!next) throw new WerkbankError("invalid", "cron: matches no time in the future");

  const row = {
    tenant,
    name: input.name,
    ...timing,
    overlap: input.overlap ?? "skip",
    paused: input.paused ?? false,
    job: { ...input.job, tenant: undefined },
    next_run_at: input.paused ? null : next,
    created_at: now,
  };
  const [stored] = await selectRows<{ schedule: ScheduleRecord }>(
    call,
    sql`insert into werkbank.schedules as s
      select * from json_populate_record(null::werkbank.schedules, ${jsonParam(row)})
      on conflict on constraint schedules_pkey do update
      set cron = excluded.cron, timezone = excluded.timezone, overlap = excluded.overlap, paused = excluded.paused,
        job = excluded.job,
        next_run_at = case
          when (s.cron, s.timezone, s.paused) = (excluded.cron, excluded.timezone, false) and not excluded.paused
            then coalesce(s.next_run_at, excluded.next_run_at)
          else excluded.next_run_at
        end
      returning ${record} as schedule`,
  );
  if (!stored) throw new WerkbankError("internal", "an upsert returned no row");
  return redact(stored.schedule);
}

/** Jobs that the schedule has made stay as they are. */
export async function deleteSchedule(
  call: Call,
  input: ParsedInputOf<"schedules.delete">,
): Promise<OutputOf<"schedules.delete">> {
  const tenant = await oneTenant(call, input.tenant);
  const rows = await selectRows(
    call,
    sql`delete from werkbank.schedules where tenant = ${tenant}::text and name = ${input.name}::text returning name`,
  );
  return { deleted: rows.length > 0 };
}

export async function listSchedules(
  call: Call,
  input: ParsedInputOf<"schedules.list">,
): Promise<OutputOf<"schedules.list">> {
  const reach = await someTenants(call, input.tenant);
  const page = await selectNewest<ScheduleRecord>(call, input, {
    item: record,
    from: sql`werkbank.schedules`,
    where: withinReach(sql`tenant`, reach),
    order: ["created_at", "tenant", "name"],
  });
  return { ...page, items: page.items.map(redact) };
}
