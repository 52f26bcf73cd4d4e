import { and, desc, eq, lte, not, type SQL, sql } from "drizzle-orm";
import { WerkbankError } from "../../../contract/errors.js";
import { type Call, isoTime, nowOf } from "../../db/call.js";
import { describeFault, toNamedError } from "../../db/errors.js";
import { fromCursorTime } from "../../db/paging.js";
import { schedules } from "../../db/schema/schedules.js";
import { fireSlot, readSchedules, type Schedule } from "./fire.js";

const s = schedules;
const perTurn = 10;

/**
 * A tenant's due schedules that wait for the same room, or for none, oldest slot first. Each is tried once when it comes
 * due, which records a refusal. From then on the first of its line is asked for all.
 */
type Line = Pick<Schedule, "tenant" | "waits_for">;

/** What one round of upkeep has done so far. */
interface Progress {
  fired: number;
  broken: string[];
  /** For each line, the last schedule that was tried, or that there is still no room. */
  places: Map<string, Schedule | "full">;
}

const isDue = (call: Call): SQL | undefined => and(lte(s.next_run_at, nowOf(call)), not(s.paused));

/** Those that were refused come first, so that new room goes to them. */
function dueLines(call: Call): Promise<(Line & { now: string })[]> {
  const { tenant, waits_for } = s;
  return call.db.orm
    .select({ tenant, waits_for, now: sql<string>`${isoTime(nowOf(call))}` })
    .from(s)
    .where(isDue(call))
    .groupBy(tenant, waits_for)
    .orderBy(desc(sql`${waits_for} <> ''`), sql`min(${s.next_run_at})`, tenant, waits_for);
}

/** Tries the next few of a line. Answers whether it may hold more that were due by `startedAt`. */
async function takeTurn(call: Call, line: Line, progress: Progress, startedAt: string): Promise<boolean> {
  const key = `${line.tenant} ${line.waits_for}`;
  const place = progress.places.get(key);
  if (place === "full") return false;
  const after = place && sql`(${s.next_run_at}, ${s.name}) > (${fromCursorTime(place.slot)}, ${place.name}::text)`;
  const inLine = and(eq(s.tenant, line.tenant), eq(s.waits_for, line.waits_for));
  const batch = await readSchedules(call, and(inLine, isDue(call), after), perTurn);
  for (const due of batch) {
    progress.places.set(key, due);
    try {
      const outcome = await fireSlot(call, due);
      if (outcome === "fired") progress.fired++;
      if (outcome === "refused" && line.waits_for !== "") {
        progress.places.set(key, "full");
        return false;
      }
    } catch (error) {
      if (toNamedError(error).code === "unavailable") throw error;
      const { message } = describeFault(error);
      progress.broken.push(`schedule "${due.name}" of tenant "${due.tenant}" cannot fire: ${message}`);
    }
  }
  const last = batch[perTurn - 1];
  return last !== undefined && last.due_at <= startedAt;
}

/**
 * Makes one run of each schedule that is due, however many slots it missed. Safe on every server at once.
 * Tenants take turns, and one whose schedule comes due meanwhile joins in.
 * A broken schedule stays due, and is reported by an error after all others have fired.
 */
export async function fireSchedules(call: Call): Promise<{ fired: number }> {
  const progress: Progress = { fired: 0, broken: [], places: new Map() };
  // Only what was due at the start keeps the loop going, or schedules that fire every second could do so for ever.
  let startedAt: string | undefined;
  for (let hasMore = true; hasMore;) {
    hasMore = false;
    for (const line of await dueLines(call)) {
      startedAt ??= line.now;
      if (await takeTurn(call, line, progress, startedAt)) hasMore = true;
    }
  }
  if (progress.broken.length > 0) throw new WerkbankError("invalid", progress.broken.slice(0, 5).join("; "));
  return { fired: progress.fired };
}
