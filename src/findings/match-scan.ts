import { type SQL, sql } from "drizzle-orm";
import type { FindingKind } from "../contract/findings.js";
import { dastFingerprint } from "../contract/fingerprint.js";
import type { ParsedResult } from "../contract/result.js";
import { type Call, jsonParam, textArrayParam } from "../db/call.js";
import { matchFindings, type Scan } from "./match/index.js";
import { type MatchedList, matchedList } from "./matched-list.js";
import { mergeSbom, type Reported, storedFingerprint } from "./merge.js";
import { readSightings, type ScanSubject, sourceOf } from "./sightings.js";

export interface MatchedScan {
  /** A value of the SQL type `matched_scan`. */
  value: SQL;
  /** The sources that speak in the result. */
  sources: Set<string>;
  warnings: string[];
}

function withName<Item extends { fingerprint?: string | null }>(
  item: Item,
  given: string,
): Item & { fingerprint: string } {
  const fingerprint = storedFingerprint(given);
  // Copying a hundred thousand items for nothing would show. The comparison proves what the cast says.
  return fingerprint === item.fingerprint ? (item as Item & { fingerprint: string }) : { ...item, fingerprint };
}

function listValue({ found, changed, restated, reported }: MatchedList): SQL {
  const json = (items: string[]): SQL => sql`${items.length > 0 ? `[${items.join(",")}]` : null}::text::json`;
  return sql`row(${json(found)}, ${json(changed)}, ${json(restated.map((word) => JSON.stringify(word)))},
    ${textArrayParam(reported.map(({ fingerprint }) => fingerprint))},
    ${textArrayParam(reported.map(({ severity }) => severity))},
    ${textArrayParam(reported.map(({ status }) => status ?? "open"))})::werkbank.matched_list`;
}

/** Matches a result against its target's findings as they are now. It changes nothing. */
export async function matchScan(call: Call, subject: ScanSubject, result: ParsedResult): Promise<MatchedScan> {
  const succeeded = result.status === "succeeded";
  const mayClose = succeeded && !subject.preview;
  const scan: Scan = {
    ...result,
    suppressed: result.suppressed?.map(storedFingerprint),
    suppressed_results: result.suppressed_results?.map((item) => withName(item, item.fingerprint)),
  };
  const partial = new Set(succeeded ? result.partly_scanned?.map(({ scanner }) => sourceOf(scanner)) : []);
  const complete = new Set(succeeded ? result.scanned?.map(sourceOf).filter((source) => !partial.has(source)) : []);
  const sources = new Set([...complete, ...partial]);
  const warnings: string[] = [];

  async function matchKind(kind: FindingKind, reported: (Reported & { fingerprint: string })[] = []): Promise<SQL> {
    const hasWork = reported.length > 0 || (mayClose && complete.size + partial.size > 0);
    const stored = hasWork ? await readSightings(call, subject, kind) : [];
    const matching = matchFindings(stored, reported, scan);
    for (const scanner of new Set(reported.map((item) => item.scanner))) sources.add(sourceOf(scanner));
    if (mayClose) warnings.push(...matching.warnings);
    const own = subject.preview ? [] : stored.filter(({ sameScope }) => sameScope);
    return listValue(matchedList({ reported, own, matching, complete, mayClose }));
  }

  const findings = await matchKind(
    "finding",
    result.findings?.map((item) => withName(item, item.fingerprint)),
  );
  const dastFindings = await matchKind(
    "dast",
    result.dast_findings?.map((item) => withName(item, dastFingerprint(item))),
  );
  const sbom = result.sbom?.length ? jsonParam(mergeSbom(result.sbom)) : sql`null::json`;
  const value = sql`row(${findings}, ${dastFindings}, ${sbom}, ${textArrayParam([...sources])}, ${textArrayParam([...complete])},
    ${succeeded}::boolean, ${Boolean(result.incomplete?.length)}::boolean)::werkbank.matched_scan`;
  return { value, sources, warnings };
}
