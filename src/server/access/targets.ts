// A credential that is limited to targets may call only what is listed here, so a new procedure or route refuses it.
// To list one, see to it that it is confined: by a `target_id` or `job_id` that its input requires, which
// `assertWithinTargets` checks, or by `inTargets` in its query.

import { type SQL, sql, type SQLWrapper } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { JobSpec } from "../../contract/job.js";
import { member } from "../../contract/json.js";
import type { ProcedureName } from "../../contract/procedures.js";
import { addTo } from "../../lib/values.js";
import { type AllowedTenants, type Call, type Caller, selectValue, textArrayParam } from "../db/call.js";
import { eachTenant } from "../db/paging.js";
import { chooseTenant, someTenants } from "./allowed.js";

const procedures: ProcedureName[] = [
  // These show nothing of any target.
  "tokens.whoami",
  "tenants.list",
  "blobs.check",
  "exploits.status",
  // These require a `target_id`.
  "findings.import",
  "findings.flaggedFiles",
  "findings.history",
  "findings.triage",
  "findings.untriage",
  "findings.comment",
  "targets.forget",
  // These require a `job_id`.
  "jobs.get",
  "jobs.wait",
  "jobs.watch",
  "jobs.explain",
  "jobs.logs",
  "jobs.cancel",
  "artifacts.list",
  // These use `inTargets`.
  "jobs.list",
  "jobs.cancelMany",
  "findings.list",
  "findings.count",
  "findings.weekly",
  "findings.triageMany",
  "findings.undoTriage",
  "findings.previewTriages",
  "sbom.list",
  "sbom.count",
  "sbom.files",
  "targets.list",
  // These use `confineJobs`.
  "jobs.enqueue",
  "jobs.enqueueMany",
];

const open = new Set<string>([...procedures, "an upload", "downloading an artifact", "downloading an SBOM"]);

export function isOpenToTargets(what: string): boolean {
  return open.has(what);
}

/** A condition for a list, or undefined if the caller may see every target. */
export function inTargets({ actor: { targets } }: Caller, targetId: SQLWrapper): SQL | undefined {
  return targets && sql`${targetId} = any(${textArrayParam(targets)})`;
}

/** Refuses a target outside the credential, in the same words whether or not it exists. */
function assertTargetCovered({ actor: { targets } }: Caller, targetId: string, field: string): void {
  if (targets && !targets.includes(targetId))
    throw new WerkbankError(
      "forbidden",
      `${field}: the credential does not cover the target ${JSON.stringify(targetId)}`,
    );
}

const knownJobs = z.array(z.tuple([z.string(), z.object({ isOwn: z.boolean(), spawnsForOthers: z.boolean() })]));
type KnownJobs = Map<string, z.infer<typeof knownJobs>[number][1]>;

/** For each of these jobs that exists, whether it is of one of the caller's targets, and whether its family may be of others. */
async function lookUpJobs(call: Call, tenants: AllowedTenants, ids: string[]): Promise<KnownJobs> {
  if (ids.length === 0) return new Map();
  const query = sql`array(
    select json_build_array(given.id, json_build_object('isOwn', bool_or(${inTargets(call, sql`j.target_id`)}),
      'spawnsForOthers', bool_or(j.details -> 'may_spawn' is not null
        and (j.details -> 'spawn_targets' <@ to_jsonb(${textArrayParam(call.actor.targets ?? [])})) is not true)))
    from ${eachTenant(tenants)} t, unnest(${textArrayParam(ids)}) given (id),
      lateral (select target_id, details from werkbank.jobs j where j.tenant = t.tenant and j.id = given.id offset 0) j
    group by given.id)`;
  return new Map(await selectValue(call, knownJobs, query));
}

function noSuchJob(field: string, id: string): WerkbankError {
  return new WerkbankError("not_found", `${field}: the credential's targets have no job ${JSON.stringify(id)}`);
}

/** Checks the `target_id` and the `job_id` of a parsed input, and those of its `where`. */
export async function assertWithinTargets(call: Call, input: unknown): Promise<void> {
  if (!call.actor.targets) return;
  const where = member(input, "where");
  const named = member(input, "tenant") ?? member(where, "tenant");
  for (const part of [input, where]) {
    const [targetId, jobId] = [member(part, "target_id"), member(part, "job_id")];
    if (typeof targetId === "string") assertTargetCovered(call, targetId, "target_id");
    if (typeof jobId !== "string") continue;
    const tenants = await someTenants(call, typeof named === "string" ? named : undefined);
    if (!(await lookUpJobs(call, tenants, [jobId])).get(jobId)?.isOwn) throw noSuchJob("job_id", jobId);
  }
}

/** The id that each step of a submission asks for, if any. */
type StepIds = ReadonlyMap<string | undefined, string | undefined>;

/** Refuses jobs that would wait for a job of another target, or take its id. */
async function assertOwnJobs(call: Call, tenant: string, jobs: JobSpec[], steps: StepIds): Promise<void> {
  const ids = new Set(jobs.flatMap(({ id }) => id ?? []));
  const waitedFor = new Set(jobs.flatMap(({ needs, after }) => [...needs, ...(after ?? [])]));
  const needed = [...waitedFor].flatMap((name) => (steps.has(name) ? (steps.get(name) ?? []) : name));
  const known = await lookUpJobs(call, [tenant], [...ids, ...needed]);
  const stranger = needed.find((id) => !ids.has(id) && !known.get(id)?.isOwn);
  if (stranger !== undefined) throw noSuchJob("needs", stranger);
  const taken = [...ids].find((id) => known.get(id)?.isOwn === false);
  if (taken !== undefined) throw new WerkbankError("conflict", `id: ${JSON.stringify(taken)} is taken; choose another`);
  // A job reads the outputs of all that its needs spawned.
  const parent = needed.find((id) => known.get(id)?.spawnsForOthers);
  if (parent !== undefined) {
    throw new WerkbankError(
      "forbidden",
      `needs: job ${JSON.stringify(parent)} may spawn jobs for other targets: its spawn_targets must lie within the credential's`,
    );
  }
}

/** The jobs of a submission as the caller may submit them. An input's `job` is always among its job's needs. */
export async function confineJobs(call: Call, jobs: JobSpec[], named?: string | null): Promise<JobSpec[]> {
  const { targets } = call.actor;
  if (!targets) return jobs;
  const byTenant = new Map<string, JobSpec[]>();
  for (const [index, job] of jobs.entries()) {
    const place = jobs.length > 1 ? `jobs[${index}].` : "";
    assertTargetCovered(call, job.target_id, `${place}target_id`);
    for (const id of job.spawn_targets ?? []) assertTargetCovered(call, id, `${place}spawn_targets`);
    addTo(byTenant, chooseTenant(call.allowedTenants, job.tenant ?? named), job);
  }
  const steps = new Map(jobs.map(({ step, id }) => [step, id]));
  for (const [tenant, ofTenant] of byTenant) await assertOwnJobs(call, tenant, ofTenant, steps);
  // The limit is stored in the job, so that it holds whoever retries that, and whatever becomes of the credential.
  return jobs.map((job) => (job.may_spawn ? { ...job, spawn_targets: job.spawn_targets ?? [...targets] } : job));
}
