import { isAscii } from "node:buffer";
import { hash } from "node:crypto";
import type { FlaggedCode } from "../../contract/evidence.js";
import { decodeText } from "../../lib/decode.js";
import { type Code, joinCode, type Line, neighbourOf, Outline, packOutline } from "../../lib/outline.js";
import { orNothing } from "../../lib/values.js";
import { hasSilencer, readLine, readMarkedLines } from "./lines.js";

const maxFlaggedLines = 200;
const maxLineHashes = 32;
const maxMarks = 32;
const maxSteps = 20_000_000;

function textOf(bytes: Buffer): string | undefined {
  const text = orNothing(() => decodeText(bytes, "replace"));
  if (text === undefined || text.includes("\0")) return undefined;
  // A checkout on Windows has other line ends, and is no change.
  return text.includes("\r") ? text.replaceAll(/\r\n?/g, "\n") : text;
}

/** One of the scanned files. Most are needed only for their hash, so the rest is worked out when it is asked for. */
export class SourceFile {
  readonly hash: string;
  /** Empty for a file that is not text. */
  readonly text: string;
  #ends: number[] | undefined;
  #maySilence: boolean | undefined;
  #lines: Line[] | undefined;
  #outline: Outline | undefined;
  #whole: FlaggedCode | undefined;

  constructor(bytes: Buffer) {
    const text = textOf(bytes);
    this.text = text ?? "";
    // Encoding the text again would give the same bytes.
    const isAsRead = text?.length === bytes.length && isAscii(bytes) && !bytes.includes("\r");
    this.hash = hash("sha256", isAsRead ? bytes : (text ?? bytes), "base64url").slice(0, 12);
  }

  get lineCount(): number {
    return this.#lineEnds().length;
  }

  /** Most results need a few lines of their file, and a text for each of the others would keep the collector busy. */
  textAt(index: number): string | undefined {
    const ends = this.#lineEnds();
    const end = ends[index];
    return end === undefined ? undefined : this.text.slice((ends[index - 1] ?? -1) + 1, end);
  }

  #lineEnds(): readonly number[] {
    if (this.#ends) return this.#ends;
    const { text } = this;
    const ends: number[] = [];
    for (let at = text.indexOf("\n"); at !== -1; at = text.indexOf("\n", at + 1)) ends.push(at);
    if (text !== "") ends.push(text.length);
    return (this.#ends = ends);
  }

  packedOutline(): string {
    return packOutline(this.#allLines());
  }

  /** The code on these lines, counted from 0 and without the last. Undefined if they are blank. */
  flagged(from: number, to: number): FlaggedCode | undefined {
    return this.#codeOn(from, Math.min(to, from + maxFlaggedLines), false);
  }

  /** For a result that names no lines, or none that this file has. */
  flaggedWhole(): FlaggedCode | undefined {
    return (this.#whole ??= this.#codeOn(0, this.lineCount, true));
  }

  #hasMarks(): boolean {
    return (this.#maySilence ??= hasSilencer(this.text));
  }

  #allLines(): Line[] {
    if (this.#lines) return this.#lines;
    const texts = this.text === "" ? [] : this.text.split("\n");
    return (this.#lines = this.#hasMarks() ? readMarkedLines(texts) : texts.map((text) => readLine(text, false)));
  }

  readonly #lineAt = (index: number): Line | undefined => {
    const text = this.textAt(index);
    if (text === undefined) return undefined;
    // Reading only the lines that are asked for saves time, unless they are long and may be asked for again and again.
    return this.#lines || this.#hasMarks() || text.length > 400 ? this.#allLines()[index] : readLine(text, false);
  };

  #codeOn(from: number, to: number, wholeFile: boolean): FlaggedCode | undefined {
    const hashes: number[] = [];
    let code: Code = { length: 0, hash: 0 };
    let [first, last] = [-1, -1];
    for (let index = from; index < to; index++) {
      const line = this.#lineAt(index);
      // A comment stands for the result only until a line of code is found.
      if (!line?.length || (line.isComment && first !== -1)) continue;
      if (hashes.length === 0) [first, code] = [index, line];
      else code = joinCode(code, line);
      if (!line.isComment && hashes.length < maxLineHashes) hashes.push(line.hash);
      last = index;
    }
    if (first === -1) return undefined;
    const copies = this.#hasMarks()
      ? (this.#outline ??= new Outline(this.#allLines(), { steps: maxSteps })).copiesOf(code)
      : undefined;
    return {
      length: code.length,
      hash: code.hash,
      wholeFile,
      line: first,
      before: neighbourOf(this.#lineAt, first, -1),
      after: neighbourOf(this.#lineAt, last, 1),
      lines: wholeFile || first === last ? [] : hashes,
      marks: copies?.flatMap(({ mark }) => mark || []).slice(0, maxMarks) ?? [],
    };
  }
}
