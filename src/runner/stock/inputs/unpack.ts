import {
  closeSync,
  createReadStream,
  linkSync,
  mkdirSync,
  openSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { Parser, type ReadEntry } from "tar";
import { messageOf, WerkbankError } from "../../../contract/errors.js";
import { missingIn } from "../../../lib/folders.js";
import type { Config } from "../config-schema.js";
import { assertFits, entryBytes } from "./limits.js";

const fileTypes = new Set(["File", "OldFile", "ContiguousFile"]);

/**
 * Gzip shrinks a run of one byte by up to 1,032 times, as in a blank disk image, and the parser's default of 1,000 would
 * refuse that. The size is bounded by `max_input_mb`.
 */
const maxDecompressionRatio = 1100;

const sparseProblem = "has a sparse file: pack it without --sparse, or with bsdtar's --no-read-sparse";

function refuse(problem: string): never {
  throw new WerkbankError("invalid", `the archive ${problem}`);
}

function placeOf(root: string, path: string): string {
  const leaves = path.startsWith("/") || path.split("/").includes("..");
  return leaves ? refuse(`has the path ${JSON.stringify(path)}, which could leave the workspace`) : join(root, path);
}

/**
 * Unpacks a tar archive, plain or compressed with gzip, into the new folder `root`. Owners and times are not kept, and
 * of a mode only whether the file may be run. Symbolic links are made last, so that nothing is written through one.
 * Resolves to the paths that the archive says its checkout lacked.
 */
export async function unpack(archive: string, root: string, config: Config, signal: AbortSignal): Promise<string[]> {
  const links = new Map<string, string>();
  const missing: string[] = [];
  let size = 0;
  let openFile: number | undefined;

  function closeFile(): void {
    if (openFile !== undefined) closeSync(openFile);
    openFile = undefined;
  }

  // The parser calls this from within `write`. With no step that waits, what it throws ends the loop below.
  function onReadEntry(entry: ReadEntry): void {
    assertFits((size += entry.size + entryBytes), config);
    const path = placeOf(root, entry.path);
    mkdirSync(entry.type === "Directory" ? path : dirname(path), { recursive: true });
    if (entry.type !== "Directory") rmSync(path, { force: true });
    if (entry.type === "SymbolicLink") links.set(path, entry.linkpath ?? "");
    else if (entry.type === "Link") linkSync(placeOf(root, entry.linkpath ?? ""), path);
    else if (fileTypes.has(entry.type)) {
      const file = (openFile = openSync(path, "wx", (entry.mode ?? 0) & 0o100 ? 0o755 : 0o644));
      entry.on("end", closeFile).on("data", (chunk) => writeFileSync(file, chunk));
    } else if (entry.type !== "Directory")
      refuse(`has ${JSON.stringify(entry.path)}, which is no file, folder or link`);
    entry.resume();
  }

  mkdirSync(root);
  const parser = new Parser({ strict: true, maxDecompressionRatio, onReadEntry });
  parser.on("error", (error: unknown) => refuse(`cannot be read as tar or tar.gz: ${messageOf(error)}`));
  parser.on("ignoredEntry", (entry: ReadEntry) =>
    refuse(
      entry.type === "SparseFile"
        ? sparseProblem
        : `has ${JSON.stringify(entry.path)}, of a kind that is not supported`,
    ),
  );
  // The parser passes over these records, and would give a file its map of holes for content, under another name.
  parser.on("meta", (records: string) => {
    if (/^\d+ (GNU\.sparse\.|SUN\.holesdata=)/m.test(records)) refuse(sparseProblem);
  });
  parser.on("meta", (records: string) => {
    const path = missingIn(records);
    if (path === undefined) return;
    assertFits((size += records.length + entryBytes), config);
    missing.push(path);
  });
  try {
    // Small reads, since gzip can unpack a thousandfold in one step.
    for await (const chunk of createReadStream(archive, { signal, highWaterMark: 16 * 1024 })) {
      if (Buffer.isBuffer(chunk)) parser.write(chunk);
    }
    parser.end();
  } finally {
    closeFile();
  }
  for (const [path, destination] of links) symlinkSync(destination, path);
  return missing;
}
