import assert from "node:assert/strict";
import { sampleFindings, timed } from "../tools.mjs";
import { withWorld } from "../world.mjs";

async function complete(world, count, target_id) {
  await world.enqueue(1, () => ({ target_id }));
  const { ms } = await world.worker.call("completeWithFindings", { target: world.queue.target, count });
  await world.checkEachRanOnce();
  return ms;
}

/** One statement into the same table, with its indexes and constraints. */
async function insert({ sql }, count, target_id) {
  const findings = sampleFindings(count);
  return timed(
    () => sql`
      insert into werkbank.findings (tenant, target_id, scope, status, first_seen_at, last_seen_at, last_job_id,
        fingerprint, scanner, title, severity, description, rule_id, file_path, line_number)
      select 'bench', ${target_id}::text, 'x-empty', 'open', now(), now(), ${crypto.randomUUID()}::text, given.*
      from json_to_recordset(${JSON.stringify(findings)}::text::json) as given (fingerprint text, scanner text,
        title text, severity text, description text, rule_id text, file_path text, line_number int)`,
  );
}

function findingsCase(label, store) {
  return {
    system: "werkbank",
    label,
    run: ({ cluster, scaled }) =>
      withWorld(cluster, { name: "werkbank", kind: "slots" }, async (world) => {
        async function msFor(count, target) {
          await world.settle();
          const ms = await store(world, count, target);
          const [stored] = await world.sql`select count(*)::int from werkbank.findings where target_id = ${target}`;
          assert.equal(stored.count, count);
          return ms;
        }
        await msFor(scaled(10_000), "warm-up");
        return {
          "ms for 10,000": await msFor(scaled(10_000), "small"),
          "ms for 100,000": await msFor(scaled(100_000), "large"),
        };
      }),
  };
}

export const findings = {
  cases: [findingsCase("complete", complete), findingsCase("bare insert", insert)],
  comparisons: ["ms for 10,000", "ms for 100,000"].map((figure) => ({
    of: ["complete", figure],
    to: ["bare insert", figure],
  })),
};
