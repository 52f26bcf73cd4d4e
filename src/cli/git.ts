// What git can tell about a scanned folder. The repository may be a stranger's, and its settings can name programs: a
// monitor, filters, a way to fetch. So git only lists files and compares commits here, and never filters or fetches.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { lstat, readdir, readFile, realpath } from "node:fs/promises";
import { dirname, join, relative, resolve, sep } from "node:path";
import { isDeepStrictEqual, promisify } from "node:util";
import type { Behind } from "../contract/finding-queries.js";
import type { FileHash } from "../contract/source-hashes.js";
import { listLfsFiles, unfetchedAmong } from "../lib/lfs.js";
import { addTo } from "../lib/values.js";
import { SourceFolder } from "../reports/evidence/source-folder.js";

const maxFileBytes = 32 * 2 ** 20;

/** Undefined if git is missing, or cannot say. */
async function git(folder: string, ...args: string[]): Promise<string | undefined> {
  const env = { ...process.env, GIT_ALLOW_PROTOCOL: "", GIT_NO_LAZY_FETCH: "1", GIT_NO_REPLACE_OBJECTS: "1" };
  const options = { cwd: folder, env, maxBuffer: 256 * 2 ** 20, timeout: 60_000 };
  const run = promisify(execFile)("git", ["-c", "core.fsmonitor=", ...args], options);
  return (await run.catch(() => undefined))?.stdout;
}

/** A name such as `main` may stand for another commit here than where it was written down. */
export function isCommitId(text: string | null | undefined): boolean {
  return /^[0-9a-f]{7,64}$/i.test(text ?? "");
}

/** The commit that is checked out, if it has this folder. */
export async function commitOf(folder: string): Promise<string | undefined> {
  return (await git(folder, "rev-parse", "HEAD", "HEAD:./"))?.split("\n")[0];
}

/** Whether a flagged file's path starts at `top`, and not in `source`. A bare name may be there by chance, so its hash must agree. */
function startsAt(top: SourceFolder, source: SourceFolder, { path, hash }: FileHash): boolean {
  if (!existsSync(join(top.root, path)) || top.resolve(path) !== path) return false;
  const hasFile = (folder: SourceFolder): boolean => {
    const file = folder.read(path);
    return typeof file === "object" && file.hash === hash;
  };
  return source.resolve(path) === path ? !hasFile(source) && hasFile(top) : path.includes("/") || hasFile(top);
}

/**
 * The way to this folder from the top of its checkout, such as `api/`. If git does not have the folder, the top is one
 * above it that another system manages, or from which the paths of the `flagged` files start.
 */
export async function subfolderOf(folder: string, flagged: readonly FileHash[]): Promise<string | undefined> {
  const prefix = await git(folder, "rev-parse", "--show-prefix", "HEAD:./");
  if (prefix !== undefined) return prefix.split("\n")[0];
  const marks = [".hg", ".svn", ...((await git(folder, "rev-parse")) === undefined ? [".git"] : [])];
  const source = new SourceFolder(folder);
  // The machine's root would have the paths of any unpacked image.
  for (let at = source.root; at !== dirname(at); at = dirname(at)) {
    const [top, way] = [new SourceFolder(at), relative(at, source.root).replaceAll(sep, "/")];
    const isMarked = marks.some((mark) => existsSync(join(at, mark)));
    if (isMarked || (way && flagged.some((file) => startsAt(top, source, file)))) return way && `${way}/`;
  }
  return undefined;
}

/** The submodules that `.gitmodules` names, and whose folders are empty. */
async function emptySubmodules(folder: string): Promise<string[]> {
  const file = join(folder, ".gitmodules");
  const stats = await lstat(file).catch(() => undefined);
  const text = stats?.isFile() && stats.size <= maxFileBytes ? await readFile(file, "utf8") : "";
  const empty: string[] = [];
  for (const [, written = ""] of text.matchAll(/^[ \t]*path[ \t]*=(.+)/gm)) {
    const path = written.trim().replace(/^"(.*)"$/, "$1");
    if (path.split("/").includes("..")) continue;
    if ((await readdir(join(folder, path)).catch(() => undefined))?.length === 0) empty.push(path);
  }
  return empty;
}

/** The submodules and Git LFS files that were not fetched, and the files that a sparse checkout leaves out. */
export async function missingFromCheckout(folder: string): Promise<string[]> {
  const index = await git(folder, "ls-files", "-z", "-t", "--stage");
  // A pipeline's image may have no git, or run it as another user than the checkout's.
  if (index === undefined) return emptySubmodules(folder);
  const missing = new Set(await unfetchedAmong(folder, (await git(folder, ...listLfsFiles))?.split("\0") ?? []));
  for (const [, sparse, path = ""] of index.matchAll(/(?<![^\0])(?:(S) \d+|\w 160000) [^\t]+\t([^\0]+)/g)) {
    const at = join(folder, path);
    const stats = await lstat(at).catch(() => undefined);
    const names = !sparse && stats?.isDirectory() ? await readdir(at).catch(() => []) : [];
    if (sparse ? !stats : names.every((name) => name === ".git")) missing.add(path);
    // Without a sound `.git`, git answers for the outer repository, and lists the submodule itself as `./`.
    else if (names.includes(".git") && resolve(at).length > folder.length)
      for (const inner of await missingFromCheckout(at)) missing.add(`${path}/${inner}`);
  }
  return [...missing];
}

/** Whether the file has the content that git knows by this id, give or take the line ends of a checkout on Windows. */
async function hasContent(file: string, id: string): Promise<boolean> {
  const stats = await lstat(file);
  if (!stats.isFile() || stats.size > maxFileBytes || (await realpath(file)) !== file) return false;
  const text = await readFile(file, "latin1");
  return [text, text.replaceAll("\r\n", "\n")].some((content) => {
    const hash = createHash(id.length === 40 ? "sha1" : "sha256");
    return hash.update(`blob ${content.length}\0${content}`, "latin1").digest("hex") === id;
  });
}

/** The one newest commit that the checkout shares with `revision`. Undefined if the history at hand leaves a doubt. */
async function commonCommit(folder: string, revision: string): Promise<string | undefined> {
  const base = isCommitId(revision) ? (await git(folder, "merge-base", "--all", "HEAD", revision))?.trim() : undefined;
  if (base === undefined || !isCommitId(base)) return undefined;
  // Where a shallow clone ends, a commit has no parents, and a newer common commit may be hidden behind it.
  const ends = await git(folder, "rev-list", "--max-parents=0", "HEAD", revision, `^${base}`, "--");
  return ends === "" ? base : undefined;
}

/** The paths that can stand for a file: its own, and those of a module or chart around it, as `fileHash` has them. */
function namesOf(file: string): string[] {
  const folders = ["", ...Array.from(file.matchAll(/\//g), ({ index }) => file.slice(0, index + 1))];
  return [file, `${folders.at(-1)}*`, ...folders.map((folder) => `${folder}**`)];
}

/** For each path, the files that it stands for in a commit, with git's ids of their content. */
type Listing = Map<string, [file: string, id: string][]>;

async function filesAt(folder: string, commit: string, paths: ReadonlySet<string>): Promise<Listing | undefined> {
  const text = await git(folder, "ls-tree", "-r", "-z", commit);
  if (text === undefined) return undefined;
  const listing: Listing = new Map();
  for (const [, id = "", file = ""] of text.matchAll(/\d+ \w+ (\w+)\t([^\0]+)\0/g)) {
    for (const path of namesOf(file).filter((name) => paths.has(name))) {
      addTo(listing, path, [file, id]);
    }
  }
  return listing;
}

/** Which of `paths` the folder has not touched since its common commit with `revision`. Undefined if git cannot say. */
export async function behindOf(
  folder: string,
  revision: string,
  paths: ReadonlySet<string>,
): Promise<Behind | undefined> {
  const base = await commonCommit(folder, revision);
  if (base === undefined) return undefined;
  const [before, after, own] = await Promise.all(
    [base, revision, "HEAD"].map((commit) => filesAt(folder, commit, paths)),
  );
  if (!before || !after || !own) return undefined;
  const behind: Behind = { revision, files: [], same: [] };
  const isKept = (path: string, listing: Listing): boolean => isDeepStrictEqual(listing.get(path), before.get(path));
  if ([...before.keys()].every((path) => isKept(path, after))) return behind;
  const root = await realpath(folder);
  for (const [path, files] of before) {
    // The commit shows what the branch has added to a module, and the files show what is not committed.
    let isUntouched = isKept(path, own);
    for (const [file, id] of files) isUntouched &&= await hasContent(join(root, file), id).catch(() => false);
    if (isUntouched) behind[isKept(path, after) ? "same" : "files"].push(path);
  }
  return behind;
}
