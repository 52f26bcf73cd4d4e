import { and, type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../../contract/errors.js";
import { jobSchema } from "../../../contract/job.js";
import { member } from "../../../contract/json.js";
import { parse } from "../../../contract/parse.js";
import type { OutputOf, ParsedInputOf } from "../../../contract/procedures.js";
import { oneTenant } from "../../access/allowed.js";
import { type Call, isoTime, nowOf, nowParam, selectEach, selectFromViews, textArrayParam } from "../../db/call.js";
import { toNamedError } from "../../db/errors.js";
import { toCursorTime } from "../../db/paging.js";
import { scheduleRuns, schedules } from "../../db/schema/schedules.js";
import { asActor, eventStatement } from "../../events/record.js";
import { askUntilFree } from "../answers.js";
import { toRows } from "../enqueue.js";
import { insertRunStatement } from "../insert.js";
import { isSchedule } from "./schedules.js";
import { nextSlots, type Timing } from "./slots.js";

const s = schedules;
const runsChecked = 200;

export interface Schedule
  extends Timing, Pick<typeof s.$inferSelect, "tenant" | "name" | "jobs" | "error" | "waits_for"> {
  /** Changes with every write to the row, whether a slot was taken or the schedule replaced. */
  version: string;
  slot: string;
  due_at: string;
  now: string;
}

export function readSchedules(call: Call, where: SQL | undefined, limit = 1): Promise<Schedule[]> {
  const { tenant, name, cron, timezone, jobs, error, waits_for } = s;
  const computed = {
    version: sql<string>`xmin::text`,
    slot: sql<string>`${toCursorTime(s.next_run_at)}`,
    due_at: sql<string>`${isoTime(s.next_run_at)}`,
    now: sql<string>`${isoTime(nowOf(call))}`,
  };
  return call.db.orm
    .select({ tenant, name, cron, timezone, jobs, error, waits_for, ...computed })
    .from(s)
    .where(where)
    .orderBy(s.next_run_at, name)
    .limit(limit);
}

function isUnchanged({ tenant, name, version }: Schedule): SQL | undefined {
  return and(isSchedule(tenant, name), sql`xmin::text = ${version}::text`);
}

/**
 * The ids of the jobs that were made; `overlap` if the last run has not ended; `stale` if the row is locked or has
 * changed; or why the tenant has no room.
 */
type Firing = string[] | "overlap" | "stale" | WerkbankError;

const takenSlot = z.object({
  ids: z.array(z.string()).nullable(),
  refusal: z.object({ code: z.enum(["too_many_requests", "too_large"]), message: z.string() }).nullable(),
});

/**
 * Takes the slot and stores its jobs in one statement, so a server that freezes or dies holds no lock and loses no slot.
 * A run by hand takes no slot.
 */
async function fire(call: Call, schedule: Schedule, reason: "slot" | "by hand"): Promise<Firing> {
  const jobs = schedule.jobs.map((job) => parse(jobSchema, job));
  const rows = toRows(jobs, () => schedule.tenant, reason === "by hand" ? { submitted_by: call.actor.id } : undefined);
  const isSlot = reason === "slot";
  const next = sql`${(isSlot && nextSlots(schedule, schedule.now, 1)[0]) || null}::text::timestamptz`;
  const moveOn = sql`,
    next_run_at = ${next},
    skipped_slots = case when ids is null then skipped_slots + 1 else skipped_slots end,
    last_skipped_at = case when ids is null then ${s.next_run_at} else last_skipped_at end`;
  const event = asActor(
    call,
    sql`werkbank.record_event(tenant, 'schedule.run', name, jsonb_build_object('job_ids', ids))::text`,
  );

  const [taken] = await selectEach(
    call,
    takenSlot,
    sql`with slot as materialized (
      select overlap = 'allow' or coalesce((werkbank.run_status(tenant, last_job_ids)).status
        not in ('queued', 'leased', 'running'), true) as fires, last_job_id as earlier_id
      from ${s}
      where ${isUnchanged(schedule)}
        -- A server that stalled past the next slot must read again, or the missed slots would make two runs.
        and coalesce(${next}, 'infinity') > coalesce(${nowParam(call)}, clock_timestamp())
      for no key update skip locked
    ), tried as materialized (
      select case when fires then ${insertRunStatement(call, rows)} end as answer, earlier_id from slot
    ), stored as (
      select existing, refusal, earlier_id from tried, json_to_record(answer) fields (existing json, refusal json)
    ), run as (
      -- A job that dedupe left out is known by the id of the one that stands in for it.
      select (
        select array_agg(coalesce(other ->> 'id', given.id) order by given.place)
        from unnest(${textArrayParam(rows.map((row) => row.id))}) with ordinality given (id, place)
        left join json_array_elements(existing) other on (other ->> 'index')::integer = given.place - 1
        where existing is not null
      ) as ids, earlier_id from stored where refusal is null
    ), begun as (
      -- If its last job stood in for the run before too, it is still that run.
      insert into ${scheduleRuns} (tenant, name, last_job_id, job_ids, check_at)
      select ${schedule.tenant}::text, ${schedule.name}::text, ids[cardinality(ids)], ids, '-infinity' from run
      where ids is not null and ids[cardinality(ids)] is distinct from earlier_id
      on conflict do nothing returning 1
    ), moved as (
      update ${s}
      set last_job_id = coalesce(ids[cardinality(ids)], last_job_id), last_job_ids = coalesce(ids, last_job_ids),
        last_run_at = case when exists(select from begun) then clock_timestamp() else last_run_at end,
        last_status = case when not exists(select from begun) then last_status end,
        error = null, waits_for = '' ${isSlot ? moveOn : sql``}
      from run where ${isSchedule(schedule.tenant, schedule.name)}
      returning ids ${isSlot ? sql`` : sql`, case when ids is not null then ${event} end`}
    )
    select to_json((select ids from moved)) as ids, refusal from stored`,
  );
  if (!taken) return "stale";
  if (taken.refusal) return new WerkbankError(taken.refusal.code, taken.refusal.message);
  return taken.ids ?? "overlap";
}

/** Fires a schedule now, even a paused one, and leaves its next slot as it is. */
export async function runSchedule(
  call: Call,
  input: ParsedInputOf<"schedules.run">,
): Promise<OutputOf<"schedules.run">> {
  const tenant = await oneTenant(call, input.tenant);
  const name = JSON.stringify(input.name);
  async function fireNow(): Promise<Firing> {
    const [schedule] = await readSchedules(call, isSchedule(tenant, input.name));
    if (!schedule) throw new WerkbankError("not_found", `name: there is no schedule ${name} in tenant "${tenant}"`);
    return fire(call, schedule, "by hand");
  }
  const firing = await askUntilFree(fireNow, (answer) => answer === "stale");
  if (firing instanceof WerkbankError) throw firing;
  if (firing === "stale") throw new WerkbankError("busy", "the schedule is locked by another transaction; try again");
  if (firing === "overlap") {
    throw new WerkbankError("conflict", `the last run of ${name} has not ended, and its overlap is "skip"`);
  }
  return { job_ids: firing };
}

/** Shows in the schedule and in its targets that it cannot fire. Only the first of a series of failures is an event. */
async function noteFailure(call: Call, schedule: Schedule, reason: string, waitsFor: string): Promise<void> {
  if (reason === schedule.error && waitsFor === schedule.waits_for) return;
  const { tenant, name: subject } = schedule;
  // A stored job that is malformed may be the very reason.
  const target_ids = [...new Set([schedule.jobs].flat().flatMap((job) => member(job, "target_id") ?? []))];
  const event = eventStatement(call, { tenant, type: "schedule.failing", subject, data: { reason, target_ids } });
  const unlocked = sql`exists(select from ${s} where ${isUnchanged(schedule)} for no key update skip locked)`;
  await call.db.orm
    .update(s)
    .set({ error: reason, waits_for: waitsFor })
    .where(and(isUnchanged(schedule), unlocked))
    .returning({
      event: schedule.error === null ? event : sql`null`,
      scans: sql`werkbank.note_unfired_scans(schedules, ${nowParam(call)})::text`,
    });
}

/** Fires a schedule that is due, or notes why it cannot. Only a fault that is not its tenant's limit is thrown. */
export async function fireSlot(call: Call, due: Schedule): Promise<"fired" | "refused" | "passed"> {
  try {
    const firing = await fire(call, due, "slot");
    if (!(firing instanceof WerkbankError)) return Array.isArray(firing) ? "fired" : "passed";
    // Runs of one size and kind fit or do not fit together.
    const waitsFor = `${firing.code} ${due.jobs.length}${due.jobs.some((job) => job.preview) ? " preview" : ""}`;
    await noteFailure(call, due, firing.message, waitsFor);
    return "refused";
  } catch (error) {
    const { code, message } = toNamedError(error);
    // A lock that was held for a moment is no fault of the schedule's.
    if (code !== "unavailable" && code !== "busy") await noteFailure(call, due, message, "");
    throw error;
  }
}

/** Records how runs have ended, for `last_success_at` and the event `schedule.failing`, and which scans do not start. */
export async function settleScheduleRuns(call: Call): Promise<{ settled: number }> {
  const settle = sql`werkbank.settle_schedule_runs(${runsChecked}::integer, ${nowParam(call)})`;
  return { settled: await selectFromViews(call, z.number(), asActor(call, settle)) };
}
