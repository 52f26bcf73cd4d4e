import type { SQL } from "drizzle-orm";
import { z } from "zod";
import type { ParsedResult } from "../../contract/result.js";

/** A lease as the SQL functions name it. The token is in the text form of bytea, and a null one matches no row. */
export interface LeaseRef {
  tenant: string;
  id: string;
  token: string | null;
}

/** How an attempt ended, as the SQL function `complete_batch` takes it. */
export interface CompletionRow extends LeaseRef {
  status: NonNullable<ParsedResult["status"]>;
  error?: string;
  /** As JSON. */
  result?: string;
}

/** Why the holder of a lease could not have its job's row. Only `busy` is worth another try. */
export const leaseRefusal = z.enum(["busy", "duplicate", "lease_lost"]);
export type LeaseRefusal = z.infer<typeof leaseRefusal>;

/** A result that was recorded is answered with how long its attempt ran, and the type of its job. */
export const completionAnswer = z.union([z.object({ ran_ms: z.number(), type: z.string() }), leaseRefusal]);
export type CompletionAnswer = z.infer<typeof completionAnswer>;

/** The checked jobs that a result adds. */
export interface Spawn {
  /** As `insert_jobs` takes them. */
  groups: SQL;
  /** Whether one has the target and scope of its parent. */
  sharesScope: boolean;
}

/** Why they were not stored, and the result was not either. With `may_pass`, the tenant only lacked room. */
export const spawnRefusal = z.object({ refusal: z.string(), may_pass: z.boolean().optional() });
export type SpawnRefusal = z.infer<typeof spawnRefusal>;

/** What `urls_of` gives: the URLs of a job whose secrets only its runner may see. */
export const jobUrls = z.array(z.string()).transform((texts) => texts.flatMap((text) => URL.parse(text) ?? []));
