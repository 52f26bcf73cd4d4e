import { z } from "zod";
import { boundedList, longList, repairedText } from "./fields.js";
import { limits } from "./limits.js";
import { toStorable } from "./text.js";
import { findingKinds, findingStatuses, justifications, severities } from "./verdicts.js";

export {
  bySeverity,
  type FindingKind,
  type FindingStatus,
  findingStatuses,
  severities,
  type Severity,
} from "./verdicts.js";

export const severitySchema = z.enum(severities);
export const findingStatusSchema = z.enum(findingStatuses);
export const findingKindSchema = z.enum(findingKinds);
export const justificationSchema = z.enum(justifications);

const short = repairedText(limits.titleBytes);
const long = repairedText(limits.textBytes);

/** Never cut, since two long ones may differ only at the end. The server stores the SHA-256 of a long one. */
export const fingerprintSchema = z.string().min(1, "must not be empty").overwrite(toStorable);
export const scannerSchema = short.min(1, "must not be empty");

/** The most that one finding holds of each. Importers cut to these. */
export const findingLimits = { aliases: 100, locations: 100, matchChars: 16_384 } as const;

/**
 * What an importer writes down so that a later scan's result can be recognised as the same finding. It is one text,
 * which `evidence.ts` reads and writes, because a body may hold only so many JSON values.
 */
const matchSchema = z.string().max(findingLimits.matchChars).overwrite(toStorable);

export const locationFields = { file_path: long.nullish(), line_number: z.int32().min(0).nullish() };

const sharedFields = {
  title: short.min(1, "must not be empty"),
  severity: severitySchema,
  description: long.nullish(),
  rule_id: short.nullish(),
  cwe: z.union([short, z.int().transform((number) => `CWE-${number}`)]).nullish(),
  remediation: long.nullish(),
  status: findingStatusSchema.nullish(),
  cve: short.nullish(),
  /** Its ids other than `cve`, such as a GHSA or further CVEs. */
  aliases: boundedList(short, findingLimits.aliases).nullish(),
  match: matchSchema.nullish(),
};

export const findingSchema = z.object({
  fingerprint: fingerprintSchema,
  scanner: scannerSchema,
  ...sharedFields,
  scan_type: short.nullish(),
  cvss_score: z.number().min(0).max(10).nullish(),
  ...locationFields,
  /** Its places after the first. */
  locations: boundedList(z.object(locationFields), findingLimits.locations).nullish(),
  /** A package's purl, or else `name@version`. */
  component: long.nullish(),
  analysis_state: short.nullish(),
});
// These types are mapped so that they have names of their own. A compiler's error would list all their fields otherwise.
type FindingFields = z.input<typeof findingSchema>;
export type Finding = { [Field in keyof FindingFields]: FindingFields[Field] };

/** Enough of a result that the scanner suppressed to tell which finding it is. */
export const suppressedResultSchema = z.object({
  fingerprint: fingerprintSchema,
  scanner: scannerSchema,
  rule_id: short.nullish(),
  ...locationFields,
  match: matchSchema.nullish(),
});
export type SuppressedResult = z.input<typeof suppressedResultSchema>;

export const dastFindingSchema = z.object({
  fingerprint: fingerprintSchema.nullish(),
  scanner: scannerSchema.nullish(),
  ...sharedFields,
  endpoint: long.min(1, "must not be empty"),
  method: short.nullish(),
  parameter: long.nullish(),
  evidence: long.nullish(),
});
type DastFields = z.input<typeof dastFindingSchema>;
export type DastFinding = { [Field in keyof DastFields]: DastFields[Field] };

export const knownVulnerabilitySchema = z.object({
  id: short,
  source: short.nullish(),
  severity: short.nullish(),
  url: long.nullish(),
});

export const sbomEntrySchema = z.object({
  name: short.min(1, "must not be empty"),
  version: short.nullish(),
  group: short.nullish(),
  package_manager: short.nullish(),
  purl: long.nullish(),
  /** A CycloneDX component type, such as `library` or `operating-system`. */
  type: short.nullish(),
  license: long.nullish(),
  /** The parts of `license`, if it has several. */
  licenses: boundedList(long, findingLimits.aliases).nullish(),
  known_vulnerabilities: longList(knownVulnerabilitySchema, limits.resultItems).nullish(),
});
type SbomFields = z.input<typeof sbomEntrySchema>;
export type SbomEntry = { [Field in keyof SbomFields]: SbomFields[Field] };
