import { createClient } from "../../src/client/index.js";
import { createDatabase } from "../support/database.js";
import { spawnServer } from "../support/server.js";

/** The built `werkbank serve` on a new database. */
export async function startSite(tenants = ["acme", "globex", "initech"]) {
  const database = await createDatabase();
  const server = await spawnServer({ databaseUrl: database.url });
  const admin = createClient({ url: server.url, token: server.adminToken });
  for (const tenant of tenants) await admin.tenants.create.mutate({ tenant });
  const close = async () => {
    await server.stop();
    await database.drop();
  };
  return { url: server.url, adminToken: server.adminToken, admin, sql: database.sql, close };
}

export type Site = Awaited<ReturnType<typeof startSite>>;
