import type { JobRecord, OutputOf } from "../../../contract/index.js";

export type JobDetail = OutputOf<"jobs.get">;

export interface JobRef {
  tenant: string;
  job_id: string;
}

export function isActive({ status }: JobRecord): boolean {
  return status === "leased" || status === "running";
}

export function hasEnded(record: JobRecord): boolean {
  return record.status !== "queued" && !isActive(record);
}
