import { z } from "zod";
import { type EventType, eventTypeSchema } from "./events.js";
import { boundedList, httpUrl, key, storableText, tenantName, timestamp } from "./fields.js";
import { severitySchema } from "./findings.js";
import { strictObject } from "./strict-object.js";
import { ownerFilters } from "./targets.js";

const address = storableText.max(2000).pipe(httpUrl);

/** A forgotten target has no owner any more. */
function namesTarget(type: EventType): boolean {
  return /^(findings?|job)\./.test(type) || type === "target.updated" || type === "schedule.failing";
}

export const webhookInput = strictObject({
  tenant: tenantName,
  url: address,
  types: boundedList(eventTypeSchema, 100)
    .refine((types) => types.length > 0, "must name a type of event")
    .refine(
      (types) => !types.some((type) => /^(tenant\.deleted|runner\.|exploits\.)/.test(type)),
      "must not have tenant.deleted, exploits.imported or runner.*, which belong to no tenant and so reach no webhook",
    ),
  min_severity: severitySchema.nullish(),
  ...ownerFilters,
}).refine(({ owner, tag, types }) => !(owner ?? tag) || types.every(namesTarget), {
  path: ["types"],
  message:
    "with an owner or a tag, must be about targets: findings.*, finding.*, job.*, target.updated or schedule.failing",
});

export const webhookRef = strictObject({ tenant: tenantName.nullish(), id: key });

/** With `url`, the pending events and all later ones go there. */
export const webhookEnableInput = webhookRef.extend({ url: address.nullish() });

export const deliveryOutcome = z.object({
  delivered: z.boolean(),
  /** Such as "HTTP 204" or "no answer in 10 s". */
  outcome: z.string(),
});
export type DeliveryOutcome = z.infer<typeof deliveryOutcome>;

export const webhookRecord = z.object({
  id: z.string(),
  tenant: z.string(),
  /** Scheme, host and port. The rest of a chat hook's address is its secret. */
  origin: z.string(),
  types: z.array(z.string()),
  min_severity: severitySchema.nullable(),
  owner: z.string().nullable(),
  tag: z.string().nullable(),
  created_at: timestamp,
  /** How many events it has yet to accept, counted up to 1,000. */
  pending: z.int(),
  last_attempt_at: timestamp.nullable(),
  last_outcome: z.string().nullable(),
  last_delivered_at: timestamp.nullable(),
  /** Since when it has accepted none of the events that it was sent. */
  failing_since: timestamp.nullable(),
  /** Its receiver was overloaded, and is sent nothing before this time. */
  throttled_until: timestamp.nullable(),
  /** Since when it is sent nothing. Its events wait until it is enabled. */
  disabled_at: timestamp.nullable(),
  disabled_reason: z.string().nullable(),
});
export type WebhookRecord = z.infer<typeof webhookRecord>;
