import { z } from "zod";
import { uploadedArtifacts } from "./blobs.js";
import { instant, key, longList, repairedText, storableText, tenantName } from "./fields.js";
import {
  findingKindSchema,
  findingStatusSchema,
  fingerprintSchema,
  justificationSchema,
  scannerSchema,
  severitySchema,
} from "./findings.js";
import { importedResult } from "./imported-result.js";
import { jobTypeSchema } from "./job.js";
import { limits } from "./limits.js";
import { anyOf, noneEmpty, pageInput } from "./lists.js";
import { strictObject } from "./strict-object.js";
import { ownerFilters } from "./targets.js";
import { fitsBytes } from "./text.js";
import { findingOrders } from "./verdicts.js";

const tenant = tenantName.nullish();
const searchText = storableText.trim().max(limits.titleBytes);

/** As npm, pip and Maven write one. A purl's qualifiers are set aside, and Debian's `1.0~rc1` is one version. */
const range = /[<>=]|\|\||\*$|\d\s*,\s*\d|^[~^]|@\s*[~^[(]|\s[~^]|\s-\s|(?:^|@)v?\d+(?:\.\d+)*\.x$|^vers:/i;
const isOneVersion = (text: string): boolean => !range.test(text.replace(/^(pkg:[^?#]*).*/is, "$1"));
const noRange =
  "takes one exact version, as in lodash@4.17.20, and no range or wildcard. Leave the version out to see all";

/** A package's name as it is shown, with or without `@version`, or its purl. */
const packageText = searchText.min(1, "must not be empty").refine(isOneVersion, noRange);

const findingFilters = {
  tenant,
  target_id: key.nullish(),
  ...ownerFilters,
  /** Only what this job reported, whatever later jobs found. */
  job_id: key.nullish(),
  kind: findingKindSchema.nullish(),
  severity: anyOf(severitySchema).nullish(),
  status: anyOf(findingStatusSchema).nullish(),
  scanner: storableText.nullish(),
  scope: key.nullish(),
  fingerprint: fingerprintSchema.nullish(),
  fingerprint_prefix: key.nullish(),
  fixed_by_job_id: key.nullish(),
  /** Any part of an id, alias, title, package or path, in any letter case. */
  search: searchText.nullish(),
  package: packageText.nullish(),
  known_exploited: z.boolean().nullish(),
  /** Whether a person has given it a verdict or a note. */
  triaged: z.boolean().nullish(),
  /** First seen at this time or later. */
  since: instant.nullish(),
  /** First seen, or last reopened, at this time or later. `found_before` ends that period. */
  found_since: instant.nullish(),
  found_before: instant.nullish(),
  /** Fixed now, and since this time or later. `fixed_before` ends that period. */
  fixed_since: instant.nullish(),
  fixed_before: instant.nullish(),
  /** Whether it is open and past its `due_at`. */
  overdue: z.boolean().nullish(),
  /**
   * Whether scans have left it out with no sign of a repair. With `job_id`, `true` gives what that job was the first to
   * leave so, or for a preview the target's open findings that it would leave so.
   */
  unconfirmed: z.boolean().nullish(),
  /** With `job_id`: whether that job found it, or reopened it after a fix or a verdict, or for a preview whether the branch brings it. */
  is_new: z.boolean().nullish(),
  /** With `job_id`: only what fails a gate at this severity. */
  fail_on: severitySchema.nullish(),
};

export const findingsWhere = strictObject(findingFilters);
export type FindingFilters = z.output<typeof findingsWhere>;

export const findingsListInput = pageInput.extend({ ...findingFilters, order: z.enum(findingOrders).nullish() });

const sbomFilters = {
  tenant,
  target_id: key.nullish(),
  scope: key.nullish(),
  /** Part of a package's name as it is shown, with its group, in any letter case. */
  name: storableText.max(limits.keyChars).nullish(),
  package: packageText.nullish(),
  version: searchText.refine(isOneVersion, noRange).nullish(),
};

export const sbomWhere = strictObject(sbomFilters);
export type SbomFilters = z.output<typeof sbomWhere>;
export const sbomListInput = pageInput.extend({ ...sbomFilters, with_findings: z.boolean().nullish() });
export const sbomFilesInput = pageInput.extend({ target_id: key.nullish(), scope: key.nullish() });

const findingRef = { tenant, target_id: key, fingerprint: fingerprintSchema, kind: findingKindSchema.nullish() };

/** The `triage_version` that the caller saw. If the finding has another, nothing changes. */
const triage_version = z.int32().min(0).nullish();

/** A preview that reported the finding, which the target then need not have. */
const job_id = key.nullish();

/** A name of the caller's choosing. For an hour, `findings.undoTriage` undoes all of the caller's changes that have it. */
const undo_id = key.nullish();

const verdict = {
  status: findingStatusSchema,
  note: repairedText(limits.textBytes).nullish(),
  until: instant.nullish(),
  justification: justificationSchema.nullish(),
};

export const triageInput = strictObject({ ...findingRef, ...verdict, triage_version, job_id, undo_id });
export const untriageInput = strictObject({ ...findingRef, triage_version, job_id, undo_id });
export const undoTriageInput = strictObject({ tenant, undo_id: key });
export const commentInput = strictObject({
  ...findingRef,
  // A person's words are refused and not cut, so that none is lost unnoticed.
  text: storableText
    .regex(/\S/, "must not be empty")
    .refine((text) => fitsBytes(text, limits.textBytes), `must be at most ${limits.textBytes} bytes`),
});
export const historyInput = pageInput.extend(findingRef);
export const previewTriagesInput = pageInput.extend({ target_id: key.nullish() });

export const triageManyInput = strictObject({
  tenant,
  where: findingsWhere.check(noneEmpty("search", "scanner", "severity", "status")),
  ...verdict,
  /** How many the caller saw. If another number match, nothing changes. */
  expected_count: z.int32().min(0).nullish(),
  undo_id,
});

export const copyTriageInput = strictObject({ tenant, from: key, to: key }).refine(({ from, to }) => from !== to, {
  path: ["to"],
  message: "must be another target than from",
});

export const targetsListInput = pageInput.extend({
  target_id: key.nullish(),
  ...ownerFilters,
  /** Only targets with a scanner that has had no good scan since this time, or with no scan at all. */
  stale_since: instant.nullish(),
});

export const flaggedFilesInput = strictObject({ tenant, target_id: key, scope: key.nullish() });
export const forgetInput = strictObject({
  tenant,
  target_id: key,
  scope: key.nullish(),
  scanner: scannerSchema.nullish(),
});

const paths = longList(repairedText(limits.textBytes), limits.resultItems);

/** The files that a branch has not touched since its common commit with `revision`, which a scan of the target was of. */
const behind = strictObject({
  revision: key,
  /** Those that `revision` has changed. */
  files: paths,
  /** Those that it has not. */
  same: paths.default([]),
});
export type Behind = z.output<typeof behind>;

export const importInput = strictObject({
  tenant,
  target_id: key,
  /** Of the job that the import is stored as. Default `x-import`. */
  type: jobTypeSchema.nullish(),
  /** Default: the type, as for any job. */
  scope: key.nullish(),
  revision: key.nullish(),
  preview: z.boolean().nullish(),
  /** For a preview: where the branch is only behind the target. */
  behind: z.array(behind).max(limits.behindRevisions).nullish(),
  /** Its `status` is `succeeded` unless it gives another. */
  result: importedResult,
  /** The reports, which are kept with the job. */
  artifacts: uploadedArtifacts.nullish(),
});
