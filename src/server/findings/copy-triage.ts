// Carries one target's verdicts to another, such as its next release. Two findings are the same if a rescan of the first
// target would have taken the one for the other, and a verdict goes only where that rescan would have kept it.
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { type FindingKind, findingStatuses } from "../../contract/findings.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { excuses } from "../../contract/verdicts.js";
import { oneTenant } from "../access/allowed.js";
import { type Call, jsonParam, selectEach, selectValue, stored, textArrayParam } from "../db/call.js";
import { asActor } from "../events/record.js";
import { type Described, matchFindings } from "./match/index.js";
import { groupBy, zip } from "./match/pairs.js";
import { isInPackage, type KindTable, tableOf, tablesOf } from "./tables.js";
import { historyClause, timeOf } from "./verdict.js";

interface Word extends Described {
  scope: string;
  reported_as: string | null;
  places: number | null;
  present: boolean;
  triaged: boolean;
}

interface Pair {
  from: string;
  to: string;
  /** It is in a place that the verdict's author did not see. */
  has_spread: boolean;
}

const wordRow = z.object({ word: stored<Word>() });

/** What each source has last said of each finding of a target. */
async function readWords(call: Call, tenant: string, targetId: string, kind: FindingKind): Promise<Word[]> {
  const rows = await selectEach(
    call,
    wordRow,
    sql`select to_jsonb(s) || jsonb_build_object('title', f.title, 'present', s.status is not null,
        'triaged', f.triage_status is not null) as word
      from werkbank.sightings s cross join lateral (
        select * from ${tableOf(kind)} f where (f.tenant, f.target_id, f.fingerprint) = (s.tenant, s.target_id, s.fingerprint) offset 0) f
      where s.tenant = ${tenant} and s.target_id = ${targetId} and s.kind = ${kind}`,
  );
  return rows.map(({ word }) => word);
}

function pairsOf(olds: Word[], news: Word[]): Pair[] {
  const oldsByName = groupBy(olds, ({ fingerprint }) => fingerprint);
  const pairs = [...groupBy(news, ({ scope, present }) => (present ? scope : undefined))].flatMap(([scope, words]) => {
    const hasScope = olds.some((old) => old.scope === scope);
    const { pairings } = matchFindings(
      olds.map((old) => ({ ...old, sameScope: !hasScope || old.scope === scope })),
      words.map((word) => ({ ...word, fingerprint: word.reported_as ?? word.fingerprint })),
      {},
    );
    return zip(words, pairings).flatMap(([word, { fingerprint, isNew, gainedLocation }]): Pair[] => {
      if (isNew) return [];
      const places = Math.max(1, ...(oldsByName.get(fingerprint) ?? []).map((old) => old.places ?? 1));
      return [{ from: fingerprint, to: word.fingerprint, has_spread: gainedLocation || (word.places ?? 1) > places }];
    });
  });
  // A finding whose sources point at two different ones gets neither's verdict.
  return [...groupBy(pairs, ({ to }) => to).values()].flatMap(([first, ...others]) =>
    first && others.every(({ from }) => from === first.from) && oldsByName.get(first.from)?.[0]?.triaged
      ? [{ ...first, has_spread: [first, ...others].some((pair) => pair.has_spread) }]
      : [],
  );
}

interface Ends {
  tenant: string;
  from: string;
  to: string;
}

/** Parts of a WITH clause. `<kind>_same` has the findings that could take a verdict, and `<kind>` those that do. */
function copyClauses(call: Call, { tenant, from, to }: Ends, { kind, table }: KindTable, pairs: Pair[]): SQL {
  const [same, copied] = [sql.identifier(`${kind}_same`), sql.identifier(kind)];
  const scopesOf = (row: SQL): SQL =>
    sql`werkbank.reporting_scopes(${row}.tenant, ${row}.target_id, ${kind}::text, ${row}.fingerprint)`;
  const note = sql`concat_ws(': ', format('Copied from %s, where %s gave it', ${from}::text, triaged_by), note)`;
  return sql`${same} as materialized (
      select f.tenant, f.target_id, f.fingerprint, f.triage_version, v.triage_status, v.triage_severity, v.justification, v.note,
        v.triaged_by, v.triaged_at, v.triage_until,
        -- A scope for which the verdict does not speak on its own target gets none on this one.
        array(select unnest(${scopesOf(sql`f`)}) except (select unnest(${scopesOf(sql`v`)}) except select unnest(v.triage_scopes))) as scopes,
        not p.has_spread
          and werkbank.triage_covers(v.triage_status, v.triage_severity, f.severity, ${isInPackage(kind, sql`f`)})
          and not exists(select from werkbank.finding_changes c
            where (c.tenant, c.target_id, c.kind, c.fingerprint) = (f.tenant, f.target_id, ${kind}::text, f.fingerprint)
              and c.reason = 'taken_back' offset 0) as is_covered
      from json_to_recordset(${jsonParam(pairs)}) p ("from" text collate "C", "to" text collate "C", has_spread boolean)
      cross join lateral (select * from ${table} where tenant = ${tenant} and target_id = ${from} and fingerprint = p."from" offset 0) v
      cross join lateral (select * from ${table} where tenant = ${tenant} and target_id = ${to} and fingerprint = p."to" offset 0) f
      where v.triage_status = any(${textArrayParam(findingStatuses.filter(excuses))}) and (v.triage_until <= ${timeOf(call)}) is not true
        and f.triage_status is null and f.status <> 'fixed'
    ), ${copied} as (
      update ${table} f
      set (status, triage_status, triage_severity, justification, note, triaged_by, triaged_at, triage_until, triage_scopes, triage_version)
        = (werkbank.finding_status(f.scan_status, s.triage_status), s.triage_status, s.triage_severity, s.justification, s.note,
          s.triaged_by, s.triaged_at, s.triage_until, s.scopes, f.triage_version + 1)
      from ${same} s
      where (select is_claimed from claim) and s.is_covered
        and (f.tenant, f.target_id, f.fingerprint, f.triage_version) = (s.tenant, s.target_id, s.fingerprint, s.triage_version)
      returning f.*
    ), ${historyClause(call, kind, { note })}`;
}

const knownTarget = z.object({ is_known: z.boolean(), version: z.string().nullable() });
const outcome = z.object({ is_claimed: z.boolean(), count: z.number(), skipped: z.number() });

async function versionOf(call: Call, tenant: string, field: string, targetId: string): Promise<string | null> {
  const { is_known, version } = await selectValue(
    call,
    knownTarget,
    sql`json_build_object('version', werkbank.target_version(${tenant}::text, ${targetId}::text),
      'is_known', exists(select from werkbank.target_scans where tenant = ${tenant} and target_id = ${targetId}))`,
  );
  if (is_known || version) return version;
  throw new WerkbankError("not_found", `${field}: no scan of target ${JSON.stringify(targetId)} is known`);
}

/** After `target_busy` the call should be repeated with the same `claimant`, as for an import. */
export async function copyTriage(
  call: Call,
  { from, to, ...input }: ParsedInputOf<"findings.copyTriage">,
  claimant: string,
): Promise<OutputOf<"findings.copyTriage"> | "target_busy"> {
  const tenant = await oneTenant(call, input.tenant);
  await versionOf(call, tenant, "from", from);
  const version = await versionOf(call, tenant, "to", to);
  const clauses: SQL[] = [];
  for (const entry of tablesOf(null)) {
    const olds = await readWords(call, tenant, from, entry.kind);
    const pairs = olds.some(({ triaged }) => triaged)
      ? pairsOf(olds, await readWords(call, tenant, to, entry.kind))
      : [];
    clauses.push(copyClauses(call, { tenant, from, to }, entry, pairs));
  }
  const event = sql`werkbank.record_event(${tenant}::text, 'triage.copied', ${to}::text,
    jsonb_build_object('target_id', ${to}::text, 'from', ${from}::text, 'count', count))::text`;
  const [total] = await selectEach(
    call,
    outcome,
    sql`with claim as materialized (
        select werkbank.claim_target(${tenant}::text, ${to}::text, ${version}::text::uuid, ${claimant}::text) as is_claimed),
      ${sql.join(clauses, sql`, `)}
      select is_claimed, count, same - count as skipped, case when count > 0 then ${asActor(call, event)} end as event
      from claim, (select
        ((select count(*) from finding) + (select count(*) from dast))::integer as count,
        ((select count(*) from finding_same) + (select count(*) from dast_same))::integer as same) counted`,
  );
  return total?.is_claimed ? { count: total.count, skipped: total.skipped } : "target_busy";
}
