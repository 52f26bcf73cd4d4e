import { randomBytes, randomInt } from "node:crypto";
import { existsSync, rmSync } from "node:fs";
import { appendFile, chown, mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import postgres from "postgres";
import { messageOf, WerkbankError } from "../contract/errors.js";
import { findPrograms, type Programs } from "./programs.js";

export interface ClusterOptions {
  /** Made if absent, and reused if it holds a cluster. Default: a temporary folder. */
  dataDir?: string;
  /** Where that temporary folder is made. Default: the system's place for them. */
  parentDir?: string;
  /** Lines of `postgresql.conf`. */
  settings?: Record<string, string>;
}

export interface Cluster {
  /** Of the superuser and the database `postgres`. */
  url: string;
  port: number;
  binDir: string;
  stop(mode?: "fast" | "immediate"): Promise<void>;
  /** Starts it again, on the same port. */
  start(): Promise<void>;
  /** Stops it and deletes its data. */
  remove(): Promise<void>;
}

const passwordFile = "werkbank-password";
const settingsFile = "werkbank.conf";
const logFile = "werkbank.log";

async function writeOwned(path: string, text: string, { owner }: Programs): Promise<void> {
  await writeFile(path, text, { mode: 0o600 });
  if (owner) await chown(path, owner.uid, owner.gid);
}

/** Builds the cluster beside `dataDir` and then renames it, so that being killed never leaves half of one. */
async function initialise(dataDir: string, programs: Programs, durable: boolean): Promise<void> {
  await mkdir(dirname(dataDir), { recursive: true });
  const staging = await mkdtemp(`${dataDir}-init-`);
  try {
    if (programs.owner) await chown(staging, programs.owner.uid, programs.owner.gid);
    const [data, password] = [join(staging, "data"), join(staging, passwordFile)];
    await writeOwned(password, randomBytes(24).toString("hex"), programs);
    const flags = ["-U", "postgres", "-E", "UTF8", "--locale=C", "--auth=scram-sha-256", `--pwfile=${password}`];
    await programs.run("initdb", ["-D", data, ...flags, ...(durable ? [] : ["--no-sync"])]);
    await appendFile(join(data, "postgresql.conf"), `\ninclude '${settingsFile}'\n`);
    await rename(password, join(data, passwordFile));
    await rename(data, dataDir);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

async function programsFor(dataDir: string | undefined): Promise<Programs> {
  const versionFile = dataDir && join(dataDir, "PG_VERSION");
  const major = versionFile && existsSync(versionFile) ? Number(await readFile(versionFile, "utf8")) : undefined;
  const programs = findPrograms(major);
  if (programs) return programs;
  const wanted = major ? `Postgres ${major}, which made ${dataDir},` : "Postgres 15 or later";
  throw new WerkbankError("unavailable", `${wanted} was not found: install it, or set WERKBANK_PG_BIN`);
}

/** Whether the cluster still runs. Only the password proves it, since a stale file may name another's process. */
async function isLeftRunning(dataDir: string, urlAt: (port: number) => string): Promise<boolean> {
  const lines = await readFile(join(dataDir, "postmaster.pid"), "utf8").catch(() => "");
  const port = Number(lines.split("\n")[3]);
  if (!port) return false;
  // The environment may ask for TLS, which is meant for another database.
  const sql = postgres(`${urlAt(port)}?sslmode=disable`, { max: 1, connect_timeout: 5, require_auth: "scram-sha-256" });
  try {
    await sql`select 1`;
    return true;
  } catch {
    return false;
  } finally {
    await sql.end({ timeout: 0 });
  }
}

/** A private, password-protected Postgres on loopback, from installed binaries. It stops when this process exits. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const programs = await programsFor(options.dataDir);
  const temporary = join(options.parentDir ?? tmpdir(), `werkbank-pg-${randomBytes(6).toString("hex")}`);
  const dataDir = resolve(options.dataDir ?? temporary);
  if (!existsSync(join(dataDir, "PG_VERSION"))) await initialise(dataDir, programs, options.dataDir !== undefined);
  const password = await readFile(join(dataDir, passwordFile), "utf8");
  const urlAt = (port: number): string => `postgres://postgres:${password}@127.0.0.1:${port}/postgres`;
  const stopArgs = (mode: string): string[] => ["stop", "-D", dataDir, "-m", mode, "-w"];
  const stopAtExit = (): void => {
    programs.runSync("pg_ctl", stopArgs("fast"));
    if (options.dataDir === undefined) rmSync(dataDir, { recursive: true, force: true });
  };
  let running = false;

  async function startAt(port: number): Promise<void> {
    const settings = { listen_addresses: "127.0.0.1", unix_socket_directories: "", ...options.settings, port };
    const lines = Object.entries(settings).map(([name, value]) => `${name} = '${`${value}`.replaceAll("'", "''")}'\n`);
    await writeOwned(join(dataDir, settingsFile), lines.join(""), programs);
    await writeOwned(join(dataDir, logFile), "", programs);
    try {
      await programs.run("pg_ctl", ["start", "-D", dataDir, "-l", join(dataDir, logFile), "-w"]);
    } catch (cause) {
      const log = (await readFile(join(dataDir, logFile), "utf8")).trim();
      throw new WerkbankError("unavailable", `Postgres did not start: ${log || messageOf(cause)}`, { cause });
    }
    running = true;
    process.once("exit", stopAtExit);
  }

  async function startOnFreePort(): Promise<number> {
    for (let tries = 1; ; tries++) {
      // Below the ports that the kernel hands out, so that no connection takes it while the cluster is stopped.
      const port = randomInt(20_000, 32_000);
      try {
        await startAt(port);
        return port;
      } catch (error) {
        if (tries === 10 || !messageOf(error).includes("could not bind")) throw error;
      }
    }
  }

  async function stop(mode = "fast"): Promise<void> {
    if (!running) return;
    running = false;
    process.off("exit", stopAtExit);
    if (existsSync(join(dataDir, "postmaster.pid"))) await programs.run("pg_ctl", stopArgs(mode));
  }

  async function remove(): Promise<void> {
    await stop("immediate");
    await rm(dataDir, { recursive: true, force: true });
  }

  if (await isLeftRunning(dataDir, urlAt)) await programs.run("pg_ctl", stopArgs("fast"));
  const port = await startOnFreePort().catch(async (error: unknown) => {
    if (options.dataDir === undefined) await remove();
    throw error;
  });
  const start = async (): Promise<void> => (running ? undefined : startAt(port));
  return { url: urlAt(port), port, binDir: programs.binDir, stop, start, remove };
}
