// A job that an older server or runner would misread has features, which the SQL function `features_of` names. Only a
// lease that offers them all gets the job.

/** A runner must understand these itself. `files`: inputs from git, an archive or another job, and artifacts. */
export const runnerFeatures = ["files"] as const;

/** Any runner will do for these, so a server adds them to every lease. */
const serverFeatures = ["previews"] as const;

/** What a lease offers, given what its runner claims. A newer runner may claim more than this server can pass on. */
export function offeredFeatures(claimed: readonly string[] | null | undefined): string[] {
  return [...runnerFeatures.filter((feature) => claimed?.includes(feature)), ...serverFeatures];
}
