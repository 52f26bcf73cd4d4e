// A package's vulnerability is its ids, the package, and the lock file if there is one.
import type { PackageEvidence } from "../../../contract/evidence.js";
import { fullName, plainVersion } from "../../../lib/component-key.js";
import { flawNamer, isSamePackage, shortName } from "./names.js";
import { findNewRoots } from "./new-roots.js";
import {
  type Current,
  type Earlier,
  groupBy,
  type Identity,
  isFree,
  keyOf,
  newIdentity,
  only,
  sharedGroups,
} from "./pairs.js";
import { findFolderMove } from "./paths.js";

type Old = Earlier<PackageEvidence>;
type New = Current<PackageEvidence>;

/** What one source says of one flaw in one installed package. */
interface Word {
  evidence: PackageEvidence;
  scanner: string;
  version: string;
  lockFile: string;
  identity: Identity | undefined;
  /** Undefined for a result of this scan. */
  earlier?: Old;
}

/** Each scanner is compared with those before it, so a result with very many would take quadratic time. */
const maxScanners = 16;

const exactly = ({ evidence, version, lockFile }: Word): string =>
  keyOf(evidence.type, evidence.name, version, lockFile);
const major = ({ version }: Word): string | undefined => version.split(".", 1)[0];

/** A format may not name the lock file, and another scanner may count its path from another folder. */
function mayShareLockFile(a: Word, b: Word): boolean {
  if (a.lockFile === b.lockFile || a.lockFile === "" || b.lockFile === "") return true;
  const endsWith = (path: string, end: string): boolean => `/${path}`.endsWith(end.startsWith("/") ? end : `/${end}`);
  return a.scanner !== b.scanner && (endsWith(a.lockFile, b.lockFile) || endsWith(b.lockFile, a.lockFile));
}

/** Gives one scanner's words on one flaw the identities of `known`, each at most once. */
function identify(known: readonly Word[], words: readonly Word[]): void {
  const used = new Set(words.map(({ identity }) => identity));
  // A finding that this scan already reports is what the scan says of it, whatever was stored.
  const usable = known.filter(({ earlier, identity }) => !earlier || !identity?.taken);
  const pass = (candidates: readonly Word[], key: (word: Word) => string, takeFirst = false): void => {
    const left = candidates.filter(({ identity }) => !used.has(identity));
    const right = words.filter(({ identity }) => !identity);
    for (const [olds, news] of sharedGroups(left, right, key)) {
      const [word, identity] = [only(news), olds[0]?.identity];
      if (!word || !identity || used.has(identity)) continue;
      if (!takeFirst && olds.some((old) => old.identity !== identity)) continue;
      const own = olds.filter((old) => old.identity === identity);
      // A source that names no lock file must not join the findings of two.
      const rows = byIdentity.get(identity) ?? [];
      if (!own.some((old) => isSamePackage(old.evidence, word.evidence))) continue;
      if (!takeFirst && !rows.every((row) => mayShareLockFile(row, word))) continue;
      Object.assign(word, { identity, earlier: own[0]?.earlier });
      used.add(identity);
    }
  };
  const byIdentity = groupBy(usable, ({ identity }) => identity);
  const isThere = ({ earlier }: Word): boolean => earlier?.item.present ?? true;
  // Another scope's version is installed at the same time, so only this scope's can have been upgraded.
  const isOwn = ({ earlier }: Word): boolean => earlier?.item.sameScope ?? false;
  const there = usable.filter(isThere);
  const thereNow = new Set(there.map(({ identity }) => identity));
  const gone = usable.filter((word) => !isThere(word));
  const tiers = [
    { same: there, upgraded: there.filter(isOwn) },
    { same: gone, upgraded: gone.filter((word) => isOwn(word) && !thereNow.has(word.identity)) },
  ];
  for (const { same, upgraded } of tiers) {
    pass(same, exactly, true);
    pass(same, (word) => keyOf(word.version, word.lockFile));
    pass(same, (word) => word.version);
    pass(upgraded, (word) => keyOf(fullName(word.evidence.name), word.lockFile, major(word)));
    pass(upgraded, (word) => keyOf(fullName(word.evidence.name), word.lockFile));
    pass(upgraded, (word) => word.lockFile);
    pass(upgraded, () => "");
  }
}

function toWord({ item, evidence, identity }: Old | New): Word {
  return {
    evidence,
    identity,
    scanner: item.scanner ?? "",
    version: plainVersion(evidence.version),
    lockFile: evidence.lockFile,
  };
}

function matchFlaw(stored: readonly Word[], news: readonly New[]): void {
  const known = [...stored, ...news.filter((current) => !isFree(current)).map(toWord)];
  // One scanner's two formats may differ in whether they give a package's type, and are then compared like two scanners.
  const batches = [...groupBy(news, ({ item, evidence }) => keyOf(item.scanner, evidence.type && "typed")).values()];
  for (const batch of [...batches.slice(0, maxScanners), batches.slice(maxScanners).flat()]) {
    if (!batch.some(isFree)) continue;
    // One scanner may list an installed package several times, as for each architecture or each binary.
    const copies = [...groupBy(batch, (current) => exactly(toWord(current))).values()].map((group) => ({
      word: toWord(group.find((current) => !isFree(current)) ?? group[0]),
      group,
    }));
    const words = copies.map(({ word }) => word);
    identify(known, words);
    for (const { word, group } of copies) {
      const identity = word.identity ?? newIdentity();
      identity.taken = true;
      for (const current of group.filter(isFree)) Object.assign(current, { identity, earlier: word.earlier });
      known.push({ ...word, identity, earlier: undefined });
    }
  }
}

/** For each scanner, where its lock files are now, if the checkout folder or the root of their paths has changed. */
function lockFileMoves(olds: readonly Old[], news: readonly New[]): Map<unknown, Map<string, string>> {
  const pathOf = ({ evidence }: Old | New): string => evidence.lockFile;
  const pathsOf = (side: readonly (Old | New)[]): string[] => [...new Set(side.map(pathOf))].filter(Boolean);
  const byScanner = new Map<unknown, Map<string, string>>();
  for (const [left, right] of sharedGroups(olds, news, ({ item }) => item.scanner ?? "")) {
    const own = left.filter(({ item }) => item.sameScope && item.present);
    const moves = findFolderMove(pathsOf(own), pathsOf(right));
    for (const [path, { paths }] of findNewRoots<Old | New>(left, right, pathOf))
      if (!moves.has(path)) moves.set(path, paths[0] ?? path);
    byScanner.set(left[0]?.item.scanner, moves);
  }
  return byScanner;
}

export function matchPackages(olds: readonly Old[], news: readonly New[]): void {
  if (!news.some(isFree)) return;
  const moves = lockFileMoves(olds, news);
  const storedWord = (earlier: Old): Word => {
    const word = toWord(earlier);
    return { ...word, earlier, lockFile: moves.get(word.scanner)?.get(word.lockFile) ?? word.lockFile };
  };
  const packageKey = ({ evidence }: Old | New): string => shortName(evidence.name);
  const storedPackages = groupBy(olds, packageKey);
  for (const [name, results] of groupBy(news, packageKey)) {
    const rows = storedPackages.get(name) ?? [];
    const nameFlaw = flawNamer([...results, ...rows].map(({ evidence }) => evidence.ids));
    const flawOf = ({ evidence }: Old | New): string => nameFlaw(evidence.ids);
    const storedFlaws = groupBy(rows, flawOf);
    for (const [flaw, group] of groupBy(results, flawOf)) {
      const [stored, alone] = [storedFlaws.get(flaw), only(group)];
      if (stored || !alone) matchFlaw(stored?.map(storedWord) ?? [], group);
    }
  }
}
