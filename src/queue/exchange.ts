import { sql } from "drizzle-orm";
import type { Lease } from "../contract/leases.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { selectJson } from "../db/call.js";
import type { CompletionAnswer } from "../db/completion.js";
import { completeJobs, completeStatement } from "./complete.js";
import type { QueueCall } from "./context.js";
import { filterOf, leaseJobs, prepareLease } from "./lease.js";
import type { LeasedRow } from "./waiters.js";

/** Completes and leases in one statement. It waits for jobs only if it has no results to acknowledge. */
export async function exchangeJobs(
  call: QueueCall,
  { items, lease }: ParsedInputOf<"jobs.exchange">,
): Promise<OutputOf<"jobs.exchange">> {
  if (items.length === 0) return { items: [], leases: await leaseJobs(call, lease) };

  const query = prepareLease(call, lease, await filterOf(call, lease));
  let leases: Lease[] | undefined;
  const replies = await completeJobs(call, { items }, async (rows) => {
    const complete = completeStatement(call, rows);
    // Results that were busy come here again, alone.
    if (leases) return selectJson(call, complete);
    const [answers, leased] = await selectJson<[CompletionAnswer[], LeasedRow[]]>(
      call,
      sql`json_build_array(${complete}, ${query.statement})`,
    );
    leases = await query.accept(leased);
    return answers;
  });
  return { items: replies, leases: leases ?? [] };
}
