// `npm run demo`: a private database, a server, a runner in another process, two scans, a triage and a rescan,
// and the findings in SQL.
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { pino } from "pino";
import postgres from "postgres";
import { createClient } from "werkbank/client";
import { createServer, migrate } from "werkbank/server";
import { printTable } from "../../dist/cli/table.js";
import { type LocalDatabase, openLocalDatabase } from "../../dist/dev/database.js";
import { startShop } from "./shop.js";

const queries = [
  `select id, type, target_id, status, leased_by
from werkbank.job_status
order by type, id;`,
  `select severity, status, title, endpoint
from werkbank.dast_findings
where target_id = 'demo-shop'
order by array_position(array['critical', 'high', 'medium', 'low', 'info'], severity), title;`,
  `select name, version, purl, count(*) over () as packages_in_all
from werkbank.sbom_entries
where target_id = 'werkbank'
order by name like '@%', name
limit 5;`,
];

const root = fileURLToPath(new URL("../..", import.meta.url));
const interrupted = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupted.abort());

function step(text: string): void {
  interrupted.signal.throwIfAborted();
  console.log(`\n== ${text}`);
}

function startNode(args: string[], settings: Record<string, string>): ChildProcess {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(WERKBANK_|DATABASE_URL|PG)/.test(name));
  const env = { ...Object.fromEntries(inherited), ...settings };
  return spawn(process.execPath, args, { cwd: root, env, stdio: ["ignore", 1, 1] });
}

async function runJobs(url: string, adminToken: string): Promise<void> {
  const admin = createClient({ url, token: adminToken });
  await admin.tenants.create.mutate({ tenant: "demo" });
  const signIn = async (role: "runner" | "operator"): Promise<Record<string, string>> => {
    const { token } = await admin.tokens.create.mutate({ role, tenants: ["demo"] });
    return { WERKBANK_URL: url, WERKBANK_TOKEN: token };
  };
  const [asRunner, asOperator] = [await signIn("runner"), await signIn("operator")];

  step("Starting a web app, and examples/demo/runner.ts in another process");
  const shop = await startShop();
  const runner = startNode(["--import", "tsx", "examples/demo/runner.ts"], { ...asRunner, SHOP_URL: shop.url });
  const runnerEnded = once(runner, "exit");

  async function werkbank(...args: string[]): Promise<void> {
    step(`werkbank ${args.map((arg) => (arg.includes(" ") ? `"${arg}"` : arg)).join(" ")}`);
    const command = startNode(["dist/cli/main.js", ...args], asOperator);
    const ended = once(command, "exit");
    // Without its runner, a command that waits for a job would never end.
    await Promise.race([ended, runnerEnded, once(interrupted.signal, "abort")]);
    command.kill();
    await ended;
    if (command.exitCode !== 0) throw new Error(`werkbank ${args[0]} did not succeed`);
  }

  try {
    await werkbank("submit", "examples/demo/jobs.toml", "--wait");
    const verdict = ["--status", "accepted_risk", "--note", "The proxy removes it"];
    await werkbank("findings", "triage-many", "--search", "X-Powered-By", ...verdict, "--yes");
    step("Fixing the web app's cookie. After the rescan its finding is fixed, and the triage stays");
    shop.protectCookie();
    await werkbank("submit", "examples/demo/rescan.toml", "--wait");
  } finally {
    runner.kill();
    await runnerEnded;
    shop.close();
  }
}

async function serveAndRun({ options }: LocalDatabase): Promise<void> {
  step("Migrating and serving");
  await migrate({ databaseUrl: options.databaseUrl });
  const adminToken = randomBytes(24).toString("hex");
  const server = await createServer({ ...options, port: 0, adminToken, logger: pino({ level: "warn" }) });
  console.log(server.url);
  await runJobs(server.url, adminToken).finally(() => server.close());
}

async function readInSql({ options }: LocalDatabase): Promise<void> {
  step("Reading the results in SQL");
  const sql = postgres(options.databaseUrl, { max: 1 });
  try {
    for (const query of queries) {
      console.log(`\n${query}\n`);
      const rows = await sql.unsafe<Record<string, string>[]>(query);
      const columns = rows.columns.map(({ name }) => [name, (row: Record<string, string>) => row[name]] as const);
      await printTable([...rows], Object.fromEntries(columns));
    }
  } finally {
    await sql.end();
  }
}

const folder = mkdtempSync(join(tmpdir(), "werkbank-demo-"));
try {
  // Under root, Postgres runs as another user, who must pass through this folder.
  chmodSync(folder, 0o711);
  step("Starting a private database");
  const database = await openLocalDatabase(folder, randomBytes(8).toString("hex"));
  try {
    console.log(database.kind === "cluster" ? "Postgres" : "PGlite, which is only for trying Werkbank out");
    await serveAndRun(database);
    await readInSql(database);
  } finally {
    await database.close();
    rmSync(database.dataDir, { recursive: true, force: true });
  }
  step("Everything has stopped. `npm start` runs a server that keeps its data.");
} catch (error) {
  console.error(interrupted.signal.aborted ? "Interrupted." : error);
  process.exitCode = 1;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
