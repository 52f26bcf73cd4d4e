import { z } from "zod";
import { timestamp } from "./fields.js";
import { findingStatusSchema, knownVulnerabilitySchema, severitySchema } from "./findings.js";

const text = z.string().nullable();

const sighting = {
  tenant: z.string(),
  target_id: z.string(),
  scope: z.string(),
  first_seen_at: timestamp,
  last_seen_at: timestamp,
  last_job_id: z.string(),
};

const storedFinding = {
  ...sighting,
  fingerprint: z.string(),
  title: z.string(),
  severity: severitySchema,
  status: findingStatusSchema,
  description: text,
  rule_id: text,
  cwe: text,
  remediation: text,
  triaged_by: text,
  triaged_at: timestamp.nullable(),
  note: text,
};

export const findingRecord = z.discriminatedUnion("kind", [
  z.object({
    kind: z.literal("finding"),
    ...storedFinding,
    scanner: z.string(),
    scan_type: text,
    cve: text,
    cvss_score: z.number().nullable(),
    file_path: text,
    line_number: z.int().nullable(),
    component: text,
    analysis_state: text,
  }),
  z.object({
    kind: z.literal("dast"),
    ...storedFinding,
    scanner: text,
    endpoint: z.string(),
    method: text,
    parameter: text,
    evidence: text,
  }),
]);
export type FindingRecord = z.infer<typeof findingRecord>;

export const sbomRecord = z.object({
  ...sighting,
  name: z.string(),
  version: text,
  group: text,
  package_manager: text,
  purl: text,
  license: text,
  known_vulnerabilities: z.array(knownVulnerabilitySchema),
});
export type SbomRecord = z.infer<typeof sbomRecord>;
