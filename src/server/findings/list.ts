import { sql } from "drizzle-orm";
import { z } from "zod";
import type { FindingFilters } from "../../contract/finding-queries.js";
import type { FindingCounts, FindingRecord, HistoryRecord } from "../../contract/finding-records.js";
import { severities } from "../../contract/findings.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { someTenants } from "../access/allowed.js";
import { allOf, type Call, selectEach, stored } from "../db/call.js";
import { pageSize, readCursor, selectPage } from "../db/paging.js";
import { allMatching, f, severityIn } from "./filters.js";
import { candidates, cursorKeyOf, firstRows } from "./list-order.js";
import { findingJson, locateFinding, rowJson, tablesOf } from "./tables.js";

type ListInput = ParsedInputOf<"findings.list">;

export async function listFindings(call: Call, input: ListInput): Promise<OutputOf<"findings.list">> {
  const tenants = await someTenants(call, input.tenant);
  const firstOfEachKind = tablesOf(input.kind).map(
    (entry) => sql`select first_seen_at, target_id, fingerprint, tenant, ${severityIn(input)}, known_exploited, epss,
        ${entry.kind}::text as kind, ${findingJson(entry.kind, f)} as item
      from (select f.* ${candidates(call, input, tenants, entry)} ${firstRows(input)}) f`,
  );
  return selectPage(
    call,
    stored<FindingRecord>(),
    sql`select item, ${cursorKeyOf(input)} as key
      from (${sql.join(firstOfEachKind, sql` union all `)}) f ${firstRows(input, sql`kind`)}`,
    pageSize(input),
  );
}

const severityCount = z.object({ severity: z.enum(severities), count: z.number() });

export async function countFindings(call: Call, filters: FindingFilters): Promise<FindingCounts> {
  const tenants = await someTenants(call, filters.tenant);
  const ofEachKind = tablesOf(filters.kind).map(
    (entry) =>
      sql`select ${severityIn(filters)} as severity, count(*)::integer ${allMatching(call, filters, tenants, entry)} group by 1`,
  );
  const rows = await selectEach(call, severityCount, sql.join(ofEachKind, sql` union all `));
  const counts = { count: 0, severities: { critical: 0, high: 0, medium: 0, low: 0, info: 0 } };
  for (const { severity, count } of rows) {
    counts.count += count;
    counts.severities[severity] += count;
  }
  return counts;
}

export async function listHistory(
  call: Call,
  input: ParsedInputOf<"findings.history">,
): Promise<OutputOf<"findings.history">> {
  const { tenant, target_id, kind, fingerprint } = (await locateFinding(call, input)).record;
  const cursor = readCursor(input, z.int().min(1));
  const size = pageSize(input);
  return selectPage(
    call,
    stored<HistoryRecord>(),
    sql`select ${rowJson(sql`h`, "at", "until")} - '{tenant, target_id, fingerprint, seq}'::text[] as item, seq as key
      from (
        select * from werkbank.finding_history
        where tenant = ${tenant} and target_id = ${target_id} and kind = ${kind} and fingerprint = ${fingerprint}
          and ${allOf(cursor && sql`seq < ${cursor}::bigint`)}
        order by seq desc limit ${size + 1}::integer) h`,
    size,
  );
}
