import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { spawnNode } from "../support/cli.js";
import { createDatabase, type TestDatabase } from "../support/database.js";
import { buildReleased, thisCheckout } from "./build.js";

const token = randomBytes(24).toString("hex");

export type Version = Awaited<ReturnType<typeof loadVersion>>;
export type Server = Awaited<ReturnType<Version["serve"]>>;

/** The programs and libraries of one built checkout. */
async function loadVersion(folder: string) {
  const load = (entry: string) => import(join(folder, "dist", entry, "index.js"));
  const spawn = (args: string[], options) => spawnNode([join(folder, "dist/cli/main.js"), ...args], options);
  const [{ createClient }, { createRunner }, { parseReport }] = await Promise.all(
    ["client", "runner", "reports"].map(load),
  );
  return {
    spawn,
    createClient,
    createRunner,
    parseReport,
    async migrate(DATABASE_URL: string) {
      expect(await spawn(["migrate"], { env: { DATABASE_URL } }).exited).toMatchObject({ code: 0 });
    },
    /** `werkbank serve`, with a client of the same version. */
    async serve(DATABASE_URL: string) {
      const env = { DATABASE_URL, WERKBANK_PORT: "0", WERKBANK_ADMIN_TOKEN: token, WERKBANK_GRACE_SECS: "0" };
      const running = spawn(["serve"], { env });
      const url = (await running.waitFor(/Werkbank is listening on (http:\/\/\S+)\n/))[1]!;
      return { ...running, url, token, api: createClient({ url, token }) };
    },
  };
}

export async function loadVersions() {
  const [released, today] = await Promise.all([buildReleased().then(loadVersion), loadVersion(thisCheckout)]);
  return { released, today };
}

/** A server of each version on one database with today's schema, as in the middle of a rolling upgrade. */
export function useSite() {
  const site = {} as {
    database: TestDatabase;
    versions: Record<"released" | "today", Version>;
    released: Server;
    today: Server;
  };
  beforeAll(async () => {
    [site.versions, site.database] = await Promise.all([loadVersions(), createDatabase()]);
    const serve = (version: Version) => version.serve(site.database.url);
    [site.released, site.today] = await Promise.all([serve(site.versions.released), serve(site.versions.today)]);
  }, 180_000);
  afterAll(async () => {
    const exits = await Promise.all([site.released?.stop(), site.today?.stop()]);
    await site.database?.drop();
    // A released server runs its upkeep on today's schema all the while, and tells of a fault only in its log.
    for (const exit of exits) if (exit) expect(faultsIn(exit.stdout)).toEqual([]);
  });
  return site;
}

export const faultsIn = (log: string) => log.split("\n").filter((line) => /"level":(50|60|"error"|"fatal")/.test(line));

/** Each test has a tenant of its own, so that they can share the servers. */
export async function newTenant({ api }: Server) {
  const tenant = `t-${randomBytes(4).toString("hex")}`;
  await api.tenants.create.mutate({ tenant });
  return tenant;
}

export function folderWith(files: Record<string, string>) {
  const folder = mkdtempSync(join(tmpdir(), "werkbank-released-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

/** A SARIF report of look-alikes in one file, one at each of `lines`. */
export function reportAt(...lines: number[]) {
  const results = lines.map((startLine) => ({
    ruleId: "open-bucket",
    level: "error",
    message: { text: "The bucket is public" },
    locations: [{ physicalLocation: { artifactLocation: { uri: "main.tf" }, region: { startLine } } }],
  }));
  return JSON.stringify({ version: "2.1.0", runs: [{ tool: { driver: { name: "lint" } }, results }] });
}
