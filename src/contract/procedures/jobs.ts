import { z } from "zod";
import { longList, tenantName } from "../fields.js";
import { jobSchema } from "../job.js";
import * as leases from "../leases.js";
import { limits } from "../limits.js";
import * as lists from "../lists.js";
import * as records from "../records.js";
import { mutation, operators, query, readers, runners, submitters } from "./define.js";

const enqueued = z.object({ id: z.string(), created: z.boolean(), conflict: z.literal(true).optional() });
const completions = z.array(z.union([leases.completeReply, leases.itemError]));

export const jobProcedures = {
  "jobs.enqueue": mutation(submitters, jobSchema, enqueued),
  "jobs.enqueueMany": mutation(
    submitters,
    z.object({ tenant: tenantName.nullish(), jobs: longList(jobSchema, limits.batchItems) }),
    z.array(enqueued),
  ),
  "jobs.cancel": mutation(submitters, lists.jobRef, z.object({ matched: z.boolean() })),
  "jobs.retry": mutation(operators, lists.jobRef, z.object({ id: z.string() })),

  "jobs.lease": mutation(runners, leases.leaseInput, leases.leaseSchema.nullable()),
  "jobs.leaseMany": mutation(runners, leases.leaseManyInput, z.array(leases.leaseSchema)),
  "jobs.heartbeat": mutation(runners, leases.heartbeatInput, leases.heartbeatReply),
  "jobs.heartbeatMany": mutation(
    runners,
    leases.heartbeatManyInput,
    z.array(z.union([leases.heartbeatReply, leases.itemError])),
  ),
  "jobs.complete": mutation(runners, leases.completeInput, leases.completeReply),
  "jobs.completeMany": mutation(runners, leases.completeManyInput, completions),
  "jobs.exchange": mutation(
    runners,
    leases.exchangeInput,
    z.object({ items: completions, leases: z.array(leases.leaseSchema) }),
  ),
  "jobs.release": mutation(runners, leases.heldLease, z.object({ released: z.boolean() })),
  "jobs.appendLog": mutation(runners, leases.appendLogInput, z.object({ appended: z.boolean() })),

  "jobs.get": query(readers, lists.jobRef, records.jobRecord.extend({ history: z.array(records.attemptRecord) })),
  "jobs.explain": query(readers, lists.jobRef, records.explanation),
  "jobs.list": query(readers, lists.jobsListInput.prefault({}), lists.pageOf(records.jobRecord)),
  "jobs.logs": query(readers, lists.logsInput, lists.pageOf(records.logRecord)),

  "runners.list": query(readers, lists.anyPage, lists.pageOf(records.runnerRecord)),
  "queue.stats": query(readers, z.object({ tenant: tenantName.nullish() }).prefault({}), records.queueStats),
};
