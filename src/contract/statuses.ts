// The words for a job, apart from the schemas so that they need no zod. That would slow the start of a command, and it
// tries `eval`, which the dashboard's security policy forbids.

export const executors = ["shell", "docker", "k8s"] as const;

export const finalStatuses = ["succeeded", "failed", "expired", "cancelled"] as const;
export const jobStatuses = ["queued", "leased", "running", ...finalStatuses] as const;
export type JobStatus = (typeof jobStatuses)[number];

export function isFinal(status: JobStatus): status is (typeof finalStatuses)[number] {
  return finalStatuses.some((final) => final === status);
}
