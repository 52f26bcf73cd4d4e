// Where a report has no list of packages, the lock file shows whether a vulnerable version is still in use.
import { type FlaggedCode, type PackageEvidence, readEvidence, writeEvidence } from "../../contract/evidence.js";
import type { Finding } from "../../contract/findings.js";
import { lineAt } from "../../lib/decode.js";
import type { ScannedFiles } from "./scanned-files.js";
import type { SourceFile } from "./source-file.js";

/** Each search reads a lock file, which may be megabytes long. */
const maxSearchedChars = 2 ** 29;

const literal = (text: string): string => text.replaceAll(/\W/g, "\\$&");

/** The lines from the package's name to the version that is pinned for it. A range such as `^1.0.0` pins nothing. */
function entryOf(file: SourceFile, { name, version }: PackageEvidence): FlaggedCode | undefined {
  if (version === "") return undefined;
  // Maven's files have the group apart from the name.
  const named = literal(name.slice(name.lastIndexOf(":") + 1));
  const pinned = String.raw`(?<![\w.^~]|[>~]= ?|> )v?${literal(version.replace(/^v/, ""))}(?![\w.-])`;
  const pattern = String.raw`(?<![\w.-])${named}(?![\w.-])(?:.{0,200}?|.{0,200}\n[ \t"<]{0,40}version\W{1,8})${pinned}`;
  const found = new RegExp(pattern, "i").exec(file.text);
  if (!found) return undefined;
  const from = lineAt(file.text, found.index) - 1;
  return file.flagged(from, from + found[0].split("\n").length);
}

/** Adds its lock file to the evidence of each package among these findings, whichever format they came from. */
export function noteLockFiles(findings: readonly Finding[], files: ScannedFiles): void {
  const entries = new Map<string, FlaggedCode | undefined>();
  let searched = 0;
  for (const finding of findings) {
    const evidence = finding.component && finding.match ? readEvidence(finding.match) : undefined;
    if (evidence?.kind !== "package" || evidence.lockFile === "") continue;
    const file = files.find({ path: evidence.lockFile });
    if (!file) continue;
    const key = JSON.stringify([file.path, evidence.name, evidence.version]);
    if (file.content && !entries.has(key) && searched < maxSearchedChars) {
      entries.set(key, entryOf(file.content, evidence));
      searched += file.content.text.length;
    }
    finding.match = writeEvidence({ ...evidence, basis: files.basisOf(file, [], entries.get(key)) });
  }
}
