import { execFile, execFileSync, spawnSync } from "node:child_process";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { promisify } from "node:util";
import { WerkbankError } from "../contract/errors.js";

const oldestMajor = 15;
const serverPrograms = ["initdb", "pg_ctl", "postgres"];

export interface Owner {
  uid: number;
  gid: number;
}

/** One installation of Postgres, and the user that runs it. */
export interface Programs {
  binDir: string;
  major: number;
  owner: Owner | undefined;
  run(program: string, args: string[]): Promise<void>;
  runSync(program: string, args: string[]): void;
}

function holdsServer(dir: string): boolean {
  const suffix = process.platform === "win32" ? ".exe" : "";
  return serverPrograms.every((program) => existsSync(join(dir, program + suffix)));
}

/** The `bin` folder of each version installed under `parent`, newest first. */
function versionsUnder(parent: string, name: RegExp): string[] {
  if (!existsSync(parent)) return [];
  return readdirSync(parent)
    .filter((entry) => name.test(entry))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }))
    .map((entry) => join(parent, entry, "bin"));
}

/** Every folder that holds a Postgres server, best first. `WERKBANK_PG_BIN` names the only one, or `none`. */
export function findPostgres(env: NodeJS.ProcessEnv = process.env): string[] {
  const named = env.WERKBANK_PG_BIN?.trim();
  if (named === "none") return [];
  if (named) {
    if (holdsServer(named)) return [realpathSync(named)];
    throw new WerkbankError(
      "invalid",
      `WERKBANK_PG_BIN: ${named} must hold ${serverPrograms.join(", ")}, or be "none"`,
    );
  }
  const candidates = [
    ...(env.PATH ?? "").split(delimiter).filter((dir) => isAbsolute(dir)),
    ...versionsUnder("/usr/lib/postgresql", /^\d+$/),
    ...versionsUnder("/usr", /^pgsql-\d+$/),
    ...versionsUnder("/opt/homebrew/opt", /^postgresql(@\d+)?$/),
    ...versionsUnder("/usr/local/opt", /^postgresql(@\d+)?$/),
  ];
  return [...new Set(candidates.filter(holdsServer).map((dir) => realpathSync(dir)))];
}

/** Postgres refuses to run as root, so root's cluster belongs to another user. */
export function clusterOwner(): Owner | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const user = spawnSync("id", ["postgres"]).status === 0 ? "postgres" : "nobody";
  const id = (flag: string): number => Number(execFileSync("id", [flag, user], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

function programsIn(binDir: string, owner: Owner | undefined): Programs {
  // The caller's folder may be closed to the owner, and PGPORT and its kin would override the cluster's settings.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("PG")));
  const options = { ...owner, cwd: "/", env: { ...env, LC_ALL: "C" }, encoding: "utf8" as const };
  const version = spawnSync(join(binDir, "postgres"), ["--version"], options);
  return {
    binDir,
    owner,
    major: version.status === 0 ? Number(/\d+/.exec(version.stdout)?.[0]) : 0,
    run: (program, args) => promisify(execFile)(join(binDir, program), args, options).then(() => undefined),
    runSync: (program, args) => void spawnSync(join(binDir, program), args, options),
  };
}

/** The best installation that is recent enough and that the owner can run; with `major`, one of that version. */
export function findPrograms(major?: number): Programs | undefined {
  const owner = clusterOwner();
  for (const binDir of findPostgres()) {
    const programs = programsIn(binDir, owner);
    if (major === undefined ? programs.major >= oldestMajor : programs.major === major) return programs;
    if (process.env.WERKBANK_PG_BIN?.trim() && major === undefined) {
      const user = owner ? `user ${owner.uid}` : "this user";
      throw new WerkbankError("invalid", `WERKBANK_PG_BIN: must be Postgres ${oldestMajor}+ that ${user} can run`);
    }
  }
  return undefined;
}
