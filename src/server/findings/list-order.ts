// The orders of a list of findings: where a page begins, and how few rows of the indexes are sure to hold it.
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { findingStatuses, severities } from "../../contract/findings.js";
import type { ParsedInputOf } from "../../contract/procedures.js";
import { allOf, type AllowedTenants, type Call, textArrayParam } from "../db/call.js";
import {
  cursorText,
  cursorTime,
  eachTenant,
  fromCursorTime,
  pageSize,
  readCursor,
  toCursorTime,
} from "../db/paging.js";
import { allMatching, conditionsOf, severityIn } from "./filters.js";
import type { KindTable } from "./tables.js";

type ListInput = ParsedInputOf<"findings.list">;

const newestKey = [cursorTime, cursorText, cursorText, cursorText, cursorText] as const;
const cursorKeys = {
  newest: z.tuple(newestKey),
  severity: z.tuple([...newestKey, z.int().min(1).max(5)]),
  risk: z.tuple([...newestKey, z.int().min(1).max(10), z.number().min(-1).max(1)]),
};
type Cursor = z.infer<(typeof cursorKeys)[keyof typeof cursorKeys]>;

/** What orders a row ahead of its age. These are the row's own columns, or constants for a range of an index. */
interface Standing {
  severity?: SQL;
  exploited: SQL;
  score: SQL;
}

const ownScore = sql`coalesce(f.epss, -1)`;
const ofRow: Standing = { exploited: sql`f.known_exploited`, score: ownScore };
const ofUnlisted: Standing = { severity: sql`wanted_severity`, exploited: sql`false`, score: sql`-1` };
const ofListed: Standing = { severity: sql`wanted_severity`, exploited: sql`wanted_exploited`, score: ownScore };

/** The predicate of the index by risk: a catalogue lists one of the finding's ids. */
const isListed = sql`(f.known_exploited or f.epss is not null)`;
const newestFirst = sql`f.first_seen_at desc, f.target_id desc, f.fingerprint desc`;

/** The lowest comes first. By risk, every severity of what is exploited comes before any other. */
function rankOf(input: ListInput, { severity = severityIn(input), exploited }: Standing): SQL {
  const rank = sql`werkbank.severity_rank(${severity})`;
  return input.order === "risk" ? sql`(${rank} + case when ${exploited} then 0 else 5 end)` : rank;
}

function leadingKeys(input: ListInput): SQL[] {
  return { newest: [], severity: [rankOf(input, ofRow)], risk: [rankOf(input, ofRow), ownScore] }[
    input.order ?? "newest"
  ];
}

/** `ORDER BY … LIMIT …` for rows `f` of one kind, or with `kind` of both. */
export function firstRows(input: ListInput, kind?: SQL): SQL {
  const [rank, score] = leadingKeys(input);
  return sql`order by ${rank && sql`${rank},`} ${score && sql`${score} desc,`} ${newestFirst}, f.tenant desc
    ${kind && sql`, ${kind} desc`} limit ${pageSize(input) + 1}::integer`;
}

/** What the cursor holds of the row `f`. */
export function cursorKeyOf(input: ListInput): SQL {
  const keys = [toCursorTime(sql`first_seen_at`), sql`target_id, fingerprint, tenant, kind`, ...leadingKeys(input)];
  return sql`json_build_array(${sql.join(keys, sql`, `)})`;
}

/** Whether the row `f` comes after the cursor. */
function afterCursor(input: ListInput, { kind }: KindTable, standing: Standing): SQL | undefined {
  const cursor: Cursor | undefined = readCursor(input, cursorKeys[input.order ?? "newest"]);
  if (!cursor) return undefined;
  const [seenAt, target, fingerprint, tenant, lastKind, rank, score] = cursor;
  const [place, lastTime] = [rankOf(input, standing), fromCursorTime(seenAt)];
  const lastScore = sql`${String(score ?? -1)}::text::double precision`;
  const rowScore = score === undefined ? lastScore : standing.score;
  // Each later rank starts again with its highest score, and each lower score with its newest finding.
  const isLater = rank ? sql`(-${place}, ${rowScore}) < (${-rank}::integer, ${lastScore})` : undefined;
  const time = isLater ? sql`case when ${isLater} then 'infinity' else ${lastTime} end` : lastTime;
  const names = sql`${target}::text, ${fingerprint}::text`;

  function inIndex(): SQL {
    if (standing === ofListed) {
      return sql`(${ownScore}, f.first_seen_at, f.target_id, f.fingerprint)
        <= (case when ${place} > ${rank}::integer then 2 else ${lastScore} end, ${lastTime}, ${names})`;
    }
    return input.target_id === target
      ? sql`(f.first_seen_at, f.fingerprint) <= (${time}, ${fingerprint}::text)`
      : sql`(f.first_seen_at, f.target_id, f.fingerprint) <= (${time}, ${names})`;
  }
  return allOf(
    rank && sql`(-${place}, ${rowScore}) <= (${-rank}::integer, ${lastScore})`,
    // These two say no more than the others, but so that an index is entered at the cursor, or not at all.
    rank && sql`${place} >= ${rank}::integer`,
    inIndex(),
    sql`(f.first_seen_at, f.target_id, f.fingerprint, f.tenant, ${kind}::text)
      < (${time}, ${names}, ${tenant}::text, ${lastKind}::text)`,
  );
}

/**
 * `FROM … WHERE …` for rows `f` among which is the page. An index holds the findings of each status and severity in
 * order, so this takes one page from each pair that is asked for, however many findings the others have.
 */
export function candidates(call: Call, input: ListInput, tenants: AllowedTenants, entry: KindTable): SQL {
  const { status, severity, target_id, order } = input;
  if (input.job_id || (target_id && (order === "risk" || (input.fingerprint ?? input.fingerprint_prefix)))) {
    return sql`${allMatching(call, input, tenants, entry)} and ${allOf(afterCursor(input, entry, ofRow))}`;
  }
  const byPair = Boolean(status?.length || severity?.length || target_id || leadingKeys(input).length);
  const asked = (given: string[] | null | undefined, all: readonly string[]): SQL =>
    sql`unnest(${textArrayParam(given?.length ? [...new Set(given)] : all)})`;
  const pairs = sql`, ${asked(status, findingStatuses)} wanted_status, ${asked(severity, severities)} wanted_severity`;

  function pages(standing: Standing, condition?: SQL): SQL {
    const conditions = allOf(
      // The indexes for lists serve only queries that say this.
      sql`f.first_seen_at > '-infinity'`,
      byPair ? sql`f.status = wanted_status and f.severity = wanted_severity` : undefined,
      condition,
      afterCursor(input, entry, standing),
      conditionsOf(call, input, entry.kind),
    );
    const byScore = standing === ofListed;
    return sql`from ${eachTenant(tenants)} t ${byPair ? pairs : sql``}
      ${byScore ? sql`, unnest('{true, false}'::boolean[]) wanted_exploited` : sql``}, lateral (
        select * from ${entry.table} f where f.tenant = t.tenant and ${conditions}
        order by ${byScore ? sql`${ownScore} desc,` : sql``} ${newestFirst} limit ${pageSize(input) + 1}::integer
      ) f`;
  }
  if (order !== "risk") return pages(ofUnlisted);

  const listed = pages(ofListed, sql`${isListed} and f.known_exploited = wanted_exploited`);
  if (input.known_exploited) return listed;
  // Findings in no catalogue have no index of their own, which every scan of code would pay for. Looking for them passes
  // over the listed ones of their severity, so it is done only if those do not fill the page.
  const hasRoom = sql`(select count(*) from listed f where ${rankOf(input, ofRow)} <= ${rankOf(input, ofUnlisted)})
    <= ${pageSize(input)}::integer`;
  return sql`from (
    with listed as materialized (select f.* ${listed} ${firstRows(input)})
    select * from listed union all select f.* ${pages(ofUnlisted, sql`${hasRoom} and not ${isListed}`)}) f`;
}
