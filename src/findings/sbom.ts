import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import type { SbomRecord } from "../contract/finding-records.js";
import { allOf, type Call, withinReach } from "../db/call.js";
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
import { sightingJson } from "./tables.js";

const cursorKey = z.tuple([cursorTime, cursorText, cursorText, cursorText, cursorText]);

function before([seenAt, target, scope, fingerprint, tenant]: z.infer<typeof cursorKey>): SQL {
  return sql`(f.first_seen_at, f.target_id, f.scope, f.fingerprint, f.tenant)
    < (${fromCursorTime(seenAt)}, ${target}::text, ${scope}::text, ${fingerprint}::text, ${tenant}::text)`;
}

export async function listSbom(call: Call, input: ParsedInputOf<"sbom.list">): Promise<OutputOf<"sbom.list">> {
  const tenants = await someTenants(call, input.tenant);
  const cursor = readCursor(input, cursorKey);
  const size = pageSize(input);
  const filters = allOf(
    cursor && before(cursor),
    input.target_id && sql`f.target_id = ${input.target_id}`,
    input.scope && sql`f.scope = ${input.scope}`,
    input.name && sql`strpos(lower(f.name), lower(${input.name}::text)) > 0`,
  );
  const newest = sql`order by f.first_seen_at desc, f.target_id desc, f.scope desc, f.fingerprint desc, f.tenant desc
    limit ${size + 1}::integer`;
  return selectPage<SbomRecord>(
    call,
    sql`select (${sightingJson}) - 'fingerprint' as item,
        json_build_array(${toCursorTime(sql`first_seen_at`)}, target_id, scope, fingerprint, tenant) as key
      from (
        select f.* from werkbank.tenants t cross join lateral (
          select * from werkbank.sbom_entries f where f.tenant = t.tenant and ${filters} ${newest}
        ) f
        where ${withinReach(sql`t.tenant`, tenants)} ${newest}
      ) f`,
    size,
  );
}
