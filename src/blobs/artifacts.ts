import { and, eq, type SQL, sql } from "drizzle-orm";
import { WerkbankError } from "../contract/errors.js";
import { digestOf, inputSchema } from "../contract/job-inputs.js";
import type { HeldLease } from "../contract/leases.js";
import type { JobRef } from "../contract/lists.js";
import type { OutputOf, ParsedInputOf } from "../contract/procedures.js";
import { type ArtifactRecord, maxArtifacts, type UploadedArtifact } from "../contract/procedures/blobs.js";
import { type Call, isoTime, jsonParam, selectRows } from "../db/call.js";
import { cursorText, pageSize, readCursor, selectPage } from "../db/paging.js";
import { artifacts, blobs } from "../db/schema/blobs.js";
import { finishedJobs, jobs } from "../db/schema/jobs.js";
import { liveJobs } from "../db/schema/live.js";
import { unknownJob } from "../queue/job-record.js";
import { oneTenant } from "../tenants/reach.js";
import { assertMayRead, type AttemptRef, type FileCall, heldAttempt } from "./access.js";
import { type Blob, type BlobCall, findBlob, maxBytesOf, storedAs } from "./store.js";

function ofAttempt({ tenant, job_id, attempt }: AttemptRef): SQL | undefined {
  return and(eq(artifacts.tenant, tenant), eq(artifacts.job_id, job_id), eq(artifacts.attempt, attempt));
}

/** `files` selects a path, a digest and a size from `blobs`, whose rows are locked against retention. */
async function insertArtifacts(call: Call, tenant: string, job_id: string, attempt: SQL, files: SQL): Promise<number> {
  const rows = await selectRows(
    call,
    sql`insert into ${artifacts} (tenant, job_id, attempt, path, sha256, size)
      select ${tenant}::text, ${job_id}::text, ${attempt}, file.* from (${files} for key share of blobs) file
      on conflict on constraint artifacts_pkey do update set sha256 = excluded.sha256, size = excluded.size
      returning 1`,
  );
  return rows.length;
}

export async function keepArtifact(
  call: BlobCall,
  input: ParsedInputOf<"artifacts.keep">,
): Promise<OutputOf<"artifacts.keep">> {
  const held = await heldAttempt(call, input);
  const others = await call.db.orm.$count(artifacts, and(ofAttempt(held), sql`${artifacts.path} <> ${input.path}`));
  if (others >= maxArtifacts)
    throw new WerkbankError("too_large", `an attempt keeps at most ${maxArtifacts} artifacts`);
  const file = sql`select ${input.path}::text, ${blobs.sha256}, ${blobs.size} from ${blobs} where ${storedAs(held.tenant, input.sha256)}`;
  const count = await insertArtifacts(call, held.tenant, held.job_id, sql`${held.attempt}::integer`, file);
  return { kept: count > 0, max_bytes: maxBytesOf(call) };
}

/** Makes uploaded reports the artifacts of a job that has ended, as an import's has. */
export async function keepUploads(
  call: Call,
  { tenant, job_id }: { tenant: string; job_id: string },
  uploads: readonly UploadedArtifact[],
): Promise<void> {
  const distinct = [...new Map(uploads.map((upload) => [upload.path, upload])).values()];
  if (distinct.length === 0) return;
  const attempt = sql`(select ${finishedJobs.attempts} from ${finishedJobs}
    where ${finishedJobs.tenant} = ${tenant} and ${finishedJobs.id} = ${job_id})`;
  const files = sql`select given.path, ${blobs.sha256}, ${blobs.size}
    from json_to_recordset(${jsonParam(distinct)}) given (path text, upload uuid)
    join ${blobs} on ${blobs.tenant} = ${tenant} and ${blobs.id} = given.upload and ${blobs.stored}`;
  if ((await insertArtifacts(call, tenant, job_id, attempt, files)) < distinct.length) {
    throw new WerkbankError("not_found", "artifacts: an upload is unknown to this tenant, or is more than a day old");
  }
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
  return selectPage<ArtifactRecord>(call, rows, limit);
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
    .select({ input: sql`${jobs.details} -> 'inputs' -> ${name}::text` })
    .from(jobs)
    .where(and(eq(jobs.tenant, tenant), eq(jobs.id, job_id)));
  const input = inputSchema.safeParse(row?.input).data;
  if (input?.job !== undefined && input.artifact !== undefined) {
    return blobOfArtifact(call, await latestAttempt(call, tenant, input.job), input.artifact);
  }
  const digest = digestOf(input?.blob ?? "");
  if (!digest) throw new WerkbankError("not_found", "the job has no blob or artifact of this name among its inputs");
  const blob = await findBlob(call, tenant, digest);
  if (!blob?.is_input) throw new WerkbankError("not_found", `the blob sha256:${digest} was not found on the server`);
  return blob;
}
