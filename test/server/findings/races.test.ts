import { expect, onTestFinished, test } from "vitest";
import { resultSchema } from "../../../src/contract/result.js";
import { openDatabase } from "../../../src/server/db/connection.js";
import { importFindings } from "../../../src/server/findings/import.js";
import { read, zap } from "../../reports/samples.js";
import { finding, useServer } from "./scans.js";

const { newTarget, server } = useServer();
const saw = (...names) => ({ findings: names.map((name) => finding(name)), scanned: ["lint"] });

test("a server that stops between matching and storing blocks nobody, and must match again when it goes on", async () => {
  const target = newTarget();
  await target.scan(saw("a"));
  const db = openDatabase({ databaseUrl: server().databaseUrl });
  onTestFinished(() => db.close());
  let hasStopped = false;
  const rows = async (query) => {
    const answer = await db.rows(query);
    if (!hasStopped && JSON.stringify(answer).includes("lint")) {
      hasStopped = true;
      await target.scan(saw("a", "b", "c"));
    }
    return answer;
  };
  const call = {
    db: Object.assign(db.named("frozen.import"), { rows }),
    allowedTenants: null,
    actor: { id: "frozen", name: "frozen" },
  };
  const input = { tenant: "acme", target_id: target.target_id, scope: "pentest", result: resultSchema.parse(saw("b")) };

  expect(await importFindings(call, input, "first")).toBe("target_busy");
  expect(await target.statuses()).toEqual({ a: "open", b: "open", c: "open" });
  // It has lost a race, so it goes next.
  expect(await importFindings(call, input, "second")).toBe("target_busy");
  expect(await importFindings(call, input, "first")).toHaveProperty("id");
  expect(await target.statuses()).toEqual({ a: "fixed", b: "open", c: "fixed" });
});

test("a repeated report is stored anew after anything else has spoken, or once its first job is gone", async () => {
  const target = newTarget();
  await target.scan(saw("a"));
  await target.scan({ findings: [finding("b")], status: "failed" });
  const second = await target.scan(saw("a"));
  expect(await target.statuses()).toEqual({ a: "open", b: "fixed" });
  await server().sql`delete from werkbank.reported_findings where job_id = ${second}`;
  for (const _ of [1, 2]) {
    const job_id = await target.scan(saw("a"));
    expect(await target.findings({ job_id, fail_on: "medium" })).toMatchObject([
      { fingerprint: "a", last_job_id: job_id },
    ]);
  }
});

test("a late scan still counts where a newer one could not see, and not where it could", async () => {
  const target = newTarget();
  const inFile = (name, file_path) => finding(name, { file_path });
  await target.scan({ findings: [inFile("patched", "db.py")], scanned: ["lint"] });
  const older = await target.begin();
  await target.scan({ partly_scanned: [{ scanner: "lint", spared_files: ["app.py"] }] });
  await older.complete({ findings: [inFile("patched", "db.py"), inFile("unseen", "app.py")], scanned: ["lint"] });
  expect(await target.statuses()).toEqual({ patched: "fixed", unseen: "open" });
});

test("an endpoint that only a late sample lists is not fixed while ZAP still raises its alert", async () => {
  const target = newTarget();
  const sample = (path) =>
    read(
      zap([
        {
          pluginid: "40018",
          name: "SQL injection",
          riskcode: "3",
          count: "40",
          instances: [{ uri: `https://shop.example/${path}` }],
        },
      ]),
    );
  const older = await target.begin();
  await target.scan(sample("a"));
  await older.complete(sample("b"));
  expect(Object.values(await target.statuses())).toEqual(["open", "open"]);
});
