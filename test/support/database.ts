import { createHash, randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import postgres from "postgres";

export interface TestDatabase {
  url: string;
  sql: postgres.Sql;
  drop(): Promise<void>;
}

const migrations = new URL("../../migrations/", import.meta.url);
const templateLock = 7420;

function urlOf(database?: string): string {
  if (!process.env.TEST_DATABASE_URL) throw new Error("TEST_DATABASE_URL is not set: is global-setup.ts configured?");
  const url = new URL(process.env.TEST_DATABASE_URL);
  if (database) url.pathname = `/${database}`;
  return url.href;
}

async function asSuperuser<Result>(work: (sql: postgres.Sql) => Promise<Result>): Promise<Result> {
  const sql = postgres(urlOf(), { max: 1, onnotice: () => {} });
  try {
    return await work(sql);
  } finally {
    await sql.end();
  }
}

/** Named after the migrations, so that a server which outlives one test run never offers a stale schema. */
function templateName(): string {
  const files = readdirSync(migrations).filter((file) => file.endsWith(".sql"));
  const hash = createHash("sha256");
  for (const file of files.sort()) hash.update(readFileSync(new URL(file, migrations)));
  return `werkbank_template_${hash.digest("hex").slice(0, 16)}`;
}

/** The first test file that needs the template makes it. Only a finished one gets the name. */
async function migratedTemplate(sql: postgres.Sql): Promise<string> {
  const name = templateName();
  await sql`select pg_advisory_lock(${templateLock})`;
  if ((await sql`select from pg_database where datname = ${name}`).length === 0) {
    const draft = `${name}_draft`;
    const { migrate } = await import("../../src/server/db/migrate.js");
    await sql`drop database if exists ${sql(draft)} with (force)`;
    await sql`create database ${sql(draft)} template template0`;
    await migrate({ databaseUrl: urlOf(draft) });
    await sql`alter database ${sql(draft)} rename to ${sql(name)}`;
  }
  await sql`select pg_advisory_unlock(${templateLock})`;
  return name;
}

/** A new database, with every migration applied unless `migrated` is false. */
export async function createDatabase({ migrated = true } = {}): Promise<TestDatabase> {
  const name = `werkbank_test_${randomBytes(8).toString("hex")}`;
  await asSuperuser(async (sql) => {
    const template = migrated ? await migratedTemplate(sql) : "template0";
    await sql`create database ${sql(name)} template ${sql(template)} strategy file_copy`;
  });
  const url = urlOf(name);
  const sql = postgres(url, { onnotice: () => {} });
  async function drop() {
    await sql.end({ timeout: 1 });
    await asSuperuser(async (superuser) => await superuser`drop database if exists ${superuser(name)} with (force)`);
  }
  return { url, sql, drop };
}
