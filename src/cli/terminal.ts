import { open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import picocolors from "picocolors";
import { messageOf, WerkbankError } from "../contract/errors.js";
import { byteSize } from "../lib/values.js";

/** What could move the cursor, retitle the window, break a line or reorder the text around it. */
const unsafe = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
// oxlint-disable-next-line no-control-regex -- it matches the colour codes that scanners print
const colourCodes = /\u001b\[[\d;]*[mK]/g;

function escape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** Another's text, safe to show on one line. */
export function safeLine(text: string): string {
  return text.replace(/[\r\n\t]+/g, " ").replace(unsafe, escape);
}

/** Another's text, safe to show with its lines and tabs. A carriage return cannot hide what came before it. */
export function safeText(text: string): string {
  return text
    .replace(colourCodes, "")
    .replace(/(?<!\r)\r+(\n|$)/g, "$1")
    .replaceAll("\r", "\n")
    .replace(unsafe, (character) => (character === "\n" || character === "\t" ? character : escape(character)));
}

const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
export const colours = picocolors.createColors(
  !NO_COLOR && (FORCE_COLOR ? FORCE_COLOR !== "0" : process.stdout.isTTY === true && TERM !== "dumb"),
);

/** `write` reports its own failures, and a message that nobody reads is no reason to stop. */
export function survivePipes(): void {
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
}

/**
 * Writes to stdout, and resolves to whether anyone still reads it. A closed pipe does not end the process,
 * or `submit --wait | head` would pass whatever the job found.
 */
export function write(text: string | Uint8Array): Promise<boolean> {
  return new Promise((resolve, reject) => {
    process.stdout.write(text, (error?: NodeJS.ErrnoException | null) => {
      if (!error) resolve(true);
      else if (error.code === "EPIPE" || error.code === "ERR_STREAM_DESTROYED") resolve(false);
      else reject(error);
    });
  });
}

/**
 * Writes an export: exactly to a file or a pipe, and neutralised to a terminal. Nothing is written until all of it is
 * there, since whoever reads a part takes the missing findings for fixed. It waits on disk, as it may be very large.
 */
export async function writeWhole(chunks: AsyncIterable<string | Uint8Array>): Promise<void> {
  const path = join(tmpdir(), `werkbank-export-${crypto.randomUUID()}`);
  const [writing, reading] = [await open(path, "wx", 0o600), await open(path)];
  try {
    // The open file needs no name, and without one it goes however this process ends.
    await rm(path);
    // A stream joins the many small pieces into few writes.
    await pipeline(chunks, writing.createWriteStream({ highWaterMark: 2 ** 20 }));
    const { isTTY } = process.stdout;
    const pieces: AsyncIterable<string | Buffer> = reading.createReadStream({ encoding: isTTY ? "utf8" : null });
    for await (const piece of pieces) if (!(await write(isTTY ? safeText(String(piece)) : piece))) return;
  } finally {
    await Promise.all([writing.close(), reading.close()]);
  }
}

export async function printLines(lines: string[]): Promise<void> {
  await write(lines.map((line) => `${line}\n`).join(""));
}

/** JSON that parses to exactly `value`, with every unsafe character written as an escape. */
export function jsonText(value: unknown, indent?: number): string {
  return `${JSON.stringify(value, null, indent).replace(unsafe, (found) => (found === "\n" ? found : escape(found)))}\n`;
}

export async function printJson(value: unknown): Promise<void> {
  await write(jsonText(value, 2));
}

/** One line for the person at the terminal, on stderr. */
export function say(message: string): void {
  process.stderr.write(`${safeLine(message)}\n`);
}

/** Prints what a command changed: as JSON for programs, else as a message. */
export async function printOutcome({ json }: { json?: boolean }, reply: unknown, message: string): Promise<void> {
  if (json) await printJson(reply);
  else say(message);
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Ends a command: 1 when the operation failed, 2 for bad usage or a bad file. */
export class Failure extends Error {
  readonly exitCode: 1 | 2;
  readonly lines: string[];

  constructor(exitCode: 1 | 2, ...lines: string[]) {
    super(lines.join("\n"));
    this.exitCode = exitCode;
    this.lines = lines;
  }
}

/** Node reports a refused connection to a name with several addresses as an AggregateError with no message. */
export function reasonOf(error: unknown): string {
  return error instanceof AggregateError && !error.message ? error.errors.map(messageOf).join(", ") : messageOf(error);
}

/** For an operation whose every error is a failure, even one that would otherwise count as bad usage. */
export function failed(error: unknown): never {
  throw new Failure(1, reasonOf(error));
}

export function describeFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const isBadInput = error instanceof WerkbankError && (error.code === "invalid" || error.code === "too_large");
  return new Failure(isBadInput ? 2 : 1, ...reasonOf(error).split("\n"));
}

const redrawMs = 100;

/** Runs a transfer, and shows how far it is on one line of stderr, if that is a terminal. */
export async function withProgress<Value>(
  doing: string,
  transfer: (onProgress: (done: number, size: number) => void) => Promise<Value>,
): Promise<Value> {
  const { stderr } = process;
  if (!stderr.isTTY || process.env.TERM === "dumb") return transfer(() => undefined);
  // A line that wraps could not be drawn over.
  const draw = (text: string): void => void stderr.write(`\r\u001b[K${text.slice(0, (stderr.columns || 80) - 1)}`);
  let drawnAt = -Infinity;
  try {
    return await transfer((done, size) => {
      if (performance.now() - drawnAt < redrawMs) return;
      drawnAt = performance.now();
      draw(`${Math.floor((100 * done) / Math.max(1, size))}% of ${byteSize(size)}: ${safeLine(doing)}`);
    });
  } finally {
    draw("");
  }
}
