import { sql } from "drizzle-orm";
import { boolean, check, index, integer, text, uuid } from "drizzle-orm/pg-core";
import { type Deadlines, roles } from "../../../contract/admin.js";
import { createdAt, json, keyText, oneOf, time, werkbank } from "./columns.js";

/** What the view `tenant_status` shows too. */
export const shownOfTenant = {
  tenant: keyText().primaryKey(),
  paused: boolean().notNull().default(false),
  max_active: integer(),
  retention_days: integer(),
  created_at: createdAt,
  max_queued: integer(),
  max_storage_mb: integer().default(10_240),
  deadlines: json().$type<Deadlines>(),
};

export const tenants = werkbank.table(
  "tenants",
  { ...shownOfTenant, has_reader: boolean().notNull().default(false) },
  (table) => [
    index("tenants_with_deadlines")
      .on(table.tenant)
      .where(sql`deadlines is not null`),
    check(
      "tenants_deadlines_are_days_by_severity",
      sql`case when jsonb_typeof(deadlines) <> 'object' then false else deadlines - '{critical, high, medium, low, info}'::text[] = '{}'
        and not jsonb_path_exists(deadlines, 'strict $.* ? (@.type() != "number" || @ < 1 || @ > 36500 || @ != @.floor())') end`,
    ),
    check("tenants_name_plain", sql`tenant ~ '^[A-Za-z0-9_-]{1,200}$'`),
    check("tenants_max_active_not_negative", sql`max_active >= 0`),
    check("tenants_max_queued_not_negative", sql`max_queued >= 0`),
    check("tenants_max_storage_not_negative", sql`max_storage_mb >= 0`),
    check("tenants_retention_days_in_range", sql`retention_days between 1 and 36500`),
  ],
);

export const tokens = werkbank.table(
  "tokens",
  {
    id: keyText().primaryKey(),
    hash: keyText().notNull().unique(),
    name: text(),
    role: text({ enum: roles }).notNull(),
    /** Null means every tenant. */
    tenants: text().array(),
    created_at: createdAt,
    expires_at: time(),
    revoked_at: time(),
    previews_only: boolean().notNull().default(false),
    /** Null means every target. */
    targets: text().array(),
  },
  () => [
    check("tokens_role_known", oneOf("role", roles)),
    check("tokens_admin_spans_all_tenants", sql`role <> 'admin' or tenants is null`),
    check("tokens_targets_not_for_admins_or_runners", sql`targets is null or role not in ('admin', 'runner')`),
    check("tokens_previews_only_for_submitters", sql`not previews_only or role = 'submitter'`),
  ],
);

export const tokenChanges = werkbank.table("token_changes", { id: uuid().primaryKey().defaultRandom() });

export const deletedTenants = werkbank.table(
  "deleted_tenants",
  {
    name: keyText().primaryKey(),
    deleted_at: time().notNull(),
    /** Null once the purge is over. */
    purge_at: time(),
  },
  (table) => [
    index("deleted_tenants_to_purge")
      .on(table.purge_at)
      .where(sql`purge_at is not null`),
  ],
);

export const firstIssuer = werkbank.table(
  "first_issuer",
  { only_row: boolean().primaryKey().default(true), issuer: text().notNull() },
  () => [check("first_issuer_has_one_row", sql`only_row`)],
);
