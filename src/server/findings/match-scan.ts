import { type SQL, sql } from "drizzle-orm";
import { readEvidence } from "../../contract/evidence.js";
import type { FindingKind } from "../../contract/findings.js";
import type { ParsedResult } from "../../contract/result.js";
import { dastFingerprint } from "../../lib/fingerprint.js";
import { type Call, jsonParam, textArrayParam } from "../db/call.js";
import { matchStored, type Weight, weighTarget } from "./candidates.js";
import type { Scan } from "./match/index.js";
import { isSample } from "./match/web.js";
import { type Listed, type ListTexts, listValue, matchedList, noList } from "./matched-list.js";
import { mergeSbom, type Reported, storedFingerprint } from "./merge.js";
import { countPlaces } from "./package-places.js";
import { findPreviewTriages, readPreviewTriages } from "./preview-triage-match.js";
import { digestsOf, type LastScan, repeatedLists } from "./repeated-scan.js";
import { OutOfRoom, Room } from "./room.js";
import { type ScanSubject, sourceOf } from "./sightings.js";
import type { Survey } from "./survey.js";

export interface MatchedScan {
  /** A value of the SQL type `matched_scan`. */
  value: SQL;
  /** The sources that speak in the result. */
  sources: Set<string>;
  warnings: string[];
}

/** What is to be matched. Like the answer, it is plain data, so that another thread can do the work. */
export interface MatchTask {
  subject: ScanSubject & { last_scan: LastScan };
  result: ParsedResult;
  survey: Survey;
}

export interface MatchAnswer {
  lists: Record<FindingKind, ListTexts>;
  sources: Set<string>;
  complete: Set<string>;
  digest: string | null;
  warnings: string[];
}

export type MatchOnThread = (task: MatchTask) => Promise<MatchAnswer>;

function toListed(given: Reported, reportedAs: string): Listed {
  const fingerprint = storedFingerprint(reportedAs);
  return Object.assign(fingerprint === given.fingerprint ? given : { ...given }, { fingerprint });
}

async function matchIn(room: Room, call: Call, { subject, result, survey }: MatchTask): Promise<MatchAnswer> {
  const listed = {
    finding: (result.findings ?? []).map((item) => toListed(item, item.fingerprint)),
    dast: (result.dast_findings ?? []).map((item) => toListed(item, dastFingerprint(item))),
  };
  const scan: Scan = {
    ...result,
    suppressed: result.suppressed?.map(storedFingerprint),
    suppressed_results: result.suppressed_results?.map((item) => ({
      ...item,
      fingerprint: storedFingerprint(item.fingerprint),
    })),
  };
  const succeeded = result.status === "succeeded";
  const mayClose = succeeded && !subject.preview;
  // A scan that lists only a sample of an alert's endpoints is silent about the rest, as a partial scan is.
  const unsure = [
    ...(result.partly_scanned ?? []),
    ...listed.dast.filter(({ match }) => isSample(readEvidence(match))),
  ];
  const partial = new Set(mayClose ? unsure.map(({ scanner }) => sourceOf(scanner)) : []);
  const complete = new Set(mayClose ? result.scanned?.map(sourceOf).filter((source) => !partial.has(source)) : []);
  for (const scanner of result.failed_scanners ?? []) complete.delete(sourceOf(scanner));
  const namesScanner = [result.scanned, result.partly_scanned, result.failed_scanners].some((list) => list?.length);
  const scanners = new Set([...listed.finding, ...listed.dast].map(({ scanner }) => scanner));
  const sources = new Set([...complete, ...partial, ...[...scanners].map(sourceOf)]);
  let keepsAny = false;

  // Only one scope has each of these scanners, and the preview is matched as that scope's next scan would be.
  const borrows = (source: string): boolean =>
    Boolean(survey.borrowsScopes) && Object.hasOwn(survey.compared ?? {}, source);
  let weights: Record<FindingKind, Weight> | undefined;

  async function matchKind(kind: FindingKind): Promise<ListTexts> {
    const items = listed[kind];
    if (items.length === 0 && !(succeeded && namesScanner)) return noList;
    weights ??= await weighTarget(call, subject);
    const search = { subject, kind, weight: weights[kind], room, borrows };
    const { stored, matching } = await matchStored(call, search, items, scan);
    countPlaces(stored, items, matching.pairings, (source) => subject.preview || complete.has(source));
    const waiting =
      items.length > 0 ? await readPreviewTriages(call, subject, kind, survey.summary.preview?.scopes) : [];
    findPreviewTriages(waiting, stored, items, matching.pairings);
    keepsAny ||= matching.kept.length > 0;
    const own = subject.preview ? [] : stored.filter(({ sameScope }) => sameScope);
    return matchedList({ reported: items, own, matching, complete, succeeded, mayClose });
  }

  const isWhole = complete.size === sources.size && !result.failed_scanners?.length;
  const digests = scanners.size > 0 && isWhole ? digestsOf(listed, result) : null;
  const repeated = digests ? repeatedLists(subject.last_scan, digests) : undefined;
  const { finding, dast } = repeated ?? { finding: await matchKind("finding"), dast: await matchKind("dast") };
  // When one source drops a finding that another still reports, the next scan must bring the other's text.
  const owesText = sources.size > 1 && (finding.restated ?? dast.restated) !== null;
  const own = keepsAny ? digests?.withFiles : digests?.reported;
  const digest = owesText ? null : (repeated?.digest ?? own ?? null);
  return { lists: { finding, dast }, sources, complete, digest, warnings: [...finding.warnings, ...dast.warnings] };
}

/** Does the matching on this thread, unless it turns out to be large and there is another. */
export async function runMatch(call: Call & { matchOnThread?: MatchOnThread }, task: MatchTask): Promise<MatchAnswer> {
  const room = new Room(!call.matchOnThread);
  try {
    return await matchIn(room, call, task);
  } catch (error) {
    if (error instanceof OutOfRoom && call.matchOnThread) return await call.matchOnThread(task);
    throw error;
  } finally {
    room.release();
  }
}

/** Matches a result against its target's findings as they are now. It changes nothing. */
export async function matchScan(
  call: Call,
  subject: MatchTask["subject"],
  result: ParsedResult,
  survey: Survey,
): Promise<MatchedScan> {
  const { lists, sources, complete, digest, warnings } = await runMatch(call, { subject, result, survey });
  // Many results have an empty list by default. It says that there are no packages only with a file that shows so.
  const sbom =
    result.sbom && (result.sbom.length > 0 || result.sbom_file) ? jsonParam(mergeSbom(result.sbom)) : sql`null::json`;
  const isPart = survey.isPart || result.partial_sbom;
  const value = sql`row(${listValue(lists.finding)}, ${listValue(lists.dast)}, ${sbom}, ${textArrayParam([...sources])},
    ${textArrayParam([...complete])}, ${result.status === "succeeded"}::boolean, ${Boolean(result.incomplete?.length)}::boolean,
    ${digest}::text, ${jsonParam({ ...survey, isPart })}::jsonb)::werkbank.matched_scan`;
  return { value, sources, warnings };
}
