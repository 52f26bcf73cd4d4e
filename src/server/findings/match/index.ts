// Says which stored finding each result of a scan is. It reads no database, so the same input gives the same answer.
import { type Evidence, readEvidence } from "../../../contract/evidence.js";
import { fingerprintOf } from "../../../lib/fingerprint.js";
import { matchPlainFindings, matchPlainResults, matchUnchanged } from "./by-fingerprint.js";
import { matchCode } from "./code.js";
import { coverageOf } from "./coverage.js";
import { leftOut } from "./left-out.js";
import { differInRoot } from "./new-roots.js";
import { matchPackages } from "./packages.js";
import { byCloseness, type Current, type Earlier, type Identity, isFree, keyOf, newIdentity } from "./pairs.js";
import { matchRepeat } from "./repeat.js";
import { hasGainedLocation } from "./similar.js";
import type { Described, Matching, Pairing, Scan, Stored } from "./types.js";
import { matchWeb } from "./web.js";

export type { Described, Matching, Pairing, Scan, Stored } from "./types.js";

type OfKind<One, Kind> = One & { evidence: Extract<Evidence, { kind: Kind }> };

function ofKind<One extends Earlier | Current, Kind extends Evidence["kind"]>(
  side: readonly One[],
  kind: Kind,
): OfKind<One, Kind>[] {
  return side.filter((one): one is OfKind<One, Kind> => one.evidence?.kind === kind);
}

function pairAll(olds: readonly Earlier[], news: readonly Current[], isCovered: (row: Stored) => boolean): void {
  const [plain, described] = [news.filter((one) => !one.evidence), news.filter((one) => one.evidence)];
  matchPlainResults(olds, plain);
  const hasEvidence = new Set(olds.filter((one) => one.evidence).map(({ identity }) => identity));
  matchUnchanged(
    olds.filter((one) => one.evidence?.kind !== "code"),
    described.filter((one) => one.evidence?.kind !== "code"),
  );
  matchPlainFindings(
    olds.filter((one) => !hasEvidence.has(one.identity)),
    described.filter(isFree),
  );
  matchCode(ofKind(olds, "code"), ofKind(news, "code"), isCovered);
  matchPackages(ofKind(olds, "package"), ofKind(news, "package"));
  const web = ofKind(news, "web");
  if (web.some(isFree)) matchWeb(olds, web);
}

/** A new finding is named by its fingerprint, unless an older one owns that, as a look-alike that stood there may. */
function namer(taken: Set<string>): (current: Current) => string {
  const tries = new Map<string, number>();
  return (current) => {
    const identity = (current.identity ??= newIdentity());
    if (identity.name !== undefined) return identity.name;
    const { fingerprint } = current.item;
    let [name, count] = [fingerprint, tries.get(fingerprint) ?? 0];
    while (taken.has(name)) name = fingerprintOf([fingerprint, ++count]);
    if (count > 0) tries.set(fingerprint, count);
    taken.add(name);
    return (identity.name = name);
  };
}

/** `stored` holds the target's findings of one kind: all that are reported, and the closed ones that a result may be. */
export function matchFindings<Row extends Stored>(
  stored: readonly Row[],
  reported: readonly Described[],
  scan: Scan,
): Matching<Row> {
  const verdictOn = coverageOf(scan, stored, reported);
  const repeat =
    scan.suppressed?.length || scan.suppressed_results?.length ? undefined : matchRepeat(stored, reported, verdictOn);
  if (repeat) return repeat;

  const identities = new Map<string, Identity>();
  const olds = stored.map((item) => {
    const identity = identities.get(item.fingerprint) ?? { name: item.fingerprint, taken: false };
    identities.set(item.fingerprint, identity);
    return { item, identity, evidence: readEvidence(item.match) };
  });
  olds.sort(byCloseness);

  const distinct = new Map<string, Current>();
  const toCurrent = (item: Described): Current => {
    const key = keyOf(item.fingerprint, item.scanner, item.match);
    const current = distinct.get(key) ?? { item, evidence: readEvidence(item.match) };
    distinct.set(key, current);
    return current;
  };
  const results = reported.map(toCurrent);
  const news = [...distinct.values()];
  // Suppressed results are matched too, since they keep their places among the look-alikes.
  const hidden = scan.suppressed_results?.map(toCurrent) ?? [];
  pairAll(olds, [...distinct.values()], (row) => verdictOn(row) === "covered");
  const described = new Set(hidden.map(({ item }) => item.fingerprint));
  const bare = (scan.suppressed ?? [])
    .filter((name) => !described.has(name))
    .map((fingerprint): Current => ({ item: { fingerprint }, evidence: undefined }));
  matchPlainResults(olds, bare);

  const nameOf = namer(new Set(identities.keys()));
  // A handler that makes its own fingerprints must find its findings under them.
  for (const current of news) if (!current.evidence) nameOf(current);
  const pairings = results.map((current): Pairing => {
    const { item, evidence, earlier } = current;
    const fingerprint = nameOf(current);
    const before = earlier?.evidence;
    const hasNewRoot = differInRoot(earlier?.item.file_path ?? "", item.file_path ?? "");
    return {
      fingerprint,
      isNew: !identities.has(fingerprint),
      match: (evidence ? item.match : earlier?.item.match) ?? null,
      gainedLocation:
        evidence?.kind === "code" && before?.kind === "code" && hasGainedLocation(before, evidence, hasNewRoot),
    };
  });
  const shown = new Set(news.map(({ identity }) => identity));
  const suppressed = new Set(
    [...hidden, ...bare].flatMap(({ identity }) => (shown.has(identity) ? [] : (identity?.name ?? []))),
  );
  const { gone, kept, warnings } = leftOut(olds, { scan, news, hidden, suppressed }, verdictOn);
  const unread = news.filter(({ item, evidence }) => item.match && !evidence).length;
  if (unread > 0)
    warnings.push(
      `the "match" of ${unread} of the results is malformed or from a newer version, so their fingerprints were used`,
    );
  return { pairings, gone, kept, suppressed, warnings };
}
