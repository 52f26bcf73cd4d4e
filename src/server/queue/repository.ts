import { cancelJob, cancelJobs, confirmStopped } from "./cancel.js";
import { completeJob, completeJobs } from "./complete.js";
import { enqueueJob, enqueueJobs } from "./enqueue.js";
import { heartbeatJob, heartbeatJobs, neededJobs, releaseJob, storeCheckpoint } from "./held-leases.js";
import { explainJob, getJob, waitForJob } from "./job-record.js";
import { exchangeJobs, leaseJob, leaseJobs } from "./lease.js";
import { listJobs } from "./list.js";
import { appendLog, listLogs } from "./logs.js";
import { retryJob, retryJobs } from "./retry.js";

/**
 * Every operation on jobs. The API serves these as `jobs.*`, and `createQueue` as its methods.
 * Each takes input that has been checked, and keeps to the call's tenants. Roles are the API's concern.
 */
export const jobRepository = {
  /** Adds a job, or answers with the one that it repeats. */
  enqueue: enqueueJob,
  /** Adds all of the jobs or none. */
  enqueueMany: enqueueJobs,
  /** Ends a queued job, or tells the runner of an active one to stop. */
  cancel: cancelJob,
  cancelMany: cancelJobs,
  /** Adds a copy of a job that has ended. */
  retry: retryJob,
  retryMany: retryJobs,
  /** Frees the key that an ended attempt still holds, on the caller's word that its work has stopped. */
  confirmStopped,

  /** Gives a runner a ready job that fits it, and may wait for one. */
  lease: leaseJob,
  leaseMany: leaseJobs,
  /** Extends a lease, and says whether its job was cancelled. */
  heartbeat: heartbeatJob,
  heartbeatMany: heartbeatJobs,
  /** Ends an attempt, and stores its result and findings in the same transaction. */
  complete: completeJob,
  completeMany: completeJobs,
  /** `completeMany` and `leaseMany` in one call. */
  exchange: exchangeJobs,
  /** Gives a lease back with no result. */
  release: releaseJob,
  /** Adds to the log of the attempt that the lease is for. */
  appendLog,
  /** Keeps a leased job's state for its later leases. */
  checkpoint: storeCheckpoint,
  /** The jobs that a leased job waited for, with how each ended. */
  needed: neededJobs,

  /** A job with its attempts. */
  get: getJob,
  /** As `get`, once the job is final or the time is up. */
  wait: waitForJob,
  /** Why a job is waiting. */
  explain: explainJob,
  /** A page of the jobs that fit a filter. */
  list: listJobs,
  /** A page of a job's log. */
  logs: listLogs,
};

export type JobRepository = typeof jobRepository;
