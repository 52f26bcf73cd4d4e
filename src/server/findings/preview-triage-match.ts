// Says which results of a scan have a verdict that was given on a preview. Nobody has seen them on the target, so this
// is stricter than the matching of findings: it forgives no edit to the flagged code.
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { type CodeEvidence, readEvidence } from "../../contract/evidence.js";
import { bySeverity, type FindingKind, type Severity } from "../../contract/findings.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import { isAbsolute } from "../../lib/paths.js";
import { type Call, nowParam, selectEach, selectValue, stored, textArrayParam } from "../db/call.js";
import { type Described, matchFindings, type Pairing } from "./match/index.js";
import { groupBy, zip } from "./match/pairs.js";
import type { ScanSubject, Sighting } from "./sightings.js";
import { sightingsOf, tableOf } from "./tables.js";

/** A result under the name of the finding that it is, as a preview stores it. */
interface Result extends Described {
  severity: Severity;
  reported_as?: string;
  places?: number;
}

const waiting = z.array(z.object({ id: z.string(), seen: stored<Result>() }));
type Waiting = z.infer<typeof waiting>[number];

/** A verdict waits for the scope that its preview was compared with, so another release with the same flaw cannot take it. */
const isBoundFor = (finding: SQL, scopes: SQL): SQL => sql`(${finding} ->> 'bound_for' = any(${scopes})) is not false`;

/** The verdicts that wait for the scan's own scope, or for one that it has `borrowed`. */
export function readPreviewTriages(
  call: Call,
  { tenant, target_id, scope }: ScanSubject,
  kind: FindingKind,
  borrowed: readonly string[] = [],
): Promise<Waiting[]> {
  return selectValue(
    call,
    waiting,
    sql`array(
      select jsonb_build_object('id', id, 'seen', finding - '{description, remediation, evidence}'::text[]) from werkbank.preview_triages
      where tenant = ${tenant} and target_id = ${target_id} and kind = ${kind}
        and ${isBoundFor(sql`finding`, textArrayParam([scope, ...borrowed]))}
        and (triage_until <= coalesce(${nowParam(call)}, now())) is not true)`,
  );
}

/** Without the code, only a result that says the same at the same line is known to be the same. */
function hasSameCode(a: CodeEvidence, b: CodeEvidence): boolean {
  if (a.text && b.text) return a.text === b.text;
  if (a.snippet && b.snippet) return a.snippet === b.snippet;
  return a.message === b.message && (a.tool && b.tool ? a.tool === b.tool : a.line === b.line);
}

function flagsTheSame(seen: Result, now: Result): boolean {
  if ((now.places ?? 0) > (seen.places ?? 0)) return false;
  const [a, b] = [seen, now].map(({ match }) => readEvidence(match));
  if (a?.kind === "package" && b?.kind === "package") return a.version === b.version;
  if (a?.kind === "web" && b?.kind === "web") return a.key === b.key;
  // An absolute path holds the checkout folder, whose change the matcher has followed.
  const isSameFile = (seen.file_path ?? "") === (now.file_path ?? "") || isAbsolute(seen.file_path ?? "");
  if (a?.kind === "code" && b?.kind === "code") return isSameFile && a.places === b.places && hasSameCode(a, b);
  return !a && !b && isSameFile && (seen.component ?? "") === (now.component ?? "");
}

/** Notes the id of each verdict on the pairings of the one finding that it covers. The database compares the severities. */
export function findPreviewTriages(
  triages: readonly Waiting[],
  sightings: readonly Pick<Sighting, "fingerprint" | "sameScope" | "present">[],
  reported: readonly (Described & { severity: Severity })[],
  pairings: readonly Pairing[],
): void {
  if (triages.length === 0) return;
  const known = new Set(sightings.filter((row) => row.sameScope && row.present).map((row) => row.fingerprint));
  const results = zip(reported, pairings).map(([item, pairing]) => {
    return { pairing, now: { ...item, match: pairing.match, places: pairing.places } };
  });
  const byName = groupBy(results, ({ pairing }) => pairing.fingerprint);
  const unused = new Map(triages.map(({ id, seen }) => [id, seen]));
  const give = (id: string, { fingerprint, previewTriage }: Pairing): void => {
    if (previewTriage !== undefined || !unused.delete(id)) return;
    for (const { pairing } of byName.get(fingerprint) ?? []) pairing.previewTriage = id;
  };

  for (const { id, seen } of triages) {
    for (const { now, pairing } of byName.get(seen.fingerprint) ?? []) {
      // A finding that the scope has already takes the verdict only once it is as the preview had it.
      const isAsSeen = known.has(seen.fingerprint)
        ? now.severity === seen.severity && now.places === seen.places
        : now.match === (seen.match ?? null);
      if (isAsSeen && flagsTheSame(seen, now)) give(id, pairing);
    }
  }

  // The others may have moved. What the scope has already is left out, so that no verdict strays to a look-alike there.
  const fresh = results.filter(({ pairing }) => !known.has(pairing.fingerprint) && !pairing.previewTriage);
  const rows = [...unused].map(([id, seen]) => {
    const reported_as = seen.reported_as ?? seen.fingerprint;
    return { ...seen, fingerprint: id, reported_as, sameScope: true, present: true, triaged: true };
  });
  const freshResults = fresh.map(({ now }) => now);
  const moved = matchFindings(rows, freshResults, {});
  for (const [{ now, pairing }, { fingerprint: id }] of zip(fresh, moved.pairings)) {
    const seen = unused.get(id);
    if (seen && flagsTheSame(seen, now)) give(id, pairing);
  }
}

const candidate = z.object({ seen: stored<Result>(), now: stored<Result>(), is_older: z.boolean() });

/**
 * The name under which the target has a preview's new finding by now, since the merge has come before the verdict.
 * `seen` is a query for the `finding` that the preview stored.
 */
export async function mergedAs(call: Call, shown: FindingRecord, seen: SQL): Promise<string | undefined> {
  const { tenant, target_id, kind, fingerprint } = shown;
  const rows = await selectEach(
    call,
    candidate,
    sql`select p.finding - '{description, remediation, evidence}'::text[] as seen, f.first_seen_at <= previewed.at as is_older,
        to_jsonb(s) || jsonb_build_object('title', f.title, 'severity', f.severity) as now
      from (${seen}) p
      cross join lateral (select (p.finding ->> 'first_seen_at')::timestamptz as at) previewed
      join ${tableOf(kind)} f on f.tenant = ${tenant} and f.target_id = ${target_id}
        and (f.fingerprint = ${fingerprint} or f.first_seen_at > previewed.at)
      cross join lateral (
        select * from ${sightingsOf(kind, sql`f`)} and s.status = 'open' and ${isBoundFor(sql`p.finding`, sql`array[s.scope]`)}) s`,
  );
  const [first] = rows;
  if (!first) return undefined;
  const pairings = rows.map(({ now: { fingerprint: name, match = null, places } }): Pairing => {
    return { fingerprint: name, match, places: places ?? undefined, isNew: false, gainedLocation: false };
  });
  // The results are matched as the scan that brought them would have been, had the verdict been waiting for it.
  findPreviewTriages(
    [{ id: "verdict", seen: first.seen }],
    rows.map(({ now, is_older }) => ({ fingerprint: now.fingerprint, sameScope: true, present: is_older })),
    rows.map(({ now }) => ({ ...now, fingerprint: now.reported_as ?? now.fingerprint })),
    pairings,
  );
  const covered = zip(rows, pairings).find(
    ([{ now }, pairing]) => pairing.previewTriage && bySeverity(now, first.seen) >= 0,
  );
  return covered?.[1].fingerprint;
}
