import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { findPostgres } from "../../src/dev/programs.js";
import { createDatabase, type TestDatabase } from "./database.js";

/** Runs one of Postgres's client programs, and gives what it printed. */
export async function pgTool(program: "psql" | "pg_dump" | "pg_restore", args: string[], input = "") {
  const besideServer = findPostgres().map((dir) => join(dir, program));
  const running = promisify(execFile)(besideServer.find(existsSync) ?? program, args, { maxBuffer: 1 << 26 });
  running.child.stdin!.on("error", () => {}).end(input);
  return (await running).stdout;
}

export function psql(url: string, script: string) {
  return pgTool("psql", ["-X", "-q", "-v", "ON_ERROR_STOP=1", "-d", url, "-f", "-"], script);
}

/** Without comment lines, and the random key that newer versions put in each dump. */
export async function pgDump(url: string, ...flags: string[]) {
  const dump = await pgTool("pg_dump", [...flags, "-d", url]);
  return dump.replace(/^(\\(un)?restrict |-- Dumped ).*\n/gm, "");
}

/** A database that is dropped when the test ends. */
export async function databaseForTest(options?: { migrated: boolean }) {
  const database = await createDatabase(options);
  onTestFinished(() => database.drop());
  return database;
}

/** A new user, and its URL for `database`. Users belong to the cluster, so drop it before the database. */
export async function createUser({ url, sql }: Pick<TestDatabase, "url" | "sql">, clauses = "") {
  const name = `user_${randomBytes(6).toString("hex")}`;
  const password = randomBytes(12).toString("hex");
  await sql.unsafe(`create user ${name} password '${password}' ${clauses}`);
  const address = Object.assign(new URL(url), { username: name, password });
  const drop = async () => {
    await sql.unsafe(`drop owned by ${name} cascade; drop user ${name}`);
  };
  return { name, password, url: address.href, drop };
}
