import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { tenantName } from "../../contract/fields.js";
import { parse } from "../../contract/parse.js";

/** What `werkbank_reader` may select. `jobs` is not among them, since it holds the values of `runtime.env`. */
export const promisedRelations = [
  "job_status",
  "job_attempts",
  "job_findings",
  "queue_depth",
  "active_leases",
  "waiting_jobs",
  "held_chains",
  "stopping_attempts",
  "runner_status",
  "findings",
  "dast_findings",
  "finding_sources",
  "finding_history",
  "target_owners",
  "target_scanners",
  "sbom_entries",
  "job_log_entries",
  "job_outputs",
  "schedule_status",
  "tenant_status",
  "storage",
  "events",
  "upkeep_status",
  "webhook_status",
] as const;

const enqueuerFunctions = ["enqueue(jsonb)", "cancel(text, text)"] as const;

const operatorFunctions = [
  "cancel(text, text)",
  "retry(text, text)",
  "set_priority(text, text, integer)",
  "run_now(text, text)",
  "confirm_stopped(text, text)",
  "drain_runner(text)",
  "undrain_runner(text)",
  "pause(text)",
  "resume(text)",
  "put_tenant(text, integer, integer, integer, integer, boolean, jsonb)",
  "delete_tenant(text)",
] as const;

export const promisedFunctions: readonly string[] = [...new Set([...enqueuerFunctions, ...operatorFunctions])];

const tenantRolePrefix = "werkbank_reader_";
const maxRoleBytes = 63;

function qualified(names: readonly string[]): string {
  return names.map((name) => `  werkbank.${name}`).join(",\n");
}

/** The view `reader_scope` reads the tenant from the role's name, so a name that Postgres had cut would mean another. */
function tenantRole(tenant: string): string {
  const role = tenantRolePrefix + parse(z.object({ tenant: tenantName }), { tenant }).tenant;
  if (role.length <= maxRoleBytes) return role;
  const most = maxRoleBytes - tenantRolePrefix.length;
  throw new WerkbankError(
    "invalid",
    `tenant: must have at most ${most} characters to get a reader, since Postgres cuts a role's name at ${maxRoleBytes} bytes`,
  );
}

/** A tenant's name has no quote in it, so it can stand in SQL as it is. */
function tenantReaderSql(tenant: string): string {
  const role = tenantRole(tenant);
  return `-- ${role}: reads what werkbank_reader does, of this tenant alone.
do $$
begin
  update werkbank.tenants set has_reader = true where tenant = '${tenant}';
  if not found then
    raise exception 'tenant "${tenant}" does not exist' using hint = 'Run "werkbank tenants create" first.';
  end if;
  if not pg_has_role('${role}', 'werkbank_tenant_reader', 'member') then grant werkbank_tenant_reader to "${role}"; end if;
end $$;
grant usage on schema werkbank to werkbank_tenant_reader;
grant select on werkbank.reader_scope to werkbank_tenant_reader;

`;
}

/** SQL that creates the roles and sets their rights, with a reader for each of `tenants`. Running it again changes nothing. */
export function rolesSql({ tenants = [] }: { tenants?: readonly string[] } = {}): string {
  const roles = ["werkbank_server", "werkbank_reader", "werkbank_enqueuer", "werkbank_operator"];
  if (tenants.length > 0) roles.push("werkbank_tenant_reader", ...tenants.map(tenantRole));
  return `-- Werkbank's database roles. Run this after the migrations, as the schema's owner with CREATEROLE or as a superuser.
-- It is safe to run again. The roles cannot sign in, so give each to a user of your own:
--   create user werkbank_app password '...' in role werkbank_server;

begin;

-- Of two transactions that change one object's grants, Postgres would fail the second.
do $$ begin perform pg_advisory_xact_lock(hashtext('werkbank.roles'), 0); end $$;

do $$
declare
  v_role text;
begin
  if to_regclass('werkbank.reader_scope') is null then
    raise exception 'schema werkbank does not exist, or is out of date' using hint = 'Run "werkbank migrate" first.';
  end if;
  foreach v_role in array array[${roles.map((role) => `'${role}'`).join(", ")}] loop
    begin
      if to_regrole(quote_ident(v_role)) is null then execute format('create role %I nologin', v_role); end if;
    exception when duplicate_object or unique_violation then
      null; -- Roles belong to the cluster, so another of its databases may have just made this one.
    end;
  end loop;
end $$;

revoke all on all routines in schema werkbank from public;
grant usage on schema werkbank to werkbank_server, werkbank_reader, werkbank_enqueuer, werkbank_operator;

-- werkbank_server: reads and writes all data, and changes neither the schema nor its record of migrations.
grant select, insert, update, delete on all tables in schema werkbank to werkbank_server;
revoke insert, update, delete on werkbank.migrations from werkbank_server;
grant usage on all sequences in schema werkbank to werkbank_server;
grant execute on all functions in schema werkbank to werkbank_server;

-- The same for whatever the schema's owner adds in later migrations.
do $$
declare
  v_grant text;
begin
  foreach v_grant in array array['select, insert, update, delete on tables', 'usage on sequences', 'execute on functions'] loop
    execute format('alter default privileges for role %s in schema werkbank grant %s to werkbank_server',
      (select nspowner::regrole from pg_namespace where nspname = 'werkbank'), v_grant);
  end loop;
end $$;

-- werkbank_reader: reads every tenant's jobs and findings, and sees no token and no runtime.env.
grant select on
${qualified(promisedRelations)}
to werkbank_reader, werkbank_operator;

-- werkbank_enqueuer: enqueues and cancels for every tenant, and reads nothing.
grant execute on function
${qualified(enqueuerFunctions)},
  werkbank.enqueue_batch(jsonb, jsonb) -- Internal: createQueue enqueues through it.
to werkbank_enqueuer;

-- werkbank_operator: reads as werkbank_reader does, and makes repairs in every tenant.
grant execute on function
${qualified(operatorFunctions)}
to werkbank_operator;

${tenants.map(tenantReaderSql).join("")}-- If this database has readers for single tenants, they get any new relations too.
do $$
begin
  if exists(
    select from pg_class c, aclexplode(c.relacl) granted
    where c.oid = 'werkbank.reader_scope'::regclass and granted.grantee = to_regrole('werkbank_tenant_reader'))
  then
    grant select on ${promisedRelations.map((name) => `werkbank.${name}`).join(", ")}
    to werkbank_tenant_reader;
    call werkbank.guard_tenant_readers();
  end if;
end $$;

commit;
`;
}
