import { z } from "zod";
import { longList, tenantName } from "../fields.js";
import { enqueueInput, jobSchema, traceSchema } from "../job.js";
import * as leases from "../leases.js";
import { limits } from "../limits.js";
import * as lists from "../lists.js";
import * as records from "../records.js";
import { mutation, operators, query, readers, runners, submitters } from "./define.js";

const enqueued = z.object({ id: z.string(), created: z.boolean(), conflict: z.literal(true).optional() });
const completions = z.array(z.union([leases.completeReply, leases.itemError]));

export const jobProcedures = {
  "jobs.enqueue": mutation(submitters, enqueueInput, enqueued),
  "jobs.enqueueMany": mutation(
    submitters,
    z.object({
      tenant: tenantName.nullish(),
      jobs: longList(jobSchema, limits.batchItems),
      trace: traceSchema.nullish(),
    }),
    z.array(enqueued),
  ),
  "jobs.cancel": mutation(submitters, lists.jobRef, z.object({ matched: z.boolean() })),
  "jobs.cancelMany": mutation(submitters, lists.cancelManyInput, z.object({ count: z.int() })),
  "jobs.retry": mutation(operators, lists.retryInput, z.object({ id: z.string() })),
  /** `skipped` is there if jobs were left out because of a need that did not succeed. */
  "jobs.retryMany": mutation(
    operators,
    lists.retryManyInput,
    z.object({ count: z.int(), skipped: z.int().optional() }),
  ),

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
  "jobs.release": mutation(runners, leases.releaseInput, z.object({ released: z.boolean() })),
  "jobs.appendLog": mutation(runners, leases.appendLogInput, z.object({ appended: z.boolean() })),
  // A mutation, so that the lease token is not part of a URL.
  "jobs.needed": mutation(runners, leases.heldLease, z.array(leases.neededJob)),

  "jobs.get": query(readers, lists.jobRef, records.jobWithHistory),
  "jobs.wait": query(readers, lists.waitInput, records.jobWithHistory),
  "jobs.explain": query(readers, lists.jobRef, records.explanation),
  "jobs.list": query(readers, lists.jobsListInput.prefault({}), lists.pageOf(records.jobRecord)),
  "jobs.logs": query(readers, lists.logsInput, lists.pageOf(records.logRecord)),

  "runners.list": query(readers, lists.anyPage, lists.pageOf(records.runnerRecord)),
  "queue.stats": query(readers, z.object({ tenant: tenantName.nullish() }).prefault({}), records.queueStats),
};
