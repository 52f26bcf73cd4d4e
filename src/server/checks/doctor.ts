import type postgres from "postgres";
import { diskAdvice, diskIsFull, isDiskFull, lacksRight } from "../db/errors.js";
import type { QueueOptions } from "../queue/create-queue.js";
import { checkConnection, checkPooler, checkWakeUps, connectionFailure } from "./connection.js";
import { checkMigrations, checkRights, checkSweeper, checkVersion, grantAdvice } from "./schema.js";
import { checkDisk, checkRetention, checkUpkeep, checkWebhooks } from "./upkeep.js";
import { checkVacuum } from "./vacuum.js";
import { reasonOf, type Verdict, withConnection } from "./verdict.js";

export interface Check extends Verdict {
  name: string;
}

const checks: Record<string, (sql: postgres.Sql, settings: QueueOptions) => Promise<Verdict>> = {
  version: checkVersion,
  migrations: checkMigrations,
  rights: checkRights,
  pooler: checkPooler,
  "wake-ups": checkWakeUps,
  sweeper: checkSweeper,
  upkeep: checkUpkeep,
  retention: checkRetention,
  disk: checkDisk,
  vacuum: checkVacuum,
  webhooks: checkWebhooks,
};

const needSchema = new Set(["rights", "sweeper"]);
const needMigrations = new Set(["upkeep", "retention", "disk", "webhooks"]);

function uncheckable(error: unknown): Verdict {
  if (isDiskFull(error)) return { ok: false, detail: `cannot be checked: ${diskIsFull}`, advice: diskAdvice };
  const advice = lacksRight(error)
    ? grantAdvice
    : "Look in the database's log for the cause, and run `werkbank doctor` again.";
  return { ok: false, detail: `cannot be checked: ${reasonOf(error)}`, advice };
}

async function runChecks(sql: postgres.Sql, settings: QueueOptions): Promise<Check[]> {
  const results: Check[] = [{ name: "connection", ...(await checkConnection(sql)) }];
  const hasSchema = (await sql`select from pg_namespace where nspname = 'werkbank'`).length > 0;
  for (const [name, check] of Object.entries(checks)) {
    if (needMigrations.has(name) && results.some((done) => done.name === "migrations" && !done.ok)) continue;
    if (hasSchema || !needSchema.has(name)) results.push({ name, ...(await check(sql, settings).catch(uncheckable)) });
  }
  return results;
}

/** Checks the database as the server's user meets it, and changes nothing. What cannot apply yet is left out. */
export function runDoctor(settings: QueueOptions): Promise<Check[]> {
  return withConnection(settings.databaseUrl, (sql) => runChecks(sql, settings)).catch((error: unknown) => [
    { name: "connection", ...connectionFailure(error) },
  ]);
}
