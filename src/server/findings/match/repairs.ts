// A scanner that was silenced leaves a finding out just as a repair does. So where the scanned files or a list of
// packages are at hand, a finding that a scan covered and left out closes only if they show a change. Every format
// passes through here, and what cannot be seen closes on the scan's word.
import type { Basis } from "../../../contract/evidence.js";
import type { FileHash } from "../../../contract/source-hashes.js";
import { scannerFamily } from "../../../lib/fingerprint.js";
import { ruleOf } from "./names.js";
import { listedTest } from "./package-list.js";
import { type Current, type Earlier, groupBy, keyOf } from "./pairs.js";
import { type CodeState, type FileState, findCode, Source } from "./source.js";
import type { Kept, Scan, Stored } from "./types.js";

/** Why a finding stays, in words that follow "did not close 3 findings". */
export type Doubt = Omit<Kept<Stored>, "row"> & { reason?: string };

const held = (reason: string): Doubt => ({ as: "unconfirmed", held: true, reason });
const doubts = {
  silenced: { as: "suppressed", held: true },
  unchanged: held("in files that have not changed"),
  leftOut: held("in files that were not hashed, and so count as unchanged"),
  stillThere: held("whose flagged code has not changed"),
  noSource: held("whose flagged code cannot be checked without the source"),
  ruleIsOff: held("whose flagged code has not changed, of rules that seem to be switched off"),
  unparsed: held("whose flagged code is still in files that lost all their results, and may no longer parse"),
  unrendered: {
    as: "unconfirmed",
    held: false,
    reason: "in charts that lost all their results, and may no longer render",
  },
  elsewhere: {
    as: "unconfirmed",
    held: false,
    reason: "in files outside the folder that it scanned; give each folder a scope of its own",
  },
  syntaxError: { as: "unconfirmed", held: false, reason: "in files for which it reports a syntax error" },
  partialList: { as: "unconfirmed", held: false, reason: "in packages that may be in what the checkout lacks" },
  listed: {
    as: "unconfirmed",
    held: false,
    reason: "in packages that it still lists, in a report that is not declared a vulnerability scan",
  },
} as const satisfies Record<string, Doubt>;

/** A file that loses all its results while this many rules still have their lines in it has not been repaired. */
const rulesOfUnparsedFile = 3;

/** A lost finding whose file was at hand when it was last reported. */
interface Case {
  one: Earlier;
  basis: Basis;
  /** Where its file is now. */
  path: string;
  file: FileState;
  /** `unknown` if its file has changed and the result flagged no lines in it. */
  code: CodeState | "unknown";
}

const basisOf = ({ evidence }: Earlier | Current): Basis | undefined =>
  evidence?.kind === "web" ? undefined : evidence?.basis;
const ruleKeyOf = ({ item }: Earlier | Current): string => keyOf(scannerFamily(item.scanner ?? ""), ruleOf(item));
const fileOf = (one: Earlier | Current, path = basisOf(one)?.files[0]?.path): string =>
  keyOf(scannerFamily(one.item.scanner ?? ""), path);
const lookAlikesOf = (one: Earlier | Current, path?: string): string =>
  keyOf(fileOf(one, path), ruleOf(one.item), basisOf(one)?.code?.hash);

function casesOf(lost: readonly Earlier[], news: readonly Current[], source: Source): Case[] {
  let flagging: Set<string> | undefined;
  /** Whether its file is now elsewhere, unchanged, and the scan has no result of its rule there. */
  const hasMoved = (one: Earlier, own: FileHash): boolean =>
    source.pathsOf(own).some((path) => {
      flagging ??= new Set(news.map((other) => keyOf(ruleKeyOf(other), basisOf(other)?.files[0]?.path)));
      return !flagging.has(keyOf(ruleKeyOf(one), path));
    });
  const cases = lost.flatMap((one): Case | [] => {
    const basis = basisOf(one);
    const own = basis?.files[0];
    if (!basis || !own) return [];
    let file = source.stateOf(own);
    // Without its outline, nothing shows what a change did to the flagged code.
    if (file === "changed" && !source.outlineOf(own.path)) file = "left out";
    else if (file === "gone" && hasMoved(one, own)) file = "same";
    const moved = file === "gone" && basis.code ? source.movedTo(own.path, basis.code) : undefined;
    if (moved !== undefined) file = "changed";
    return {
      one,
      basis,
      path: moved ?? own.path,
      file,
      code: file === "same" || file === "left out" ? "there" : "gone",
    };
  });
  const searched = cases.filter(({ file, basis }) => file === "changed" && basis.code);
  const reported = groupBy(searched.length > 0 ? news : [], (one) => lookAlikesOf(one));
  for (const [key, group] of groupBy(searched, ({ one, path }) => lookAlikesOf(one, path))) {
    const outline = source.outlineOf(group[0].path);
    if (!outline) continue;
    const others = (reported.get(key) ?? []).flatMap((one) => basisOf(one)?.code ?? []);
    const states = findCode(
      outline,
      group.flatMap(({ basis }) => basis.code ?? []),
      others,
    );
    for (const each of group) {
      const { code } = each.basis;
      if (!states || !code) [each.file, each.code] = ["left out", "there"];
      else if (code.wholeFile && (code.length !== outline.length || states.get(code) === "gone")) each.code = "unknown";
      else each.code = states.get(code) ?? "gone";
    }
  }
  return cases;
}

/** What a finding's own files say of it. */
function ownDoubt({ one, basis, file, code }: Case, source: Source): Doubt | undefined {
  if (code === "gone" || code === "unknown") return undefined;
  if (code === "silenced") return doubts.silenced;
  if (one.item.held) return file === "left out" ? doubts.leftOut : doubts.stillThere;
  if (file === "changed") return undefined;
  const hasChanged = (other: FileHash): boolean => {
    const state = source.stateOf(other);
    // A module is not listed once the limit is reached, and cannot have gone while the finding's file is in it.
    return other.hash !== "" && (state === "changed" || (state === "gone" && !other.path.endsWith("*")));
  };
  if (basis.files.slice(1).some(hasChanged)) return undefined;
  return file === "same" ? doubts.unchanged : doubts.leftOut;
}

function hasManyRules(cases: readonly Case[]): boolean {
  return new Set(cases.map(({ one }) => ruleOf(one.item))).size >= rulesOfUnparsedFile;
}

/** The lost findings of changed files that look as if they no longer parse. */
function inUnparsedFiles(cases: readonly Case[], news: readonly Current[], source: Source): Case[] {
  const changed = cases.filter(({ file, code }) => file === "changed" && code !== "silenced");
  const withResults = new Set(changed.length > 0 ? news.map((one) => fileOf(one)) : []);
  // What broke the file may stand between the flagged lines.
  const hasLines = ({ basis: { code }, path }: Case): boolean =>
    Boolean(code?.lines.length && code.lines.every((hash) => source.outlineOf(path)?.hasLine(hash)));
  return [...groupBy(changed, ({ one, path }) => fileOf(one, path))].flatMap(([file, group]) => {
    if (withResults.has(file)) return [];
    const there = group.filter((each) => each.code === "there" || hasLines(each));
    const doubted = there.length > 0 ? [...there, ...group.filter(({ code }) => code === "unknown")] : [];
    return hasManyRules(doubted) ? doubted : [];
  });
}

/** One broken file keeps all of a Helm chart from rendering, so its unchanged templates lose their results too. */
function inUnrenderedCharts(cases: readonly Case[], news: readonly Current[]): Case[] {
  const chartOf = (one: Earlier | Current): string | undefined => {
    const chart = basisOf(one)?.files[1]?.path;
    return chart?.endsWith("**") ? fileOf(one, chart) : undefined;
  };
  const there = cases.filter(({ one, code }) => (code === "there" || code === "unknown") && chartOf(one));
  const withResults = new Set(there.length > 0 ? news.map(chartOf) : []);
  return [...groupBy(there, ({ one }) => chartOf(one))].flatMap(([chart, group]) =>
    !withResults.has(chart) && hasManyRules(group) ? group : [],
  );
}

/** Linters such as Ruff report a file that they cannot parse as one more result, and skip most of their rules for it. */
function isSyntaxError({ item: { rule_id, title } }: Earlier | Current): boolean {
  if (!rule_id) return /^(?:SyntaxError|Parsing error):/.test(title ?? "");
  return /^(?:invalid-syntax|syntax-?error|pars(?:e|ing)-?error|E999|E0001)$/i.test(rule_id);
}

function besideSyntaxErrors(lost: readonly Earlier[], news: readonly Current[]): Earlier[] {
  const placeOf = ({ item }: Earlier | Current): string => keyOf(scannerFamily(item.scanner ?? ""), item.file_path);
  const broken = new Set(news.filter(isSyntaxError).map(placeOf));
  return lost.filter((one) => one.item.rule_id && !isSyntaxError(one) && broken.has(placeOf(one)));
}

/**
 * Those of the `lost` findings that the scan does not show to be repaired. `news` are all its results, with the
 * suppressed ones.
 */
export function doubtsOn(lost: readonly Earlier[], news: readonly Current[], scan: Scan): Map<Earlier, Doubt> {
  const found = new Map<Earlier, Doubt>();
  if (lost.length === 0) return found;
  const source = scan.source_hashes?.length ? new Source(scan.source_hashes) : undefined;
  const cases = new Map((source ? casesOf(lost, news, source) : []).map((each) => [each.one, each]));

  for (const one of besideSyntaxErrors(lost, news)) {
    if (cases.get(one)?.code !== "gone") found.set(one, doubts.syntaxError);
  }
  for (const { one, basis } of cases.values()) {
    if (!source?.isElsewhere(basis)) continue;
    found.set(one, doubts.elsewhere);
    cases.delete(one);
  }
  const listing = listedTest(scan, news);
  for (const one of lost) {
    const [listed, each] = [basisOf(one) && listing(one), cases.get(one)];
    // Only its own lock file can show that a package has left, and is not just missing from the list.
    if (scan.partial_sbom && one.item.component && each?.file !== "changed" && each?.file !== "gone")
      found.set(one, doubts.partialList);
    const isPinned = each?.basis.code !== undefined;
    if (listed === undefined) {
      if (!source && one.item.held) found.set(one, doubts.noSource);
      continue;
    }
    if (scan.vulnerability_scan) cases.delete(one);
    else if (listed === "listed" || (listed === "listed for another place" && each?.code !== "gone")) {
      found.set(one, doubts.listed);
      cases.delete(one);
    }
    // A scanner that skips a lock file lists none of its packages, so the list decides only if the file cannot.
    else if (!isPinned) cases.delete(one);
  }
  if (!source) return found;

  const [newlyOff, stillOff] = [new Set<string>(), new Set<string>()];
  for (const each of cases.values()) {
    const doubt = ownDoubt(each, source);
    if (doubt) found.set(each.one, doubt);
    if (doubt?.as === "unconfirmed" && !each.one.item.triagedAsFixed)
      (each.one.item.held ? stillOff : newlyOff).add(ruleKeyOf(each.one));
  }
  for (const { one, code } of cases.values()) {
    if (found.has(one) || code === "gone") continue;
    // One without flagged lines has only its rule's other findings to go by.
    if (newlyOff.has(ruleKeyOf(one)) || (one.item.held && stillOff.has(ruleKeyOf(one))))
      found.set(one, doubts.ruleIsOff);
  }
  for (const { one } of inUnparsedFiles([...cases.values()], news, source)) {
    if (!found.has(one)) found.set(one, doubts.unparsed);
  }
  for (const { one } of inUnrenderedCharts([...cases.values()], news)) {
    if (!found.has(one)) found.set(one, doubts.unrendered);
  }
  return found;
}
