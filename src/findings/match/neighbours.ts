// Pairs look-alikes by where they stand among the other results of their file, of any rule.
import type { CodeEvidence } from "../../contract/evidence.js";
import type { New, Old, Sides } from "./in-file.js";
import { type Either, groupBy, isFree, keyOf, only, pair, sharedGroups, zip } from "./pairs.js";

type One = Either<CodeEvidence>;

function runsOf<Item extends One>(items: readonly Item[]): Item[][] {
  return items.slice(2).map((_, index) => items.slice(index, index + 3));
}

/** Three results in a row that have kept their distances. */
export function pairRuns({ olds, news, labelOf, fits }: Sides): void {
  if (!olds.some(isFree) || !news.some(isFree)) return;
  const shapeOf = (run: readonly One[]): string =>
    keyOf(...run.flatMap((one) => [labelOf(one), one.evidence.line - (run[0]?.evidence.line ?? 0)]));
  const proposals: [Old, New][] = [];
  for (const [left, right] of sharedGroups(runsOf(olds), runsOf(news), shapeOf)) {
    const pairs = [...zip(only(left) ?? [], only(right) ?? [])];
    // A run that contradicts a stronger pass has its shape by chance.
    if (pairs.every(([a, b]) => b.earlier === a || fits(a, b))) proposals.push(...pairs.filter(([a]) => isFree(a)));
  }
  pairUndisputed(proposals);
}

function pairUndisputed(proposals: readonly [Old, New][]): void {
  const disputed = new Set<One>();
  const partners = new Map<One, One>();
  for (const [a, b] of proposals) {
    if ((partners.get(a) ?? b) !== b) disputed.add(a);
    if ((partners.get(b) ?? a) !== a) disputed.add(b);
    partners.set(a, b).set(b, a);
  }
  for (const [a, b] of proposals) if (!disputed.has(a) && !disputed.has(b)) pair(a, b);
}

/** For each item, how far the last paired one before it has moved. */
function shiftsBefore(olds: readonly Old[], moved: ReadonlyMap<unknown, number>): (number | undefined)[] {
  let shift: number | undefined;
  return olds.map((earlier) => (shift = moved.get(earlier) ?? shift));
}

/** A result that has moved exactly as far as the nearest paired one above or below it. */
export function followNeighbours({ olds, news, fits }: Sides): void {
  const moved = new Map<unknown, number>();
  for (const { earlier, evidence } of news) {
    if (earlier?.evidence?.kind === "code") moved.set(earlier, evidence.line - earlier.evidence.line);
  }
  const [above, below] = [shiftsBefore(olds, moved), shiftsBefore(olds.toReversed(), moved).reverse()];
  const lineOf = ({ item, evidence }: One, shift = 0): string => keyOf(item.rule_id, evidence.line + shift);
  const placeOf = (one: One, shift = 0): string => keyOf(lineOf(one, shift), one.evidence.column);
  const free = news.filter(isFree);
  const [byLine, byPlace] = [groupBy(free, lineOf), groupBy(free, placeOf)];
  const proposals: [Old, New][] = [];
  for (const [index, earlier] of olds.entries()) {
    if (!isFree(earlier)) continue;
    for (const shift of new Set([above[index], below[index]])) {
      if (shift === undefined) continue;
      const current = only(byLine.get(lineOf(earlier, shift))) ?? only(byPlace.get(placeOf(earlier, shift)));
      if (current && fits(earlier, current)) proposals.push([earlier, current]);
    }
  }
  pairUndisputed(proposals);
}
