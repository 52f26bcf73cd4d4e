import { constants } from "node:fs";
import { open, readlink, realpath } from "node:fs/promises";
import { Header, type HeaderData, Pax } from "tar";
import { type FolderEntry, missingComment } from "../lib/folders.js";
import { entriesToUpload, pathAsText } from "./folder-entries.js";
import { missingFromCheckout } from "./git.js";

const blockBytes = 512;

function* headerOf(data: HeaderData): Iterable<Buffer> {
  const block = Buffer.alloc(blockBytes);
  const needsPax = new Header({ ...data, uid: 0, gid: 0, mtime: new Date(0) }).encode(block);
  if (needsPax) yield new Pax({ path: data.path, linkpath: data.linkpath, size: data.size }).encode();
  yield block;
}

async function* fileEntry({ name, path }: FolderEntry): AsyncIterable<Buffer> {
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW);
  try {
    const { size, mode } = await file.stat();
    yield* headerOf({ path: name, type: "File", size, mode: mode & 0o100 ? 0o755 : 0o644 });
    for (let left = size; left > 0;) {
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.min(left, 256 * 1024)));
      if (bytesRead === 0) throw new Error(`${name} changed while it was being read`);
      left -= bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
    yield Buffer.alloc((blockBytes - (size % blockBytes)) % blockBytes);
  } finally {
    await file.close();
  }
}

/**
 * The folder as a tar archive. It holds no time, owner or order of this machine's, so the same files give the same
 * digest in every checkout and are uploaded once. A link is stored as a link. Sockets, pipes and devices are left out.
 */
export async function* packFolder(given: string, scratch: string): AsyncIterable<Buffer> {
  const folder = await realpath(given);
  // The archive's own folder may lie inside the one that is packed.
  const ownPath = await realpath(scratch);
  // The runner would take such a file for deleted, and its findings for fixed.
  for (const path of await missingFromCheckout(folder)) yield new Pax({ comment: missingComment(path) }, true).encode();
  let hasFile = false;
  for await (const entry of entriesToUpload(folder)) {
    const { name: path, is } = entry;
    if (entry.path.toString().startsWith(ownPath)) continue;
    hasFile ||= is.isFile();
    if (is.isFile()) yield* fileEntry(entry);
    else if (is.isDirectory()) yield* headerOf({ path, type: "Directory", size: 0, mode: 0o755 });
    else if (is.isSymbolicLink()) {
      const linkpath = pathAsText(await readlink(entry.path, "latin1"));
      yield* headerOf({ path, type: "SymbolicLink", size: 0, mode: 0o777, linkpath });
    }
  }
  // A scan of nothing finds nothing, and would close every finding of its target.
  if (!hasFile) throw new Error("the folder has no files, or .gitignore leaves them all out");
  yield Buffer.alloc(2 * blockBytes);
}
