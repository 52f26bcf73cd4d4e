import { sql } from "drizzle-orm";
import { v7 } from "uuid";
import { WerkbankError } from "../contract/errors.js";
import { jobSchema } from "../contract/job.js";
import { parse } from "../contract/parse.js";
import { type Call, isoTime, nowParam, selectJson, selectRows } from "../db/call.js";
import { describeFault, toNamedError } from "../db/errors.js";
import { insertStatement } from "../queue/insert.js";
import { toJobRow } from "../queue/job-row.js";
import { nextSlot, type Timing } from "./slots.js";

const batchSize = 50;

interface DueSchedule extends Timing {
  tenant: string;
  name: string;
  job: unknown;
  /** Changes with every write to the row, whether a slot was taken or the schedule replaced. */
  version: string;
  now: string;
}

function readDue(call: Call, after: DueSchedule | undefined): Promise<DueSchedule[]> {
  const now = sql`coalesce(${nowParam(call)}, statement_timestamp())`;
  return selectJson(
    call,
    sql`select coalesce(json_agg(due), '[]') from (
      select tenant, name, cron, timezone, job, xmin::text as version, ${isoTime(now)} as now
      from werkbank.schedules
      where next_run_at <= ${now} and not paused
        and (tenant, name) > (${after?.tenant ?? ""}::text, ${after?.name ?? ""}::text)
      order by tenant, name limit ${batchSize}::integer
    ) due`,
  );
}

/** Takes the slot and stores its job in one statement, so a server that freezes or dies holds no lock and loses no slot. */
async function fire(call: Call, due: DueSchedule): Promise<boolean> {
  const id = v7();
  const row = toJobRow(parse(jobSchema, due.job), due.tenant, id);
  const next = sql`${nextSlot(due, new Date(due.now))?.toISOString() ?? null}::text::timestamptz`;
  const isThis = sql`s.tenant = ${due.tenant}::text and s.name = ${due.name}::text`;
  const stored = await selectRows(
    call,
    sql`with slot as materialized (
      select s.overlap = 'allow'
        or not exists(select from werkbank.live_jobs l where l.tenant = s.tenant and l.id = s.last_job_id) as fires
      from werkbank.schedules s
      where ${isThis} and s.xmin::text = ${due.version}::text
        -- A server that stalled past the next slot must read again, or the missed slots would make two jobs.
        and coalesce(${next}, 'infinity') > coalesce(${nowParam(call)}, clock_timestamp())
      for update of s skip locked
    ), taken as (
      update werkbank.schedules s
      set next_run_at = ${next}, last_job_id = case when fires then ${id}::text else s.last_job_id end
      from slot where ${isThis} returning fires
    )
    select ${insertStatement(call, [row])} from taken where fires`,
  );
  return stored.length > 0;
}

/**
 * Makes one job for each schedule that is due, however many slots it missed. Safe on every server at once.
 * A broken schedule stays due, and is reported by an error after all others have fired.
 */
export async function fireSchedules(call: Call): Promise<{ fired: number }> {
  const broken: string[] = [];
  let fired = 0;
  let batch: DueSchedule[] = [];
  do {
    batch = await readDue(call, batch.at(-1));
    for (const due of batch) {
      try {
        if (await fire(call, due)) fired++;
      } catch (error) {
        if (toNamedError(error).code === "unavailable") throw error;
        broken.push(`schedule "${due.name}" of tenant "${due.tenant}" cannot fire: ${describeFault(error).message}`);
      }
    }
  } while (batch.length === batchSize);
  if (broken.length > 0) throw new WerkbankError("invalid", broken.slice(0, 5).join("; "));
  return { fired };
}
