import { constants } from "node:fs";
import { lstat, open, readFile, readlink, realpath } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import ignore, { type Ignore } from "ignore";
import { Header, type HeaderData, Pax } from "tar";
import { decodeText } from "../contract/decode.js";
import { entriesOf, type FolderEntry, nameAsText } from "../system/folders.js";

/** One `.gitignore`. A path's own part starts at `from`, and `above` leads from the file's folder to the uploaded one. */
interface Rules {
  patterns: Ignore;
  above: string;
  from: number;
}

const blockBytes = 512;

const newPatterns = (): Ignore => ignore({ ignorecase: false, allowRelativePaths: true });

/** Like git, it does not follow a `.gitignore` that is a link. */
async function readPatterns(folder: Buffer): Promise<Ignore | undefined> {
  const file = Buffer.concat([folder, Buffer.from("/.gitignore")]);
  const stats = await lstat(file).catch(() => undefined);
  return stats?.isFile() ? newPatterns().add(decodeText(await readFile(file), "replace")) : undefined;
}

const pathFor = ({ above, from }: Rules, path: string): string => above + path.slice(from);

/** The deepest file that speaks of the path decides. A folder's path ends in `/`. */
function isIgnored(path: string, all: Rules[]): boolean {
  const verdicts = all.map((rules) => rules.patterns.test(pathFor(rules, path)));
  return verdicts.findLast(({ ignored, unignored }) => ignored || unignored)?.ignored ?? false;
}

/** For a folder that a deeper file has taken back in: the outer files would otherwise go on ignoring all that is in it. */
function entering(path: string, all: Rules[]): Rules[] {
  return all.map((rules) => {
    const own = pathFor(rules, path);
    if (!rules.patterns.ignores(own)) return rules;
    return {
      ...rules,
      patterns: newPatterns()
        .add(rules.patterns)
        .add(`!/${own.replace(/[\\*?[]/g, "\\$&")}`),
    };
  });
}

/** The `.gitignore` files between the folder and the top of its repository, outermost first. */
async function rulesAbove(folder: string): Promise<Rules[]> {
  const found: Rules[] = [];
  for (let at = folder; !(await lstat(join(at, ".git")).catch(() => undefined));) {
    if (at === dirname(at)) return [];
    at = dirname(at);
    const patterns = await readPatterns(Buffer.from(at));
    if (patterns) found.unshift({ patterns, above: `${relative(at, folder).split(sep).join("/")}/`, from: 0 });
  }
  // Someone who names an ignored folder, such as `build`, wants what is in it.
  return isIgnored("", found) ? [] : entering("", found);
}

async function* walk(folder: Buffer, prefix: string, outer: Rules[]): AsyncIterable<FolderEntry> {
  const patterns = await readPatterns(folder);
  const rules = patterns ? [...outer, { patterns, above: "", from: prefix.length }] : outer;
  const entries: FolderEntry[] = [];
  for await (const entry of entriesOf(folder)) if (entry.name !== ".git") entries.push(entry);
  for (const entry of entries.sort((a, b) => Buffer.compare(a.path, b.path))) {
    const name = `${prefix}${entry.name}${entry.is.isDirectory() ? "/" : ""}`;
    if (isIgnored(name, rules)) continue;
    yield { ...entry, name };
    if (entry.is.isDirectory()) yield* walk(entry.path, name, entering(name, rules));
  }
}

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
  let hasFile = false;
  for await (const entry of walk(Buffer.from(folder), "", await rulesAbove(folder))) {
    const { name: path, is } = entry;
    if (entry.path.toString().startsWith(ownPath)) continue;
    hasFile ||= is.isFile();
    if (is.isFile()) yield* fileEntry(entry);
    else if (is.isDirectory()) yield* headerOf({ path, type: "Directory", size: 0, mode: 0o755 });
    else if (is.isSymbolicLink()) {
      const linkpath = (await readlink(entry.path, "latin1"))
        .split("/")
        .map((name) => nameAsText(Buffer.from(name, "latin1")));
      yield* headerOf({ path, type: "SymbolicLink", size: 0, mode: 0o777, linkpath: linkpath.join("/") });
    }
  }
  // A scan of nothing finds nothing, and would close every finding of its target.
  if (!hasFile) throw new Error("the folder has no files, or .gitignore leaves them all out");
  yield Buffer.alloc(2 * blockBytes);
}
