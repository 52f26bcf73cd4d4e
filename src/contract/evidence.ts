// A finding's `match`: what an importer writes down, and the matcher reads, to recognise a result in a later scan.
// Code and messages can hold secrets, so only their hashes are kept. An empty text means "not known".
import { z } from "zod";
import type { FileHash } from "./source-hashes.js";

/** The code that a result flags, by which a later scan shows whether it is still there. See `lib/outline.ts`. */
export interface FlaggedCode {
  length: number;
  hash: number;
  /** The result names no lines, so this is all the code of its file. */
  wholeFile: boolean;
  /** Its first line, from 0, and the hashes of the lines of code on either side. */
  line: number;
  before: number;
  after: number;
  /** The hash of each line, if it has several. */
  lines: number[];
  /** The marks of those copies of it in the file that a comment silences. */
  marks: number[];
}

/** What a result rests on, and so what must change before its finding closes. */
export interface Basis {
  /** Its own file comes first. Empty if that was not at hand. */
  files: FileHash[];
  code?: FlaggedCode;
  /** Where in its repository the source folder lay, if not at the top. See `sourceHashes`. */
  subfolder?: string;
}

/** A result in a file, or one that has no place at all. */
export interface CodeEvidence {
  kind: "code";
  line: number;
  column: number;
  message: string;
  /** The scanner's own fingerprint. */
  tool: string;
  /** The flagged code as the report quotes it. */
  snippet: string;
  /** The flagged lines as the source file has them. */
  text: string;
  /** The first flagged line with the lines on both sides of it, above it, and below it. */
  around: string;
  above: string;
  below: string;
  /** A letter that says how the code was split, and then a short hash of each line or word. See `partsLetters`. */
  parts: string;
  /** A short hash of each location, if there are several. */
  places: string;
  basis?: Basis;
}

/** Parts can be compared only if they come from the same kind of text and were split in the same way. */
export const partsLetters = { text: { lines: "L", words: "W" }, snippet: { lines: "l", words: "w" } } as const;
export const partChars = 2;
export const placeChars = 6;

/** A vulnerability of a package. */
export interface PackageEvidence {
  kind: "package";
  /** The report's own id first, and then its aliases. At most one is a CVE. */
  ids: string[];
  /** A purl's type, or `os` for any distribution's package. */
  type: string;
  name: string;
  version: string;
  lockFile: string;
  /** Whether the package is an entry of the report's SBOM, so that a later SBOM can show that it has left. */
  listed: boolean;
  basis?: Basis;
}

/** A result at an address. */
export interface WebEvidence {
  kind: "web";
  /** A hash of what was found and where, without the parts of the address that change with each build. */
  key: string;
  /** `capped` and `open` mark a sample of an alert's endpoints. Only an `open` sample can add to the alert's findings. */
  sample: "" | "capped" | "open";
  /** The kind of check that found it, if that is not its rule. A later scan must show that this kind ran. */
  check: string;
  /** If a runner has masked the endpoint's host or port: its `siteOf`, with a hash for the host. */
  site?: string;
}

export type Evidence = CodeEvidence | PackageEvidence | WebEvidence;

function writeBasis(basis: Basis | undefined): unknown[] {
  if (!basis) return [];
  const [files, { code: it, subfolder }] = [basis.files.map(({ path, hash }) => [path, hash]), basis];
  const code = it && [it.length, it.hash, it.wholeFile, it.line, it.before, it.after, it.lines, it.marks];
  if (subfolder) return [[files, code ?? null, subfolder]];
  return [code ? [files, code] : [files]];
}

// Evidence is stored with each finding, so it is written as a list without names. A new field goes at the end.
export function writeEvidence(it: Evidence): string {
  if (it.kind === "web")
    return JSON.stringify([
      it.kind,
      it.key,
      it.sample,
      ...(it.site ? [it.check, it.site] : it.check ? [it.check] : []),
    ]);
  if (it.kind === "package")
    return JSON.stringify([
      it.kind,
      it.ids,
      it.type,
      it.name,
      it.version,
      it.lockFile,
      it.listed,
      ...writeBasis(it.basis),
    ]);
  const hashes = [it.message, it.tool, it.snippet, it.text, it.around, it.above, it.below, it.parts, it.places];
  return JSON.stringify([it.kind, it.line, it.column, hashes.join("."), ...writeBasis(it.basis)]);
}

const [text, count, later] = [z.string(), z.int32().min(0), z.unknown()];
const writtenBasis = z.tuple([
  z.array(z.tuple([text, text])),
  z.tuple([count, count, z.boolean(), count, count, count, z.array(count), z.array(count)]).nullish(),
  text.optional(),
]);
const written = z.compile(
  z.union([
    z.tuple([z.literal("code"), count, count, text, writtenBasis.optional()], later),
    z.tuple(
      [z.literal("package"), z.array(text).min(1), text, text, text, text, z.boolean(), writtenBasis.optional()],
      later,
    ),
    z.tuple([z.literal("web"), text, z.enum(["", "capped", "open"]), text.optional(), text.optional()], later),
  ]),
);

function parseJson(match: string): unknown {
  try {
    return JSON.parse(match);
  } catch {
    return undefined;
  }
}

function readBasis(list: z.infer<typeof writtenBasis> | undefined): Basis | undefined {
  if (!list) return undefined;
  const basis = { files: list[0].map(([path, hash]) => ({ path, hash })), subfolder: list[2] };
  if (!list[1]) return basis;
  const [length, hash, wholeFile, line, before, after, lines, marks] = list[1];
  return { ...basis, code: { length, hash, wholeFile, line, before, after, lines, marks } };
}

/** Undefined if there is no text, or it is malformed or of a kind that only a newer importer writes. */
export function readEvidence(match: string | null | undefined): Evidence | undefined {
  const list = match ? written.safeParse(parseJson(match)).data : undefined;
  if (list === undefined) return undefined;
  if (list[0] === "web") return { kind: "web", key: list[1], sample: list[2], check: list[3] ?? "", site: list[4] };
  if (list[0] === "package") {
    const [kind, ids, type, name, version, lockFile, listed, basis] = list;
    return { kind, ids, type, name, version, lockFile, listed, basis: readBasis(basis) };
  }
  const [kind, line, column, hashes, basis] = list;
  const [
    message = "",
    tool = "",
    snippet = "",
    text = "",
    around = "",
    above = "",
    below = "",
    parts = "",
    places = "",
  ] = hashes.split(".");
  return {
    kind,
    line,
    column,
    message,
    tool,
    snippet,
    text,
    around,
    above,
    below,
    parts,
    places,
    basis: readBasis(basis),
  };
}

export function isCve(id: string): boolean {
  return /^CVE-\d{4}-\d{4,19}$/.test(id);
}
