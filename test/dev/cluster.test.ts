import { existsSync } from "node:fs";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import postgres from "postgres";
import { expect, onTestFinished, test } from "vitest";
import { findPostgres } from "../../src/dev/programs.js";
import { startCluster } from "../../src/dev/cluster.js";
import { createDatabase } from "../support/database.js";

async function query(url: string, text: string) {
  const sql = postgres(url, { max: 1 });
  try {
    return [...(await sql.unsafe(text))];
  } finally {
    await sql.end();
  }
}

test("a cluster wants its password, takes settings, restarts on its port and can be removed", async () => {
  const dataDir = await mkdtemp(join(tmpdir(), "werkbank cluster "));
  const cluster = await startCluster({ dataDir, settings: { cluster_name: "it's mine" } });
  onTestFinished(() => cluster.remove());

  await expect(query(cluster.url.replace(/:\w+@/, ":wrong@"), "select 1")).rejects.toThrow(/password/);
  expect(await query(cluster.url, "show cluster_name")).toEqual([{ cluster_name: "it's mine" }]);
  expect(await query(cluster.url, "show listen_addresses")).toEqual([{ listen_addresses: "127.0.0.1" }]);

  await query(cluster.url, "create table kept as select 'ü' as letter");
  await cluster.stop("immediate");
  await cluster.start();
  expect(await query(cluster.url, "table kept")).toEqual([{ letter: "ü" }]);

  await cluster.remove();
  expect(existsSync(dataDir)).toBe(false);
});

test("WERKBANK_PG_BIN turns the search off, or must name a folder with a server", () => {
  expect(findPostgres({ WERKBANK_PG_BIN: "none" })).toEqual([]);
  expect(() => findPostgres({ WERKBANK_PG_BIN: tmpdir() })).toThrow(/WERKBANK_PG_BIN: .* must hold initdb/);
});

test("an unmigrated test database is empty", async () => {
  const database = await createDatabase({ migrated: false });
  onTestFinished(() => database.drop());
  expect(await database.sql`select from pg_namespace where nspname = 'werkbank'`).toHaveLength(0);
});
