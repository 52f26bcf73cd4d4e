import { mkdir, readdir, realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, WerkbankError } from "../../../contract/errors.js";
import { isAllowedHost } from "../../../lib/hosts.js";
import { listLfsFiles, unfetchedAmong } from "../../../lib/lfs.js";
import type { Task } from "../backend.js";
import type { Config } from "../config-schema.js";
import { removeTree } from "../workspace.js";
import { authorizationFor } from "./download.js";
import { environmentOf, git, type GitCall } from "./git-command.js";
import { assertFits, entryBytes } from "./limits.js";
import { checkHost, tryThrice } from "./locate.js";
import { submoduleUrls } from "./submodules.js";

/** What a submodule is counted as on top of its files, so that `max_input_mb` also bounds the number of fetches. */
const submoduleBytes = 64 * entryBytes;

export interface Checkout {
  /** An upload has none. */
  commit?: string;
  /** The paths of submodules and Git LFS files whose content is not there. */
  missing: string[];
}

async function packBytes(folder: string): Promise<number> {
  const packs = join(folder, ".git/objects/pack");
  const names = await readdir(packs).catch(() => []);
  const files = await Promise.all(names.map((name) => stat(join(packs, name)).catch(() => undefined)));
  return files.reduce((sum, file) => sum + (file?.size ?? 0), 0);
}

/** Git prefers a tag to a branch of the same name, so whoever may push a tag could choose what is scanned. */
async function refuseAmbiguous(folder: string, url: URL, ref: string, commit: string, call: GitCall): Promise<void> {
  const [branch, tag] = [`refs/heads/${ref}`, `refs/tags/${ref}`];
  const ids = new Map<string, string>();
  function onLine(line: string): void {
    const [id = "", name = ""] = line.split("\t");
    if (name === branch || name === tag) ids.set(name, id);
  }
  const args = ["ls-remote", "--heads", "--tags", "--end-of-options", url.href, branch, tag];
  await tryThrice(() => git(folder, args, { ...call, onLine }), call.signal);
  if (!ids.has(tag) || (ids.get(branch) ?? commit) === commit) return;
  throw new WerkbankError("invalid", `the ref "${ref}" is both a branch and a tag: write ${branch} or ${tag}`);
}

async function lfsPointers(folder: string, call: GitCall): Promise<string[]> {
  const tracked: string[] = [];
  await git(folder, listLfsFiles, { ...call, onLine: (path) => tracked.push(path) });
  return unfetchedAmong(folder, tracked);
}

/** Checks one commit out into `folder`, with its submodules and no history. `used` adds up the bytes of them all. */
export async function checkOut(
  url: URL,
  ref: string | undefined,
  folder: string,
  task: Task,
  config: Config,
  used = { bytes: 0, packed: 0 },
): Promise<Checkout> {
  checkHost(url, config);
  const authorization = await authorizationFor(url, task.plan.job.tenant, config);
  const call = { env: environmentOf(url, authorization, task.workspace.privateDir), signal: task.signal };
  await tryThrice(async () => {
    await removeTree(folder);
    await mkdir(folder);
    await git(folder, ["init", "--quiet", "--template="], call);
    const options = ["--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--end-of-options"];
    // Git has no limit on what it fetches, so the pack is watched while it arrives.
    const check = async (): Promise<void> => assertFits(used.packed + (await packBytes(folder)), config);
    await git(folder, ["fetch", ...options, url.href, ref ?? "HEAD"], { ...call, check });
  }, task.signal);
  used.packed += await packBytes(folder);

  let commit = "";
  await git(folder, ["rev-parse", "--verify", "FETCH_HEAD^{commit}"], { ...call, onLine: (line) => (commit = line) });
  // These mean one thing to git, whatever else has their name.
  const isExact = ref === undefined || ref === "HEAD" || ref === commit || ref.startsWith("refs/");
  if (!isExact) await refuseAmbiguous(folder, url, ref, commit, call);
  // A small pack can hold a vast tree, so that is measured before it is written.
  const submodules = new Map<string, string>();
  function measure(line: string): void {
    const [, type, id = "", size] = line.split(/\s+/, 4);
    assertFits((used.bytes += (Number(size) || 0) + entryBytes), config);
    if (type === "commit") submodules.set(line.slice(line.indexOf("\t") + 1), id);
  }
  await git(folder, ["ls-tree", "-z", "-r", "-t", "--long", commit], { ...call, onLine: measure });
  await git(folder, ["checkout", "--quiet", "--detach", commit], call);

  let missing = await lfsPointers(folder, call);
  const urls = submodules.size > 0 ? await submoduleUrls(folder, url, call) : undefined;
  for (const [path, id] of submodules) {
    const from = urls?.get(path);
    if (!from || !isAllowedHost(from, config.allow_input_hosts)) {
      missing.push(path);
      continue;
    }
    try {
      const to = join(await realpath(folder), path);
      // Where names ignore case, a link can stand in the place of the submodule's folder.
      if ((await realpath(to)) !== to) throw new Error("its folder is a symbolic link");
      used.bytes += submoduleBytes;
      const inner = await checkOut(from, id, to, task, config, used);
      missing = missing.concat(inner.missing.map((name) => `${path}/${name}`));
    } catch (cause) {
      throw new WerkbankError("invalid", `submodule "${path}": ${messageOf(cause)}`, { cause });
    }
  }
  return { commit, missing };
}
