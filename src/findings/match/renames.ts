import type { CodeEvidence } from "../../contract/evidence.js";
import type { New, Old } from "./in-file.js";
import { type Either, groupBy, keyOf, only, sharedGroups } from "./pairs.js";
import { baseName } from "./paths.js";

type File = readonly Either<CodeEvidence>[];

function pathOf(file: File): string {
  return file[0]?.item.file_path ?? "";
}

/** What a result takes along to another file. Where the source was at hand, one equal line does not show a rename. */
function marksOf({ item, evidence }: Either<CodeEvidence>, hasSource: boolean): string[] {
  const { around, above, below, tool, snippet } = evidence;
  const hashes = hasSource ? [around, above, below, tool] : [tool, snippet];
  return hashes.filter((hash) => hash !== "").map((hash) => keyOf(item.rule_id, hash));
}

/** Pairs files that have lost all their results with files that had none, if most of their results look the same. */
export function findRenames(vanished: readonly Old[][], appeared: readonly New[][]): Map<Old[], New[]> {
  const renames = new Map<Old[], New[]>();
  const hasSource = [vanished, appeared].every((files) =>
    files.some((file) => file.some(({ evidence }) => evidence.text)),
  );
  const taken = new Set<File>();
  // Files with the same content, as after a folder was renamed, can still differ in their names.
  for (const prefixOf of [(file: File) => baseName(pathOf(file)), () => ""]) {
    const marked = <Files extends File>(files: readonly Files[]): { file: Files; mark: string; one: unknown }[] =>
      files
        .filter((file) => !taken.has(file))
        .flatMap((file) =>
          file.flatMap((one) =>
            marksOf(one, hasSource).map((mark) => ({ file, one, mark: keyOf(prefixOf(file), mark) })),
          ),
        );
    const votes: { from: Old[]; to: New[]; one: unknown }[] = [];
    for (const [left, right] of sharedGroups(marked(vanished), marked(appeared), ({ mark }) => mark)) {
      const [from, to] = [
        only([...new Set(left.map(({ file }) => file))]),
        only([...new Set(right.map(({ file }) => file))]),
      ];
      if (from && to) for (const { one } of left.slice(0, right.length)) votes.push({ from, to, one });
    }
    const found: { from: Old[]; to: New[] }[] = [];
    for (const [from, own] of groupBy(votes, (vote) => vote.from)) {
      for (const [to, agreeing] of groupBy(own, (vote) => vote.to)) {
        const shared = new Set(agreeing.map(({ one }) => one)).size;
        if (shared * 2 > Math.min(from.length, to.length) && shared * 2 >= from.length) found.push({ from, to });
      }
    }
    const [bySource, byTarget] = [groupBy(found, ({ from }) => from), groupBy(found, ({ to }) => to)];
    for (const { from, to } of found) {
      if (!only(bySource.get(from)) || !only(byTarget.get(to))) continue;
      renames.set(from, to);
      taken.add(from).add(to);
    }
  }
  return renames;
}
