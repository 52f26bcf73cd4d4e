import express from "express";
import { createHandler, migrate } from "werkbank/server";

// A function, since a CommonJS bundle has no top-level await.
async function main() {
  const databaseUrl = process.env.DATABASE_URL;
  await migrate({ databaseUrl });
  const werkbank = await createHandler({ basePath: "/werkbank", databaseUrl, adminToken: "token" });
  const server = express()
    .use("/werkbank", werkbank.handle)
    .listen(0, "127.0.0.1", () => console.error(`mounted at http://127.0.0.1:${server.address().port}/werkbank`));
}

void main();
