import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";

const run = promisify(execFile);

export const releasedCommit = "215be44";
export const thisCheckout = join(import.meta.dirname, "../..");

/**
 * The folder of the released commit, built from the git history of `repository`, and kept in its `.cache/`.
 * From there it finds this checkout's `node_modules`, so it runs on today's versions of its dependencies.
 * That is why `p-limit`, which only it uses, is among the development dependencies.
 */
export async function buildReleased(repository = thisCheckout) {
  const folder = join(repository, ".cache", `released-${releasedCommit}`);
  if (existsSync(folder)) return folder;

  const git = (...args: string[]) => run("git", args, { cwd: repository });
  await git("cat-file", "-e", `${releasedCommit}^{commit}`).catch((cause) => {
    throw new Error(
      `These tests build the released commit ${releasedCommit}, which is not in this checkout's git history. ` +
        "In a shallow clone, run `git fetch --unshallow` first.",
      { cause },
    );
  });

  // Test files build side by side. Only a finished build gets the name, and the first one keeps it.
  await mkdir(join(repository, ".cache"), { recursive: true });
  const draft = await mkdtemp(`${folder}-draft-`);
  try {
    const archive = join(draft, "source.tar");
    await git("archive", "--output", archive, releasedCommit, "src", "migrations", "package.json", "tsconfig.json");
    await run("tar", ["-xf", archive, "-C", draft]);
    await rm(archive);
    await run("npx", ["tsc", "--project", draft, "--noCheck", "--declaration", "false"], { cwd: thisCheckout });
    await rename(draft, folder).catch((error) => {
      if (!existsSync(folder)) throw error;
    });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  return folder;
}
