export { dastFindings, findings, sbomEntries } from "./schema/findings.js";
export { findingHistory, findingSources, jobFindings, targetOwners, targetScanners } from "./views/findings.js";
export { jobs } from "./schema/jobs.js";
export { jobAttempts, jobLogEntries, jobOutputs, jobStatus } from "./views/jobs.js";
export { activeLeases, heldChains, queueDepth, runnerStatus, stoppingAttempts, waitingJobs } from "./views/queue.js";
export { events, scheduleStatus, storage, tenantStatus, upkeepStatus, webhookStatus } from "./views/operations.js";
