import { z } from "zod";
import { boundedList, key, tenantName, timestamp } from "./fields.js";
import { artifactPath } from "./job-inputs.js";
import { heldLease } from "./leases.js";
import { pageInput } from "./lists.js";
import { sha256Schema as sha256 } from "./sbom-files.js";
import { strictObject } from "./strict-object.js";

/** Of one attempt. */
export const maxArtifacts = 1000;

/** The bytes of files travel on plain routes, since tRPC carries only JSON. */
export const blobRoutes = {
  upload: "/api/v1/werkbank/blobs",
  input: "/api/v1/werkbank/inputs",
  artifact: "/api/v1/werkbank/artifacts",
  sbom: "/api/v1/werkbank/sboms",
} as const;

/** A header, because proxies log a request's query. */
export const leaseTokenHeader = "werkbank-lease-token";
/** The hex digest of a download. */
export const digestHeader = "werkbank-sha256";

const tenant = tenantName.nullish();

/** A runner names the job that it holds. An `artifact` can never be read by its digest. */
export const uploadQuery = strictObject({
  tenant,
  sha256,
  use: z.enum(["input", "artifact"]).default("input"),
  job_id: key.optional(),
  preview: z.literal("true").optional(),
});
export type UploadQuery = z.input<typeof uploadQuery>;

export const inputQuery = z.object({ job_id: key, name: key });

export const artifactQuery = strictObject({
  tenant,
  job_id: key,
  path: artifactPath,
  attempt: z.coerce.number<string | number>().pipe(z.int32().min(0)).nullish(),
});
export type ArtifactQuery = z.input<typeof artifactQuery>;

export const blobCheckInput = strictObject({ tenant, sha256, preview: z.boolean().nullish() });
export const artifactKeepInput = heldLease.extend({ path: artifactPath, sha256 });
export const artifactsListInput = pageInput.extend({ job_id: key, attempt: z.int32().min(0).nullish() });

/** `upload` is the id that an upload answered. Unlike a digest, it shows that the caller had the file. */
export const uploadedArtifacts = boundedList(strictObject({ path: artifactPath, upload: z.uuid() }), maxArtifacts);
export type UploadedArtifact = z.output<typeof uploadedArtifacts>[number];

export const artifactRecord = z.object({
  path: z.string(),
  attempt: z.int(),
  size: z.int(),
  sha256: z.string(),
  created_at: timestamp,
});
export type ArtifactRecord = z.infer<typeof artifactRecord>;
