import { z } from "zod";
import * as admin from "../admin.js";
import { key } from "../fields.js";
import { anyPage, pageOf } from "../lists.js";
import { admins, mutation, query, readers } from "./define.js";

export const adminProcedures = {
  "tenants.create": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.update": mutation(admins, admin.tenantInput, admin.tenantRecord),
  "tenants.list": query(readers, anyPage, pageOf(admin.tenantRecord)),

  "tokens.create": mutation(admins, admin.tokenInput, z.object({ id: z.string(), token: z.string() })),
  "tokens.revoke": mutation(admins, z.object({ id: key }), z.object({ revoked: z.boolean() })),
  "tokens.list": query(admins, anyPage, pageOf(admin.tokenRecord)),
  "tokens.whoami": query(admin.roles, z.object({}).prefault({}), admin.identity),
};
