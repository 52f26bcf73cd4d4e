import { join } from "node:path";
import { type Changes, changesBetween } from "./changes.js";
import { definedByMigrations, definedInSource, readSqlFiles } from "./definitions.js";

export interface Pending extends Changes {
  /** The files of `sql/once` that no migration holds yet. */
  steps: string[];
}

/** What `sql/` has and the migrations lack, in the project at `root`. */
export function pendingSql(root: string): Pending {
  const migrations = readSqlFiles(join(root, "migrations")).map(({ text }) => text);
  const files = readSqlFiles(join(root, "sql"));
  const runsOnce = ({ path }: { path: string }): boolean => path.startsWith("once/");
  const steps = files
    .filter(runsOnce)
    .map(({ path, text }) => ({ mark: `-- From sql/${path}\n`, text }))
    .filter(({ mark }) => !migrations.some((migration) => migration.includes(mark)))
    .map(({ mark, text }) => mark + text.trim());
  const wanted = definedInSource(files.filter((file) => !runsOnce(file)));
  return { ...changesBetween(definedByMigrations(migrations), wanted), steps };
}

/** A whole migration. `tables` is what drizzle-kit wrote for the changes to the schema. */
export function migrationText(name: string, tables: string, { drops, creates, steps }: Pending): string {
  const header = `-- Written by \`npm run migration\`. The source is in sql/ and src/db/schema/.
set local lock_timeout = '5s';
-- A function may call one that is defined further down.
set local check_function_bodies = off;`;
  const footer = `call werkbank.guard_tenant_readers();
revoke execute on all routines in schema werkbank from public;
insert into werkbank.migrations (name) values ('${name}');`;
  return `${[header, drops.join("\n"), tables.trim(), creates.join("\n").trim(), ...steps, footer].filter(Boolean).join("\n\n")}\n`;
}
