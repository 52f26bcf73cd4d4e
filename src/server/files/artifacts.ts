import { and, eq, type SQL, sql } from "drizzle-orm";
import { type ArtifactRecord, maxArtifacts } from "../../contract/blobs.js";
import { WerkbankError } from "../../contract/errors.js";
import { digestOf, inputSchema } from "../../contract/job-inputs.js";
import type { HeldLease } from "../../contract/leases.js";
import type { JobRef } from "../../contract/lists.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { oneTenant } from "../access/allowed.js";
import { type Call, isoTime, stored } from "../db/call.js";
import { cursorText, pageSize, readCursor, selectPage } from "../db/paging.js";
import { artifacts, blobs } from "../db/schema/blobs.js";
import { finishedJobs, jobs } from "../db/schema/jobs.js";
import { liveJobs } from "../db/schema/live.js";
import { unknownJob } from "../queue/job-record.js";
import { assertMayRead, type AttemptRef, type FileCall, heldAttempt } from "./access.js";
import { findSbomFile } from "./sbom-files.js";
import { type Blob, type BlobCall, findBlob, maxBytesOf, storedAs } from "./store.js";

function ofAttempt({ tenant, job_id, attempt }: AttemptRef): SQL | undefined {
  return and(eq(artifacts.tenant, tenant), eq(artifacts.job_id, job_id), eq(artifacts.attempt, attempt));
}

export async function keepArtifact(
  call: BlobCall,
  input: ParsedInputOf<"artifacts.keep">,
): Promise<OutputOf<"artifacts.keep">> {
  const held = await heldAttempt(call, input);
  const others = await call.db.orm.$count(artifacts, and(ofAttempt(held), sql`${artifacts.path} <> ${input.path}`));
  if (others >= maxArtifacts)
    throw new WerkbankError("too_large", `an attempt keeps at most ${maxArtifacts} artifacts`);
  // The blob's row is locked, so that retention cannot remove it before it sees this artifact.
  const rows = await call.db.rows(
    sql`insert into ${artifacts} (tenant, job_id, attempt, path, sha256, size)
      select ${held.tenant}::text, ${held.job_id}::text, ${held.attempt}::integer, ${input.path}::text, file.*
      from (select ${blobs.sha256}, ${blobs.size} from ${blobs} where ${storedAs(held.tenant, input.sha256)} for key share) file
      on conflict on constraint artifacts_pkey do update set sha256 = excluded.sha256, size = excluded.size
      returning 1`,
  );
  if (rows.length > 0 && !held.preview) {
    // A preview may have brought the same content first, and this job will outlast it.
    await call.db.orm
      .update(blobs)
      .set({ preview: false })
      .where(and(storedAs(held.tenant, input.sha256), eq(blobs.preview, true)));
  }
  return { kept: rows.length > 0, max_bytes: maxBytesOf(call) };
}

async function latestAttempt(
  call: Call,
  tenant: string,
  id: string,
): Promise<AttemptRef & { submitted_by: string | null }> {
  const [job] = await call.db.orm
    .select({ submitted_by: jobs.submitted_by, live: liveJobs.attempts, final: finishedJobs.attempts })
    .from(jobs)
    .leftJoin(liveJobs, and(eq(liveJobs.tenant, jobs.tenant), eq(liveJobs.id, jobs.id)))
    .leftJoin(finishedJobs, and(eq(finishedJobs.tenant, jobs.tenant), eq(finishedJobs.id, jobs.id)))
    .where(and(eq(jobs.tenant, tenant), eq(jobs.id, id)));
  if (!job) throw unknownJob(tenant, id);
  return { tenant, job_id: id, attempt: job.final ?? job.live ?? 0, submitted_by: job.submitted_by };
}

type Wanted = JobRef & { attempt?: number | null };

/** The attempt whose artifacts the caller asks for, if they may have them. */
async function readableAttempt(call: FileCall, { tenant, job_id, attempt }: Wanted): Promise<AttemptRef> {
  const { submitted_by, ...latest } = await latestAttempt(call, await oneTenant(call, tenant), job_id);
  assertMayRead(call, { id: job_id, submitted_by });
  return { ...latest, attempt: attempt ?? latest.attempt };
}

export async function listArtifacts(
  call: FileCall,
  input: ParsedInputOf<"artifacts.list">,
): Promise<OutputOf<"artifacts.list">> {
  const { path, attempt, size, sha256, created_at } = artifacts;
  const where = and(
    ofAttempt(await readableAttempt(call, input)),
    sql`${path} > ${readCursor(input, cursorText) ?? ""}`,
  );
  const limit = pageSize(input);
  const rows = sql`select to_json(${path}) as key, json_build_object('path', ${path}, 'attempt', ${attempt},
      'size', ${size}, 'sha256', ${sha256}, 'created_at', ${isoTime(created_at)}) as item
    from ${artifacts} where ${where} order by ${path} limit ${limit + 1}::integer`;
  return selectPage(call, stored<ArtifactRecord>(), rows, limit);
}

async function blobOfArtifact(call: Call, of: AttemptRef, path: string): Promise<Blob> {
  const where = and(ofAttempt(of), eq(artifacts.path, path));
  const [artifact] = await call.db.orm.select({ sha256: artifacts.sha256 }).from(artifacts).where(where);
  const blob = artifact && (await findBlob(call, of.tenant, artifact.sha256));
  if (blob) return blob;
  throw new WerkbankError("not_found", `job ${JSON.stringify(of.job_id)} has no artifact ${JSON.stringify(path)}`);
}

export async function findArtifact(call: FileCall, wanted: Wanted & { path: string }): Promise<Blob> {
  return blobOfArtifact(call, await readableAttempt(call, wanted), wanted.path);
}

/** A runner names an input and never a digest, so it reads only what the job that it holds refers to. */
export async function findInput(call: Call, lease: HeldLease, name: string): Promise<Blob> {
  const { tenant, job_id } = await heldAttempt(call, lease);
  const [row] = await call.db.orm
    .select({ input: sql`${jobs.details} -> 'inputs' -> ${name}::text`, target_id: jobs.target_id })
    .from(jobs)
    .where(and(eq(jobs.tenant, tenant), eq(jobs.id, job_id)));
  const input = inputSchema.safeParse(row?.input).data;
  if (input?.job !== undefined && input.artifact !== undefined) {
    return blobOfArtifact(call, await latestAttempt(call, tenant, input.job), input.artifact);
  }
  if (row && input?.sbom !== undefined) {
    return findSbomFile(call, tenant, row.target_id, input.sbom === true ? null : input.sbom);
  }
  const digest = digestOf(input?.blob ?? "");
  if (!digest) throw new WerkbankError("not_found", "the job has no blob or artifact of this name among its inputs");
  const blob = await findBlob(call, tenant, digest);
  if (!blob?.is_input)
    throw new WerkbankError("not_found", `the blob sha256:${digest.slice(0, 12)}… was not found on the server`);
  return blob;
}
