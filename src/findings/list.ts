import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import type { FindingKind } from "../contract/findings.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import type { FindingRecord } from "../contract/finding-records.js";
import { allOf, type Call, type Reach, textArrayParam, withinReach } from "../db/call.js";
import {
  cursorText,
  cursorTime,
  fromCursorTime,
  pageSize,
  readCursor,
  selectPage,
  toCursorTime,
} from "../db/paging.js";
import { someTenants } from "../tenants/reach.js";
import { storedFingerprint } from "./merge.js";
import { findingJson, tablesOf } from "./tables.js";

const cursorKey = z.tuple([cursorTime, cursorText, cursorText, cursorText, cursorText]);

function before([seenAt, target, fingerprint, tenant, lastKind]: z.infer<typeof cursorKey>, kind: FindingKind): SQL {
  const indexed = sql`${fromCursorTime(seenAt)}, ${target}::text, ${fingerprint}::text`;
  return sql`(f.first_seen_at, f.target_id, f.fingerprint) <= (${indexed})
    and (f.first_seen_at, f.target_id, f.fingerprint, f.tenant, ${kind}::text) < (${indexed}, ${tenant}::text, ${lastKind}::text)`;
}

function reportedBy(jobId: string, kind: FindingKind, tenants: Reach): SQL {
  // `is true` makes it a hashed subplan. As a join it is quadratic while the statistics are older than the scan.
  return sql`f.target_id = (select target_id from werkbank.jobs where tenant = t.tenant and id = ${jobId})
    and ((f.tenant, f.fingerprint) in (
      select r.tenant, unnest(r.fingerprints) from werkbank.reported_findings r
      where r.tenant = any(array(select tenant from werkbank.tenants where ${withinReach(sql`tenant`, tenants)}))
        and r.job_id = ${jobId} and r.kind = ${kind})) is true`;
}

export async function listFindings(
  call: Call,
  input: ParsedInputOf<"findings.list">,
): Promise<OutputOf<"findings.list">> {
  const tenants = await someTenants(call, input.tenant);
  const cursor = readCursor(input, cursorKey);
  const size = pageSize(input);
  const limit = sql`limit ${size + 1}::integer`;

  const newestOfEachKind = tablesOf(input.kind).map(({ kind, table }) => {
    const filters = allOf(
      cursor && before(cursor, kind),
      input.job_id && reportedBy(input.job_id, kind, tenants),
      input.target_id && sql`f.target_id = ${input.target_id}`,
      input.fingerprint && sql`f.fingerprint = ${storedFingerprint(input.fingerprint)}`,
      input.scanner && sql`f.scanner = ${input.scanner}`,
      input.severity?.length && sql`f.severity = any(${textArrayParam(input.severity)})`,
      input.status?.length && sql`f.status = any(${textArrayParam(input.status)})`,
    );
    return sql`select first_seen_at, target_id, fingerprint, tenant, ${kind}::text as kind, ${findingJson(kind)} as item
      from (
        select f.* from werkbank.tenants t cross join lateral (
          select * from ${table} f where f.tenant = t.tenant and ${filters}
          order by f.first_seen_at desc, f.target_id desc, f.fingerprint desc ${limit}
        ) f
        where ${withinReach(sql`t.tenant`, tenants)}
        order by f.first_seen_at desc, f.target_id desc, f.fingerprint desc, f.tenant desc ${limit}
      ) f`;
  });

  return selectPage<FindingRecord>(
    call,
    sql`select item, json_build_array(${toCursorTime(sql`first_seen_at`)}, target_id, fingerprint, tenant, kind) as key
      from (${sql.join(newestOfEachKind, sql` union all `)} order by 1 desc, 2 desc, 3 desc, 4 desc, 5 desc ${limit}) page`,
    size,
  );
}
