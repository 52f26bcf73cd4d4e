import type { ParsedResult } from "../contract/result.js";

/** A lease as the SQL functions name it. The token is in the text form of bytea, and a null one matches no row. */
export interface LeaseRef {
  tenant: string;
  id: string;
  token: string | null;
}

/** How an attempt ended, as the SQL function `complete_jobs` takes it. */
export interface CompletionRow extends LeaseRef {
  status: NonNullable<ParsedResult["status"]>;
  error?: string;
  /** As JSON. */
  result?: string;
}

/** A number means recorded, and is the milliseconds that the attempt ran. */
export type CompletionAnswer = `${number}` | "busy" | "duplicate" | "lease_lost";
