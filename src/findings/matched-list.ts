import { hash } from "node:crypto";
import { bySeverity, type FindingStatus, type Severity } from "../contract/findings.js";
import type { Matching } from "./match/index.js";
import { type Group, groupsOf, mergeCopies, type Reported } from "./merge.js";
import { type Sighting, sourceOf } from "./sightings.js";

/** A reported finding under the name of the finding that it is. */
type Named = Reported & { fingerprint: string; source: string; reported_as?: string; gained_location?: true };

/** What a scan says of one kind of finding, as the SQL type `matched_list` holds it. */
export interface MatchedList {
  /** New findings, as JSON. */
  found: string[];
  /** Sightings of known findings that are new or differ from the stored ones, as JSON. */
  changed: string[];
  /** Sightings that get only a status, or none. */
  restated: { fingerprint: string; source: string; status: FindingStatus | null }[];
  reported: { fingerprint: string; severity: Severity; status?: FindingStatus | null }[];
}

interface Matched {
  reported: readonly (Reported & { fingerprint: string })[];
  /** The sightings of the scan's own scope, which it may confirm. A preview confirms none. */
  own: readonly Sighting[];
  matching: Matching<Sighting>;
  /** The sources that covered everything. */
  complete: ReadonlySet<string>;
  mayClose: boolean;
}

/** One word for each source that reports a finding, the most severe first. */
function wordsOn(copies: Group<Named>): Group<Named> {
  if (copies.length === 1) return copies;
  const gained_location = copies.find((copy) => copy.gained_location)?.gained_location;
  const [first = copies[0], ...others] = groupsOf(copies, ({ source }) => source)
    .map(([, ofSource]) => ({ ...mergeCopies(ofSource), gained_location }))
    .sort(bySeverity);
  return [first, ...others];
}

/** Works out what must be written. A result that is the same as last time is only named. */
export function matchedList({ reported, own, matching, complete, mayClose }: Matched): MatchedList {
  const list: MatchedList = { found: [], changed: [], restated: [], reported: [] };
  const digests = new Map(own.map(({ fingerprint, source, digest }) => [`${fingerprint}\0${source}`, digest]));
  const newNames = new Set<string>();
  const named = reported.map((result, index): Named => {
    const { fingerprint = result.fingerprint, isNew, match, gainedLocation } = matching.pairings[index] ?? {};
    if (isNew) newNames.add(fingerprint);
    const word: Named = { ...result, fingerprint, source: sourceOf(result.scanner), match: match ?? undefined };
    if (fingerprint !== result.fingerprint) word.reported_as = result.fingerprint;
    if (gainedLocation) word.gained_location = true;
    return word;
  });

  for (const [fingerprint, copies] of groupsOf(named, (word) => word.fingerprint)) {
    const words = wordsOn(copies);
    list.reported.push(mergeCopies(words));
    for (const word of words) {
      const { source, status } = word;
      const json = JSON.stringify(word);
      const digest = hash("sha256", json, "base64").slice(0, 16);
      if (digests.get(`${fingerprint}\0${source}`) !== digest) {
        const isFirstWord = word === words[0] && newNames.has(fingerprint);
        (isFirstWord ? list.found : list.changed).push(`{"digest":"${digest}",${json.slice(1)}`);
      } else if (!complete.has(source)) {
        // Only a complete scan speaks for all of a source's sightings, so this one must put its time on each.
        list.restated.push({ fingerprint, source, status: status ?? "open" });
      }
    }
  }

  for (const { fingerprint, source, present, status: before } of mayClose ? matching.gone : []) {
    const status = present && matching.suppressed.has(fingerprint) ? "suppressed" : null;
    if (status !== before || !complete.has(source)) list.restated.push({ fingerprint, source, status });
  }
  return list;
}
