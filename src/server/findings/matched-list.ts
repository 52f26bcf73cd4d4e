import { hash } from "node:crypto";
import { type SQL, sql } from "drizzle-orm";
import { readEvidence } from "../../contract/evidence.js";
import { bySeverity, type FindingStatus, type Severity } from "../../contract/findings.js";
import { fewNotes } from "../../contract/result.js";
import { toStorable } from "../../contract/text.js";
import { arrayText, textArrayParam } from "../db/call.js";
import { JsonList, jsonListParam } from "./json-list.js";
import type { Matching, Pairing } from "./match/index.js";
import type { Group } from "./match/pairs.js";
import { groupsOf, mergeCopies, type Reported } from "./merge.js";
import { type Sighting, sourceOf } from "./sightings.js";

/** A reported finding, with its fingerprint as that is stored. */
export type Listed = Reported & { fingerprint: string };

/** What one source says of one finding. */
interface Word {
  item: Listed;
  pairing: Pairing;
  source: string;
}

/** A sighting that gets only a status, or none. */
interface Restated {
  fingerprint: string;
  source: string;
  status: FindingStatus | null;
  unconfirmed?: true;
  held?: true;
}

/** What a scan says of one kind of finding: the fields of the SQL type `matched_list`, as `listValue` sends them. */
export interface ListTexts {
  /** New findings. */
  found: string | null;
  /** Sightings of known findings that are new or differ from the stored ones. */
  changed: string | null;
  restated: string | null;
  fingerprints: string;
  severities: string;
  statuses: string;
  /** The findings that this scan is the first to leave unconfirmed. */
  unconfirmed: string;
  warnings: string[];
}

export const noList: ListTexts = {
  found: null,
  changed: null,
  restated: null,
  fingerprints: "{}",
  severities: "{}",
  statuses: "{}",
  unconfirmed: "{}",
  warnings: [],
};

/** A value of the SQL type `matched_list`. */
export function listValue(list: ListTexts): SQL {
  return sql`row(${jsonListParam(list.found)}, ${jsonListParam(list.changed)}, ${jsonListParam(list.restated)},
    ${list.fingerprints}::text::text[], ${list.severities}::text::text[], ${list.statuses}::text::text[],
    ${list.unconfirmed}::text::text[], ${textArrayParam(list.warnings)})::werkbank.matched_list`;
}

interface Matched {
  reported: readonly Listed[];
  /** The sightings of the scan's own scope, which it may confirm. A preview confirms none. */
  own: readonly Sighting[];
  matching: Matching<Sighting>;
  /** The sources that covered everything. */
  complete: ReadonlySet<string>;
  /** A scan that failed says nothing of what it left out. */
  succeeded: boolean;
  mayClose: boolean;
}

function worstOf([first, ...others]: Group<Word>): Listed {
  return mergeCopies([first.item, ...others.map(({ item }) => item)]);
}

/** One word for each source that reports a finding, the most severe first. */
function oneForEachSource(copies: Group<Word>): Group<Word> {
  if (copies.length === 1) return copies;
  const gainedLocation = copies.some(({ pairing }) => pairing.gainedLocation);
  const words = groupsOf(copies, ({ source }) => source).map(([source, group]): Word => {
    const { pairing } = group.reduce((a, b) => (bySeverity(b.item, a.item) < 0 ? b : a));
    return { item: worstOf(group), source, pairing: { ...pairing, gainedLocation } };
  });
  const [first = copies[0], ...others] = words.sort((a, b) => bySeverity(a.item, b.item));
  return [first, ...others];
}

/** The files that a result rests on, as a sighting keeps them. */
function filesOf(match: string | null): string[] | undefined {
  // Most evidence has none, and reading it costs time.
  const evidence = match?.includes("[[[") ? readEvidence(match) : undefined;
  return evidence?.kind === "web"
    ? undefined
    : evidence?.basis?.files.map(({ path, hash }) => toStorable(`${hash} ${path}`));
}

/** A `matched_result`. It adds to the JSON that is already there, and of two equal keys Postgres takes the last. */
function resultJson({ item, source, pairing }: Word, json: string, digest: string): string {
  const isRenamed = pairing.fingerprint !== item.fingerprint;
  const added = JSON.stringify({
    source,
    digest,
    fingerprint: isRenamed ? pairing.fingerprint : undefined,
    reported_as: isRenamed ? item.fingerprint : undefined,
    match: pairing.match === (item.match ?? null) ? undefined : pairing.match,
    files: filesOf(pairing.match),
    gained_location: pairing.gainedLocation || undefined,
    places: pairing.places,
    preview_triage: pairing.previewTriage,
  });
  return `${json.slice(0, -1)},${added.slice(1)}`;
}

/** A gate passes a branch that only silences what the target has already, so its reviewer is told. */
function silencingWarnings({ kept }: Matching<Sighting>): string[] {
  return kept.flatMap(({ row: { status, scanner, rule_id, file_path }, as }) =>
    as === "suppressed" && status === "open"
      ? `a new comment in ${file_path} silences ${scanner}'s ${rule_id ?? "finding"}, which will be suppressed and is not repaired`
      : [],
  );
}

/** Works out what must be written. A result that is the same as last time is only named. */
export function matchedList({ reported, own, matching, complete, succeeded, mayClose }: Matched): ListTexts {
  const [found, changed, restated] = [new JsonList(), new JsonList(), new JsonList()];
  const restate = (word: Restated): void => restated.push(JSON.stringify(word));
  const entries: { fingerprint: string; severity: Severity; status: FindingStatus }[] = [];
  const newlyUnconfirmed: string[] = [];
  const sightings = new Map(own.map((row) => [`${row.fingerprint}\0${row.source}`, row]));
  const all = reported.flatMap((item, index): Word | [] => {
    const pairing = matching.pairings[index];
    return pairing ? { item, pairing, source: sourceOf(item.scanner) } : [];
  });

  for (const [fingerprint, copies] of groupsOf(all, ({ pairing }) => pairing.fingerprint)) {
    const words = oneForEachSource(copies);
    const { severity, status } = worstOf(words);
    entries.push({ fingerprint, severity, status: status ?? "open" });
    for (const word of words) {
      const { source, item, pairing } = word;
      const json = JSON.stringify(item);
      const digest = hash("sha256", json, "base64").slice(0, 16);
      const before = sightings.get(`${fingerprint}\0${source}`);
      const isAsBefore = before?.digest === digest && before.places === (pairing.places ?? null);
      if (pairing.isNew && word === words[0]) found.push(resultJson(word, json, digest));
      else if (!isAsBefore || pairing.previewTriage) changed.push(resultJson(word, json, digest));
      // Only a complete scan speaks for all of a source's sightings at once, so any other must put its time on each.
      else if (!complete.has(source)) restate({ fingerprint, source, status: item.status ?? "open" });
    }
  }

  for (const { fingerprint, source, present, status: before, unconfirmed, held } of mayClose ? matching.gone : []) {
    const status = present && matching.suppressed.has(fingerprint) ? "suppressed" : null;
    if (status !== before || unconfirmed || !complete.has(source))
      restate({ fingerprint, source, status, held: (held && status !== null) || undefined });
  }
  for (const { row, as, held } of succeeded ? matching.kept : []) {
    const { fingerprint, source } = row;
    const [status, unconfirmed] = [as === "suppressed" ? as : row.status, as === "unconfirmed"];
    if (unconfirmed && !row.unconfirmed && !row.triagedAsFixed) newlyUnconfirmed.push(fingerprint);
    if (mayClose && (status !== row.status || unconfirmed !== row.unconfirmed || held !== row.held))
      restate({ fingerprint, source, status, unconfirmed: unconfirmed || undefined, held: held || undefined });
  }
  return {
    fingerprints: arrayText(entries.map(({ fingerprint }) => fingerprint)),
    severities: arrayText(entries.map(({ severity }) => severity)),
    statuses: arrayText(entries.map(({ status }) => status)),
    unconfirmed: arrayText(newlyUnconfirmed),
    warnings: succeeded ? fewNotes([...matching.warnings, ...(mayClose ? [] : silencingWarnings(matching))]) : [],
    // These come last, since taking a large one frees what the others left.
    found: found.take(),
    changed: changed.take(),
    restated: restated.take(),
  };
}
