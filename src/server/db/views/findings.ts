import { bigint, text } from "drizzle-orm/pg-core";
import { findingChanges, scanOutcomes, triageEndReasons } from "../../../contract/finding-records.js";
import { type FindingKind, findingStatuses, severities } from "../../../contract/findings.js";
import { justifications } from "../../../contract/verdicts.js";
import { ofAttempt, time, werkbank } from "../schema/columns.js";

/** What each attempt reported, whatever later jobs found. */
export const jobFindings = werkbank
  .view("job_findings", {
    ...ofAttempt,
    kind: text().$type<FindingKind>().notNull(),
    fingerprint: text().notNull(),
    severity: text({ enum: severities }).notNull(),
  })
  .existing();

const ofFinding = {
  tenant: text().notNull(),
  target_id: text().notNull(),
  kind: text().$type<FindingKind>().notNull(),
  fingerprint: text().notNull(),
  severity: text({ enum: severities }).notNull(),
};

/** The scopes and scanners that now report each finding. */
export const findingSources = werkbank
  .view("finding_sources", {
    ...ofFinding,
    scope: text().notNull(),
    scanner: text(),
    status: text({ enum: findingStatuses }).notNull(),
    unconfirmed_at: time(),
  })
  .existing();

/** Each change to each finding. */
export const findingHistory = werkbank
  .view("finding_history", {
    ...ofFinding,
    seq: bigint({ mode: "number" }).notNull(),
    at: time().notNull(),
    change: text({ enum: findingChanges }).notNull(),
    job_id: text(),
    actor: text(),
    status: text({ enum: findingStatuses }),
    previous_severity: text({ enum: severities }),
    note: text(),
    until: time(),
    reason: text({ enum: triageEndReasons }),
    justification: text({ enum: justifications }),
  })
  .existing();

/** How fresh each scanner of each target is. */
export const targetScanners = werkbank
  .view("target_scanners", {
    tenant: text().notNull(),
    target_id: text().notNull(),
    scope: text().notNull(),
    scanner: text(),
    last_scan_at: time().notNull(),
    last_job_id: text(),
    last_outcome: text({ enum: scanOutcomes }).notNull(),
    last_good_scan_at: time(),
    last_good_job_id: text(),
    revision: text(),
  })
  .existing();

/** The owner and the tags of each target that was put or applied. */
export const targetOwners = werkbank
  .view("target_owners", {
    tenant: text().notNull(),
    target_id: text().notNull(),
    owner: text(),
    tags: text().array().notNull(),
  })
  .existing();
