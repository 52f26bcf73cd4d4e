import { type Basis, type CodeEvidence, partsLetters, placeChars, writeEvidence } from "../../contract/evidence.js";
import type { Reading } from "../format.js";
import { partHash, shortHash } from "./hashes.js";
import type { FoundFile, Named } from "./scanned-files.js";
import type { SourceFile } from "./source-file.js";

/** A result in code as a report gives it. */
export interface Flagged {
  path: string | undefined;
  line: number | undefined;
  endLine?: number;
  column?: number;
  message?: string;
  /** The scanner's own fingerprint. */
  tool?: string;
  snippet?: string;
  /** The snippet with some lines around it. */
  context?: string;
  /** The line only stands for the file, so its text says nothing about the result. */
  wholeFile?: boolean;
  further?: readonly (Named & { snippet?: string })[];
  /** Where its data comes from and passes through. It is asked for only if the files are at hand. */
  flow?: () => readonly Named[];
}

const maxParts = 32;
const maxLineChars = 400;
const maxPlaces = 1000;
const contextLines = 3;
const minWords = 6;
const spaces = /\s+/g;

/** Scanners of secrets hide what they found, so all their snippets look alike. */
const redacted = /redacted|\*{4}|^\s*(?:requires login|[*•x]{3,})\s*$/i;

function usable(snippet: string | undefined): string | undefined {
  return snippet === undefined || redacted.test(snippet) ? undefined : snippet;
}

/** A line without a comment at its end, which is where a suppression goes. A quote shows that it may be no comment. */
function withoutComment(line: string): string {
  if (!line.includes("#") && !line.includes("//")) return line;
  return line.replace(/(?<=\S)\s{1,80}(?:#|\/\/)\s[^"'`]*$/, "");
}

/** Without what a formatter changes. */
function squeezed(line: string): string {
  const dense = line.trim().replace(spaces, "");
  const bare = dense.includes("'") ? dense.replaceAll("'", '"') : dense;
  return bare.endsWith(";") || bare.endsWith(",") ? bare.slice(0, -1) : bare;
}

/** Some lines of code without their comments, as they are written and as `squeezed` leaves them. */
interface Excerpt {
  lines: string[];
  plain: string[];
  whole: string;
}

function excerptOf(given: readonly string[]): Excerpt {
  const lines = given.map((line) => (line.length > maxLineChars ? line : withoutComment(line)));
  const plain = lines.map(squeezed);
  return { lines, plain, whole: plain.join("") };
}

/** The parts by which a small edit to some code is told from other code. */
function partsOf({ lines, plain, whole }: Excerpt, letters: { lines: string; words: string }): string {
  if (whole === "") return "";
  const wordy = plain.length > 1 ? plain.filter((line) => /[\p{L}\p{N}]/u.test(line)) : plain;
  if (wordy.length > 1) return letters.lines + wordy.slice(0, maxParts).map(partHash).join("");
  return wordParts(lines.join(" "), whole, letters.words);
}

/** The first part is all the line's strings and URLs, since another one may be another secret or another command. */
function wordParts(line: string, plain: string, letter: string): string {
  const words = plain.length > maxLineChars ? [] : (line.match(/[\w\u0080-\uFFFF]+/g) ?? []);
  if (words.length < minWords || words.length > maxParts) return "";
  const literals = plain.match(/"[^"]*"|`[^`]*`|:\/\/.*/g) ?? [];
  return letter + [literals.join(""), ...words].map(partHash).join("");
}

/** The nearest lines that are not blank, going up or down from `index`. */
function neighbours(file: SourceFile, index: number, step: 1 | -1): string {
  let [found, count] = ["", 0];
  for (let distance = 1; distance <= 4 * contextLines && count < contextLines; distance++) {
    const line = squeezed(file.textAt(index + distance * step)?.slice(0, maxLineChars) ?? "");
    if (line !== "") found = count++ === 0 ? line : `${found}\n${line}`;
  }
  return found;
}

function placesOf({ path, snippet, further = [] }: Flagged): string {
  if (further.length === 0) return "";
  const places = [{ path, snippet }, ...further].map((place) => {
    // An absolute path holds the checkout folder.
    const name = /^(?:[a-z]:)?\//i.test(place.path ?? "") ? place.path?.split("/").slice(-2).join("/") : place.path;
    return shortHash(`${name}\n${squeezed(usable(place.snippet) ?? "")}`).slice(0, placeChars);
  });
  const rest = places.splice(maxPlaces);
  return places.join("") + (rest.length > 0 ? shortHash(rest.sort().join("")).slice(0, placeChars) : "");
}

/** Writes the evidence for results in code, from the report and from the scanned files if they are at hand. */
export class CodeEvidenceWriter {
  readonly #reading: Reading;
  #lastMessage = { text: "", hash: "" };

  constructor(reading: Reading) {
    this.#reading = reading;
  }

  describe(flagged: Flagged): string {
    const snippet = usable(flagged.snippet);
    const context = usable(flagged.context);
    const quoted = snippet === undefined ? undefined : excerptOf(snippet.split(/\r\n?|\n/));
    const file = this.#reading.scannedFiles?.find(flagged);
    const fromFile = fromLines(file?.content, flagged, snippet);
    return writeEvidence({
      kind: "code",
      line: flagged.line ?? 0,
      column: flagged.column ?? 0,
      message: this.#messageHash(flagged.message ?? ""),
      // CodeQL and Semgrep number equal fingerprints by position, so with its number each would pass for unique.
      tool: flagged.tool === undefined ? "" : shortHash(flagged.tool.replace(/(?<=^[0-9a-f]{12,})[:_]\d+$/, "")),
      snippet: quoted?.whole ? shortHash(quoted.whole) : "",
      text: fromFile?.text ?? "",
      around: fromFile?.around ?? (context === undefined ? "" : shortHash(squeezed(context))),
      above: fromFile?.above ?? "",
      below: fromFile?.below ?? "",
      parts: fromFile?.parts ?? (quoted ? partsOf(quoted, partsLetters.snippet) : ""),
      places: placesOf(flagged),
      basis: file && this.#basisOf(file, flagged, fromFile !== undefined),
    });
  }

  #messageHash(text: string): string {
    if (text !== this.#lastMessage.text)
      this.#lastMessage = { text, hash: shortHash(this.#reading.paths.inText(text)) };
    return this.#lastMessage.hash;
  }

  #basisOf(
    file: FoundFile,
    { line = 1, endLine = line, further = [], flow }: Flagged,
    hasLines: boolean,
  ): Basis | undefined {
    const code = hasLines ? file.content?.flagged(line - 1, Math.max(endLine, line)) : undefined;
    const others = [...further, ...(flow?.() ?? [])];
    return this.#reading.scannedFiles?.basisOf(file, others, code ?? file.content?.flaggedWhole());
  }
}

/** Undefined unless the result names lines that the file has. */
function fromLines(
  file: SourceFile | undefined,
  { line, endLine, column, wholeFile }: Flagged,
  snippet: string | undefined,
): Partial<CodeEvidence> | undefined {
  if (!file || !line || wholeFile || line > file.lineCount) return undefined;
  const last = Math.min(Math.max(endLine ?? line, line), line - 1 + maxParts, file.lineCount);
  const flagged: string[] = [];
  for (let index = line - 1; index < last; index++) {
    const text = file.textAt(index) ?? "";
    // Minified code has all its results on one line.
    const start = index === line - 1 && text.length > maxLineChars ? Math.max((column ?? 1) - 1, 0) : 0;
    flagged.push(text.slice(start, start + maxLineChars));
  }
  const excerpt = excerptOf(flagged);
  if (excerpt.whole === "" || (snippet !== undefined && !agrees(snippet, flagged))) return undefined;
  const first = excerpt.plain[0];
  const [above, below] = [`${neighbours(file, line - 1, -1)}\n${first}`, `${first}\n${neighbours(file, line - 1, 1)}`];
  return {
    text: shortHash(excerpt.whole),
    parts: partsOf(excerpt, partsLetters.text),
    around: shortHash(`${above}\n${below}`),
    above: shortHash(above),
    below: shortHash(below),
  };
}

/** Whether the file is the one that was scanned, and no other revision. A snippet may hold less than the lines, or more. */
function agrees(snippet: string, flagged: readonly string[]): boolean {
  const written = flagged.join("");
  if (written.includes(snippet)) return /\S/.test(snippet);
  const [quoted, inFile] = [snippet, written].map((text) => text.replaceAll(/\s+/g, ""));
  return Boolean(quoted && inFile && (inFile.includes(quoted.slice(0, 40)) || quoted.includes(inFile.slice(0, 40))));
}
