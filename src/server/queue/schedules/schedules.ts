import { and, eq, getTableColumns, type SQL, sql, type SQLWrapper } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../../contract/errors.js";
import type { JobSpec } from "../../../contract/job.js";
import { describeIssues } from "../../../contract/parse.js";
import type { OutputOf, ParsedInputOf } from "../../../contract/procedures.js";
import type { ScheduleRecord } from "../../../contract/schedules.js";
import { type SubmissionProblem, submissionProblem } from "../../../contract/submission.js";
import { oneTenant, someTenants } from "../../access/allowed.js";
import { actingAs } from "../../access/credential.js";
import { type Call, inTenants, isoTime, nowOf, selectValue, stored } from "../../db/call.js";
import { selectNewest } from "../../db/paging.js";
import { schedules } from "../../db/schema/schedules.js";
import { redactJob } from "../job-record.js";
import { nextSlots, readTiming } from "./slots.js";

const s = schedules;

export function isSchedule(tenant: string, name: string): SQL | undefined {
  return and(eq(s.tenant, tenant), eq(s.name, name));
}

/** Until upkeep has recorded how the last run ended, its jobs are asked. */
const lastRun = sql`werkbank.run_status(${s.tenant}, case when ${s.last_status} is null then ${s.last_job_ids} end)`;
const lastSuccess = sql`select greatest(${s.last_success_at}, case when status = 'succeeded' then finished_at end)
  from ${lastRun}`;

const { failed_runs: _failed, waits_for: _waits, applied: _applied, ...columns } = getTableColumns(s);
const fields: Record<keyof ScheduleRecord, SQLWrapper> = {
  ...columns,
  job: sql`${s.jobs} -> 0`,
  next_run_at: isoTime(s.next_run_at),
  last_run_at: isoTime(s.last_run_at),
  last_status: sql`coalesce(${s.last_status}, (${lastRun}).status)`,
  last_success_at: isoTime(lastSuccess),
  last_skipped_at: isoTime(s.last_skipped_at),
  created_at: isoTime(s.created_at),
};
const pairs = Object.entries(fields).map(([name, value]) => sql`${sql.raw(`'${name}'`)}, ${value}`);
const record = sql<ScheduleRecord>`json_build_object(${sql.join(pairs, sql`, `)})`;

function redact(call: Call, schedule: ScheduleRecord): ScheduleRecord {
  return { ...schedule, job: redactJob(call, schedule.job), jobs: schedule.jobs.map((job) => redactJob(call, job)) };
}

function whyNotRepeatable(jobs: readonly JobSpec[], tenant: string): SubmissionProblem | undefined {
  const steps = new Set(jobs.map((job) => job.step));
  for (const [index, job] of jobs.entries()) {
    const problem = (field: string, message: string): SubmissionProblem => ({ index, path: [field], message });
    if (job.id !== undefined) return problem("id", "must be left out, since each slot makes a new job");
    if (job.run_at !== undefined) return problem("run_at", "must be left out, since the cron line says when it runs");
    if (job.tenant !== undefined && job.tenant !== tenant)
      return problem("tenant", `must be the schedule's, "${tenant}"`);
    for (const field of ["needs", "after"] as const) {
      const stranger = job[field]?.find((name) => !steps.has(name));
      if (stranger !== undefined) return problem(field, `${JSON.stringify(stranger)} is not a step of this schedule`);
    }
  }
  return submissionProblem(jobs);
}

/** A schedule's jobs as they are stored. Throws `invalid` if they cannot run again and again. */
export function readJobs(
  given: readonly JobSpec[],
  tenant: string,
  pathOf: (index: number) => PropertyKey[],
): JobSpec[] {
  if (given.length === 0) throw new WerkbankError("invalid", "jobs: must hold a job");
  const problem = whyNotRepeatable(given, tenant);
  if (!problem) return given.map((job) => ({ ...job, tenant: undefined }));
  const path = [...pathOf(problem.index), ...problem.path];
  throw new WerkbankError("invalid", describeIssues([{ path, message: problem.message }]));
}

/** Creates or replaces a schedule. With its timing unchanged it keeps its next slot, so a deployment loses none. */
export async function putSchedule(
  call: Call,
  input: ParsedInputOf<"schedules.put">,
): Promise<OutputOf<"schedules.put">> {
  const given = input.jobs ?? (input.job ? [input.job] : []);
  const tenant = await oneTenant(call, input.tenant ?? given.find((job) => job.tenant)?.tenant);
  const jobs = readJobs(given, tenant, (index) => (input.jobs ? ["jobs", index] : ["job"]));
  const now = await selectValue(call, z.string(), isoTime(nowOf(call)));
  const { first, ...timing } = readTiming(input, now);

  const paused = input.paused ?? false;
  const firstSlot = sql`${first}::text::timestamptz`;
  const sameTiming = sql`(${s.cron}, ${s.timezone}) = (${timing.cron}::text, ${timing.timezone}::text)`;
  const keptSlot = sql`coalesce(case when ${sameTiming} and not ${s.paused} then ${s.next_run_at} end, ${firstSlot})`;
  const settings = { ...timing, overlap: input.overlap ?? "skip", paused, jobs };

  const [stored] = await call.db.orm
    .insert(s)
    .values({ tenant, name: input.name, created_at: now, ...settings, next_run_at: paused ? null : firstSlot })
    .onConflictDoUpdate({
      target: [s.tenant, s.name],
      set: { ...settings, next_run_at: paused ? null : keptSlot, error: null, waits_for: "" },
    })
    .returning({ record, acting: actingAs(call) });
  if (!stored) throw new WerkbankError("internal", "an upsert returned no row");
  const next = stored.record.next_run_at;
  const later = next === null ? [] : [next, ...nextSlots(timing, next > now ? next : now, 2)];
  return { ...redact(call, stored.record), next_runs: later };
}

/** Jobs that the schedule has made stay as they are. */
export async function deleteSchedule(
  call: Call,
  input: ParsedInputOf<"schedules.delete">,
): Promise<OutputOf<"schedules.delete">> {
  const tenant = await oneTenant(call, input.tenant);
  const rows = await call.db.orm
    .delete(s)
    .where(isSchedule(tenant, input.name))
    .returning({ acting: actingAs(call) });
  return { deleted: rows.length > 0 };
}

export async function listSchedules(
  call: Call,
  input: ParsedInputOf<"schedules.list">,
): Promise<OutputOf<"schedules.list">> {
  const allowedTenants = await someTenants(call, input.tenant);
  const page = await selectNewest(call, stored<ScheduleRecord>(), input, {
    item: record,
    from: sql`${s}`,
    where: inTenants(s.tenant, allowedTenants),
    order: [s.created_at.name, s.tenant.name, s.name.name],
  });
  return { ...page, items: page.items.map((schedule) => redact(call, schedule)) };
}
