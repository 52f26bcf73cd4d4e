// A result in code is its scanner, rule and file, and its place among the look-alikes there.
import { placeChars } from "../../../contract/evidence.js";
import { matchInFile } from "./in-file.js";
import { scannerFamily } from "../../../lib/fingerprint.js";
import { ruleOf } from "./names.js";
import type { New, Old, One } from "./neighbours.js";
import { findNewRoots } from "./new-roots.js";
import { groupBy, isFree, keyOf, oneRowEach, pair, sharedGroups, uniquePairs } from "./pairs.js";
import { findFolderMove } from "./paths.js";
import { findRenames } from "./renames.js";
import { isSameCode, split } from "./similar.js";
import type { Stored } from "./types.js";

const pathOf = ({ item }: One): string => item.file_path ?? "";
const ruleInFile = (one: One): string => keyOf(ruleOf(one.item), pathOf(one));

/** Matches file by file, in the same place, in another checkout folder, or under a path that has another root. */
function matchFiles(olds: readonly Old[], files: ReadonlyMap<string, New[]>, doubt: (file: New[]) => boolean): void {
  const rows = oneRowEach(olds.filter(isFree));
  if (rows.length === 0) return;
  const oldFiles = groupBy(rows, pathOf);
  const moves = findFolderMove([...oldFiles.keys()], [...files.keys()]);
  for (const [path, findings] of oldFiles) {
    const file = files.get(moves.get(path) ?? path);
    if (file) matchInFile(findings, file.filter(isFree), moves.has(path) || doubt(file));
  }
  for (const [path, { paths, isSure }] of findNewRoots<One>(rows, [...files.values()].flat(), pathOf)) {
    const results = paths.flatMap((one) => files.get(one) ?? []);
    matchInFile(oldFiles.get(path)?.filter(isFree) ?? [], results.filter(isFree), !isSure || doubt(results));
  }
}

function onlyIn<File>(files: ReadonlyMap<string, File>, others: ReadonlyMap<string, unknown>): File[] {
  return [...files].filter(([path]) => !others.has(path)).map(([, file]) => file);
}

function matchRenamed(
  olds: readonly Old[],
  files: ReadonlyMap<string, New[]>,
  isCovered: (row: Stored) => boolean,
): void {
  const oldFiles = groupBy(olds, pathOf);
  const vanished = onlyIn(oldFiles, files).filter((file) => file.every((one) => isFree(one) && isCovered(one.item)));
  const appeared = onlyIn(files, oldFiles).filter((file) => file.every(isFree));
  if (vanished.length === 0 || appeared.length === 0) return;
  for (const { from, to } of findRenames(vanished, appeared)) matchInFile(from, to, true);
}

/** Some scanners list the locations of one result in any order, so its first can be in another file each time. */
function matchReordered(olds: readonly Old[], news: readonly New[]): void {
  const pairs = uniquePairs(olds.filter(isFree), news.filter(isFree), ({ item, evidence: { places } }) => {
    return places ? keyOf(ruleOf(item), ...split(places, placeChars).sort()) : undefined;
  });
  for (const [earlier, current] of pairs) {
    const firstOf = ({ evidence }: One): string => evidence.places.slice(0, placeChars);
    if (firstOf(earlier) !== firstOf(current) || isSameCode(earlier.evidence, current.evidence)) pair(earlier, current);
  }
}

function matchScanner(olds: readonly Old[], news: readonly New[], isCovered: (row: Stored) => boolean): void {
  const files = groupBy(news, pathOf);
  // The lines of this scope's last scan belong together, and are the ones that the results are most likely to follow.
  const own = oneRowEach(olds.filter(({ item }) => item.sameScope && item.present));
  matchFiles(own, files, () => false);
  matchReordered(own, news);
  if (!news.some(isFree)) return;
  matchRenamed(own, files, isCovered);

  const tried = new Set(own.map(({ identity }) => identity));
  const ownPaths = new Set(own.map(pathOf));
  const elsewhere = olds.filter(({ item, identity }) => item.present && !tried.has(identity));
  matchFiles(elsewhere, files, (file) => file.some((one) => ownPaths.has(pathOf(one))));

  // A result that may be one of the findings just left over is no fixed finding that has come back, unless its code says so.
  const unsure = new Set(own.filter(isFree).map(ruleInFile));
  const fixed = olds.filter((one) => {
    const { item, evidence, identity } = one;
    return (
      !item.present &&
      !tried.has(identity) &&
      (evidence.text || evidence.snippet || evidence.tool || !unsure.has(ruleInFile(one)))
    );
  });
  matchFiles(fixed, files, () => true);
}

export function matchCode(olds: readonly Old[], news: readonly New[], isCovered: (row: Stored) => boolean): void {
  const families = new Map<string, string>();
  const familyOf = ({ item }: One): string => {
    const scanner = item.scanner ?? "";
    const family = families.get(scanner) ?? scannerFamily(scanner).toLowerCase();
    families.set(scanner, family);
    return family;
  };
  for (const [left, right] of sharedGroups(olds, news, familyOf)) matchScanner(left, right, isCovered);
}
