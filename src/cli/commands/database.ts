// The commands that look after the database, and need no server.
import { type Command, Option } from "commander";
import { readSecret } from "../../lib/secret.js";
import type { readDatabaseSettings } from "../../server/settings.js";
import { type JsonOption, listOf, withExample, withJson } from "../options.js";
import {
  colours,
  counted,
  failed,
  Failure,
  printJson,
  printLines,
  printOutcome,
  safeLine,
  say,
  write,
} from "../terminal.js";

function defineDoctor(command: Command): void {
  withJson(withExample(command, "DATABASE_URL=postgres://… werkbank doctor")).action(async ({ json }: JsonOption) => {
    const { runDoctor } = await import("../../server/checks/doctor.js");
    const checks = await runDoctor(await databaseSettings());
    const lines = checks.flatMap(({ name, ok, detail, advice }) => [
      `${ok ? colours.green("ok  ") : colours.red("FAIL")}  ${name}: ${safeLine(detail)}`,
      ...(advice ? [`      ${safeLine(advice)}`] : []),
    ]);
    await (json ? printJson(checks) : printLines(lines));
    const bad = checks.filter((check) => !check.ok);
    if (bad.length > 0) throw new Failure(1, `${counted(bad.length, "check")} failed`);
  });
}

interface MigrateOptions extends JsonOption {
  sql?: boolean;
  from?: string;
  drizzleJournal?: boolean;
}

const journalHelp = "also list the applied migrations in drizzle-kit's journal, so that drizzle-kit can carry on";

function defineMigrate(command: Command): void {
  withExample(command, "DATABASE_URL=postgres://… werkbank migrate", "werkbank migrate --sql > werkbank.sql");
  withJson(command)
    .option("--sql", "print every migration as SQL, and connect to nothing")
    .option("--from <number>", "with --sql: print only the migrations after this one, such as 0009")
    .addOption(new Option("--drizzle-journal", journalHelp).conflicts("sql"))
    .action(async (options: MigrateOptions) => {
      const { migrate, migrationSql } = await import("../../server/db/migrate.js");
      if (options.sql) {
        await write(migrationSql({ from: options.from }));
        return;
      }
      if (options.from !== undefined)
        throw new Failure(2, "--from needs --sql; without it, all that is pending is applied");
      const { databaseUrl } = await databaseSettings();
      const reply = await migrate({ databaseUrl }).catch(failed);
      if (options.drizzleJournal) {
        const { writeDrizzleJournal } = await import("../../server/db/drizzle-journal.js");
        await writeDrizzleJournal(databaseUrl).catch(failed);
      }
      const message = reply.applied.length > 0 ? `Applied ${reply.applied.join(", ")}.` : "The schema is up to date.";
      await printOutcome(options, reply, options.drizzleJournal ? `${message} drizzle-kit can carry on.` : message);
    });
}

const serverUserHelp = "run the SQL, and create this user for servers, with the password in $WERKBANK_SERVER_PASSWORD";

async function applyRoles(roles: string, name: string): Promise<void> {
  const { putServerUser } = await import("../../server/db/server-user.js");
  const password = readSecret(process.env, "WERKBANK_SERVER_PASSWORD");
  if (!password) throw new Failure(2, "--server-user needs the user's password in WERKBANK_SERVER_PASSWORD");
  await putServerUser((await databaseSettings()).databaseUrl, roles, { name, password });
  say(`The roles are up to date, and servers can sign in as ${name}.`);
}

function defineRoles(command: Command): void {
  withExample(command, 'werkbank roles --sql | psql "$DATABASE_URL"', "werkbank roles --sql --tenant acme")
    .option("--sql", "print the SQL; nothing is changed until you run it")
    .addOption(new Option("--server-user <name>", serverUserHelp).conflicts("sql"))
    .option("--tenant <names>", "also create werkbank_reader_<name>, which reads that tenant alone", listOf(String))
    .action(async ({ sql, serverUser, tenant }: { sql?: boolean; serverUser?: string; tenant?: string[] }) => {
      const { rolesSql } = await import("../../server/db/roles.js");
      const roles = rolesSql({ tenants: tenant });
      if (serverUser !== undefined) await applyRoles(roles, serverUser);
      else if (sql) await write(roles);
      else throw new Failure(2, "pass --sql to print the SQL, or --server-user to run it");
    });
}

/** Those of the environment, or with no `DATABASE_URL` those of the `werkbank dev` that runs in this folder. */
async function databaseSettings(): Promise<ReturnType<typeof readDatabaseSettings>> {
  const settings = await import("../../server/settings.js");
  const { findDevServer } = await import("../../dev/state.js");
  const dev = readSecret(process.env, "DATABASE_URL") ? undefined : await findDevServer();
  if (dev?.database.kind === "pglite") {
    throw new Failure(2, "the dev server here runs on PGlite, which takes no second connection: set DATABASE_URL");
  }
  return settings.readDatabaseSettings(dev?.database.url ? { DATABASE_URL: dev.database.url } : process.env);
}

export const define = { migrate: defineMigrate, doctor: defineDoctor, roles: defineRoles };
