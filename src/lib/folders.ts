import { isUtf8 } from "node:buffer";
import type { Dirent } from "node:fs";
import { opendir } from "node:fs/promises";
import { percentEncoded } from "../contract/job-inputs.js";
import { percentDecoded } from "./values.js";

export interface FolderEntry {
  /** As text, for patterns and messages. */
  name: string;
  /** The bytes that open it. On Linux a name need not be UTF-8, and as a string it would then name another file. */
  path: Buffer;
  is: Pick<Dirent, "isFile" | "isDirectory" | "isSymbolicLink">;
}

/** A name that is not UTF-8 gets `%E9` and the like for its bytes beyond ASCII, so that two such names stay apart. */
export function nameAsText(bytes: Buffer): string {
  return isUtf8(bytes) ? bytes.toString() : bytes.toString("latin1").replace(/[\x80-\xff]/g, percentEncoded);
}

export async function* entriesOf(folder: Buffer): AsyncIterable<FolderEntry> {
  // Node takes this encoding, though its types do not list it.
  for await (const entry of await opendir(folder, { encoding: "buffer" as BufferEncoding })) {
    const name = Buffer.from(entry.name);
    yield { name: nameAsText(name), path: Buffer.concat([folder, Buffer.from("/"), name]), is: entry };
  }
}

/** All below the folder, each named by its path from there, and a folder before what is in it. No link is followed. */
export async function* allBelow(root: string): AsyncIterable<FolderEntry> {
  const folders: Omit<FolderEntry, "is">[] = [{ name: "", path: Buffer.from(root) }];
  for (const folder of folders) {
    for await (const entry of entriesOf(folder.path)) {
      const name = folder.name + entry.name;
      if (entry.is.isDirectory()) folders.push({ name: `${name}/`, path: entry.path });
      yield { ...entry, name };
    }
  }
}

// The archive of an uploaded checkout has a pax comment for each path that was not fetched. Other readers pass over these.
export const missingComment = (path: string): string => `werkbank-missing:${encodeURIComponent(path)}`;

export function missingIn(paxRecords: string): string | undefined {
  const path = /^\d+ comment=werkbank-missing:(.+)$/m.exec(paxRecords)?.[1];
  return path && percentDecoded(path);
}
