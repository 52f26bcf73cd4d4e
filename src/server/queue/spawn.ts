import { sql } from "drizzle-orm";
import { z } from "zod";
import type { JobSpec } from "../../contract/job.js";
import type { ParsedResult } from "../../contract/result.js";
import { readSpawn, withoutInputs } from "../../contract/spawn.js";
import { type Call, jsonParam, nowParam, selectValue, stored } from "../db/call.js";
import { type CompletionRow, leaseRefusal, type Spawn, type SpawnRefusal, spawnRefusal } from "../db/completion.js";
import { concernsFindings, type ScanAnswer, scanAnswer, scanStatement } from "../findings/store.js";
import { toRows } from "./enqueue.js";
import { toGroups } from "./insert.js";
import { fromJobRow, type JobRow, toJobRow } from "./job-row.js";
import { leaseRefParams } from "./lease-token.js";

type Parent = JobRow & { spawn_root: string | null };

const describedParent = z.object({ row: stored<Parent>(), depth: z.number() }).or(leaseRefusal);
const spawnAnswer = scanAnswer.or(spawnRefusal);

function toSpawn(jobs: readonly JobSpec[], parent: Parent): Spawn {
  const { tenant, id, submitted_by, trace } = parent;
  const origin = { submitted_by: submitted_by ?? undefined, trace: trace ?? undefined };
  const lineage = { spawned_by: id, spawn_root: parent.spawn_root ?? id };
  const details = jobs.map((job) => toJobRow(job, tenant, "").details);
  const rows = toRows(withoutInputs(jobs), () => tenant, origin).map((row, index) => ({
    ...row,
    ...lineage,
    details: details[index],
  }));
  return {
    groups: jsonParam(toGroups(rows)),
    sharesScope: jobs.some((job) => job.target_id === parent.target_id && job.scope === parent.scope),
  };
}

async function record(
  call: Call,
  row: CompletionRow,
  result: ParsedResult,
  spawn?: Spawn,
): Promise<ScanAnswer | SpawnRefusal> {
  const statement = concernsFindings(result)
    ? await scanStatement(call, row, result, spawn)
    : sql`werkbank.complete_job(${leaseRefParams(row)}, ${row.status}::text, ${row.error ?? null}::text,
      ${row.result ?? null}::text::jsonb, ${spawn?.groups ?? sql`null::json`}, ${nowParam(call)})`;
  return typeof statement === "string" ? statement : selectValue(call, spawnAnswer, statement);
}

/** Stores a successful result with the jobs that it spawns. A list that is refused makes it a failure, with its findings. */
export async function completeWithSpawn(call: Call, row: CompletionRow, result: ParsedResult): Promise<ScanAnswer> {
  const parent = await selectValue(call, describedParent, sql`werkbank.describe_parent(${leaseRefParams(row)})`);
  if (typeof parent === "string") return parent;
  const jobs = readSpawn(result.spawn, fromJobRow(parent.row).job, parent.depth);
  let answer: ScanAnswer | SpawnRefusal = Array.isArray(jobs)
    ? await record(call, row, result, toSpawn(jobs, parent.row))
    : jobs;
  while (typeof answer === "object" && "refusal" in answer) {
    // A full queue may have room later, but a rule would refuse the next attempt too.
    const summary = Object.assign({}, JSON.parse(row.result ?? "{}") as unknown, !answer.may_pass && { retry: false });
    const failed: CompletionRow = { ...row, status: "failed", error: answer.refusal, result: JSON.stringify(summary) };
    answer = await record(call, failed, { ...result, status: "failed" });
  }
  return answer;
}
