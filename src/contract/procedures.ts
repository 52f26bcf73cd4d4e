import { z } from "zod";
import * as admin from "./admin.js";
import { admins, operators, readers, type Role, runners, submitters } from "./admin.js";
import { appliedChange, applyInput } from "./apply.js";
import * as blobs from "./blobs.js";
import { eventsListInput, listedEvent } from "./events.js";
import { exploitsInput, exploitsStatus } from "./exploits.js";
import { key, longList, tenantName, timestamp } from "./fields.js";
import * as queries from "./finding-queries.js";
import * as findings from "./finding-records.js";
import { enqueueInput, jobSchema, traceSchema } from "./job.js";
import * as leases from "./leases.js";
import { limits } from "./limits.js";
import * as lists from "./lists.js";
import { anyPage, pageOf } from "./lists.js";
import * as records from "./records.js";
import { sbomFileRecord } from "./sbom-files.js";
import { scheduleInput, scheduleRecord, scheduleRef } from "./schedules.js";
import { fileHash } from "./source-hashes.js";
import { strictObject } from "./strict-object.js";
import * as targets from "./targets.js";
import { trackedWatchEvent, watchInput } from "./watch.js";
import * as webhooks from "./webhooks.js";

export interface Procedure<Type = "query" | "mutation" | "subscription", Input = z.ZodType, Output = z.ZodType> {
  type: Type;
  roles: readonly Role[];
  input: Input;
  /** Gives the reply, or each event of a subscription, its type. Replies are not checked against it, so that either side may be newer. */
  output: Output;
}

function define<Type extends Procedure["type"]>(type: Type) {
  return <Input extends z.ZodType, Output extends z.ZodType>(
    roles: readonly Role[],
    input: Input,
    output: Output,
  ): Procedure<Type, Input, Output> => ({ type, roles, input, output });
}
const query = define("query");
const mutation = define("mutation");
const subscription = define("subscription");

const count = z.object({ count: z.int() });
const deleted = z.object({ deleted: z.boolean() });
const enqueued = z.object({
  id: z.string(),
  created: z.boolean(),
  conflict: z.literal(true).optional(),
  /** The job that `dedupe` found asks for other work than the one that was sent. */
  differs: z.literal(true).optional(),
});
const completions = z.array(z.union([leases.completeReply, leases.itemError]));

/** Every procedure: its name, who may call it, its input and its output. server/api/router.ts says what answers it. */
export const procedures = {
  "jobs.enqueue": mutation(submitters, enqueueInput, enqueued),
  "jobs.enqueueMany": mutation(
    submitters,
    strictObject({
      tenant: tenantName.nullish(),
      jobs: longList(jobSchema, limits.batchItems),
      trace: traceSchema.nullish(),
    }),
    z.array(enqueued),
  ),
  "jobs.cancel": mutation(submitters, lists.jobRef, z.object({ matched: z.boolean() })),
  "jobs.cancelMany": mutation(submitters, lists.cancelManyInput, count),
  /** `count` is there if the job was not retried alone, and includes it. */
  "jobs.retry": mutation(operators, lists.retryInput, z.object({ id: z.string(), count: z.int().optional() })),
  /** `skipped` is there if jobs were left out because of a need that did not succeed. */
  "jobs.retryMany": mutation(operators, lists.retryManyInput, count.extend({ skipped: z.int().optional() })),
  "jobs.confirmStopped": mutation(operators, lists.jobRef, z.object({ freed: z.boolean() })),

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
  "jobs.appendLog": mutation(runners, leases.appendLogInput, leases.appendLogReply),
  "jobs.checkpoint": mutation(runners, leases.checkpointInput, z.object({ stored: z.literal(true) })),
  // A mutation, so that the lease token is not part of a URL.
  "jobs.needed": mutation(runners, leases.neededInput, z.array(leases.neededJob)),

  "jobs.get": query(readers, lists.jobRef, records.jobWithHistory),
  "jobs.wait": query(readers, lists.waitInput, records.jobWithHistory),
  "jobs.watch": subscription(readers, watchInput, trackedWatchEvent),
  "jobs.explain": query(readers, lists.jobRef, records.explanation),
  "jobs.list": query(readers, lists.jobsListInput.prefault({}), pageOf(records.jobRecord)),
  "jobs.logs": query(readers, lists.logsInput, pageOf(records.logRecord)),

  "runners.list": query(readers, anyPage, pageOf(records.runnerRecord)),
  "queue.stats": query(readers, strictObject({ tenant: tenantName.nullish() }).prefault({}), records.queueStats),

  "findings.list": query(readers, queries.findingsListInput.prefault({}), pageOf(findings.findingRecord)),
  "findings.count": query(readers, queries.findingsWhere.prefault({}), findings.findingCounts),
  "findings.weekly": query(readers, targets.weeklyInput.prefault({}), z.array(targets.weekCounts)),
  "findings.history": query(readers, queries.historyInput, pageOf(findings.historyRecord)),
  "findings.triage": mutation(operators, queries.triageInput, findings.findingRecord),
  "findings.untriage": mutation(operators, queries.untriageInput, findings.findingRecord),
  "findings.triageMany": mutation(operators, queries.triageManyInput, count),
  "findings.undoTriage": mutation(operators, queries.undoTriageInput, count.extend({ skipped: z.int() })),
  /** `skipped` counts the same findings that a verdict does not cover. */
  "findings.copyTriage": mutation(operators, queries.copyTriageInput, count.extend({ skipped: z.int() })),
  "findings.comment": mutation(operators, queries.commentInput, findings.findingRecord),
  "findings.previewTriages": query(readers, queries.previewTriagesInput.prefault({}), pageOf(findings.findingRecord)),
  "findings.import": mutation(submitters, queries.importInput, z.object({ id: z.string() })),
  /** The files that a target's findings rest on. Given these, `parseReport` need not hash the rest of the source. */
  "findings.flaggedFiles": query(readers, queries.flaggedFilesInput, z.array(fileHash)),
  "findings.flaggedFilesOfJob": mutation(runners, leases.heldLease, z.array(fileHash)),
  "sbom.list": query(readers, queries.sbomListInput.prefault({}), pageOf(findings.sbomRecord)),
  "sbom.files": query(readers, queries.sbomFilesInput.prefault({}), pageOf(sbomFileRecord)),
  "sbom.count": query(readers, queries.sbomWhere.prefault({}), count),
  "targets.list": query(readers, queries.targetsListInput.prefault({}), pageOf(findings.targetRecord)),
  "targets.put": mutation(operators, targets.targetInput, targets.ownedTarget),
  "targets.apply": mutation(operators, applyInput, z.array(appliedChange)),
  "targets.forget": mutation(
    operators,
    queries.forgetInput,
    z.object({ forgotten: z.boolean(), findings: z.int(), packages: z.int() }),
  ),
  "exploits.import": mutation(admins, exploitsInput, exploitsStatus),
  "exploits.status": query(readers, strictObject({}).prefault({}), exploitsStatus),

  "schedules.put": mutation(operators, scheduleInput, scheduleRecord.extend({ next_runs: z.array(timestamp) })),
  "schedules.run": mutation(operators, scheduleRef, z.object({ job_ids: z.array(z.string()) })),
  "schedules.delete": mutation(operators, scheduleRef, deleted),
  "schedules.list": query(readers, anyPage, pageOf(scheduleRecord)),

  /** Asks whether an input must be uploaded. One that is there already is kept for another day. */
  "blobs.check": mutation(submitters, blobs.blobCheckInput, z.object({ stored: z.boolean(), max_bytes: z.int() })),
  /** Keeps a file if the tenant has its content. Otherwise the runner uploads that, and asks again. */
  "artifacts.keep": mutation(runners, blobs.artifactKeepInput, z.object({ kept: z.boolean(), max_bytes: z.int() })),
  "artifacts.list": query(submitters, blobs.artifactsListInput, pageOf(blobs.artifactRecord)),

  "tenants.create": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.update": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.delete": mutation(admins, strictObject({ tenant: tenantName }), deleted),
  "tenants.list": query(readers, anyPage, pageOf(admin.tenantRecord)),

  "tokens.create": mutation(admins, admin.tokenInput, z.object({ id: z.string(), token: z.string() })),
  "tokens.revoke": mutation(admins, strictObject({ id: key }), z.object({ revoked: z.boolean() })),
  "tokens.list": query(admins, anyPage, pageOf(admin.tokenRecord)),
  "tokens.whoami": query(admin.roles, strictObject({}).prefault({}), admin.identity),

  "events.list": query(readers, eventsListInput.prefault({}), pageOf(listedEvent)),

  "webhooks.create": mutation(admins, webhooks.webhookInput, z.object({ id: z.string(), secret: z.string() })),
  "webhooks.delete": mutation(admins, webhooks.webhookRef, deleted),
  "webhooks.enable": mutation(admins, webhooks.webhookEnableInput, z.object({ was_disabled: z.boolean() })),
  "webhooks.test": mutation(admins, webhooks.webhookRef, webhooks.deliveryOutcome),
  "webhooks.list": query(admins, anyPage, pageOf(webhooks.webhookRecord)),
};

export type Procedures = typeof procedures;
export type ProcedureName = keyof Procedures;

/** What a caller sends. */
export type InputOf<Name extends ProcedureName> = z.input<Procedures[Name]["input"]>;
/** What the server acts on. */
export type ParsedInputOf<Name extends ProcedureName> = z.output<Procedures[Name]["input"]>;
export type OutputOf<Name extends ProcedureName> = z.output<Procedures[Name]["output"]>;

export function isProcedureName(path: string): path is ProcedureName {
  return Object.hasOwn(procedures, path);
}
