import { z } from "zod";
import { key, mendedText, storableText, tenantName } from "./fields.js";
import { findingKindSchema, findingStatusSchema, fingerprintSchema, severitySchema } from "./findings.js";
import { limits } from "./limits.js";
import { anyOf, pageInput } from "./lists.js";

export const findingsListInput = pageInput.extend({
  target_id: key.nullish(),
  /** Only what this job reported, whatever later jobs found. */
  job_id: key.nullish(),
  kind: findingKindSchema.nullish(),
  severity: anyOf(severitySchema).nullish(),
  status: anyOf(findingStatusSchema).nullish(),
  scanner: storableText.nullish(),
  fingerprint: fingerprintSchema.nullish(),
});

export const sbomListInput = pageInput.extend({
  target_id: key.nullish(),
  scope: key.nullish(),
  /** Part of a package's name, in any letter case. */
  name: storableText.max(limits.keyChars).nullish(),
});

export const triageInput = z.object({
  tenant: tenantName.nullish(),
  target_id: key,
  fingerprint: fingerprintSchema,
  kind: findingKindSchema.nullish(),
  status: findingStatusSchema,
  note: mendedText(limits.textBytes).nullish(),
});
