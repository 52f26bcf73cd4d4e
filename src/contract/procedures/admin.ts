import { z } from "zod";
import * as admin from "../admin.js";
import { eventsListInput, listedEvent } from "../events.js";
import { key, tenantName } from "../fields.js";
import { anyPage, pageOf } from "../lists.js";
import { strictObject } from "../strict-object.js";
import * as webhooks from "../webhooks.js";
import { admins, mutation, query, readers } from "./define.js";

const deleted = z.object({ deleted: z.boolean() });

export const adminProcedures = {
  "tenants.create": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.update": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.delete": mutation(admins, strictObject({ tenant: tenantName }), deleted),
  "tenants.list": query(readers, anyPage, pageOf(admin.tenantRecord)),

  "tokens.create": mutation(admins, admin.tokenInput, z.object({ id: z.string(), token: z.string() })),
  "tokens.revoke": mutation(admins, z.object({ id: key }), z.object({ revoked: z.boolean() })),
  "tokens.list": query(admins, anyPage, pageOf(admin.tokenRecord)),
  "tokens.whoami": query(admin.roles, z.object({}).prefault({}), admin.identity),

  "events.list": query(readers, eventsListInput.prefault({}), pageOf(listedEvent)),

  "webhooks.create": mutation(admins, webhooks.webhookInput, z.object({ id: z.string(), secret: z.string() })),
  "webhooks.delete": mutation(admins, webhooks.webhookRef, deleted),
  "webhooks.test": mutation(admins, webhooks.webhookRef, webhooks.deliveryOutcome),
  "webhooks.list": query(admins, webhooks.webhooksListInput.prefault({}), pageOf(webhooks.webhookRecord)),
};
