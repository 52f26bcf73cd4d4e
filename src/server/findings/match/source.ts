// What the hashes of the scanned files show of a finding that a scan left out.
import type { Basis, FlaggedCode } from "../../../contract/evidence.js";
import { type FileHash, maxOutlinedLines } from "../../../contract/source-hashes.js";
import { type Copy, linesIn, Outline, unpackOutline } from "../../../lib/outline.js";
import { groupBy, keyOf, uniquePairs } from "./pairs.js";
import { baseName } from "../../../lib/paths.js";
import type { Scan } from "./types.js";

/** What has become of a file since a finding was last reported. */
export type FileState = "same" | "left out" | "gone" | "changed";

interface Listed extends FileHash {
  lines?: string | null;
}

function isWithin(path: string, places: ReadonlySet<string>): boolean {
  for (let end = path.length; end > 0; end = path.lastIndexOf("/", end - 1)) {
    if (places.has(path.slice(0, end))) return true;
  }
  return places.has(".");
}

const maxSteps = 50_000_000;
/** Of one path in several folders, or of one text under several paths. */
const maxCopies = 16;

/** A file that is moved keeps its name, and often that of its folder, which tells the many of one name apart. */
const endsOf = [(path: string): string => path.split("/").slice(-2).join("/"), baseName];

export class Source {
  readonly #files: Map<string, Listed[]>;
  #byText: Map<string, Listed[]> | undefined;
  #byEnd: Map<string, string[]>[] | undefined;
  readonly #budget = { steps: maxSteps };
  #linesLeft = maxOutlinedLines;
  readonly #leftOut: Set<string>;
  readonly #gone: Set<string>;
  readonly #subfolders: string[];
  readonly #outlines = new Map<string, Outline>();

  /** The reports of one job may come from several folders. What shows the least change counts. */
  constructor(folders: NonNullable<Scan["source_hashes"]>) {
    this.#files = groupBy(
      folders.flatMap(({ files }) => files),
      ({ path }) => path,
    );
    for (const listed of this.#files.values()) listed.splice(maxCopies);
    this.#leftOut = new Set(folders.flatMap(({ left_out }) => left_out));
    this.#gone = new Set(folders.flatMap(({ gone }) => gone));
    this.#subfolders = folders.map(({ subfolder }) => subfolder ?? "");
  }

  /** Whether a finding's file is in another part of the repository than this source. */
  isElsewhere({ files: [own], subfolder = "" }: Basis): boolean {
    return own !== undefined && !this.#subfolders.some((start) => `${subfolder}${own.path}`.startsWith(start));
  }

  stateOf({ path, hash }: FileHash): FileState {
    const listed = this.#files.get(path);
    if (!listed) return this.#gone.has(path) || !isWithin(path, this.#leftOut) ? "gone" : "left out";
    if (listed.some((file) => file.hash === "")) return "left out";
    return listed.some((file) => file.hash === hash) ? "same" : "changed";
  }

  /** The paths at which a file with this name and text is now. */
  pathsOf(file: FileHash): string[] {
    const textOf = ({ path, hash }: FileHash): string => keyOf(baseName(path), hash);
    this.#byText ??= groupBy([...this.#files.values()].flat(), textOf);
    return (this.#byText.get(textOf(file)) ?? []).slice(0, maxCopies).map(({ path }) => path);
  }

  /** Another file of this name that has this code between the same neighbours. */
  movedTo(path: string, code: FlaggedCode): string | undefined {
    const byEnd = (this.#byEnd ??= endsOf.map((endOf) => groupBy([...this.#files.keys()], endOf)));
    const others = endsOf.flatMap((endOf, index) => byEnd[index]?.get(endOf(path))?.slice(0, maxCopies) ?? []);
    const isInPlace = ({ before, after }: Copy): boolean => before === code.before && after === code.after;
    return others.find((other) => this.outlineOf(other)?.copiesOf(code)?.some(isInPlace));
  }

  outlineOf(path: string): Outline | undefined {
    const lines = this.#files.get(path)?.[0]?.lines;
    if (lines != null && !this.#outlines.has(path) && linesIn(lines) <= this.#linesLeft) {
      this.#linesLeft -= linesIn(lines);
      this.#outlines.set(path, new Outline(unpackOutline(lines), this.#budget));
    }
    return this.#outlines.get(path);
  }
}

/** `silenced` code is there with a comment that silences scanners, which it did not have when it was reported. */
export type CodeState = "there" | "silenced" | "gone";

/** The copies whose marks are not among those that copies of the code had before. */
function newlyMarked(copies: readonly Copy[], before: readonly number[]): Copy[] {
  const count = (marks: readonly number[], mark: number): number => marks.filter((one) => one === mark).length;
  const marks = copies.map(({ mark }) => mark);
  const added = new Set([...new Set(before)].filter((mark) => count(marks, mark) > count(before, mark)));
  return copies.filter(({ mark }) => mark !== 0 && (!before.includes(mark) || added.has(mark)));
}

/**
 * Where the code of some lost findings is now. They have one rule, one file and the same code, so a copy of it may be
 * any one's. `reported` are the results of that kind which the scan still has. Undefined if the file cannot be
 * searched any more.
 */
export function findCode(
  outline: Outline,
  lost: readonly FlaggedCode[],
  reported: readonly FlaggedCode[],
): Map<FlaggedCode, CodeState> | undefined {
  const [first] = lost;
  const all = first && outline.copiesOf(first);
  if (!all) return undefined;
  const inView = new Set(reported.map(({ line }) => line));
  const free = new Set(all.filter(({ line }) => !inView.has(line)));
  // Two results on one line share their copy.
  const placeOf = ({ line, before, after }: FlaggedCode): string => keyOf(line, before, after);
  const places = groupBy(lost, placeOf);
  const own = new Map<string, Copy>();
  type Placed = Pick<Copy, "before" | "after">;
  const contexts = [
    (at: Placed) => keyOf(at.before, at.after),
    (at: Placed) => keyOf(at.before),
    (at: Placed) => keyOf(at.after),
  ];
  for (const context of contexts) {
    const unplaced = [...places].flatMap(([place, [code]]) => (code && !own.has(place) ? code : []));
    for (const [code, copy] of uniquePairs(unplaced, [...free], context)) {
      own.set(placeOf(code), copy);
      free.delete(copy);
    }
  }
  const byMarks = new Map<string, { marked: Set<Copy>; hasFree: boolean }>();
  return new Map(
    lost.map((code): [FlaggedCode, CodeState] => {
      const key = code.marks.join();
      if (!byMarks.has(key)) {
        const marked = newlyMarked(all, code.marks);
        byMarks.set(key, { marked: new Set(marked), hasFree: marked.some((copy) => free.has(copy)) });
      }
      const [copy, fresh] = [own.get(placeOf(code)), byMarks.get(key)];
      if (copy ? fresh?.marked.has(copy) : fresh?.hasFree) return [code, "silenced"];
      return [code, copy || free.size > 0 ? "there" : "gone"];
    }),
  );
}
