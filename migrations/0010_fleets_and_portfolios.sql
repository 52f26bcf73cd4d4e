-- Written by `npm run migration`. The source is in sql/ and src/server/db/schema/.
-- It is one transaction, and is marked as breaking: stop the servers before it, and start the new ones after it.
--
--   Part 1. Lock the tables and views
--   Part 2. Drop what is gone, or cannot be replaced in place
--   Part 3. Change tables and indexes
--   Part 4. Define types, functions, views, triggers and comments
--   Part 5. Run the one-time steps, such as filling new columns
--   Part 6. Shut out older servers, set the rights, and record this migration
--
set local lock_timeout = '5s';
-- A function may call one that is defined further down.
set local check_function_bodies = off;

-- ####################################################################################################
-- Part 1. Lock the tables and views
-- ####################################################################################################

-- Readers, enqueuers and a server that was not stopped lock these in any order. Taking every lock first, and starting
-- over after a deadlock, keeps one from undoing the migration halfway.
do $$
declare
  v_relation record;
begin
  for attempt in 1 .. 20 loop
    begin
      for v_relation in
        select oid::regclass as name, relowner::regrole as owner, relkind = 'v' as is_view from pg_class
        where relnamespace = 'werkbank'::regnamespace and relkind in ('v', 'r') and relname <> 'migrations'
        order by is_view desc, relname <> 'live_jobs', relname
      loop
        -- LOCK on a view would also lock the catalogues that it reads. Naming its own owner again changes nothing.
        execute case when v_relation.is_view then format('alter view %s owner to %s', v_relation.name, v_relation.owner)
          else format('lock table %s', v_relation.name) end;
      end loop;
      return;
    exception when deadlock_detected then
      if attempt = 20 then raise; end if;
    end;
  end loop;
end $$;

-- ####################################################################################################
-- Part 2. Drop what is gone, or cannot be replaced in place
-- ####################################################################################################

-- These views read nothing until they are defined again below.
do $$
declare
  v_view regclass;
begin
  foreach v_view in array '{werkbank.job_status, werkbank.job_findings, werkbank.queue_depth, werkbank.waiting_jobs, werkbank.held_chains, werkbank.schedule_status, werkbank.tenant_status, werkbank.webhook_status}'::regclass[] loop
    execute (
      select format('create or replace view %s as select %s', v_view, string_agg(format('null::%s %s as %I',
        format_type(atttypid, atttypmod), 'collate ' || nullif(attcollation, 0)::regcollation, attname), ', ' order by attnum))
      from pg_attribute where attrelid = v_view);
  end loop;
end $$;
drop function werkbank.renew_request;
drop function werkbank.record_runner;
drop function werkbank.activate_jobs;
drop function werkbank.take_jobs;
drop function werkbank.lease_batch;
drop function werkbank.open_lanes;
drop function werkbank.lanes_under;
drop function werkbank.store_reported;
drop function werkbank.repeated_lists;
drop function werkbank.read_sightings;
drop function werkbank.check_token;
drop function werkbank.leased_jobs;
drop function werkbank.note_lost_leases;
drop function werkbank.newest_retry;
drop function werkbank.lock_jobs;
drop function werkbank.lock_lane;
drop function werkbank.split_shares;
drop function werkbank.compact_lanes;
drop function werkbank.needed_jobs;
drop function werkbank.store_found;
drop function werkbank.describe_scan;
drop function werkbank.complete_batch;
drop function werkbank.jobs_of_chain;
drop function werkbank.store_sbom;
drop function werkbank.append_log;
drop function werkbank.apply_limits;
drop type werkbank.lease_request;
drop type werkbank.lease;
drop type werkbank.lane_quota;

-- ####################################################################################################
-- Part 3. Change tables and indexes
-- ####################################################################################################

CREATE TABLE "werkbank"."exploit_catalogues" (
	"name" text COLLATE "C" PRIMARY KEY NOT NULL,
	"changes" bigint NOT NULL,
	"entries" integer NOT NULL,
	"published_at" timestamp with time zone,
	"imported_at" timestamp with time zone NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."exploit_entries" (
	"cve" text COLLATE "C" NOT NULL,
	"catalogue" text COLLATE "C" NOT NULL,
	"score" double precision,
	CONSTRAINT "exploit_entries_pkey" PRIMARY KEY("cve","catalogue")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."families" (
	"tenant" text COLLATE "C" NOT NULL,
	"job_id" text COLLATE "C" NOT NULL,
	"size" integer NOT NULL,
	"status" text NOT NULL,
	"finished_at" timestamp with time zone,
	"cancel_requested" boolean NOT NULL,
	"chain" bigint,
	"concurrency_key" text COLLATE "C",
	CONSTRAINT "families_pkey" PRIMARY KEY("tenant","job_id"),
	CONSTRAINT "families_status_final" CHECK (status in ('succeeded', 'failed', 'expired', 'cancelled')),
	CONSTRAINT "families_hold_keys_while_open" CHECK (concurrency_key is null or (chain is not null and finished_at is null))
);
--> statement-breakpoint
CREATE TABLE "werkbank"."rate_leases" (
	"tenant" text COLLATE "C" NOT NULL,
	"key" text COLLATE "C" NOT NULL,
	"number" bigint NOT NULL,
	"began_at" timestamp with time zone NOT NULL,
	CONSTRAINT "rate_leases_pkey" PRIMARY KEY("tenant","key","number")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."sbom_files" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"scope" text COLLATE "C" NOT NULL,
	"format" text NOT NULL,
	"sha256" text COLLATE "C" NOT NULL,
	"size" bigint NOT NULL,
	"job_id" text NOT NULL,
	"scanned_at" timestamp with time zone NOT NULL,
	"derived" boolean NOT NULL,
	CONSTRAINT "sbom_files_pkey" PRIMARY KEY("tenant","target_id","scope")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."closed_keys" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"kind" text COLLATE "C" NOT NULL,
	"key" text COLLATE "C" NOT NULL,
	"fingerprint" text COLLATE "C" NOT NULL,
	CONSTRAINT "closed_keys_pkey" PRIMARY KEY("tenant","target_id","kind","key","fingerprint")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."finding_lists" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"kind" text COLLATE "C" NOT NULL,
	"id" bigint GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."finding_lists_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"scope" text COLLATE "C" NOT NULL,
	"sources" text[] NOT NULL,
	"spent" integer,
	"fingerprints" text[] NOT NULL,
	"severities" text[] NOT NULL,
	"statuses" text[] NOT NULL,
	CONSTRAINT "finding_lists_pkey" PRIMARY KEY("tenant","id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."target_weeks" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"week" timestamp with time zone NOT NULL,
	"open" integer NOT NULL,
	"found" integer NOT NULL,
	"fixed" integer NOT NULL,
	CONSTRAINT "target_weeks_pkey" PRIMARY KEY("tenant","target_id","week")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."targets" (
	"tenant" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"owner" text COLLATE "C",
	"tags" text[] DEFAULT '{}' NOT NULL,
	CONSTRAINT "targets_pkey" PRIMARY KEY("tenant","target_id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."week_round" (
	"only_row" boolean PRIMARY KEY DEFAULT true NOT NULL,
	"week" timestamp with time zone NOT NULL,
	"after" text[],
	CONSTRAINT "week_round_has_one_row" CHECK (only_row)
);
--> statement-breakpoint
CREATE TABLE "werkbank"."token_changes" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."triage_undos" (
	"tenant" text COLLATE "C" NOT NULL,
	"id" text COLLATE "C" NOT NULL,
	"target_id" text COLLATE "C" NOT NULL,
	"kind" text COLLATE "C" NOT NULL,
	"in_preview" boolean NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"actor_id" text NOT NULL,
	"at" timestamp with time zone NOT NULL,
	"version" integer,
	"previous" jsonb,
	CONSTRAINT "triage_undos_pkey" PRIMARY KEY("tenant","id","target_id","kind","in_preview","name")
);
--> statement-breakpoint
DROP INDEX "werkbank"."lane_marks_by_label";--> statement-breakpoint
ALTER TABLE "werkbank"."target_versions" ADD COLUMN "exploits_version" bigint DEFAULT 0 NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "reopened_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "overdue_announced" boolean;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "known_exploited" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."dast_findings" ADD COLUMN "epss" double precision;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "reopened_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "overdue_announced" boolean;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "known_exploited" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."findings" ADD COLUMN "epss" double precision;--> statement-breakpoint
ALTER TABLE "werkbank"."reported_findings" ADD COLUMN "list_id" bigint;--> statement-breakpoint
ALTER TABLE "werkbank"."reported_findings" ADD COLUMN "dropped" text;--> statement-breakpoint
ALTER TABLE "werkbank"."reported_findings" ADD COLUMN "previewed_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "rate" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "spawned_by" text COLLATE "C";--> statement-breakpoint
ALTER TABLE "werkbank"."jobs" ADD COLUMN "spawn_root" text COLLATE "C";--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD COLUMN "rate" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD COLUMN "base_lane" bigint;--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD COLUMN "opens_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "checkpoint" text;--> statement-breakpoint
ALTER TABLE "werkbank"."live_jobs" ADD COLUMN "first_checkpoint_in" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."schedules" ADD COLUMN "applied" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD COLUMN "deadlines" jsonb;--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD COLUMN "targets" text[];--> statement-breakpoint
ALTER TABLE "werkbank"."webhooks" ADD COLUMN "owner" text;--> statement-breakpoint
ALTER TABLE "werkbank"."webhooks" ADD COLUMN "tag" text;--> statement-breakpoint
ALTER TABLE "werkbank"."sbom_files" ADD CONSTRAINT "sbom_files_of_scope" FOREIGN KEY ("tenant","target_id","scope") REFERENCES "werkbank"."sbom_scans"("tenant","target_id","scope") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "families_by_chain" ON "werkbank"."families" USING btree ("chain","job_id") WHERE concurrency_key is not null;--> statement-breakpoint
CREATE INDEX "rate_leases_by_age" ON "werkbank"."rate_leases" USING btree ("began_at");--> statement-breakpoint
CREATE INDEX "sbom_files_by_digest" ON "werkbank"."sbom_files" USING btree ("sha256","tenant");--> statement-breakpoint
CREATE INDEX "finding_lists_in_use" ON "werkbank"."finding_lists" USING btree ("tenant","target_id","scope","kind") WHERE spent is not null;--> statement-breakpoint
CREATE INDEX "triage_undos_by_age" ON "werkbank"."triage_undos" USING btree ("at");--> statement-breakpoint
CREATE INDEX "event_log_by_actor" ON "werkbank"."event_log" USING btree ("tenant",left(actor, 200),"place") WHERE place is not null;--> statement-breakpoint
CREATE INDEX "event_log_by_name" ON "werkbank"."event_log" USING btree ("tenant",left(coalesce(data ->> 'target_id', data ->> 'name'), 200),"place") WHERE place is not null;--> statement-breakpoint
CREATE INDEX "sightings_reported" ON "werkbank"."sightings" USING btree ("tenant","target_id","kind",length(status)) WHERE length(status) > 0;--> statement-breakpoint
CREATE INDEX "target_versions_by_exploits" ON "werkbank"."target_versions" USING btree ("exploits_version");--> statement-breakpoint
CREATE INDEX "dast_findings_by_risk" ON "werkbank"."dast_findings" USING btree ("tenant","status","known_exploited","severity",coalesce(epss, -1),"first_seen_at","target_id","fingerprint") WHERE known_exploited or epss is not null;--> statement-breakpoint
CREATE INDEX "dast_findings_by_reopening" ON "werkbank"."dast_findings" USING btree ("tenant","target_id","reopened_at") WHERE reopened_at is not null;--> statement-breakpoint
CREATE INDEX "dast_findings_by_fix" ON "werkbank"."dast_findings" USING btree ("tenant","target_id","fixed_at") WHERE fixed_at is not null;--> statement-breakpoint
CREATE INDEX "dast_findings_to_fall_overdue" ON "werkbank"."dast_findings" USING btree ("tenant","severity",coalesce(reopened_at, first_seen_at)) WHERE status = 'open' and overdue_announced is null;--> statement-breakpoint
CREATE INDEX "findings_by_risk" ON "werkbank"."findings" USING btree ("tenant","status","known_exploited","severity",coalesce(epss, -1),"first_seen_at","target_id","fingerprint") WHERE known_exploited or epss is not null;--> statement-breakpoint
CREATE INDEX "findings_by_reopening" ON "werkbank"."findings" USING btree ("tenant","target_id","reopened_at") WHERE reopened_at is not null;--> statement-breakpoint
CREATE INDEX "findings_by_fix" ON "werkbank"."findings" USING btree ("tenant","target_id","fixed_at") WHERE fixed_at is not null;--> statement-breakpoint
CREATE INDEX "findings_to_fall_overdue" ON "werkbank"."findings" USING btree ("tenant","severity",coalesce(reopened_at, first_seen_at)) WHERE status = 'open' and overdue_announced is null;--> statement-breakpoint
CREATE INDEX "reported_findings_by_list" ON "werkbank"."reported_findings" USING btree ("list_id") WHERE list_id is not null;--> statement-breakpoint
CREATE INDEX "earlier_attempts_lost" ON "werkbank"."earlier_attempts" USING btree ("tenant","runner_id","job_id") WHERE outcome = 'lease_expired';--> statement-breakpoint
CREATE INDEX "jobs_by_parent" ON "werkbank"."jobs" USING btree ("spawned_by","tenant","created_at","seq") WHERE spawned_by is not null;--> statement-breakpoint
CREATE INDEX "jobs_by_root" ON "werkbank"."jobs" USING btree ("spawn_root","tenant","target_id","scope","seq") WHERE spawn_root is not null and retry_of is null;--> statement-breakpoint
CREATE INDEX "lane_marks_by_opening" ON "werkbank"."lane_marks" USING btree ("executor","label","tenant","base_lane","opens_at","head_seq") WHERE opens_at is not null;--> statement-breakpoint
CREATE INDEX "lane_marks_by_kind" ON "werkbank"."lane_marks" USING btree ((rate is not null),"tenant","lane") WHERE type <> '';--> statement-breakpoint
CREATE INDEX "tenants_with_deadlines" ON "werkbank"."tenants" USING btree ("tenant") WHERE deadlines is not null;--> statement-breakpoint
CREATE INDEX "lane_marks_by_label" ON "werkbank"."lane_marks" USING btree ("label","executor","tenant","lane") WHERE base_lane is null;--> statement-breakpoint
ALTER TABLE "werkbank"."lane_marks" ADD CONSTRAINT "lane_marks_rate_whole" CHECK (num_nulls(rate, base_lane, opens_at) in (0, 3));--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD CONSTRAINT "tenants_deadlines_are_days_by_severity" CHECK (case when jsonb_typeof(deadlines) <> 'object' then false else deadlines - '{critical, high, medium, low, info}'::text[] = '{}'
        and not jsonb_path_exists(deadlines, 'strict $.* ? (@.type() != "number" || @ < 1 || @ > 36500 || @ != @.floor())') end);--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD CONSTRAINT "tokens_targets_not_for_admins_or_runners" CHECK (targets is null or role not in ('admin', 'runner'));

-- ####################################################################################################
-- Part 4. Define types, functions, views, triggers and comments
-- ####################################################################################################

-- ==== sql/queue/lease-lanes.sql

create type werkbank.lease_request as (
  tenants text[],
  after_tenant text collate "C",
  executor text,
  labels text[],
  types text[],
  max integer,
  secrets bytea
);
comment on type werkbank.lease_request is
  'Internal. What the askers of a lease have in common, and how many jobs they want in all. Null tenants or types mean all. Turns go on from after_tenant. secrets holds 16 random bytes for each job.';

create type werkbank.lane_quota as (
  tenant text collate "C",
  lane bigint,
  priority smallint,
  keyed boolean,
  max_active integer,
  head_due_at timestamptz,
  head_seq bigint,
  turn integer,
  quota integer,
  rate jsonb,
  rate_room integer
);
comment on type werkbank.lane_quota is
  'Internal. How many jobs one round of a lease may take from a lane. turn numbers the tenants from 1. A null quota means that the lane has nothing to give. rate_room is how many leases its rate allows now.';

-- ==== sql/queue/lease.sql

create type werkbank.lease as (
  tenant text collate "C",
  id text collate "C",
  token bytea,
  attempt integer,
  ready_at timestamptz,
  asker integer
);
comment on type werkbank.lease is 'Internal. An active job, since when it could have been leased, and the place of the asker who has it.';

create type werkbank.asker as (
  place integer,
  runner_id text,
  max integer,
  ttl_secs integer,
  stop_secs integer,
  outlives_runner boolean,
  request bigint,
  is_news boolean
);
comment on type werkbank.asker is
  'Internal. One runner''s part of a lease. request is a hash of its request id. is_news says that its row in runners is old or missing.';

-- ==== sql/access/put-tenant.sql

create or replace function werkbank.put_tenant(name text, retention_days integer default -2147483648, max_active integer default -2147483648,
  max_queued integer default -2147483648, max_storage_mb integer default -2147483648, paused boolean default null,
  deadlines jsonb default '"left out"')
returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_given jsonb := jsonb_strip_nulls(jsonb_build_object('tenant', name, 'paused', paused));
  v_created integer;
begin
  if (name collate "C" ~ '^[A-Za-z0-9_-]{1,200}$') is not true then
    perform werkbank.refuse('name', 'must be 1 to 200 letters, digits, - and _');
  end if;
  select v_given || coalesce(jsonb_object_agg(field, werkbank.read_integer(to_jsonb(given), field, lowest, highest)), '{}')
  into v_given
  from (values ('retention_days', retention_days, 1, 36500), ('max_active', max_active, 0, 2147483647),
    ('max_queued', max_queued, 0, 2147483647), ('max_storage_mb', max_storage_mb, 0, 2147483647)) limits (field, given, lowest, highest)
  where given is distinct from -2147483648;
  if deadlines is distinct from '"left out"' then
    v_given := v_given || jsonb_build_object('deadlines', deadlines);
  end if;

  -- Only the columns that were given, so that the others get the table's defaults.
  execute format(
    'insert into werkbank.tenants (%1$s) select %1$s from jsonb_populate_record(null::werkbank.tenants, $1) on conflict do nothing',
    (select string_agg(quote_ident(field), ', ') from jsonb_object_keys(v_given) field))
  using v_given;
  get diagnostics v_created = row_count;
  if v_created > 0 then return true; end if;

  update werkbank.tenants t set (retention_days, max_active, max_queued, max_storage_mb, paused, deadlines) = (
    select n.retention_days, n.max_active, n.max_queued, n.max_storage_mb, n.paused, n.deadlines
    from jsonb_populate_record(t, v_given) n)
  where t.tenant = put_tenant.name and t is distinct from jsonb_populate_record(t, v_given);
  return found;
exception when check_violation then
  -- All else was checked above, so the table's rule for deadlines need not be repeated.
  perform werkbank.refuse('deadlines', 'must give severities their whole days from 1 to 36500, as in {"critical": 7}');
end $$;
comment on function werkbank.put_tenant is
  'Creates a tenant, or changes the settings that are given. Null lifts a limit. False if nothing changed. A bad value raises SQLSTATE WB400.';

-- ==== sql/access/tokens.sql

create or replace function werkbank.usable_tokens(p_ids text[]) returns bigint language plpgsql as $$
begin
  return (select count(*) from werkbank.tokens t
    where t.id = any(p_ids) and t.revoked_at is null and (t.expires_at is null or t.expires_at > clock_timestamp()));
end $$;
comment on function werkbank.usable_tokens is 'Internal. How many of these issued tokens may still be used.';

create or replace function werkbank.check_tokens(p_ids text[]) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
begin
  if werkbank.usable_tokens(p_ids) < cardinality(p_ids) then
    raise exception 'the token was revoked, or has expired' using errcode = 'WB401';
  end if;
  return true;
end $$;
comment on function werkbank.check_tokens is 'Internal. Answers true if all of these distinct tokens may still be used, and refuses otherwise.';

create or replace function werkbank.note_token_change() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp as $$
begin
  -- A new row, and not an update of one, so that no revocation waits for another's transaction.
  delete from werkbank.token_changes where id in (select id from werkbank.token_changes for update skip locked);
  insert into werkbank.token_changes default values;
  return null;
end $$;
comment on function werkbank.note_token_change is 'Internal. Makes every server look up again the tokens that it remembers.';

-- ==== sql/events/feed.sql

create or replace function werkbank.targets_of_event(p_type text, p_subject text, p_data jsonb) returns jsonb language sql stable as $$
  select coalesce(p_data -> 'target_ids',
    jsonb_build_array(case when p_type in ('target.updated', 'findings.triaged') then p_subject else p_data ->> 'target_id' end))
$$;
comment on function werkbank.targets_of_event is 'Internal. The ids of the targets whose owners and tags decide which webhooks get an event.';

create or replace function werkbank.follows(p_webhook werkbank.webhooks, p_target_id text) returns boolean language plpgsql stable as $$
begin
  return (
    select (p_webhook.owner is null or p_webhook.owner = t.owner) and (p_webhook.tag is null or p_webhook.tag = any(t.tags))
    from werkbank.targets t where t.tenant = p_webhook.tenant and t.target_id = p_target_id) is true;
end $$;
comment on function werkbank.follows is 'Internal. Whether a target has the owner and the tag that a webhook asks for.';

create or replace function werkbank.event_for(p_webhook werkbank.webhooks, inout p_event werkbank.event_log) language plpgsql stable as $$
declare
  v_list text;
begin
  if p_webhook.owner is null and p_webhook.tag is null or not p_event.data ? 'target_ids' then return; end if;
  foreach v_list in array '{target_ids, findings, failures}'::text[] loop
    p_event.data := jsonb_set(p_event.data, array[v_list], create_if_missing => false, replacement => to_jsonb(array(
      select item from jsonb_array_elements(p_event.data -> v_list) item
      where werkbank.follows(p_webhook, coalesce(item ->> 'target_id', item #>> '{}')))));
  end loop;
end $$;
comment on function werkbank.event_for is 'Internal. An event that is about several targets, without those that a webhook does not follow.';

create or replace function werkbank.publish_events(p_limit integer) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  c_worst_first constant text[] := '{critical, high, medium, low, info}';
  v_published integer;
begin
  if not exists(select from werkbank.event_log where place is null) then return 0; end if;
  perform pg_advisory_xact_lock(hashtext('werkbank.events'), 0);

  with placed as materialized (
    select row_id, nextval('werkbank.event_places') as place
    from (select ctid as row_id from werkbank.event_log where place is null order by id limit p_limit for update skip locked) waiting
  ), published as (
    update werkbank.event_log e set place = placed.place from placed where e.ctid = placed.row_id
    returning e.id, e.tenant, e.at, e.type, e.subject, e.data, e.data -> 'severities' as severities
  ), owed as (
    insert into werkbank.webhook_deliveries (tenant, webhook_id, event_id, attempts, due_at)
    select e.tenant, w.id, e.id, 0, e.at
    from published e
    -- OFFSET 0 keeps this a look-up by tenant, whatever the statistics say.
    cross join lateral (select * from werkbank.webhooks where tenant = e.tenant offset 0) w
    where e.type = any(w.types) and w.created_at <= e.at
      and (w.min_severity is null or e.severities is null
        or e.severities ?| c_worst_first[:array_position(c_worst_first, w.min_severity)])
      and (w.owner is null and w.tag is null or exists(
        select from jsonb_array_elements_text(werkbank.targets_of_event(e.type, e.subject, e.data)) named (target_id)
        where werkbank.follows(w::werkbank.webhooks, named.target_id)))
  )
  select count(*) into v_published from published;
  return v_published;
end $$;

-- ==== sql/events/jobs.sql

create or replace function werkbank.describe_failure(p_tenant text, p_id text) returns jsonb language plpgsql stable
set enable_seqscan = off as $$
begin
  -- Without the error, which is a handler's own text and may hold anything.
  return (
    select jsonb_build_object('job_id', j.id, 'target_id', j.target_id, 'scope', j.scope, 'cause', case
        when f.outcome = 'timeout' or f.error = 'timeout' then format('it ran past its timeout of %s s', j.timeout_secs)
        when f.outcome = 'lease_expired' then format('the runner %s stopped answering', f.runner_id)
        when f.result ->> 'exit_code' <> '0' then format('it exited with code %s on the runner %s', f.result ->> 'exit_code', f.runner_id)
        -- The stock runner begins so when a repository, a download or a stored SBOM is not to be had.
        when f.error like 'input "%": %' and f.result ->> 'exit_code' is null then format('the runner %s could not fetch an input', f.runner_id)
        when f.runner_id is not null then format('the runner %s reported an error', f.runner_id)
        else 'it ended with an error' end)
    from werkbank.finished_jobs f, lateral (select * from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id offset 0) j
    where f.tenant = p_tenant and f.id = p_id and f.status in ('failed', 'expired'));
end $$;
comment on function werkbank.describe_failure is 'Internal. A job''s target and scope, and why it failed or expired. Null if it did neither.';

create or replace function werkbank.describe_failed_run(p_tenant text, p_ids text[]) returns jsonb language plpgsql stable as $$
declare
  v_failures jsonb := (select jsonb_agg(failure) from unnest(p_ids) id, werkbank.describe_failure(p_tenant, id) failure where failure is not null);
begin
  return jsonb_build_object('job_ids', p_ids, 'failures', coalesce(v_failures, '[]'), 'target_ids', array(
    select distinct j.target_id from unnest(p_ids) listed (id),
      lateral (select j.target_id from werkbank.jobs j where j.tenant = p_tenant and j.id = listed.id offset 0) j
    -- The job that failed may be one that these have spawned.
    where coalesce(v_failures @> jsonb_build_array(jsonb_build_object('job_id', listed.id)), true)));
end $$;
comment on function werkbank.describe_failed_run is 'Internal. For schedule.failing: the jobs of a run, those that failed with their causes, and the targets of these.';

create or replace function werkbank.record_endings(p_endings werkbank.ending[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_ending werkbank.ending;
  v_data jsonb;
begin
  foreach v_ending in array p_endings loop
    select jsonb_build_object('status', f.status, 'attempts', f.attempts) into v_data
    from werkbank.finished_jobs f where f.tenant = v_ending.tenant and f.id = v_ending.id;
    continue when not found;
    if v_data ->> 'status' in ('failed', 'expired') then
      perform werkbank.record_job_event(v_ending.tenant, 'job.failed', v_ending.id,
        v_data || (werkbank.describe_failure(v_ending.tenant, v_ending.id) - 'job_id'));
      perform werkbank.note_failed_scan(v_ending.tenant, v_ending.id, p_now);
    end if;
    if exists(select from werkbank.webhooks w where w.tenant = v_ending.tenant and 'job.ended' = any(w.types)) then
      perform werkbank.record_job_event(v_ending.tenant, 'job.ended', v_ending.id, v_data);
    end if;
  end loop;
end $$;

-- ==== sql/events/record.sql

create or replace function werkbank.record_findings_event(p_tenant text, p_type text, p_job_id text, p_target_id text, p_findings jsonb)
returns void language plpgsql as $$
begin
  if coalesce(jsonb_array_length(p_findings), 0) = 0 then return; end if;
  perform werkbank.record_event(p_tenant, p_type, p_job_id, jsonb_build_object(
    'target_id', p_target_id,
    'count', jsonb_array_length(p_findings),
    'severities', (
      select jsonb_object_agg(severity, findings)
      from (select f ->> 'severity' as severity, count(*) as findings from jsonb_array_elements(p_findings) f group by 1) counted),
    'findings', to_jsonb(array(
      select f || jsonb_build_object('title', left(f ->> 'title', 200), 'scanner', left(case f ->> 'kind'
        when 'dast' then (select k.scanner from werkbank.dast_findings k where (k.tenant, k.target_id, k.fingerprint) = (p_tenant, p_target_id, f ->> 'fingerprint'))
        else (select k.scanner from werkbank.findings k where (k.tenant, k.target_id, k.fingerprint) = (p_tenant, p_target_id, f ->> 'fingerprint')) end, 200))
      from (
        select f from jsonb_array_elements(p_findings) with ordinality listed (f, nth)
        order by werkbank.severity_rank(f ->> 'severity'), nth limit 20) worst))));
end $$;

-- ==== sql/events/triggers.sql

create or replace function werkbank.on_token_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if tg_op = 'UPDATE' and (old.revoked_at is not null or new.revoked_at is null) then return null; end if;
  -- One event for each tenant that the token names, so that none learns of the others. A token that names none gets one.
  perform werkbank.record_event(named.tenant, case tg_op when 'INSERT' then 'token.created' else 'token.revoked' end, new.id,
    jsonb_build_object('name', new.name, 'role', new.role, 'previews_only', new.previews_only, 'expires_at', new.expires_at)
      || jsonb_strip_nulls(jsonb_build_object('targets', new.targets)))
  from unnest(coalesce(nullif(new.tenants, '{}'), '{null}')) named (tenant);
  return null;
end $$;

-- ==== sql/events/webhooks.sql

create or replace function werkbank.take_deliveries(p_tenant text, p_webhook_id text, p_limit integer, p_hold_secs integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_webhook werkbank.webhooks;
  v_event_ids bigint[];
begin
  select * into v_webhook from werkbank.webhooks where id = p_webhook_id;
  if not found then
    delete from werkbank.webhook_deliveries where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id
      order by due_at limit 5000 for update skip locked));
    return null;
  end if;
  if not werkbank.takes_requests(v_webhook, v_now) then return null; end if;

  with taken as (
    update werkbank.webhook_deliveries set attempts = attempts + 1, due_at = v_now + make_interval(secs => p_hold_secs)
    where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id and due_at <= v_now
      order by due_at, event_id limit p_limit for update skip locked))
    returning event_id
  )
  select array_agg(event_id) into v_event_ids from taken;
  if v_event_ids is null then return null; end if;

  -- Someone may have deleted an event by hand.
  delete from werkbank.webhook_deliveries d
  where d.event_id = any(v_event_ids) and d.webhook_id = p_webhook_id
    and (select e.id from werkbank.event_log e where e.id = d.event_id) is null;

  return json_build_object('url', v_webhook.url, 'secret', v_webhook.secret, 'min_severity', v_webhook.min_severity,
    'events', to_json(array(
      select werkbank.event_json(shown) from werkbank.event_log e, werkbank.event_for(v_webhook, e) shown
      where e.id = any(v_event_ids) order by e.id)));
end $$;

create or replace function werkbank.on_webhook_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_webhook werkbank.webhooks := coalesce(new, old);
begin
  if tg_op <> 'UPDATE' then
    perform werkbank.record_event(v_webhook.tenant, case tg_op when 'INSERT' then 'webhook.created' else 'webhook.deleted' end,
      v_webhook.id, jsonb_build_object('types', v_webhook.types, 'min_severity', v_webhook.min_severity)
        || jsonb_strip_nulls(jsonb_build_object('owner', v_webhook.owner, 'tag', v_webhook.tag)));
  elsif old.disabled_at is null and new.disabled_at is not null then
    perform werkbank.record_event(new.tenant, 'webhook.disabled', new.id, jsonb_build_object('reason', new.disabled_reason));
  elsif old.disabled_at is not null and new.disabled_at is null or new.url <> old.url then
    perform werkbank.record_event(new.tenant, 'webhook.enabled', new.id, jsonb_build_object('new_address', new.url <> old.url));
  end if;
  return null;
end $$;

-- ==== sql/files/blobs.sql

create or replace function werkbank.remove_unused_blobs(p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = '1s' as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  -- Blobs with many chunks make a batch smaller.
  v_stop_at timestamptz := clock_timestamp() + interval '500 milliseconds';
  v_blob werkbank.blobs;
  v_removed integer := 0;
begin
  for v_blob in
    select * from werkbank.blobs b where b.check_at <= v_now order by b.check_at limit p_limit for update skip locked
  loop
    if v_blob.stored and (
      exists(select from werkbank.artifacts a where a.sha256 = v_blob.sha256 and a.tenant = v_blob.tenant)
      or exists(select from werkbank.job_blobs j where j.sha256 = v_blob.sha256 and j.tenant = v_blob.tenant)
      or exists(select from werkbank.sbom_files f where f.sha256 = v_blob.sha256 and f.tenant = v_blob.tenant)
      or exists(select from werkbank.schedules s where s.tenant = v_blob.tenant and s.jobs::text ilike '%sha256:' || v_blob.sha256 || '%'))
    then
      update werkbank.blobs set check_at = v_now + interval '24 hours' where tenant = v_blob.tenant and id = v_blob.id;
    else
      delete from werkbank.blobs where tenant = v_blob.tenant and id = v_blob.id;
      v_removed := v_removed + 1;
    end if;
    exit when clock_timestamp() > v_stop_at;
  end loop;
  return v_removed;
end $$;

-- ==== sql/findings/candidates.sql

create or replace function werkbank.closed_key(p_sort text, p_text text) returns text language sql immutable as $$
  select p_sort || ' ' || case p_sort
    -- Backwards, so that paths which differ only in their root are neighbours.
    when 'file' then left(reverse('/' || coalesce(p_text, '')), 100)
    -- As shortName in src/server/findings/match/names.ts.
    when 'package' then left(split_part(lower(translate(p_text, ':_.', '/--') collate "C"), '/', -1), 100) collate "default"
    else right(p_text, 100)
  end
$$;
comment on function werkbank.closed_key is 'Internal. The key for a file, package, address, rule or name.';

create or replace function werkbank.keys_of_sighting(p_sighting werkbank.sightings) returns text[] language sql immutable as $$
  -- The text of match is that of writeEvidence in src/contract/evidence.ts. It is not parsed, since it may be malformed.
  select array_remove(array[
    werkbank.closed_key('name', p_sighting.reported_as collate "default"),
    case split_part(p_sighting.match, '"', 2)
      when 'code' then werkbank.closed_key('file', p_sighting.file_path)
      when 'package' then werkbank.closed_key('package', split_part(split_part(p_sighting.match, '],"', 2), '"', 3))
      when 'web' then werkbank.closed_key('address', split_part(p_sighting.match, '"', 4))
    end,
    case when p_sighting.kind = 'dast' then werkbank.closed_key('rule', coalesce(p_sighting.rule_id, '')) end], null)
$$;
comment on function werkbank.keys_of_sighting is 'Internal. The keys under which a closed sighting is filed.';

create or replace function werkbank.file_closed(p_scan werkbank.scan, p_kind text, p_fingerprints text[]) returns void language plpgsql as $$
begin
  insert into werkbank.closed_keys (tenant, target_id, kind, key, fingerprint)
  select p_scan.tenant, p_scan.target_id, p_kind, key, given.name
  from unnest(p_fingerprints) given (name) cross join lateral (
    select unnest(werkbank.keys_of_sighting(s)) from werkbank.sightings s
    where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (p_scan.tenant, p_scan.target_id, p_kind, given.name, p_scan.scope)
      and s.status is null offset 0) keys (key)
  on conflict do nothing;
end $$;
comment on function werkbank.file_closed is 'Internal. Files those sightings of these findings that are closed in the scan''s scope.';

create or replace function werkbank.bytes_to_match(p_sighting werkbank.sightings) returns integer language sql immutable as $$
  select 500 + coalesce(octet_length(p_sighting.match), 0) + coalesce(octet_length(p_sighting.file_path), 0)
    + coalesce(octet_length(p_sighting.component), 0) + coalesce(octet_length(p_sighting.endpoint), 0)
    + coalesce(octet_length(p_sighting.parameter), 0)
$$;
comment on function werkbank.bytes_to_match is 'Internal. About how much memory a sighting takes in a server.';

create or replace function werkbank.weigh_target(p_tenant text, p_target_id text, p_enough integer) returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
begin
  return (
    select json_object_agg(kinds.kind, json_build_object(
      'bytes', (
        select coalesce(sum(bytes), 0) from (
          select werkbank.bytes_to_match(s) as bytes from werkbank.sightings s
          -- Only sightings_reported supplies this order without reading what is closed.
          where (s.tenant, s.target_id, s.kind) = (p_tenant, p_target_id, kinds.kind) and length(s.status) > 0
          order by length(s.status) limit p_enough / 500 + 1) weighed),
      'has_any', exists(select from werkbank.sightings s where (s.tenant, s.target_id, s.kind) = (p_tenant, p_target_id, kinds.kind))))
    from unnest('{finding, dast}'::text[]) kinds (kind));
end $$;
comment on function werkbank.weigh_target is
  'Internal. For each kind of finding, whether a target has any, and the bytes of those that are reported. It may stop counting past p_enough.';

create or replace function werkbank.closed_candidates(p_tenant text, p_target_id text, p_kind text, p_clues json) returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan as $$
begin
  return (
    with clues as materialized (
      select sort, clue collate "C", werkbank.closed_key(sort, clue) collate "C" as key
      from json_each(p_clues) lists (sort, list), json_array_elements_text(list) clue
    ), keys as (
      select key from clues where sort <> 'near'
      union
      -- The same file may have been stored under another root.
      select near.key from clues,
        lateral (select werkbank.closed_key('file', clue collate "default") collate "C" as own,
          werkbank.closed_key('file', split_part(clue, '/', -1) collate "default") collate "C" as of_name) file,
        lateral (
          (select k.key from werkbank.closed_keys k
            where (k.tenant, k.target_id, k.kind) = (p_tenant, p_target_id, p_kind) and k.key >= file.of_name and k.key < file.own
            order by k.key desc limit 4)
          union all
          (select k.key from werkbank.closed_keys k
            where (k.tenant, k.target_id, k.kind) = (p_tenant, p_target_id, p_kind) and k.key > file.own and k.key < file.of_name || chr(1114111)
            order by k.key limit 4)) near
      where sort = 'near'
    ), names as (
      select clue as name from clues where sort = 'name'
      union
      select k.fingerprint from keys, lateral (
        select fingerprint from werkbank.closed_keys k where (k.tenant, k.target_id, k.kind, k.key) = (p_tenant, p_target_id, p_kind, keys.key) offset 0) k
    )
    select coalesce(json_agg(json_build_array(name, bytes)), '[]') from names, lateral (
      select sum(werkbank.bytes_to_match(s)) as bytes from werkbank.sightings s
      where (s.tenant, s.target_id, s.kind, s.fingerprint) = (p_tenant, p_target_id, p_kind, names.name)) weighed
    where bytes is not null);
end $$;
comment on function werkbank.closed_candidates is
  'Internal. The name and bytes of each finding that these clues lead to. They are lists by the sorts of closed_key, and near has paths.';

create or replace function werkbank.read_sightings(p_tenant text, p_target_id text, p_scope text, p_kind text, p_names text[], p_whole_endpoints text[])
returns table (fingerprint text, triaged boolean, title text, source text, "sameScope" boolean, present boolean, scanner text,
  status text, reported_as text, digest text, match text, rule_id text, file_path text, line_number integer, component text, places integer,
  endpoint text, parameter text, unconfirmed boolean, held boolean, "triagedAsFixed" boolean)
language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set work_mem = '32MB' as $$
#variable_conflict use_column
begin
  p_names := coalesce(p_names, array(
    select distinct name from (
      select s.fingerprint as name from werkbank.sightings s
      where (s.tenant, s.target_id, s.kind) = (p_tenant, p_target_id, p_kind) and length(s.status) > 0 order by length(s.status) offset 0) reported
    order by name));
  return query
  select s.fingerprint, f.triage_status is not null, f.title, s.source, s.scope = p_scope, s.status is not null, s.scanner,
    s.status, s.reported_as, s.digest, s.match, s.rule_id, s.file_path, s.line_number, s.component, s.places,
    case when octet_length(s.endpoint) > 500 and left(s.endpoint, 500) ~ '^[a-z]+://[^/]+/'
        and s.endpoint not in (select unnest(p_whole_endpoints))
      then array_to_string((string_to_array(left(s.endpoint, 500), '/'))[:3], '/') || '/...' else s.endpoint end,
    s.parameter, s.unconfirmed_at is not null, s.held is true, (f.triage_status = 'fixed') is true
  from unnest(p_names) given (name)
  cross join lateral (
    select triage_status, null as title from werkbank.findings
    where p_kind = 'finding' and (tenant, target_id, fingerprint) = (p_tenant, p_target_id, given.name)
    union all
    select triage_status, title from werkbank.dast_findings
    where p_kind = 'dast' and (tenant, target_id, fingerprint) = (p_tenant, p_target_id, given.name) offset 0) f
  cross join lateral (
    select * from werkbank.sightings s where (s.tenant, s.target_id, s.kind, s.fingerprint) = (p_tenant, p_target_id, p_kind, given.name) offset 0) s;
end $$;
comment on function werkbank.read_sightings is
  'Internal. What matching reads of the named findings, or else of all that a source reports: one row for each finding and source. A long URL is cut after its origin, unless it is among p_whole_endpoints.';

-- ==== sql/findings/deadlines.sql

create or replace function werkbank.deadline(p_deadlines jsonb, p_severity text) returns interval language sql immutable as $$
  select make_interval(hours => 24 * (p_deadlines -> p_severity)::integer)
$$;
comment on function werkbank.deadline is 'Internal. The time that a tenant allows for a severity, in days of 24 hours. Null if it has no deadline.';

create or replace function werkbank.mark_overdue(p_tenant text, p_deadlines jsonb, p_kind text, p_limit integer, p_now timestamptz)
returns table (target_id text, finding jsonb) language plpgsql as $$
begin
  return query execute format($mark$
    update werkbank.%1$I set overdue_announced = true
    where ctid = any(array(
      select due.ctid from jsonb_object_keys($2) rated (severity), lateral (
        select ctid from werkbank.%1$I f
        where f.tenant = $1 and f.severity = rated.severity and f.status = 'open' and f.overdue_announced is null
          and coalesce(f.reopened_at, f.first_seen_at) < $5 - werkbank.deadline($2, rated.severity)
        order by coalesce(f.reopened_at, f.first_seen_at) limit $4 for update skip locked) due))
    returning target_id collate "default", jsonb_build_object('kind', $3, 'fingerprint', fingerprint, 'title', title, 'severity', severity)
  $mark$, werkbank.findings_table(p_kind))
  using p_tenant, p_deadlines, p_kind, p_limit, p_now;
end $$;
comment on function werkbank.mark_overdue is
  'Internal. Marks as announced up to p_limit overdue findings of each severity, and answers them as an event lists them.';

create or replace function werkbank.announce_overdue(p_after text, p_tenants integer, p_limit integer, p_now timestamptz,
  out announced integer, out after text) language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_tenant record;
  v_target record;
  v_seen integer := 0;
begin
  announced := 0;
  for v_tenant in
    select t.tenant, t.deadlines from werkbank.tenants t where t.deadlines is not null and t.tenant > p_after order by t.tenant limit p_tenants
  loop
    for v_target in
      select due.target_id, jsonb_agg(due.finding) as findings
      from unnest('{finding, dast}'::text[]) kind, werkbank.mark_overdue(v_tenant.tenant, v_tenant.deadlines, kind, p_limit, v_now) due
      group by due.target_id
    loop
      perform werkbank.record_findings_event(v_tenant.tenant, 'findings.overdue', null, v_target.target_id, v_target.findings);
      announced := announced + jsonb_array_length(v_target.findings);
    end loop;
    v_seen := v_seen + 1;
    after := v_tenant.tenant;
    if announced >= p_limit or v_seen = p_tenants then return; end if;
  end loop;
  after := '';
end $$;
comment on function werkbank.announce_overdue is
  'Internal. Records findings.overdue for the next tenants by name. Answers how many findings that were, and the name after which to go on.';

-- ==== sql/findings/exploits.sql

create or replace function werkbank.exploits_version() returns bigint language sql stable as $$
  select coalesce(sum(c.changes), 0)::bigint from werkbank.exploit_catalogues c where c.name in ('epss', 'kev')
$$;
comment on function werkbank.exploits_version is 'Internal. A number that rises whenever a catalogue changes. Zero while there is none.';

create or replace function werkbank.exploits_of(p_ids text[]) returns table (known_exploited boolean, epss double precision)
language sql stable as $$
  select coalesce(bool_or(e.catalogue = 'kev'), false), max(e.score)
  from unnest(p_ids) id, lateral (select * from werkbank.exploit_entries e where e.cve = upper(id collate "C") offset 0) e
$$;
comment on function werkbank.exploits_of is 'Internal. One row: the worst that the catalogues say of any of these ids.';

create or replace function werkbank.exploits_of_result(p_result jsonb) returns jsonb language plpgsql stable as $$
begin
  return (
    select to_jsonb(said) from werkbank.exploits_of(
      array(select jsonb_array_elements_text(nullif(p_result -> 'aliases', 'null'))) || (p_result ->> 'cve')) said);
end $$;
comment on function werkbank.exploits_of_result is 'Internal. The same as JSON, for a preview''s finding, which stores none of it.';

create or replace function werkbank.look_up_exploits() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
begin
  if tg_op = 'INSERT' then
    select * into new.known_exploited, new.epss from werkbank.exploits_of(new.aliases || new.cve);
  else
    -- With a further id a finding may enter the catalogue, and apply_exploits tells of that once for its target.
    update werkbank.target_versions v set exploits_version = 0
    where v.tenant = new.tenant and v.target_id = new.target_id and v.exploits_version + 0 > 0;
  end if;
  return new;
end $$;
comment on function werkbank.look_up_exploits is 'Internal. Gives a new finding what the catalogues say, and has that renewed when its ids change.';

create or replace function werkbank.replace_catalogue(
  p_name text, p_published_at timestamptz, p_cves text[], p_scores double precision[], p_force boolean, p_now timestamptz)
returns void language plpgsql
-- Both sides are read whole, whatever the statistics say.
set search_path = pg_catalog, pg_temp set jit = off set enable_nestloop = off set work_mem = '64MB' as $$
declare
  v_old werkbank.exploit_catalogues;
  v_is_changed boolean;
begin
  perform pg_advisory_xact_lock(hashtext('werkbank.exploits'), 0);
  select * into v_old from werkbank.exploit_catalogues c where c.name = p_name;
  if not p_force and p_published_at < v_old.published_at then
    raise exception '%: the file is of %, and the stored one of %. Nothing was changed; force the import to go back',
      p_name, to_char(p_published_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI'),
      to_char(v_old.published_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI') using errcode = 'WB409';
  end if;
  -- The file of scores does not say how long it is. It grows each day, and loses only the few CVEs that are rejected.
  if not p_force and p_name = 'epss' and cardinality(p_cves) < v_old.entries * 0.999 then
    raise exception 'epss: the file has % scores and the stored one %, so it may be cut off. Nothing was changed; force the import if it is whole',
      cardinality(p_cves), v_old.entries using errcode = 'WB409';
  end if;

  with given as materialized (
    select cve collate "C", score from unnest(p_cves, p_scores) given (cve, score)
  ), dropped as (
    delete from werkbank.exploit_entries e where e.catalogue = p_name and not exists(select from given where given.cve = e.cve)
    returning 1
  ), stored as (
    -- Most entries are as they were the day before, and are not written.
    insert into werkbank.exploit_entries (cve, catalogue, score)
    select given.cve, p_name, given.score from given
    left join werkbank.exploit_entries e on e.cve = given.cve and e.catalogue = p_name
    where e.cve is null or e.score <> given.score
    order by given.cve
    on conflict on constraint exploit_entries_pkey do update set score = excluded.score
    returning 1
  )
  select exists(select from dropped) or exists(select from stored) into v_is_changed;

  insert into werkbank.exploit_catalogues as c (name, changes, entries, published_at, imported_at)
  values (p_name, 1, cardinality(p_cves), p_published_at, coalesce(p_now, clock_timestamp()))
  on conflict (name) do update
  set changes = c.changes + v_is_changed::integer, entries = excluded.entries, published_at = excluded.published_at,
    imported_at = excluded.imported_at;
  perform werkbank.record_event(null, 'exploits.imported', p_name, jsonb_build_object('entries', cardinality(p_cves)));
end $$;
comment on function werkbank.replace_catalogue is 'Internal. Stores a catalogue, whose CVEs are distinct, in the place of the one of its name.';

create or replace function werkbank.apply_exploits_to(p_tenant text, p_target_id text, p_kind text) returns jsonb language plpgsql as $$
declare
  v_entered jsonb;
begin
  execute format($apply$
    with stale as materialized (
      select f.tenant, f.target_id, f.fingerprint, f.known_exploited as was_known, said.*
      from werkbank.%1$I f, werkbank.exploits_of(f.aliases || f.cve) said
      where f.tenant = $1 and f.target_id = $2 and (f.cve is not null or f.aliases <> '{}' or f.known_exploited or f.epss is not null)
        and (f.known_exploited, f.epss) is distinct from (said.known_exploited, said.epss)
    ), renewed as (
      update werkbank.%1$I f set known_exploited = s.known_exploited, epss = s.epss from stale s
      where (f.tenant, f.target_id, f.fingerprint) = (s.tenant, s.target_id, s.fingerprint)
      returning f.fingerprint, f.title, f.severity, f.status = 'open' and f.known_exploited and not s.was_known as has_entered
    )
    select coalesce(jsonb_agg(jsonb_build_object('kind', $3, 'fingerprint', fingerprint, 'title', title, 'severity', severity)), '[]')
    from renewed where has_entered
  $apply$, werkbank.findings_table(p_kind))
  into v_entered using p_tenant, p_target_id, p_kind;
  return v_entered;
end $$;
comment on function werkbank.apply_exploits_to is
  'Internal. Gives a target''s findings of one kind what the catalogues say. Answers the open ones that are newly known to be exploited.';

create or replace function werkbank.apply_exploits() returns integer language plpgsql
-- It gives way to a triage long before either could be the victim of a deadlock.
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set lock_timeout = '50ms' as $$
declare
  -- Read first, so that a target never counts as newer than the entries that it was given.
  v_version bigint := werkbank.exploits_version();
  v_stop_at timestamptz := clock_timestamp() + interval '200 milliseconds';
  v_target record;
  v_applied integer := 0;
begin
  for v_target in
    select tenant, target_id from werkbank.target_versions where exploits_version < v_version order by exploits_version limit 50
  loop
    begin
      continue when not werkbank.lock_target(v_target.tenant, v_target.target_id);
      update werkbank.target_versions set exploits_version = v_version
      where tenant = v_target.tenant and target_id = v_target.target_id and exploits_version + 0 < v_version;
      continue when not found;
      perform werkbank.record_findings_event(v_target.tenant, 'findings.exploited', null, v_target.target_id,
        werkbank.apply_exploits_to(v_target.tenant, v_target.target_id, 'finding')
        || werkbank.apply_exploits_to(v_target.tenant, v_target.target_id, 'dast'));
      v_applied := v_applied + 1;
    exception when lock_not_available then
      continue;
    end;
    exit when clock_timestamp() > v_stop_at;
  end loop;
  return v_applied;
end $$;
comment on function werkbank.apply_exploits is
  'Internal. Brings a batch of targets up to the catalogues, and answers how many. One that is busy is left for later.';

create or replace function werkbank.exploits_applied() returns boolean language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off as $$
begin
  return coalesce((select min(v.exploits_version) from werkbank.target_versions v) >= werkbank.exploits_version(), true);
end $$;
comment on function werkbank.exploits_applied is 'Internal. Whether every target shows the catalogues as they are now.';

-- ==== sql/findings/flagged-files.sql

create or replace function werkbank.flagged_files(p_tenant text, p_target_id text, p_scope text, p_max_items integer, p_max_bytes integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan as $$
begin
  return (
    select coalesce(json_agg(json_build_object('hash', split_part(file, ' ', 1), 'path', substr(file, strpos(file, ' ') + 1))), '[]')
    from (
      select file, sum(octet_length(file)) over (order by file) as bytes
      from (
        select distinct unnest(files) collate "C" as file from (
          select s.files collate "C" from werkbank.sightings s
          -- Only sightings_reported supplies this order without reading what is closed.
          where (s.tenant, s.target_id, s.kind) = (p_tenant, p_target_id, 'finding') and length(s.status) > 0
            and s.scope = coalesce(p_scope, s.scope) order by length(s.status) offset 0) reported) files
      order by file limit p_max_items) counted
    where bytes <= p_max_bytes);
end $$;

-- ==== sql/findings/owners.sql

create or replace function werkbank.on_target_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if (new.owner, new.tags) is distinct from (old.owner, old.tags) then
    perform werkbank.record_event(new.tenant, 'target.updated', new.target_id, jsonb_build_object('owner', new.owner, 'tags', new.tags));
  end if;
  return null;
end $$;
comment on function werkbank.on_target_written is 'Internal. Records a target''s new owner and tags. Putting the same again is no change.';

-- ==== sql/findings/previews.sql

create or replace function werkbank.store_preview(p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, p_survey jsonb)
returns void language plpgsql
set plan_cache_mode = force_custom_plan set work_mem = '32MB' as $$
begin
  if coalesce(cardinality(p_list.fingerprints), 0) = 0 then return; end if;
  execute format($preview$
    insert into werkbank.preview_findings (tenant, job_id, attempt, kind, fingerprint, matches, is_new, finding)
    with chosen as (
      select distinct on (r.fingerprint) row(r.*)::werkbank.matched_result as r, known.status is not null as matches, judged.is_new,
        (r.%2$s, r.cve, coalesce(r.aliases, '{}')) is not distinct from (known.%3$s, known.cve, known.aliases) as is_copy
      from (
        select * from json_populate_recordset(null::werkbank.matched_result, $3)
        union all select * from json_populate_recordset(null::werkbank.matched_result, $4)
      ) r
      left join lateral (
        select * from werkbank.%1$I f
        where f.tenant = ($1).tenant and f.target_id = ($1).target_id and f.fingerprint = r.fingerprint and r.gained_location is not true
        offset 0) known on true
      -- What the scope that it is compared with says of it, or last said.
      cross join lateral (
        select bool_or(s.status is not null) as is_reported, bool_or(s.status = 'open') as is_open,
          coalesce(min(werkbank.severity_rank(s.severity)) filter (where s.status is not null), min(werkbank.severity_rank(s.severity))) as rank
        from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope)
          = (known.tenant, known.target_id, $2, known.fingerprint, coalesce($5 #>> array['compared', r.source, 'scope'], ($1).scope))) there
      cross join lateral (
        select case
            when there.rank is null or werkbank.severity_rank(r.severity) < there.rank then true
            when there.is_open and known.status <> 'fixed' then false
            -- From here on the target is rid of it, by a repair or by its report's word.
            when werkbank.is_only_behind(r, $5) then false
            when not there.is_reported or known.triage_status = 'fixed' then true
            else coalesce(r.status, 'open') = 'open' and r.dismissed is not true
          end as is_new) judged
      order by r.fingerprint, judged.is_new desc, known.status is not null, werkbank.severity_rank(r.severity)
    )
    select ($1).tenant, ($1).job_id, ($1).attempt, $2, (r).fingerprint, matches, is_new,
      jsonb_strip_nulls(to_jsonb(r)) - '{source, digest, gained_location, files, dismissed}'::text[]
        -- Only what is new can be triaged here, and must then be recognised after the merge.
        - case when is_new then '{}' else '{match, reported_as}' end::text[]
        || jsonb_build_object('first_seen_at', ($1).finished_at, 'last_seen_at', ($1).finished_at,
          -- The scope that the merge will bring it to. Null if that is not known yet, as before a target's first scan.
          'bound_for', case when $5 -> 'borrowsScopes' = 'true' then $5 #>> array['compared', (r).source, 'scope'] else ($1).scope end)
    from chosen where is_new or not is_copy
  $preview$, werkbank.findings_table(p_kind), replace(werkbank.text_columns(p_kind), ', ', ', r.'), replace(werkbank.text_columns(p_kind), ', ', ', known.'))
  using p_scan, p_kind, p_list.found, p_list.changed, p_survey;
end $$;

-- ==== sql/findings/read.sql

create or replace function werkbank.describe_scan(p_tenant text, p_id text, p_token bytea, p_sources text[], p_size integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
  v_described json;
begin
  select json_build_object('tenant', j.tenant, 'target_id', j.target_id, 'scope', j.scope, 'preview', j.preview is true,
    'version', werkbank.target_version(j.tenant, j.target_id), 'urls', coalesce(werkbank.urls_of(j.details), '[]'),
    'last_scan', case when j.preview is not true then werkbank.last_scan(j.tenant, j.target_id, j.scope, p_sources, p_size) end,
    'shares_scope', werkbank.shares_scope(j), 'resumes', (l.first_checkpoint_in < l.attempts) is true,
    'sbom_scopes', case when j.details @? '$.inputs.*.sbom ? (@ == true)' then array(
      select f.scope from werkbank.sbom_files f where f.tenant = j.tenant and f.target_id = j.target_id and not f.derived
      order by f.scope limit 5) else '{}' end,
    'overtaken', array(
      select s.source from werkbank.sources s
      where s.tenant = j.tenant and s.target_id = j.target_id and s.scope = j.scope and s.last_began_at > l.leased_at))
  into v_described from werkbank.live_jobs l
  cross join lateral (select * from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
  where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  return coalesce(v_described, to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)));
end $$;
comment on function werkbank.describe_scan is
  'Internal. What matching must know of a lease: its target, its job''s URLs, its last_scan, the sources that have a newer scan, and the scopes of the SBOM files that its input could be. Or else a refusal.';

create or replace function werkbank.last_scan(p_tenant text, p_target_id text, p_scope text, p_sources text[], p_size integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
  v_last record;
begin
  select s.complete_job_id as job_id, s.digest, min(s.last_began_at) as began_at into v_last from werkbank.sources s
  where s.tenant = p_tenant and s.target_id = p_target_id and s.scope = p_scope and s.source = any(p_sources)
    and s.digest is not null and s.digest_version = (select werkbank.target_version(p_tenant, p_target_id))
  group by s.complete_job_id, s.digest having count(*) = cardinality(p_sources);
  if not found then return null; end if;
  -- Retention may have removed that job, and another may have its id by now.
  return (
    select json_build_object('digest', v_last.digest, 'lists', json_object_agg(r.kind, json_build_object(
      'fingerprints', coalesce(e.fingerprints::text, '{}'), 'severities', coalesce(e.severities::text, '{}'), 'statuses', coalesce(e.statuses::text, '{}'),
      'warnings', coalesce(r.warnings, '{}'))))
    from werkbank.reported_findings r cross join lateral (
      select array_agg(e.fingerprint) as fingerprints, array_agg(e.severity) as severities, array_agg(e.status) as statuses
      from (
        select * from werkbank.reported_entries e
        where (e.tenant, e.job_id, e.attempt, e.kind) = (r.tenant, r.job_id, r.attempt, r.kind) limit p_size + 1) e) e
    where r.tenant = p_tenant and r.job_id = v_last.job_id and r.digest = v_last.digest
      and (select (j.target_id, j.scope) = (p_target_id, p_scope) from werkbank.jobs j where j.tenant = p_tenant and j.id = v_last.job_id)
    -- A triage as fixed since then may have ended what the warnings are about.
    having sum(coalesce(cardinality(e.fingerprints), 0)) <= p_size and (count(r.warnings) = 0 or not exists(
      select from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
      where f.tenant = p_tenant and f.target_id = p_target_id and f.triage_status = 'fixed' and f.triaged_at >= v_last.began_at)));
end $$;
comment on function werkbank.last_scan is
  'Internal. The digest and the lists, by kind, of the scan that is the last word of all these sources. Null if anything has changed since, or if a result with p_size findings is too small to repeat it.';

-- ==== sql/findings/reported.sql

create or replace function werkbank.list_difference(
  p_shared werkbank.finding_lists, p_list werkbank.matched_list,
  out fingerprints text[], out severities text[], out statuses text[], out dropped text)
language plpgsql immutable set enable_hashjoin = on set work_mem = '32MB' as $$
begin
  if (p_list.fingerprints, p_list.severities, p_list.statuses) = (p_shared.fingerprints, p_shared.severities, p_shared.statuses) then
    select '{}', '{}', '{}' into fingerprints, severities, statuses;
    return;
  end if;
  select coalesce(array_agg(new.fingerprint) filter (where old.place is null), '{}'),
    coalesce(array_agg(new.severity) filter (where old.place is null), '{}'),
    coalesce(array_agg(new.status) filter (where old.place is null), '{}'),
    nullif(rtrim(string_agg(case when new.fingerprint is null then '1' else '0' end, '' order by old.place) filter (where old.place is not null), '0'), '')
  into fingerprints, severities, statuses, dropped
  from unnest(p_shared.fingerprints, p_shared.severities, p_shared.statuses) with ordinality old (fingerprint, severity, status, place)
  full join unnest(p_list.fingerprints, p_list.severities, p_list.statuses) new (fingerprint, severity, status)
    on (old.fingerprint, old.severity, old.status) = (new.fingerprint, new.severity, new.status);
end $$;
comment on function werkbank.list_difference is 'Internal. The entries that a shared list lacks, and which of its own were not reported.';

create or replace function werkbank.share_list(
  p_scan werkbank.scan, p_kind text, p_matched werkbank.matched_scan, p_list werkbank.matched_list, inout p_row werkbank.reported_findings)
language plpgsql as $$
declare
  v_size integer := cardinality(p_list.fingerprints);
  v_is_preview boolean := p_row.previewed_at is not null;
  v_sources text[] := array(select unnest(p_matched.sources) order by 1);
  v_scope text := coalesce(p_matched.survey #>> '{summary, preview, scopes, 0}', p_scan.scope);
  v_shared werkbank.finding_lists;
  v_own record;
  v_cost integer;
begin
  select * into v_shared from werkbank.finding_lists l
  where (l.tenant, l.target_id, l.scope, l.kind) = (p_scan.tenant, p_scan.target_id, v_scope, p_kind) and l.spent is not null
    and (l.sources = v_sources or v_is_preview and l.sources && v_sources)
  order by l.sources <> v_sources, l.id desc limit 1 for key share skip locked;
  if found then
    v_own := werkbank.list_difference(v_shared, p_list);
    v_cost := cardinality(v_own.fingerprints) + coalesce(length(v_own.dropped), 0) / 1000;
    -- A preview changes nothing that the target's scans use.
    if v_is_preview and v_cost < v_size or v_shared.spent + v_cost < v_size then
      select v_shared.id, v_own.fingerprints, v_own.severities, v_own.statuses, v_own.dropped
      into p_row.list_id, p_row.fingerprints, p_row.severities, p_row.statuses, p_row.dropped;
      if v_cost > 0 and not v_is_preview then
        update werkbank.finding_lists l set spent = l.spent + v_cost where (l.tenant, l.id) = (v_shared.tenant, v_shared.id);
      end if;
      return;
    end if;
  end if;
  if v_is_preview then return; end if;

  update werkbank.finding_lists l set spent = null where (l.tenant, l.id) = (v_shared.tenant, v_shared.id);
  insert into werkbank.finding_lists (tenant, target_id, scope, kind, sources, spent, fingerprints, severities, statuses)
  values (p_scan.tenant, p_scan.target_id, p_scan.scope, p_kind, v_sources, 0, p_list.fingerprints, p_list.severities, p_list.statuses)
  returning id, '{}', '{}', '{}' into p_row.list_id, p_row.fingerprints, p_row.severities, p_row.statuses;
end $$;
comment on function werkbank.share_list is 'Internal. Turns a row for reported_findings into its difference from a shared list, where that saves room.';

create or replace function werkbank.store_reported(p_scan werkbank.scan, p_kind text, p_matched werkbank.matched_scan, p_is_preview boolean)
returns void language plpgsql as $$
declare
  -- A shorter list fits in its own row.
  c_least_shared constant integer := 25;
  v_list werkbank.matched_list := case p_kind when 'dast' then p_matched.dast_findings else p_matched.findings end;
  v_row werkbank.reported_findings;
begin
  if cardinality(v_list.fingerprints) + cardinality(v_list.unconfirmed) + cardinality(v_list.warnings) = 0 then return; end if;
  select p_scan.tenant, p_scan.job_id, p_scan.attempt, p_kind, v_list.fingerprints, v_list.severities, v_list.statuses, p_matched.digest,
    nullif(v_list.unconfirmed, '{}'), nullif(v_list.warnings, '{}'), case when p_is_preview then p_scan.finished_at end
  into v_row.tenant, v_row.job_id, v_row.attempt, v_row.kind, v_row.fingerprints, v_row.severities, v_row.statuses, v_row.digest,
    v_row.unconfirmed, v_row.warnings, v_row.previewed_at;
  if cardinality(v_list.fingerprints) >= c_least_shared then v_row := werkbank.share_list(p_scan, p_kind, p_matched, v_list, v_row); end if;
  insert into werkbank.reported_findings select v_row.*;
end $$;
comment on function werkbank.store_reported is 'Internal. Keeps what an attempt reported or left unconfirmed, which is what a gate judges.';

create or replace function werkbank.lock_lists(p_tenant text, p_job_id text) returns boolean language plpgsql as $$
declare
  v_id bigint;
begin
  for v_id in select r.list_id from werkbank.reported_findings r where (r.tenant, r.job_id) = (p_tenant, p_job_id) loop
    continue when v_id is null;
    perform from werkbank.finding_lists l where (l.tenant, l.id) = (p_tenant, v_id) for update skip locked;
    if not found and exists(select from werkbank.finding_lists l where (l.tenant, l.id) = (p_tenant, v_id)) then return false; end if;
  end loop;
  return true;
end $$;
comment on function werkbank.lock_lists is 'Internal. Locks the shared lists that a job refers to. False if one is in use.';

create or replace function werkbank.delete_reported(p_tenant text, p_job_id text) returns void language plpgsql as $$
declare
  v_id bigint;
begin
  for v_id in delete from werkbank.reported_findings r where (r.tenant, r.job_id) = (p_tenant, p_job_id) returning r.list_id loop
    -- Only reported_findings_by_list supplies this order.
    continue when v_id is null
      or (select true from werkbank.reported_findings r where r.list_id between v_id and v_id order by r.list_id limit 1);
    delete from werkbank.finding_lists l where (l.tenant, l.id) = (p_tenant, v_id);
  end loop;
end $$;
comment on function werkbank.delete_reported is 'Internal. Deletes what a job reported, and those of its locked lists that no other job refers to.';

-- ==== sql/findings/sbom.sql

create or replace function werkbank.store_sbom(p_scan werkbank.scan, p_entries json, p_replace boolean, p_file jsonb)
returns void language plpgsql
set plan_cache_mode = force_custom_plan set work_mem = '32MB' as $$
begin
  -- A scan that began before the one which last replaced the SBOM has nothing to add to it.
  perform from werkbank.sbom_scans s
  where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope and s.began_at > p_scan.started_at;
  if found then return; end if;

  insert into werkbank.sbom_entries as s (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, scan_began_at, fingerprint,
    name, version, "group", package_manager, purl, type, license, licenses, known_vulnerabilities)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.finished_at, p_scan.finished_at, p_scan.job_id, p_scan.started_at, fingerprint,
    name, version, "group", package_manager, purl, type, license, licenses, coalesce(known_vulnerabilities, '[]')
  from json_populate_recordset(null::werkbank.sbom_entries, p_entries)
  on conflict on constraint sbom_entries_pkey do update
  set (last_seen_at, last_job_id, scan_began_at, name, version, "group", package_manager, purl, type, license, licenses, known_vulnerabilities)
    = (excluded.last_seen_at, excluded.last_job_id, excluded.scan_began_at, excluded.name, excluded.version, excluded."group",
      excluded.package_manager, excluded.purl, excluded.type, excluded.license, excluded.licenses, excluded.known_vulnerabilities)
  where coalesce(s.scan_began_at <= excluded.scan_began_at, true);

  if p_replace then
    delete from werkbank.sbom_entries s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and (s.last_job_id, s.last_seen_at) <> (p_scan.job_id, p_scan.finished_at) and coalesce(s.scan_began_at <= p_scan.started_at, true);
    insert into werkbank.sbom_scans (tenant, target_id, scope, began_at) values (p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.started_at)
    on conflict on constraint sbom_scans_pkey do update set began_at = excluded.began_at;
    -- Only one of the attempt's own artifacts counts, or knowing a file's digest would be enough to read it.
    insert into werkbank.sbom_files (tenant, target_id, scope, format, sha256, size, job_id, scanned_at, derived)
    select p_scan.tenant, p_scan.target_id, p_scan.scope, p_file ->> 'format', a.sha256, a.size, p_scan.job_id, p_scan.started_at,
      (select j.details @? '$.inputs.*.sbom' from werkbank.jobs j where j.tenant = p_scan.tenant and j.id = p_scan.job_id) is true
    from (select * from werkbank.artifacts a where (a.tenant, a.job_id, a.attempt) = (p_scan.tenant, p_scan.job_id, p_scan.attempt) offset 0) a
    where a.sha256 = p_file ->> 'sha256' limit 1
    on conflict on constraint sbom_files_pkey do update
    set (format, sha256, size, job_id, scanned_at, derived)
      = (excluded.format, excluded.sha256, excluded.size, excluded.job_id, excluded.scanned_at, excluded.derived);
  end if;
end $$;
comment on function werkbank.store_sbom is
  'Internal. Adds or updates SBOM entries, and may drop the others of the target and scope and keep their file. What a newer scan listed stays.';

-- ==== sql/findings/scan-triages.sql

create or replace function werkbank.review_triages(
  p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, p_opened jsonb, p_raised jsonb, p_gained text[])
returns jsonb language plpgsql as $$
declare
  v_ended jsonb := '[]';
  v_adopted text[];
begin
  if p_gained is not null then
    v_ended := werkbank.end_triages(p_scan.tenant, p_scan.target_id, p_kind, p_gained, 'new_location', p_scan.job_id, null, p_scan.finished_at);
  end if;
  v_adopted := werkbank.adopt_preview_triages(p_scan, p_kind, p_list);
  v_ended := v_ended || werkbank.end_outgrown_triages(p_scan, p_kind, p_list.fingerprints);
  if p_raised = '[]' and v_ended = '[]' then return p_opened; end if;

  return (
    select coalesce(jsonb_agg(item order by nth), '[]') from (
      select distinct on (item ->> 'fingerprint') item, nth
      from jsonb_array_elements(p_opened || p_raised || werkbank.opened_among(v_ended)) with ordinality listed (item, nth)
      -- A verdict that gave way to a preview's has opened nothing.
      where (item ->> 'reason' = 'new_location' and item ->> 'fingerprint' = any(v_adopted)) is not true
      order by item ->> 'fingerprint', nth) once);
end $$;

create or replace function werkbank.end_outgrown_triages(p_scan werkbank.scan, p_kind text, p_fingerprints text[])
returns jsonb language plpgsql as $$
declare
  v_outgrown text[];
begin
  if coalesce(cardinality(p_fingerprints), 0) = 0 or not werkbank.has_triages_to_review(p_scan) then return '[]'; end if;
  -- An index holds the few findings whose severity has changed since their triage.
  execute format($outgrown$
    select array_agg(fingerprint) from (
      select fingerprint from werkbank.%I
      where tenant = ($1).tenant and target_id = ($1).target_id and triage_severity <> severity
        and not werkbank.triage_covers(triage_status, triage_severity, severity, %s)
        and (fingerprint in (select unnest($2))) is true
      for update) locked
  $outgrown$, werkbank.findings_table(p_kind), case p_kind when 'dast' then 'false' else 'component is not null' end)
  into v_outgrown using p_scan, p_fingerprints;
  if v_outgrown is null then return '[]'; end if;
  return werkbank.end_triages(p_scan.tenant, p_scan.target_id, p_kind, v_outgrown, 'rated_higher', p_scan.job_id, null, p_scan.finished_at);
end $$;

-- ==== sql/findings/scans.sql

create or replace function werkbank.store_scan(p_scan werkbank.scan, p_matched werkbank.matched_scan) returns void language plpgsql as $$
declare
  v_findings record;
  v_dast record;
  v_is_preview boolean := werkbank.is_preview(p_scan);
begin
  perform werkbank.store_reported(p_scan, 'finding', p_matched, v_is_preview);
  perform werkbank.store_reported(p_scan, 'dast', p_matched, v_is_preview);
  if v_is_preview then
    perform werkbank.store_preview(p_scan, 'finding', p_matched.findings, p_matched.survey);
    perform werkbank.store_preview(p_scan, 'dast', p_matched.dast_findings, p_matched.survey);
    return;
  end if;

  v_findings := werkbank.store_matched(p_scan, 'finding', p_matched.findings);
  v_dast := werkbank.store_matched(p_scan, 'dast', p_matched.dast_findings);
  perform werkbank.record_findings_event(p_scan.tenant, type, p_scan.job_id, p_scan.target_id, findings)
  from (values
    ('findings.found', v_findings.opened || v_dast.opened),
    ('findings.fixed', v_findings.fixed || v_dast.fixed),
    ('findings.unconfirmed', v_findings.unconfirmed || v_dast.unconfirmed)) events (type, findings)
  where findings <> '[]';
  if p_matched.sbom is not null then
    perform werkbank.store_sbom(p_scan, p_matched.sbom, p_matched.succeeded and not p_matched.survey @> '{"isPart": true}',
      p_matched.survey -> 'sbom_file');
  end if;

  insert into werkbank.sources as s (tenant, target_id, scope, source, last_began_at, complete_began_at, complete_job_id, digest, digest_version)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, source, p_scan.started_at,
    case when is_complete then p_scan.started_at end, case when is_complete then p_scan.job_id end,
    p_matched.digest, werkbank.target_version(p_scan.tenant, p_scan.target_id)
  from unnest(p_matched.sources) source, lateral (select source = any(p_matched.complete_sources)) c (is_complete)
  on conflict on constraint sources_pkey do update
  set last_began_at = greatest(s.last_began_at, excluded.last_began_at),
    complete_began_at = greatest(s.complete_began_at, excluded.complete_began_at),
    complete_job_id = case when excluded.complete_began_at > coalesce(s.complete_began_at, '-infinity')
      then excluded.complete_job_id else s.complete_job_id end,
    -- Of a late scan only a part may have been stored.
    digest = case when excluded.last_began_at > s.last_began_at then excluded.digest end, digest_version = excluded.digest_version;
  perform werkbank.note_scan(p_scan, p_matched);
end $$;

create or replace function werkbank.complete_scan(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_version uuid, p_matched werkbank.matched_scan, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
  v_answer json;
begin
  if v_scan.job_id is not null and not werkbank.is_preview(v_scan) then
    if not werkbank.claim_target(p_tenant, v_scan.target_id, p_version, p_id) then return '"target_busy"'; end if;
  end if;

  v_scan.finished_at := coalesce(p_now, clock_timestamp());
  v_answer := werkbank.complete_one(p_tenant, p_id, p_token, p_status, p_error, p_result, v_scan.finished_at);
  if json_typeof(v_answer) = 'object' then perform werkbank.store_scan(v_scan, p_matched); end if;
  return v_answer;
end $$;
comment on function werkbank.complete_scan is
  'Internal. Records one result together with its findings. Answers as complete_one does, or target_busy, after which the result must be matched again.';

-- ==== sql/findings/spawning-scans.sql

create or replace function werkbank.spawn_before_scan(p_tenant text, p_id text, p_token bytea, p_version uuid, p_spawn json, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
begin
  if v_scan.job_id is not null and not werkbank.is_preview(v_scan) then
    if not werkbank.claim_target(p_tenant, v_scan.target_id, p_version, p_id) then return '"target_busy"'; end if;
  end if;
  return werkbank.spawn_jobs(p_tenant, p_id, p_token, p_spawn, p_now);
end $$;
comment on function werkbank.spawn_before_scan is
  'Internal. As spawn_jobs, but it first claims the target, so that complete_scan cannot refuse the result afterwards.';

-- ==== sql/findings/status.sql

create or replace function werkbank.settle_findings(
  p_tenant text, p_target_id text, p_kind text, p_fingerprints text[], p_job_id text, p_now timestamptz,
  out reopened jsonb, out fixed jsonb, out unconfirmed jsonb, out raised jsonb) language plpgsql as $$
declare
  -- Among sources, the first of each list wins.
  c_statuses constant text[] := '{open, accepted_risk, suppressed, false_positive, fixed}';
  c_severities constant text[] := '{critical, high, medium, low, info}';
begin
  execute format($settle$
    with said as (
      select f.*, s.*, coalesce(f.old_status, 'fixed') = 'fixed' as was_fixed, coalesce(s.scan_status, 'fixed') = 'fixed' as is_fixed
      from (select distinct unnest($4) collate "C" as name) given
      cross join lateral (
        select tenant, target_id, fingerprint, scope as old_scope, scanner as old_scanner, cve as old_cve,
          severity as old_severity, scan_status as old_status, unconfirmed_at as old_unconfirmed_at
        from werkbank.%1$I where tenant = $1 and target_id = $2 and fingerprint = given.name offset 0) f
      cross join lateral (
        select ($7)[min(array_position($7, status))] as scan_status,
          ($8)[min(array_position($8, severity)) filter (where status is not null)] as severity,
          max(closed_by_job_id collate "C") as closed_by_job_id,
          coalesce(min(cve) filter (where cve = f.old_cve), min(cve)) as cve,
          case when bool_and(status is null or unconfirmed_at is not null) then max(unconfirmed_at) end as unconfirmed_at,
          bool_or(cve is not null or aliases is not null) as has_ids,
          bool_or(status is not null and scope = f.old_scope and scanner is not distinct from f.old_scanner) as keeps_source
        from werkbank.sightings where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, f.fingerprint)) s
    ), completed as materialized (
      select said.*, heir.scope, heir.source, heir.scanner, case when not has_ids then '{}' else array(
          select distinct id from werkbank.sightings s, unnest(s.aliases || s.cve) id
          where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, said.fingerprint)
            and id is not null and id is distinct from said.cve
          order by id) end as aliases
      from said left join lateral (
        select * from (
          select scope, source, scanner from werkbank.sightings
          where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, said.fingerprint) and status is not null
          order by werkbank.severity_rank(severity) limit 1) worst
        where not keeps_source and not is_fixed offset 0) heir on true
    ), inherited as (
      -- The source whose text was shown has dropped the finding. Without a digest, its heir's next scan brings its own text.
      update werkbank.sightings s set digest = null from completed c
      where c.source is not null
        and (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source) = (c.tenant, c.target_id, $3, c.fingerprint, c.scope, c.source)
    ), settled as (
      update werkbank.%1$I f
      set scan_status = c.scan_status, severity = coalesce(c.severity, f.severity), cve = c.cve, aliases = c.aliases,
        scope = coalesce(c.scope, f.scope), scanner = coalesce(c.scanner, f.scanner),
        status = werkbank.finding_status(c.scan_status, f.triage_status),
        unconfirmed_at = case when f.triage_status is distinct from 'fixed' then c.unconfirmed_at end,
        reopened_at = case when c.was_fixed and not c.is_fixed then $6 else f.reopened_at end,
        overdue_announced = case when not c.was_fixed then f.overdue_announced end,
        -- Whoever is about to give a verdict has seen the lower severity.
        triage_version = f.triage_version + ((werkbank.severity_rank(c.severity) < werkbank.severity_rank(c.old_severity)) is true)::integer,
        fixed_at = case when werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed' then coalesce(f.fixed_at, $6) end,
        fixed_by_job_id = case when c.is_fixed and werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed'
          then coalesce(f.fixed_by_job_id, case when f.first_job_id = $5 then c.closed_by_job_id end, $5) end
      from completed c
      where (f.tenant, f.target_id, f.fingerprint) = (c.tenant, c.target_id, c.fingerprint)
        and (c.scan_status, c.severity, c.cve, c.aliases, c.unconfirmed_at, c.source)
          is distinct from (f.scan_status, f.severity, f.cve, f.aliases, f.unconfirmed_at, null)
      returning f.fingerprint, f.title, f.status, f.severity, f.scan_status, f.fixed_by_job_id, c.old_severity, c.old_status, c.was_fixed, c.is_fixed,
        f.unconfirmed_at is not null and c.old_unconfirmed_at is null as turned_unconfirmed,
        not (c.was_fixed or c.is_fixed) and werkbank.severity_rank(f.severity) < werkbank.severity_rank(c.old_severity) as rose
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, status, severity, previous_severity)
      select $1, $2, $3, fingerprint, $6, change, case when change = 'fixed' then coalesce(fixed_by_job_id, $5) else $5 end,
        status, severity, case when change = 'rerated' then old_severity end
      from settled, unnest(array[
        case when is_fixed and not was_fixed then 'fixed' when was_fixed and not is_fixed then 'reopened' end,
        case when severity <> old_severity or not (is_fixed or was_fixed) and scan_status <> old_status then 'rerated' end]) change
      where change is not null
    )
    select coalesce(jsonb_agg(item) filter (where was_fixed), '[]'), coalesce(jsonb_agg(item) filter (where is_fixed), '[]'),
      coalesce(jsonb_agg(item) filter (where turned_unconfirmed), '[]'),
      coalesce(jsonb_agg(item || '{"reason": "rated_higher"}') filter (where rose), '[]')
    from settled, jsonb_build_object('kind', $3, 'fingerprint', fingerprint, 'title', title, 'severity', severity) item
    -- What an overruled scan brought was never open, and is no news.
    where was_fixed <> is_fixed and coalesce(fixed_by_job_id = $5, true) or turned_unconfirmed or rose
  $settle$, werkbank.findings_table(p_kind))
  into reopened, fixed, unconfirmed, raised using p_tenant, p_target_id, p_kind, p_fingerprints, p_job_id, p_now, c_statuses, c_severities;
end $$;

-- ==== sql/findings/store.sql

create or replace function werkbank.overruled_sources(p_scan werkbank.scan) returns jsonb language plpgsql stable
set plan_cache_mode = force_generic_plan as $$
begin
  return (
    select coalesce(jsonb_object_agg(s.source, s.complete_job_id), '{}') from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and s.complete_began_at > p_scan.started_at);
end $$;

create or replace function werkbank.store_seen(p_scan werkbank.scan, p_kind text, p_fingerprints text[]) returns void language plpgsql
set plan_cache_mode = force_generic_plan as $$
declare
  v_overruled jsonb;
begin
  if exists(
    select from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope and s.last_began_at > p_scan.started_at)
  then
    v_overruled := werkbank.overruled_sources(p_scan);
    p_fingerprints := array(
      select name from unnest(p_fingerprints) name where not exists(
        select from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (p_scan.tenant, p_scan.target_id, p_kind, name, p_scan.scope)
          and s.status is not null and (s.scan_began_at > p_scan.started_at or v_overruled ? s.source) offset 0));
  end if;
  -- Every rescan comes here, so each table has its own statement, which is planned only once, perhaps while the table is
  -- tiny. With a plain = for the tenant, that plan would walk the whole primary key and search the list for each row.
  -- The two columns are neighbours and in no index, so Postgres logs only their bytes.
  if p_kind = 'dast' then
    with given as materialized (select p_scan.tenant, p_scan.target_id, unnest(p_fingerprints) as fingerprint)
    update werkbank.dast_findings f set last_seen_at = p_scan.finished_at, last_job_id = p_scan.job_id
    from given r where f.tenant = any(array[r.tenant]) and (f.target_id, f.fingerprint) = (r.target_id, r.fingerprint)
      and (f.last_seen_at, f.last_job_id) <> (p_scan.finished_at, p_scan.job_id);
  else
    with given as materialized (select p_scan.tenant, p_scan.target_id, unnest(p_fingerprints) as fingerprint)
    update werkbank.findings f set last_seen_at = p_scan.finished_at, last_job_id = p_scan.job_id
    from given r where f.tenant = any(array[r.tenant]) and (f.target_id, f.fingerprint) = (r.target_id, r.fingerprint)
      and (f.last_seen_at, f.last_job_id) <> (p_scan.finished_at, p_scan.job_id);
  end if;
end $$;

create or replace function werkbank.store_found(p_scan werkbank.scan, p_kind text, p_results json,
  out added integer, out opened jsonb, out overruled text[])
language plpgsql as $$
begin
  -- What only an overruled scan reported is stored too, since its job's gate must see it. It is then settled as fixed.
  execute format($found$
    with given as (
      select *, coalesce(status, 'open') as said, $4 ->> source as overruled_by
      from json_populate_recordset(null::werkbank.matched_result, $3)
    ), stored as (
      insert into werkbank.%1$I (tenant, target_id, scope, fingerprint, first_seen_at, last_seen_at, first_job_id, last_job_id,
        severity, status, scan_status, fixed_at, fixed_by_job_id, cve, aliases, %2$s)
      select ($1).tenant, ($1).target_id, ($1).scope, fingerprint, ($1).finished_at, ($1).finished_at, ($1).job_id, ($1).job_id,
        severity, said, said, case when said = 'fixed' then ($1).finished_at end, case when said = 'fixed' then ($1).job_id end,
        cve, coalesce(aliases, '{}'), %2$s
      from given
    ), sighted as (
      insert into werkbank.sightings (tenant, target_id, kind, scope, scan_began_at, status, digest, closed_by_job_id, fingerprint, source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, places, analysis_state, endpoint, parameter, files)
      select ($1).tenant, ($1).target_id, $2, ($1).scope, ($1).started_at, case when overruled_by is null then said end,
        case when overruled_by is null then digest end, overruled_by, fingerprint, source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, places, analysis_state, endpoint, parameter, files
      from given
    )
    select count(*), jsonb_agg(jsonb_build_object('kind', $2, 'fingerprint', fingerprint, 'title', title, 'severity', severity))
        filter (where overruled_by is null and said <> 'fixed'),
      array_agg(fingerprint) filter (where overruled_by is not null)
    from given
  $found$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind))
  into added, opened, overruled using p_scan, p_kind, p_results, werkbank.overruled_sources(p_scan);
end $$;
comment on function werkbank.store_found is 'Internal. Adds new findings, each with its first sighting.';

create or replace function werkbank.store_changed(p_scan werkbank.scan, p_kind text, p_results json, out unsettled text[], out gained text[])
language plpgsql as $$
declare
  v_overruled jsonb := werkbank.overruled_sources(p_scan);
begin
  with stored as (
    insert into werkbank.sightings as s (tenant, target_id, kind, scope, scan_began_at, status, digest, fingerprint, source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, places, analysis_state, endpoint, parameter, files)
    select p_scan.tenant, p_scan.target_id, p_kind, p_scan.scope, p_scan.started_at, coalesce(status, 'open'), digest, fingerprint, source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, places, analysis_state, endpoint, parameter, files
    from json_populate_recordset(null::werkbank.matched_result, p_results)
    where not v_overruled ? source
    on conflict on constraint sightings_pkey do update
    set (scan_began_at, status, closed_by_job_id, scanner, severity, reported_as, digest, match, rule_id, cve, aliases,
        file_path, line_number, component, places, analysis_state, endpoint, parameter, files, unconfirmed_at, held)
      = (excluded.scan_began_at, excluded.status, null, excluded.scanner, excluded.severity, excluded.reported_as, excluded.digest,
        coalesce(excluded.match, s.match), excluded.rule_id, excluded.cve, excluded.aliases,
        excluded.file_path, excluded.line_number, excluded.component, excluded.places, excluded.analysis_state,
        excluded.endpoint, excluded.parameter,
        case when excluded.match is null then s.files else excluded.files end, null, null)
    where s.scan_began_at <= excluded.scan_began_at
    returning tenant, target_id, kind, fingerprint, scope, source, status, severity, cve, aliases
  )
  -- The subquery still sees the sighting as it was. Most changes are moved lines, from which nothing else follows.
  select array_agg(fingerprint) into unsettled from stored s where not exists(
    select from werkbank.sightings was
    where (was.tenant, was.target_id, was.kind, was.fingerprint, was.scope, was.source)
        = (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
      and (was.status, was.severity, was.cve, was.aliases) is not distinct from (s.status, s.severity, s.cve, s.aliases)
      and was.unconfirmed_at is null
    offset 0);

  -- A finding shows the text of one source for as long as that source reports it, unless another rates it higher.
  -- So two sources that take turns do not rewrite it each time.
  execute format($text$
    with given as materialized (
      select ($1).tenant, ($1).target_id, * from json_populate_recordset(null::werkbank.matched_result, $3) r
      where (select s.scan_began_at = ($1).started_at and s.status is not null from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
          = (($1).tenant, ($1).target_id, $2, r.fingerprint, ($1).scope, r.source))
    ), shown as (
      update werkbank.%1$I f set (last_seen_at, last_job_id, scope, %2$s) = (($1).finished_at, ($1).job_id, ($1).scope, r.%3$s)
      from given r
      where (f.tenant, f.target_id, f.fingerprint) = (r.tenant, r.target_id, r.fingerprint)
        and (werkbank.severity_rank(r.severity) < werkbank.severity_rank(f.severity) or not exists(
          select from werkbank.sightings s
          where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (f.tenant, f.target_id, $2, f.fingerprint, f.scope)
            and s.scanner is not distinct from f.scanner and s.status is not null and (s.scope, s.source) <> (($1).scope, r.source)))
    )
    select array_agg(fingerprint) from given where gained_location
  $text$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind), replace(werkbank.text_columns(p_kind), ', ', ', r.'))
  into gained using p_scan, p_kind, p_results;
end $$;

create or replace function werkbank.has_triages_to_review(p_scan werkbank.scan) returns boolean language plpgsql stable
set plan_cache_mode = force_generic_plan as $$
begin
  return exists(
    select from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f where (f.tenant, f.target_id) = (p_scan.tenant, p_scan.target_id) and f.triage_status = 'fixed'
    union all
    select from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f where (f.tenant, f.target_id) = (p_scan.tenant, p_scan.target_id) and f.triage_severity <> f.severity);
end $$;
comment on function werkbank.has_triages_to_review is
  'Internal. Whether a scan could end a triage by merely reporting its finding again. Planning the statements that do so costs far more.';

create or replace function werkbank.store_matched(
  p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, out opened jsonb, out fixed jsonb, out unconfirmed jsonb)
language plpgsql
set plan_cache_mode = force_custom_plan set work_mem = '32MB' as $$
declare
  v_unsettled text[];
  v_gained text[];
  v_raised jsonb := '[]';
  v_known integer := cardinality(p_list.fingerprints);
  v_step record;
begin
  opened := '[]';
  fixed := '[]';
  unconfirmed := '[]';
  if v_known > 0 and werkbank.has_triages_to_review(p_scan) then
    opened := werkbank.end_triages_as_fixed(p_scan, p_kind, p_list.fingerprints, p_list.statuses);
  elsif coalesce(p_list.found, p_list.changed, p_list.restated) is null then
    if v_known > 0 then perform werkbank.store_seen(p_scan, p_kind, p_list.fingerprints); end if;
    return;
  end if;
  if p_list.restated is not null then v_unsettled := werkbank.store_restated(p_scan, p_kind, p_list.restated); end if;
  if p_list.found is not null then
    v_step := werkbank.store_found(p_scan, p_kind, p_list.found);
    v_known := v_known - v_step.added;
    opened := opened || coalesce(v_step.opened, '[]');
    v_unsettled := v_unsettled || v_step.overruled;
  end if;
  if p_list.changed is not null then
    select v_unsettled || c.unsettled, c.gained into v_unsettled, v_gained from werkbank.store_changed(p_scan, p_kind, p_list.changed) c;
  end if;
  if v_known > 0 then perform werkbank.store_seen(p_scan, p_kind, p_list.fingerprints); end if;

  if v_unsettled is not null or p_list.found is not null or p_list.changed is not null then
    perform werkbank.change_target_version(p_scan.tenant, p_scan.target_id);
  end if;
  if v_unsettled is not null then
    perform werkbank.file_closed(p_scan, p_kind, v_unsettled);
    select opened || s.reopened, s.fixed, s.unconfirmed, s.raised into opened, fixed, unconfirmed, v_raised
    from werkbank.settle_findings(p_scan.tenant, p_scan.target_id, p_kind, v_unsettled, p_scan.job_id, p_scan.finished_at) s;
  end if;
  opened := werkbank.review_triages(p_scan, p_kind, p_list, opened, v_raised, v_gained);
end $$;

-- ==== sql/findings/targets.sql

create or replace function werkbank.count_target(p_tenant text, p_target_id text, p_since timestamptz) returns jsonb language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan set enable_memoize = off set enable_sort = off as $$
begin
  -- The index by target has the time after status and severity, so each pair of those is counted by itself.
  -- Of the findings that are not open, this reads only the recent ones. The severity is written as a range, so that the
  -- order rules out the primary key and the index by age. They look as cheap where most targets are small.
  return (
    select jsonb_build_object(
      'open', jsonb_object_agg(severity, counted.findings) filter (where status = 'open'),
      'unconfirmed', (
        select count(*) from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
        where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.unconfirmed_at is not null),
      -- These count what the filters found_since and fixed_since list.
      'trend', jsonb_build_object(
        'found', sum(counted.recent) + (
          select count(*) from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
          where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.reopened_at >= p_since and (f.first_seen_at < p_since) is true),
        'fixed', (
          select count(*) from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
          where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.fixed_at >= p_since and (f.status = 'fixed') is true),
        'since', to_char(p_since at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')))
    from unnest('{open, fixed, suppressed, false_positive, accepted_risk}'::text[]) statuses (status),
      unnest('{critical, high, medium, low, info}'::text[]) severities (severity),
      lateral (
        select count(*) as findings, count(*) filter (where f.first_seen_at >= p_since) as recent
        from (
          select f.first_seen_at from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
          where (f.tenant, f.target_id, f.status) = (p_tenant, p_target_id, statuses.status)
            and f.severity between severities.severity and severities.severity
            and f.first_seen_at >= case when statuses.status = 'open' then '-infinity' else p_since end
          order by f.severity, f.first_seen_at) f) counted);
end $$;

create or replace function werkbank.forget_target(p_tenant text, p_target_id text, p_scope text, p_source text, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set lock_timeout = '1s' set plan_cache_mode = force_custom_plan as $$
declare
  v_kind text;
  v_affected text[];
  v_removed text[];
  v_findings integer := 0;
  v_packages integer := 0;
  v_is_whole boolean := p_scope is null and p_source is null;
  v_was_scanned boolean := false;
begin
  if not werkbank.lock_target(p_tenant, p_target_id) then return to_json('target_busy'::text); end if;

  foreach v_kind in array array['finding', 'dast'] loop
    with dropped as (
      delete from werkbank.sightings
      where tenant = p_tenant and target_id = p_target_id and kind = v_kind and scope = coalesce(p_scope, scope) and source = coalesce(p_source, source)
      returning fingerprint
    )
    select array_agg(fingerprint) into v_affected from dropped;
    -- Nobody has seen these findings fixed, so they are removed and not closed.
    execute format($remove$
      with removed as (
        delete from werkbank.%I f where tenant = $1 and target_id = $2 and ($4 or fingerprint = any($5) and not exists(
          select from werkbank.sightings s where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, f.fingerprint) offset 0))
        returning fingerprint
      )
      select coalesce(array_agg(fingerprint), '{}') from removed
    $remove$, werkbank.findings_table(v_kind))
    into v_removed using p_tenant, p_target_id, v_kind, v_is_whole, v_affected;
    delete from werkbank.finding_changes where tenant = p_tenant and target_id = p_target_id and kind = v_kind and fingerprint = any(v_removed);
    delete from werkbank.closed_keys
    where tenant = p_tenant and target_id = p_target_id and kind = v_kind and (fingerprint in (select unnest(v_removed))) is true;
    v_findings := v_findings + cardinality(v_removed);
    if not v_is_whole then
      perform werkbank.settle_findings(p_tenant, p_target_id, v_kind, v_affected, null, coalesce(p_now, clock_timestamp()));
    end if;
  end loop;

  -- Packages and the verdicts of previews belong to a scope, and not to one of its scanners.
  if p_source is null then
    delete from werkbank.sbom_entries where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    get diagnostics v_packages = row_count;
    delete from werkbank.sbom_scans where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    -- A target that only previews have seen may have these, and nothing else.
    delete from werkbank.preview_triages where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    v_was_scanned := found;
  end if;
  delete from werkbank.sources
  where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope) and source = coalesce(p_source, source);
  -- A scanner takes with it the failures from before its scope had a scanner's name.
  delete from werkbank.target_scans s
  where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope)
    and (source = coalesce(p_source, source) or source = '' and good_at is null and outcome <> 'sbom_only' and exists(
      select from werkbank.target_scans named where (named.tenant, named.target_id, named.scope, named.source) = (p_tenant, p_target_id, s.scope, p_source) offset 0));
  v_was_scanned := v_was_scanned or found or v_findings + v_packages > 0;
  if v_is_whole then
    delete from werkbank.target_weeks where tenant = p_tenant and target_id = p_target_id;
    delete from werkbank.triage_undos where tenant = p_tenant and target_id = p_target_id;
    delete from werkbank.targets where tenant = p_tenant and target_id = p_target_id;
    v_was_scanned := v_was_scanned or found;
  end if;

  if v_was_scanned then
    if v_is_whole then
      delete from werkbank.target_versions where tenant = p_tenant and target_id = p_target_id;
    else
      perform werkbank.change_target_version(p_tenant, p_target_id);
    end if;
    perform werkbank.record_event(p_tenant, 'target.forgotten', p_target_id,
      jsonb_build_object('scope', p_scope, 'scanner', p_source, 'findings', v_findings, 'packages', v_packages));
  end if;
  return json_build_object('forgotten', v_was_scanned, 'findings', v_findings, 'packages', v_packages);
end $$;

-- ==== sql/findings/triage.sql

create or replace function werkbank.end_triages(
  p_tenant text, p_target_id text, p_kind text, p_fingerprints text[], p_reason text, p_job_id text, p_actor text, p_now timestamptz)
returns jsonb language plpgsql as $$
declare
  v_ended jsonb;
begin
  execute format($end$
    with ended as (
      update werkbank.%1$I f
      set triage_status = null, triaged_by = null, triaged_at = null, triage_until = null, note = null, triage_version = triage_version + 1,
        triage_severity = null, justification = null, triage_scopes = null,
        status = werkbank.finding_status(scan_status, null),
        reopened_at = case when $5 = 'reported_again' and scan_status <> 'fixed' then $8 else reopened_at end,
        overdue_announced = case when $5 <> 'reported_again' then overdue_announced end,
        fixed_at = case when werkbank.finding_status(scan_status, null) = 'fixed' then coalesce(fixed_at, case when status <> 'fixed' then $8 end) end
      where tenant = $1 and target_id = $2 and fingerprint = any($4) and triage_status is not null
        -- A note excuses nothing, so a new location is no reason to drop it.
        and not ($5 = 'new_location' and triage_status = 'open')
      -- The subquery still sees the finding as it was.
      returning fingerprint, title, status, severity, status = 'open' and (
        select was.status <> 'open' from werkbank.%1$I was
        where (was.tenant, was.target_id, was.fingerprint) = (f.tenant, f.target_id, f.fingerprint)) as opened
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, actor, status, severity, reason)
      select $1, $2, $3, fingerprint, $8, change, $6, $7, status, severity, case when change = 'triage_ended' then $5 end
      from ended, unnest(array['triage_ended', case when $5 = 'reported_again' and status <> 'fixed' then 'reopened' end]) change
      where change is not null
    )
    select coalesce(jsonb_agg(to_jsonb(ended) || jsonb_build_object('kind', $3, 'reason', $5)), '[]') from ended
  $end$, werkbank.findings_table(p_kind))
  into v_ended using p_tenant, p_target_id, p_kind, p_fingerprints, p_reason, p_job_id, p_actor, p_now;
  return v_ended;
end $$;

create or replace function werkbank.undo_period() returns interval language sql stable as $$
  select interval '1 hour'
$$;
comment on function werkbank.undo_period is 'Internal. For how long a change of a triage can be undone.';

create or replace function werkbank.expire_triages(p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_due record;
  v_ended jsonb;
  v_count integer := 0;
begin
  for v_due in
    with findings as (
      select tenant, target_id, fingerprint, triage_until from werkbank.findings
      where triage_until <= v_now order by triage_until limit 1000 for update skip locked
    ), dast as (
      select tenant, target_id, fingerprint, triage_until from werkbank.dast_findings
      where triage_until <= v_now order by triage_until limit 1000 for update skip locked
    )
    select tenant, target_id, kind, triage_until, array_agg(fingerprint) as fingerprints
    from (select *, 'finding' as kind from findings union all select *, 'dast' from dast) due
    group by tenant, target_id, kind, triage_until
  loop
    v_ended := werkbank.end_triages(v_due.tenant, v_due.target_id, v_due.kind, v_due.fingerprints, 'expired', null, null, v_due.triage_until);
    perform werkbank.record_findings_event(v_due.tenant, 'findings.found', null, v_due.target_id, werkbank.opened_among(v_ended));
    v_count := v_count + jsonb_array_length(v_ended);
  end loop;
  delete from werkbank.preview_triages where ctid = any(array(
    select ctid from werkbank.preview_triages where triage_until <= v_now order by triage_until limit 1000 for update skip locked));
  delete from werkbank.triage_undos where ctid = any(array(
    select ctid from werkbank.triage_undos where at <= v_now - werkbank.undo_period() order by at limit 10000 for update skip locked));
  return v_count;
end $$;
comment on function werkbank.expire_triages is 'Internal. Ends up to 1,000 triages of each kind whose end date has come, and drops what can no longer be undone.';

-- ==== sql/findings/weeks.sql

create or replace function werkbank.week_of(p_time timestamptz) returns timestamptz language sql immutable as $$
  select date_bin(interval '168 hours', p_time, timestamptz '2001-01-01 00:00Z')
$$;
comment on function werkbank.week_of is 'Internal. The start of the Monday, in UTC, of a time''s week.';

create or replace function werkbank.uncounted_weeks(p_tenant text, p_target_id text, p_last timestamptz)
returns table (week timestamptz, open integer, found integer, fixed integer) language plpgsql stable rows 1
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set enable_sort = off as $$
#variable_conflict use_column
declare
  c_week constant interval := '168 hours';
  v_first timestamptz := greatest(p_last - 52 * c_week, (
    select w.week + c_week from werkbank.target_weeks w where (w.tenant, w.target_id) = (p_tenant, p_target_id) order by w.week desc limit 1));
begin
  return query
  with changes as (
    select c.kind, c.fingerprint, c.change, c.at from werkbank.finding_changes c
    where (c.tenant, c.target_id) = (p_tenant, p_target_id) and c.change in ('fixed', 'reopened') and c.at >= v_first
  ), moves (at, opened, found, fixed) as (
    -- As in count_target, this reads what is open, and of the rest only what is recent, in an order that rules out other indexes.
    select seen.first_seen_at, case when statuses.status = 'open' then seen.findings else 0 end,
      case when seen.first_seen_at >= v_first then seen.findings else 0 end, 0
    from unnest('{open, fixed, suppressed, false_positive, accepted_risk}'::text[]) statuses (status),
      unnest('{critical, high, medium, low, info}'::text[]) severities (severity),
      lateral (
        select f.first_seen_at, count(*) as findings from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f
        where (f.tenant, f.target_id, f.status) = (p_tenant, p_target_id, statuses.status)
          and f.severity between severities.severity and severities.severity
          and f.first_seen_at >= case when statuses.status = 'open' then '-infinity' else v_first end
        group by f.severity, f.first_seen_at order by f.severity, f.first_seen_at) seen
    union all
    select c.at, 0, (c.change = 'reopened')::integer, (c.change = 'fixed')::integer from changes c
    union all
    -- What was fixed after the first of these weeks was open until then.
    select span.at, span.opened, 0, 0 from changes c,
      lateral (select * from (select 'finding'::text collate "C" as kind, tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.findings union all select 'dast'::text collate "C", tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at from werkbank.dast_findings) f where (f.tenant, f.target_id, f.kind, f.fingerprint) = (p_tenant, p_target_id, c.kind, c.fingerprint) offset 0) was,
      lateral (values (was.first_seen_at, 1), (was.fixed_at, -1)) span (at, opened)
    where c.change = 'fixed' and c.at >= v_first + c_week and was.fixed_at = c.at and coalesce(was.triage_status, 'open') = 'open'
    union all
    select generate_series(v_first, p_last, c_week), 0, 0, 0
  ), weeks as (
    select werkbank.week_of(greatest(m.at, v_first)) as week, sum(m.opened) as opened, sum(m.found) as found, sum(m.fixed) as fixed
    from moves m group by 1
  )
  select w.week, (sum(w.opened) over (order by w.week))::integer, w.found::integer, w.fixed::integer from weeks w where w.week <= p_last;
end $$;
comment on function werkbank.uncounted_weeks is
  'Internal. A target''s counts for each week that target_weeks lacks, from a year before the week p_last up to that week.';

create or replace function werkbank.count_weeks(p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_week timestamptz := werkbank.week_of(coalesce(p_now, clock_timestamp())) - interval '168 hours';
  v_after text[];
  v_counted integer := 0;
begin
  if not pg_try_advisory_xact_lock(hashtext('werkbank.weeks'), 0) then return 0; end if;
  select r.after into v_after from werkbank.week_round r where r.only_row and r.week = v_week;
  if not found then v_after := '{"", ""}'; elsif v_after is null then return 0; end if;

  while v_counted < p_limit loop
    select array[s.tenant, s.target_id] into v_after from werkbank.target_scans s
    where (s.tenant, s.target_id) > (v_after[1], v_after[2]) order by s.tenant, s.target_id limit 1;
    exit when v_after is null;
    insert into werkbank.target_weeks (tenant, target_id, week, open, found, fixed)
    select v_after[1], v_after[2], w.week, w.open, w.found, w.fixed
    from (select *, sum(u.open + u.found + u.fixed) over (order by u.week) as so_far from werkbank.uncounted_weeks(v_after[1], v_after[2], v_week) u) w
    -- A target's rows begin with its first finding.
    where w.so_far > 0 or exists(select from werkbank.target_weeks old where (old.tenant, old.target_id) = (v_after[1], v_after[2]));
    delete from werkbank.target_weeks w where (w.tenant, w.target_id) = (v_after[1], v_after[2]) and w.week < v_week - 52 * interval '168 hours';
    v_counted := v_counted + 1;
  end loop;
  insert into werkbank.week_round (week, after) values (v_week, v_after)
  on conflict (only_row) do update set week = excluded.week, after = excluded.after;
  return v_counted;
end $$;
comment on function werkbank.count_weeks is 'Internal. Stores the counts of the weeks that have ended, for the next targets that lack them. Says how many targets.';

-- ==== sql/queue/apply.sql

create or replace function werkbank.applied_change(p_kind text, p_name text, p_action text, p_fields text[] default '{}') returns jsonb
language sql stable as $$
  select jsonb_build_object('kind', p_kind, 'name', p_name, 'action', p_action,
    'fields', case when p_action = 'updated' then p_fields else '{}' end)
$$;
comment on function werkbank.applied_change is 'Internal. One item of the answer of apply_targets.';

create or replace function werkbank.apply_deadlines(p_tenant text, p_deadlines jsonb, p_is_admin boolean, p_dry_run boolean) returns jsonb
language plpgsql as $$
declare
  v_fields text[] := array(
    select severity from werkbank.tenants t, unnest('{critical, high, medium, low, info}'::text[]) severity
    where t.tenant = p_tenant and t.deadlines -> severity is distinct from p_deadlines -> severity);
begin
  if p_deadlines = 'null' or v_fields = '{}' then return '[]'; end if;
  if not p_is_admin then raise exception 'deadlines: differ from the tenant''s, and only an admin may change those' using errcode = 'WB403'; end if;
  if not p_dry_run then update werkbank.tenants set deadlines = nullif(p_deadlines, '{}') where tenant = p_tenant; end if;
  return jsonb_build_array(werkbank.applied_change('deadlines', p_tenant, 'updated', v_fields));
end $$;
comment on function werkbank.apply_deadlines is 'Internal. Sets a tenant''s deadlines, unless they are JSON''s null. Answers the change, if any.';

create or replace function werkbank.apply_owners(p_tenant text, p_targets jsonb, p_dry_run boolean) returns jsonb language plpgsql as $$
declare
  v_changes jsonb;
begin
  with differing as materialized (
    select given.*, old.target_id is null as is_new, array_remove(array[
        case when old.owner is distinct from given.owner then 'owner' end, case when old.tags <> given.tags then 'tags' end], null) as fields
    from jsonb_to_recordset(p_targets) given (target_id text, owner text, tags text[])
    left join lateral (select * from werkbank.targets t where t.tenant = p_tenant and t.target_id = given.target_id offset 0) old on true
    where (old.owner, old.tags) is distinct from (given.owner, given.tags)
  ), stored as (
    insert into werkbank.targets (tenant, target_id, owner, tags) select p_tenant, target_id, owner, tags from differing where not p_dry_run
    on conflict on constraint targets_pkey do update set owner = excluded.owner, tags = excluded.tags
  )
  select jsonb_agg(werkbank.applied_change('target', target_id, case when is_new then 'created' else 'updated' end, fields))
  into v_changes from differing;
  return coalesce(v_changes, '[]');
end $$;
comment on function werkbank.apply_owners is 'Internal. Stores the owners and tags that differ, and answers the changes.';

create or replace function werkbank.apply_schedules(p_tenant text, p_schedules jsonb, p_dry_run boolean) returns jsonb language plpgsql as $$
declare
  v_changes jsonb;
  v_foreign text;
begin
  with compared as (
    select given.name, given.cron, given.timezone, given.jobs, given.first, coalesce(given.paused, old.paused, false) as paused,
      old.applied, array_remove(array[
        case when old.cron <> given.cron then 'cron' end, case when old.timezone <> given.timezone then 'timezone' end,
        case when old.paused <> given.paused then 'paused' end, case when old.jobs <> given.jobs then 'jobs' end], null) as fields
    from jsonb_to_recordset(p_schedules) given (name text, cron text, timezone text, paused boolean, jobs jsonb, first timestamptz)
    left join lateral (select * from werkbank.schedules s where s.tenant = p_tenant and s.name = given.name offset 0) old on true
  ), differing as materialized (
    select * from compared where applied is not true or fields <> '{}'
  ), stored as (
    insert into werkbank.schedules as s (tenant, name, cron, timezone, overlap, paused, jobs, next_run_at, applied)
    select p_tenant, name, cron, timezone, 'skip', paused, jobs, case when not paused then first end, true from differing where not p_dry_run
    on conflict on constraint schedules_pkey do update
    set (cron, timezone, paused, jobs, error, waits_for) = (excluded.cron, excluded.timezone, excluded.paused, excluded.jobs, null, ''),
      -- As in schedules.put, an unchanged timing keeps its next slot.
      next_run_at = coalesce(
        case when (s.cron, s.timezone, s.paused, excluded.paused) = (excluded.cron, excluded.timezone, false, false) then s.next_run_at end,
        excluded.next_run_at)
    where s.applied
  )
  select jsonb_agg(werkbank.applied_change('schedule', name, case when applied then 'updated' else 'created' end, fields)),
    min(name) filter (where not applied)
  into v_changes, v_foreign from differing;
  if v_foreign is not null then
    raise exception 'schedules: % exists and was not made by apply; delete it, or choose another name', to_json(v_foreign) using errcode = 'WB409';
  end if;
  return coalesce(v_changes, '[]');
end $$;
comment on function werkbank.apply_schedules is 'Internal. Stores the schedules that differ, and answers the changes. It refuses a name that someone else has put.';

create or replace function werkbank.apply_targets(p_tenant text, p_deadlines jsonb, p_is_admin boolean, p_targets jsonb, p_schedules jsonb,
  p_prune boolean, p_dry_run boolean) returns jsonb language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = '1s' as $$
declare
  v_changes jsonb;
  v_unlisted text[];
begin
  -- Two at once would leave a mixture of both files.
  perform pg_advisory_xact_lock(hashtext('werkbank.apply'), hashtext(p_tenant));
  v_changes := werkbank.apply_deadlines(p_tenant, p_deadlines, p_is_admin, p_dry_run)
    || werkbank.apply_owners(p_tenant, p_targets, p_dry_run) || werkbank.apply_schedules(p_tenant, p_schedules, p_dry_run);
  v_unlisted := array(
    select name from werkbank.schedules where tenant = p_tenant and applied
    except select jsonb_array_elements(p_schedules) ->> 'name' order by 1);
  if p_prune and not p_dry_run then delete from werkbank.schedules where tenant = p_tenant and name = any(v_unlisted); end if;
  return v_changes || to_jsonb(array(
    select werkbank.applied_change('schedule', name, case when p_prune then 'deleted' else 'unlisted' end) from unnest(v_unlisted) name));
end $$;
comment on function werkbank.apply_targets is 'Internal. Makes a tenant''s deadlines, targets and applied schedules agree with these, and answers the changes.';

-- ==== sql/queue/cancel.sql

create or replace function werkbank.cancel_job(p_tenant text, p_id text, p_now timestamptz) returns text language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_row tid;
  v_active boolean;
  v_asked_before boolean;
begin
  select l.ctid, l.state = 'active', l.cancel_requested into v_row, v_active, v_asked_before from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_id for update skip locked;
  if not found then return werkbank.cancel_family(p_tenant, p_id, v_now); end if;

  update werkbank.live_jobs set cancel_requested = true, updated_at = v_now where ctid = v_row returning ctid into v_row;
  if not v_asked_before then
    perform werkbank.record_job_event(p_tenant, 'job.cancelled', p_id, jsonb_build_object('was_active', v_active));
  end if;
  if not v_active then
    perform werkbank.end_jobs(array[row(v_row, p_tenant, p_id, 'cancelled', null, null, null, null)::werkbank.ending], v_now);
  end if;
  return 'matched';
end $$;

create or replace function werkbank.cancel_when_free(p_tenant text, p_id text, p_now timestamptz) returns boolean language plpgsql as $$
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id for update;
  if not found then perform from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id and f.finished_at is null for update; end if;
  return found and werkbank.cancel_job(p_tenant, p_id, p_now) = 'matched';
end $$;

-- ==== sql/queue/chains.sql

create or replace function werkbank.jobs_of_chain(p_tenant text, p_chain bigint)
returns table (row_id tid, id text, state text, concurrency_key text, lane bigint, due_at timestamptz, seq bigint) language sql stable as $$
  -- Only live_jobs_by_chain supplies this order, which keeps the planner off the other indexes.
  select l.ctid, l.id, l.state, l.concurrency_key, l.lane, l.due_at, l.seq from werkbank.live_jobs l
  where l.tenant = p_tenant and l.chain = p_chain and l.concurrency_key is not null order by l.seq
$$;
comment on function werkbank.jobs_of_chain is 'Internal. The keyed jobs of a chain that are not final.';

create or replace function werkbank.families_with_key(p_tenant text, p_chain bigint, p_key text) returns text[] language plpgsql stable as $$
begin
  return array(select f.job_id from werkbank.families f
    where f.chain = p_chain and f.concurrency_key = p_key and (f.tenant = p_tenant) is true order by f.chain, f.job_id);
end $$;
comment on function werkbank.families_with_key is 'Internal. The ended jobs of a chain that had this key, and whose families are open.';

create or replace function werkbank.may_spawn(p_tenant text, p_id text) returns boolean language plpgsql stable as $$
begin
  return (select j.details ? 'may_spawn' from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id) is true;
end $$;
comment on function werkbank.may_spawn is 'Internal. Whether a job may add others, which could then want any key.';

create or replace function werkbank.form_chains(p_tenant text, p_jobs werkbank.jobs[]) returns void language plpgsql as $$
declare
  v_members text[];
  v_chain bigint;
  v_outside text[];
  v_member text;
begin
  for v_members in
    select werkbank.chains_among(array(select werkbank.step_of(j) from unnest(p_jobs) j where j.tenant = p_tenant order by j.seq), false)
  loop
    v_chain := (select l.seq from werkbank.live_jobs l where l.tenant = p_tenant and l.id = v_members[1]);
    v_outside := array(
      select need.id from (
        select n.need_id from unnest(v_members) member (id), werkbank.open_needs_of(p_tenant, member.id) n except select unnest(v_members)
      ) need (id)
      where (select l.state = 'needs' or l.concurrency_key is not null from werkbank.live_jobs l where l.tenant = p_tenant and l.id = need.id)
        or werkbank.may_spawn(p_tenant, need.id));

    foreach v_member in array v_members loop
      update werkbank.live_jobs l set chain = v_chain
      where l.tenant = p_tenant and l.id = v_member and (l.concurrency_key is not null or werkbank.may_spawn(p_tenant, v_member));
      if found and cardinality(v_outside) > 0 then perform werkbank.wait_until_final(p_tenant, v_member, v_outside); end if;
    end loop;
  end loop;
end $$;

create or replace function werkbank.start_chain(p_row tid, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_job werkbank.live_jobs := (select l from werkbank.live_jobs l where l.ctid = p_row);
  v_keys text[] := array(select distinct concurrency_key from werkbank.jobs_of_chain(v_job.tenant, v_job.chain));
  v_in_the_way text[];
begin
  v_in_the_way := array(
    -- A family stands for its members, which may be thousands. Whatever outlasts it is met at the next try.
    select unnest(coalesce(nullif(werkbank.families_with_key(v_job.tenant, holder, wanted.key), '{}'),
      array(select id from werkbank.jobs_of_chain(v_job.tenant, holder) where concurrency_key = wanted.key)))
    from unnest(v_keys) wanted (key), werkbank.chain_holding(v_job.tenant, wanted.key) holder where holder is not null);
  if cardinality(v_in_the_way) > 0 then
    perform werkbank.wait_until_final(v_job.tenant, v_job.id, v_in_the_way);
    perform werkbank.free_key(v_job.tenant, v_job.concurrency_key, p_now);
    return false;
  end if;

  -- A row may be left of a chain whose last job has ended, and whose recheck has yet to run.
  insert into werkbank.chain_keys (tenant, concurrency_key, chain, first_job_id, held_since)
  select v_job.tenant, key, v_job.chain, v_job.id, p_now from unnest(v_keys) key
  on conflict on constraint chain_keys_pkey do update
  set (chain, first_job_id, held_since) = (excluded.chain, excluded.first_job_id, excluded.held_since);
  -- The chain's jobs with its other keys may be parked behind outsiders, or be ending unseen.
  insert into werkbank.rechecks (tenant, concurrency_key)
  select v_job.tenant, key from unnest(v_keys) key where key <> v_job.concurrency_key;
  return true;
end $$;

create or replace function werkbank.continue_chain(p_tenant text, p_key text, p_now timestamptz) returns void language plpgsql as $$
declare
  v_chain bigint;
  v_left record;
begin
  select c.chain into v_chain from werkbank.chain_keys c
  where c.tenant = p_tenant and c.concurrency_key = p_key for update skip locked;
  if found then
    -- Only the first of each lane is let in, or a long chain would park all the others again at every lease.
    select count(*) as jobs, array_agg(row_id) filter (where state = 'parked') as parked into v_left from (
      select distinct on (state, lane) row_id, state from werkbank.jobs_of_chain(p_tenant, v_chain)
      where concurrency_key = p_key order by state, lane, due_at, seq) first;
    if v_left.jobs = 0 and werkbank.families_with_key(p_tenant, v_chain, p_key) = '{}' then
      delete from werkbank.chain_keys c where c.tenant = p_tenant and c.concurrency_key = p_key;
      perform werkbank.free_key(p_tenant, p_key, p_now);
      return;
    end if;
    if v_left.parked is null or werkbank.unpark(v_left.parked, p_now) then return; end if;
  end if;
  -- A row was locked.
  insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key);
end $$;

-- ==== sql/queue/checkpoints.sql

create or replace function werkbank.store_checkpoint(p_tenant text, p_id text, p_token bytea, p_state text) returns text language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
begin
  update werkbank.live_jobs
  set checkpoint = p_state, first_checkpoint_in = coalesce(first_checkpoint_in, attempts),
    details_bytes = details_bytes - coalesce(octet_length(checkpoint), 0) + octet_length(p_state)
  where ctid = v_lock.row_id;
  return coalesce(v_lock.refusal, 'stored');
end $$;
comment on function werkbank.store_checkpoint is 'Internal. Replaces the checkpoint of a leased job. Answers stored, or a refusal.';

create or replace function werkbank.checkpoint_of(p_tenant text, p_id text) returns text language plpgsql stable as $$
begin
  return (select l.checkpoint from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id);
end $$;
comment on function werkbank.checkpoint_of is 'Internal. The last checkpoint of a job that is not final, if it has one.';

-- ==== sql/queue/complete.sql

create or replace function werkbank.complete_batch(
  p_tenants text[], p_ids text[], p_tokens bytea[], p_statuses text[], p_errors text[], p_results jsonb[],
  p_may_retry boolean, p_now timestamptz, out refusals text[], out ran_ms bigint[], out types text[])
language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_endings werkbank.ending[];
  v_still_running tid[];
begin
  select
    array_agg(row(held.row_id, item.tenant, item.id, item.status, item.error,
      case when item.result ? 'still_running' then nullif(item.result - 'still_running', '{}') else item.result end,
      item.token, held.due_again_at)::werkbank.ending) filter (where held.row_id is not null),
    array_agg(held.row_id) filter (where held.row_id is not null and item.result ? 'still_running'),
    array_agg(case when held.row_id is null then werkbank.report_late_end(item.tenant, item.id, item.token,
      item.result ? 'still_running', werkbank.lease_refusal(item.tenant, item.id, item.token), v_now) end),
    array_agg((1000 * date_part('epoch', v_now - held.leased_at))::bigint), array_agg(held.type)
  into v_endings, v_still_running, refusals, ran_ms, types
  from unnest(p_tenants, p_ids, p_tokens, p_statuses, p_errors, p_results) item (tenant, id, token, status, error, result)
  left join lateral (
    select l.ctid as row_id, l.leased_at, l.type,
      case when item.status = 'failed' and p_may_retry then werkbank.due_again_at(l, 'failed', item.result, v_now) end as due_again_at
    from werkbank.live_jobs l
    where l.tenant = item.tenant and l.id = item.id and l.lease_token = item.token
    for update skip locked
  ) held on true;

  if v_still_running is not null then perform werkbank.hold_keys(v_still_running, true, v_now); end if;
  if v_endings is not null then perform werkbank.end_jobs(v_endings, v_now); end if;
end $$;
comment on function werkbank.complete_batch is
  'Internal. Records the results of distinct leases. One with the field still_running leaves its job''s key held. Answers, for each, a refusal, or else how long it ran and the job''s type.';

create or replace function werkbank.complete_one(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb, p_now timestamptz)
returns json language plpgsql as $$
declare
  v_batch record := werkbank.complete_batch(
    array[p_tenant], array[p_id], array[p_token], array[p_status], array[p_error], array[p_result], true, p_now);
begin
  return coalesce(to_json(v_batch.refusals[1]), json_build_object('ran_ms', v_batch.ran_ms[1], 'type', v_batch.types[1]));
end $$;
comment on function werkbank.complete_one is 'Internal. A batch of one result. Answers a refusal, or an object with ran_ms and type.';

-- ==== sql/queue/endings.sql

create or replace function werkbank.requeue_job(p_ending werkbank.ending, p_now timestamptz) returns void language plpgsql as $$
declare
  v_live werkbank.live_jobs;
begin
  insert into werkbank.earlier_attempts (tenant, job_id, attempt, runner_id, started_at, finished_at, outcome, completed_with, error, result)
  select l.tenant, l.id, l.attempts, l.runner_id, l.leased_at, p_now, p_ending.outcome, p_ending.completed_with, p_ending.error, p_ending.result - 'progress'
  from werkbank.live_jobs l where l.ctid = p_ending.row_id;

  update werkbank.live_jobs
  set state = 'ready', due_at = p_ending.due_again_at, ready_at = p_now, updated_at = p_now,
    releases = releases + (p_ending.outcome = 'released')::integer,
    runner_id = null, lease_token = null, lease_request = null, lease_place = null, leased_at = null,
    lease_expires_at = null, lease_ttl_secs = null, log_bytes = null, heartbeat_at = null, progress = null
  where ctid = p_ending.row_id
  returning * into v_live;

  perform werkbank.mark_lane(v_live.tenant, v_live.lane, v_live.id, v_live.due_at, p_now);
  if v_live.concurrency_key is not null then perform werkbank.free_key(v_live.tenant, v_live.concurrency_key, p_now); end if;
  perform pg_notify('werkbank', '') from werkbank.tenants t where t.tenant = v_live.tenant and t.max_active is not null;
end $$;

create or replace function werkbank.finish_jobs(p_endings werkbank.ending[], p_now timestamptz,
  out finished bigint, out limited boolean, out may_be_needed boolean) language plpgsql as $$
declare
  v_waiters werkbank.live_jobs[];
  v_has_events boolean;
  v_tenants text[] := '{}';
  v_keys text[] := '{}';
  v_live werkbank.live_jobs;
begin
  with gone as (
    delete from werkbank.live_jobs l using unnest(p_endings) e
    where l.ctid = e.row_id and e.due_again_at is null
    returning l.tenant, l.id, l.runner_id, l.cancel_requested, l.attempts, l.leased_at, l.heartbeat_at,
      coalesce(e.result -> 'progress', l.progress) as progress, l.created_at, l.seq,
      case when l.state = 'active' then e.outcome end as outcome, e.error, e.result - 'progress' as result, e.completed_with,
      case e.outcome when 'timeout' then 'failed' when 'lease_expired' then 'expired' else e.outcome end as status,
      case when l.state = 'needs' or l.concurrency_key is not null then l end as waiter
  ), stored as (
    insert into werkbank.finished_jobs (tenant, id, status, outcome, runner_id, cancel_requested, attempts, finished_at,
      started_at, heartbeat_at, completed_with, error, progress, result, created_at, seq)
    select tenant, id, status, outcome, runner_id, cancel_requested, attempts, p_now,
      leased_at, heartbeat_at, completed_with, error, progress, result, created_at, seq
    from gone
  ), totals as (
    select tenant, status, count(*) as jobs, min(id) as first_id, max(id) as last_id from gone group by tenant, status
  ), counted as (
    insert into werkbank.new_throughput (tenant, minute, status, jobs)
    select tenant, date_bin('1 minute', p_now, 'epoch'), status, jobs from totals
  )
  select coalesce(sum(c.jobs), 0),
    bool_or((select t.max_active is not null from werkbank.tenants t where t.tenant = c.tenant)),
    -- One probe for the whole range of ids spares most batches a probe for each job.
    bool_or((select true from werkbank.open_needs n
      where n.tenant = c.tenant and n.need_id between c.first_id and c.last_id order by n.need_id, n.job_id limit 1)),
    bool_or(c.status in ('failed', 'expired')
      or (select true from werkbank.webhooks w where w.tenant = c.tenant and 'job.ended' = any(w.types) limit 1)),
    array(select waiter from gone where (waiter).id is not null)
  into finished, limited, may_be_needed, v_has_events, v_waiters from totals c;
  if v_has_events then perform werkbank.record_endings(p_endings, p_now); end if;

  foreach v_live in array v_waiters loop
    if v_live.state = 'needs' then
      delete from werkbank.open_needs
      where ctid = any(array(select row_id from werkbank.open_needs_of(v_live.tenant, v_live.id)));
    end if;
    continue when v_live.concurrency_key is null;
    if v_live.chain is not null or v_live.state in ('active', 'ready') then
      v_tenants := v_tenants || v_live.tenant;
      v_keys := v_keys || v_live.concurrency_key;
    end if;
    if v_live.chain is not null and v_live.state <> 'active' then
      -- Its chain may be starting at this moment, and take the key for a job that it still sees.
      insert into werkbank.rechecks (tenant, concurrency_key) values (v_live.tenant, v_live.concurrency_key);
    end if;
  end loop;
  if cardinality(v_keys) > 0 then perform werkbank.free_keys(v_tenants, v_keys, p_now); end if;
end $$;

-- ==== sql/queue/enqueue-in-sql.sql

create or replace function werkbank.read_job(job jsonb) returns werkbank.jobs language plpgsql as $$
declare
  v_job werkbank.jobs;
  v_given jsonb;
begin
  perform werkbank.check_job_keys(job);
  -- Null means absent.
  select jsonb_object_agg(key, value) into v_given from jsonb_each(job - '{inputs, params, runtime, collect}'::text[])
  where value <> 'null';

  v_job.id := coalesce(werkbank.read_key(v_given -> 'id', 'id'), werkbank.new_job_id());
  v_job.tenant := v_given ->> 'tenant';
  if jsonb_typeof(v_given -> 'tenant') <> 'string' or v_job.tenant !~ '^[A-Za-z0-9_-]{1,200}$' then
    perform werkbank.refuse('tenant', 'must be 1 to 200 letters, digits, - or _');
  end if;
  v_job.type := werkbank.read_type(v_given -> 'type', 'type');
  v_job.target_id := werkbank.read_key(v_given -> 'target_id', 'target_id');
  v_job.scope := coalesce(werkbank.read_key(v_given -> 'scope', 'scope'), v_job.type);
  v_job.executor := coalesce(
    werkbank.read_word(v_given -> 'executor', 'executor', 'shell|docker|k8s', 'must be shell, docker or k8s'), 'docker');
  v_job.labels := werkbank.read_keys(v_given -> 'labels', 'labels', 32);
  v_job.timeout_secs := coalesce(werkbank.read_integer(v_given -> 'timeout_secs', 'timeout_secs', 1, 604800), 3600);
  v_job.max_attempts := coalesce(werkbank.read_integer(v_given -> 'max_attempts', 'max_attempts', 1, 1000000), 3);
  v_job.priority := coalesce(werkbank.read_integer(v_given -> 'priority', 'priority', -100, 100), 0);
  v_job.run_at := werkbank.read_time(v_given -> 'run_at', 'run_at');
  v_job.retry_delay_secs := werkbank.read_integer(v_given -> 'retry_delay_secs', 'retry_delay_secs', 0, 604800);
  v_job.concurrency_key := werkbank.read_key(v_given -> 'concurrency_key', 'concurrency_key');
  v_job.rate := werkbank.read_rate(v_given -> 'rate');
  v_job.needs := werkbank.read_keys(v_given -> 'needs', 'needs', 1000);
  v_job.after_jobs := nullif(werkbank.read_keys(v_given -> 'after', 'after', 1000), '{}');
  v_job.step := werkbank.read_key(v_given -> 'step', 'step');
  v_job.keep_key := werkbank.read_flag(v_given -> 'keep_key', 'keep_key');
  v_job.dedupe := werkbank.read_dedupe(v_given -> 'dedupe');
  v_job.preview := werkbank.read_flag(v_given -> 'preview', 'preview');
  v_job.revision := werkbank.read_key(v_given -> 'revision', 'revision');
  v_job.details := werkbank.read_details(job);

  if v_job.keep_key and v_job.concurrency_key is null then perform werkbank.refuse('keep_key', 'needs a concurrency_key'); end if;
  if v_job.step = any(v_job.needs) then perform werkbank.refuse('needs', 'a step cannot wait for itself'); end if;
  if v_job.step = any(v_job.after_jobs) then perform werkbank.refuse('after', 'a step cannot wait for itself'); end if;
  perform werkbank.refuse(format('inputs.%s.job', key), 'must be in needs or after') from jsonb_each(v_job.details -> 'inputs')
  where value ->> 'job' <> all(v_job.needs || v_job.after_jobs) and value ->> 'job' is not null;
  return v_job;
end $$;

-- ==== sql/queue/enqueue.sql

create or replace function werkbank.insert_jobs(p_groups json, p_size integer, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_base bigint := nextval('werkbank.enqueue_batches') * werkbank.seqs_per_batch();
  v_lane record;
  v_created integer := 0;
  v_checked text;
  v_linked werkbank.jobs[] := '{}';
begin
  for v_lane in
    with created as (
      insert into werkbank.jobs as j (seq, created_at, id, target_id, concurrency_key, details,
        tenant, type, scope, executor, labels, timeout_secs, max_attempts, priority, run_at, retry_delay_secs, rate,
        needs, after_jobs, step, keep_key, dedupe, preview, revision, retry_of, submitted_by, trace, spawned_by, spawn_root)
      select v_base + place, v_now, id, target_id, concurrency_key, details,
        (s).tenant, (s).type, (s).scope, (s).executor, (s).labels, (s).timeout_secs, (s).max_attempts, (s).priority,
        (s).run_at, (s).retry_delay_secs, (s).rate, (s).needs, (s).after_jobs, (s).step, (s).keep_key, (s).dedupe, (s).preview,
        (s).revision, (s).retry_of, (s).submitted_by, (s).trace, (s).spawned_by, (s).spawn_root
      from werkbank.unpack_jobs(p_groups) given (place, id, target_id, concurrency_key, details, s)
      -- One order for all, so that two batches with the same ids cannot deadlock.
      order by (s).tenant collate "C", id collate "C", place
      on conflict on constraint jobs_pkey do nothing
      returning j.tenant, j.id, j.executor, j.type, j.timeout_secs, j.concurrency_key, j.seq, werkbank.lane_of(j) as lane,
        greatest(j.run_at, v_now) as due_at, coalesce(octet_length(j.details::text), 0) as details_bytes,
        j.needs <> '{}' or j.after_jobs is not null as waits, j.keep_key,
        case when j.needs <> '{}' or j.after_jobs is not null or j.keep_key then j end as linked
    ), placed as (
      select *, case when waits then 'needs' else 'ready' end as state
      from created where concurrency_key is null or waits or keep_key
      union all
      select *, case when row_number() over same_key = 1 then 'ready' else 'parked' end
      from created where concurrency_key is not null and not waits and keep_key is null
      window same_key as (partition by tenant, concurrency_key, lane order by due_at, seq)
    ), live as (
      insert into werkbank.live_jobs (tenant, id, state, executor, lane, due_at, seq, created_at, updated_at, attempts,
        releases, details_bytes, cancel_requested, concurrency_key, type, timeout_secs)
      select tenant, id, state, executor, lane, due_at, seq, v_now, v_now, 0, 0, details_bytes, false, concurrency_key,
        type, timeout_secs
      from placed
    )
    select tenant, lane, count(*) as jobs, min(id) as job_id, min(due_at) filter (where not waits) as due_at,
      array_agg(distinct concurrency_key) filter (where concurrency_key is not null and not waits) as keys,
      array_agg(linked) filter (where waits or keep_key) as linked
    from created group by tenant, lane order by tenant
  loop
    if v_lane.tenant is distinct from v_checked then perform werkbank.check_room(v_lane.tenant); end if;
    v_checked := v_lane.tenant;
    v_created := v_created + v_lane.jobs;
    v_linked := v_linked || v_lane.linked;
    if v_lane.due_at is not null then
      perform werkbank.mark_lane(v_lane.tenant, v_lane.lane, v_lane.job_id, v_lane.due_at, v_now);
    end if;
    -- From an old snapshot, locking a row that has changed would fail the caller's transaction. A lease parks them then.
    if v_lane.keys is not null and current_setting('transaction_isolation') = 'read committed' then
      perform werkbank.park_if_held(v_lane.tenant, key) from unnest(v_lane.keys) key;
    end if;
  end loop;

  if cardinality(v_linked) > 0 then perform werkbank.link_jobs(v_linked, p_size, v_now); end if;
  return case when v_created = p_size then '[]' else werkbank.existing_jobs(p_groups, v_base) end;
end $$;

-- ==== sql/queue/families.sql

create or replace function werkbank.status_of(p_tenant text, p_id text) returns text language plpgsql stable as $$
begin
  return coalesce(
    (select case when f.finished_at is null then 'live' else f.status end from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id),
    (select f.status from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id),
    (select 'live' from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id),
    'removed');
end $$;
comment on function werkbank.status_of is 'Internal. The final status of a job together with its family, or live, or removed.';

create or replace function werkbank.worst_status(p_statuses text[]) returns text language sql immutable as $$
  select case when 'failed' = any(p_statuses) then 'failed' when 'expired' = any(p_statuses) then 'expired'
    when 'cancelled' = any(p_statuses) then 'cancelled' else 'succeeded' end
$$;
comment on function werkbank.worst_status is 'Internal. One final status for several.';

create or replace function werkbank.members_of(p_tenant text, p_id text) returns setof text language plpgsql stable as $$
declare
  -- Members can outlast their parent, whose id a new job may then take.
  v_born timestamptz := (select j.created_at from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id);
begin
  return query
  select case when (select true from werkbank.jobs r where r.tenant = p_tenant and r.retry_of = j.id collate "default" order by r.seq limit 1)
    then werkbank.newest_retry(p_tenant, j.id, p_only_final => true) else j.id end collate "default"
  -- Written as a range, which makes this an order that only jobs_by_parent supplies.
  from werkbank.jobs j where j.spawned_by between p_id and p_id and j.tenant = p_tenant and j.created_at >= v_born and j.retry_of is null
  order by j.spawned_by, j.tenant, j.created_at, j.seq;
end $$;
comment on function werkbank.members_of is 'Internal. The jobs that a job spawned, in order, each replaced by its newest retry that has ended.';

create or replace function werkbank.with_descendants(p_tenant text, p_ids text[]) returns text[] language plpgsql stable as $$
begin
  return array(
    with recursive kin (id, path) as (
      select id collate "C", array[place] from unnest(p_ids) with ordinality given (id, place)
      union all
      select member.id, kin.path || member.place from kin, werkbank.members_of(p_tenant, kin.id) with ordinality member (id, place)
      where (select true from werkbank.families f where f.tenant = p_tenant and f.job_id = kin.id)
    )
    select id from (select distinct on (id) id, path from kin order by id, path) once order by path);
end $$;
comment on function werkbank.with_descendants is 'Internal. These jobs, each once, and each followed by its family.';

create or replace function werkbank.close_if_done(p_tenant text, p_id text, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_family werkbank.families;
begin
  perform from werkbank.open_needs_of(p_tenant, p_id) limit 1;
  if found then return false; end if;
  select * into v_family from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id and f.finished_at is null;
  if not found then return false; end if;

  if v_family.status <> 'succeeded' then
    -- A retry may have made up for the member that did not succeed.
    v_family.status := werkbank.worst_status(array(select werkbank.status_of(p_tenant, id) from werkbank.members_of(p_tenant, p_id) id));
  end if;
  update werkbank.families f set status = v_family.status, finished_at = p_now, concurrency_key = null
  where f.tenant = p_tenant and f.job_id = p_id;
  if v_family.concurrency_key is not null then perform werkbank.free_key(p_tenant, v_family.concurrency_key, p_now); end if;
  return true;
end $$;
comment on function werkbank.close_if_done is
  'Internal. Closes a locked family that waits for no member, and says whether it did. The caller then settles what waits for its job.';

create or replace function werkbank.settle_member(p_tenant text, p_member_id text, p_id text, p_now timestamptz) returns text language plpgsql as $$
declare
  v_status text;
begin
  perform from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id for update skip locked;
  if not found then return 'locked'; end if;
  -- Read under the lock, since a retry may have opened the member's own family again.
  v_status := werkbank.status_of(p_tenant, p_member_id);
  if v_status = 'live' then return 'locked'; end if;
  delete from werkbank.open_needs n where n.tenant = p_tenant and n.need_id = p_member_id and n.job_id = p_id;
  if not found then return 'settled'; end if;

  if v_status <> 'succeeded' then
    update werkbank.families f set status = werkbank.worst_status(array[f.status, v_status])
    where f.tenant = p_tenant and f.job_id = p_id and f.status <> werkbank.worst_status(array[f.status, v_status]);
  end if;
  return case when werkbank.close_if_done(p_tenant, p_id, p_now) then 'ended' else 'settled' end;
end $$;
comment on function werkbank.settle_member is 'Internal. Tells a family that a member has ended. Answers as settle_need does.';

create or replace function werkbank.recheck_family(p_tenant text, p_id text, p_budget integer, p_now timestamptz) returns integer language plpgsql as $$
declare
  v_cancelled boolean;
begin
  select f.cancel_requested into v_cancelled from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id for update skip locked;
  if not found then
    insert into werkbank.rechecks (tenant, job_id) values (p_tenant, p_id);
    return p_budget;
  end if;
  if v_cancelled then p_budget := werkbank.cancel_members(p_tenant, p_id, p_budget, p_now); end if;
  perform werkbank.close_if_done(p_tenant, p_id, p_now);
  -- If it is still open, it will close after this transaction, and will then see all that waits for it.
  if werkbank.status_of(p_tenant, p_id) = 'live' then return p_budget; end if;
  return werkbank.settle_needs(p_tenant, array[p_id], p_budget, p_now);
end $$;
comment on function werkbank.recheck_family is
  'Internal. The recheck of a job whose family is open. It carries on a cancel, and returns what is left of the budget.';

create or replace function werkbank.cancel_members(p_tenant text, p_id text, p_budget integer, p_now timestamptz) returns integer language plpgsql as $$
declare
  v_members text[] := array(select need_id from werkbank.open_needs_of(p_tenant, p_id));
  v_endings werkbank.ending[];
  v_cancelled integer;
  v_member record;
  v_come_back boolean := current_setting('transaction_isolation') <> 'read committed';
begin
  -- All in one statement, so that none starts because one that it waited for was cancelled a moment earlier.
  with flagged as (
    update werkbank.live_jobs set cancel_requested = true, updated_at = p_now
    where ctid = any(array(
      select locked.row_id from unnest(v_members) member (id) cross join lateral (
        select l.ctid as row_id from werkbank.live_jobs l
        where l.tenant = p_tenant and l.id = member.id and not l.cancel_requested for update skip locked) locked
      limit p_budget))
    returning ctid as row_id, id, state
  )
  select count(*), array_agg(row(row_id, p_tenant, id, 'cancelled', null, null, null, null)::werkbank.ending) filter (where state <> 'active')
  into v_cancelled, v_endings from flagged;
  p_budget := p_budget - v_cancelled;
  if v_endings is not null then perform werkbank.end_jobs(v_endings, p_now); end if;

  -- One statement sees each member either as a job or, if it has spawned meanwhile, as a family.
  for v_member in
    select member.id, (select not l.cancel_requested from werkbank.live_jobs l where l.tenant = p_tenant and l.id = member.id) as was_missed,
      (select f.finished_at is null and not f.cancel_requested from werkbank.families f
        where f.tenant = p_tenant and f.job_id = member.id) as has_family
    from unnest(v_members) member (id)
  loop
    if v_member.has_family and p_budget > 0 then
      perform from werkbank.families f where f.tenant = p_tenant and f.job_id = v_member.id for update skip locked;
      if found then
        update werkbank.families f set cancel_requested = true where f.tenant = p_tenant and f.job_id = v_member.id;
        p_budget := werkbank.cancel_members(p_tenant, v_member.id, p_budget - 1, p_now);
        continue;
      end if;
    end if;
    v_come_back := v_come_back or (v_member.was_missed or v_member.has_family) is true;
  end loop;

  if v_come_back then insert into werkbank.rechecks (tenant, job_id) values (p_tenant, p_id); end if;
  return p_budget;
end $$;
comment on function werkbank.cancel_members is
  'Internal. Cancels up to p_budget jobs of a locked family that is marked as cancelled. The rest is left in rechecks. Returns what is left of the budget.';

create or replace function werkbank.cancel_family(p_tenant text, p_id text, p_now timestamptz) returns text language plpgsql as $$
declare
  v_asked_before boolean;
begin
  select f.cancel_requested into v_asked_before from werkbank.families f
  where f.tenant = p_tenant and f.job_id = p_id and f.finished_at is null for update skip locked;
  if not found then
    return case werkbank.status_of(p_tenant, p_id) when 'live' then 'busy' when 'removed' then 'unknown' else 'final' end;
  end if;
  if not v_asked_before then
    update werkbank.families f set cancel_requested = true where f.tenant = p_tenant and f.job_id = p_id;
    perform werkbank.record_job_event(p_tenant, 'job.cancelled', p_id, jsonb_build_object('was_active', false));
  end if;
  -- The budget is one full list.
  perform werkbank.cancel_members(p_tenant, p_id, 5000, p_now);
  return 'matched';
end $$;
comment on function werkbank.cancel_family is 'Internal. As cancel_job, for a job whose own row could not be locked: it may have left an open family.';

create or replace function werkbank.reopen_family(p_tenant text, p_id text) returns void language plpgsql as $$
declare
  v_was_closed boolean;
  v_member text;
begin
  while p_id is not null loop
    select f.finished_at is not null into v_was_closed from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id for update;
    exit when not found;
    if v_member is not null then perform werkbank.add_members(p_tenant, p_id, array[v_member]); end if;
    -- The retry may be left out after all, or have joined a family that is being cancelled.
    insert into werkbank.rechecks (tenant, job_id) values (p_tenant, p_id);
    exit when not v_was_closed;
    update werkbank.families f set finished_at = null, cancel_requested = false where f.tenant = p_tenant and f.job_id = p_id;
    v_member := p_id;
    p_id := (select j.spawned_by from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id);
  end loop;
end $$;
comment on function werkbank.reopen_family is
  'Internal. Locks a family for the retry of a member. If it has closed, it is opened again, and so are those that it belongs to.';

-- ==== sql/queue/held-leases.sql

create or replace function werkbank.renew_lease(p_row tid, p_ttl_secs integer, p_progress jsonb, p_log_bytes integer, p_now timestamptz,
  out cancelled boolean) language plpgsql as $$
begin
  update werkbank.live_jobs
  set heartbeat_at = p_now, updated_at = p_now, progress = coalesce(p_progress, progress),
    lease_ttl_secs = coalesce(p_ttl_secs, lease_ttl_secs), log_bytes = coalesce(p_log_bytes, log_bytes),
    lease_expires_at = p_now + make_interval(secs => coalesce(p_ttl_secs, lease_ttl_secs)),
    cancel_seen_at = case when cancel_requested then coalesce(cancel_seen_at, p_now) end
  where ctid = p_row
  returning cancel_requested into cancelled;
end $$;
comment on function werkbank.renew_lease is 'Internal. Extends a locked lease, and says whether its job was cancelled. A null leaves a value as it is.';

create or replace function werkbank.heartbeat_jobs(p_items json, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  return to_json(array(
    select coalesce(held.refusal,
      case when werkbank.renew_lease(held.row_id, item.ttl_secs, item.progress, null, v_now) then 'cancelled' else 'renewed' end)
    from json_to_recordset(p_items) item (tenant text, id text, token bytea, ttl_secs integer, progress jsonb),
      werkbank.lock_lease(item.tenant, item.id, item.token) held));
end $$;

create or replace function werkbank.needed_jobs(p_tenant text, p_id text, p_token bytea, p_type text, p_max_bytes integer)
returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_job record;
  v_needed jsonb[] := '{}';
  v_bytes bigint := 0;
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  if not found then return '"lease_lost"'; end if;

  for v_job in
    select need.id, j.step, j.type, j.target_id, j.spawned_by, f.status, f.result -> 'output' as output
    from unnest(werkbank.with_descendants(p_tenant,
      (select j.needs || j.after_jobs from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id))) need (id)
    -- LIMIT keeps each a look-up by key. A job that retention has removed is left out.
    cross join lateral (select * from werkbank.jobs j where j.tenant = p_tenant and j.id = need.id limit 1) j
    cross join lateral (select * from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = need.id limit 1) f
    where j.type = coalesce(p_type, j.type)
  loop
    v_bytes := v_bytes + octet_length(to_json(v_job)::text);
    if v_bytes > p_max_bytes then return '"too_large"'; end if;
    v_needed := v_needed || to_jsonb(v_job);
  end loop;
  return to_json(v_needed);
end $$;
comment on function werkbank.needed_jobs is
  'Internal. The jobs in the needs and after of a leased job and their families, with status and output, or only those of p_type. Otherwise lease_lost or too_large.';

-- ==== sql/queue/job-fields.sql

create or replace function werkbank.read_type(p_value jsonb, p_field text) returns text language sql as $$
  select werkbank.read_word(p_value, p_field, 'plc-provision|qemu-boot|dast|pentest|x-[a-z0-9][a-z0-9_-]{0,197}',
    'must be plc-provision, qemu-boot, dast, pentest or x-<your-own-slug>')
$$;
comment on function werkbank.read_type is 'Internal. Checks the type of a job.';

create or replace function werkbank.read_types(p_value jsonb, p_field text) returns text[] language plpgsql as $$
begin
  if jsonb_typeof(p_value) <> 'array' then perform werkbank.refuse(p_field, 'must be a list of types'); end if;
  if jsonb_array_length(p_value) > 32 then perform werkbank.refuse(p_field, 'must have at most 32 items'); end if;
  return nullif(array(
    select werkbank.read_type(item, format('%s[%s]', p_field, place - 1))
    from jsonb_array_elements(p_value) with ordinality list (item, place)), '{}');
end $$;
comment on function werkbank.read_types is 'Internal. Checks a list of types. An empty one is null.';

create or replace function werkbank.read_rate(p_value jsonb) returns jsonb language plpgsql as $$
begin
  if p_value is null then return null; end if;
  if (case when jsonb_typeof(p_value) = 'object' then p_value - '{key, limit, per_secs}'::text[] = '{}' and p_value ?& '{key, limit, per_secs}' end)
    is not true
  then
    perform werkbank.refuse('rate', 'must be an object with key, limit and per_secs');
  end if;
  return jsonb_build_object('key', werkbank.read_key(p_value -> 'key', 'rate.key'),
    'limit', werkbank.read_integer(p_value -> 'limit', 'rate.limit', 1, 1000000),
    'per_secs', werkbank.read_integer(p_value -> 'per_secs', 'rate.per_secs', 1, 86400));
end $$;
comment on function werkbank.read_rate is 'Internal. Checks a job''s rate. Null stays null.';

create or replace function werkbank.read_details(p_job jsonb) returns jsonb language plpgsql as $$
declare
  v_field text;
  v_details jsonb := nullif(jsonb_strip_nulls(
    jsonb_build_object('may_spawn', werkbank.read_types(nullif(p_job -> 'may_spawn', 'null'), 'may_spawn'),
      'spawn_targets', case when p_job -> 'spawn_targets' <> 'null' then werkbank.read_keys(p_job -> 'spawn_targets', 'spawn_targets', 1000) end)), '{}');
  v_text text := p_job::text;
begin
  foreach v_field in array array['inputs', 'params', 'runtime', 'collect'] loop
    continue when jsonb_typeof(coalesce(p_job -> v_field, 'null')) = 'null';
    if jsonb_typeof(p_job -> v_field) <> 'object' then perform werkbank.refuse(v_field, 'must be a JSON object'); end if;
    if p_job -> v_field @? 'strict $.**{31} ? (@.type() == "object" || @.type() == "array")' then
      perform werkbank.refuse(v_field, 'is nested more than 32 deep');
    end if;
    if exists(
      select from jsonb_path_query(p_job -> v_field, 'strict $.** ? (@.type() == "number" && @.abs() > 9007199254740991)') large
      where case when abs(large::numeric) > 1.7976931348623157e308 then true else large::numeric <> large::float8::text::numeric end
    ) then
      perform werkbank.refuse(v_field, 'an integer beyond 2^53 must be quoted, or a runner would read it rounded');
    end if;
    continue when v_field in ('inputs', 'params') and p_job -> v_field = '{}';
    v_details := coalesce(v_details, '{}') || jsonb_build_object(v_field, p_job -> v_field);
  end loop;

  -- The limit is on compact JSON, and Postgres writes a space after each comma and colon.
  if octet_length(v_text) > 256 * 1024 and (octet_length(v_text) > 512 * 1024
    or octet_length(regexp_replace(v_text, '("(?:[^"\\]|\\.)*")| ', '\1', 'g')) > 256 * 1024)
  then
    perform werkbank.refuse('job', 'is larger than 256 KiB');
  end if;
  return v_details;
end $$;

create or replace function werkbank.check_job_keys(p_job jsonb) returns void language plpgsql as $$
declare
  c_known constant text[] := '{id, tenant, type, target_id, scope, executor, labels, timeout_secs, max_attempts, priority,
    run_at, retry_delay_secs, concurrency_key, rate, needs, after, step, keep_key, dedupe, preview, revision,
    may_spawn, spawn_targets, inputs, params, runtime, collect}';
  v_key text;
begin
  if jsonb_typeof(p_job) is distinct from 'object' then
    perform werkbank.refuse('job', 'must be a JSON object, but is ' || coalesce('of type ' || jsonb_typeof(p_job), 'null'));
  end if;
  for v_key in select left(jsonb_object_keys(p_job - c_known), 100) loop
    perform werkbank.refuse('job', format('unknown key %s', to_json(v_key)));
  end loop;
  foreach v_key in array array['tenant', 'type', 'target_id'] loop
    if p_job ->> v_key is null then perform werkbank.refuse(v_key, 'is required'); end if;
  end loop;
end $$;

-- ==== sql/queue/job-urls.sql

create or replace function werkbank.urls_of(p_details jsonb) returns jsonb language sql immutable as $$
  select jsonb_path_query_array(jsonb_path_query_array(p_details, '$.collect.dast.url') || jsonb_path_query_array(p_details, '$.inputs.*.url'),
    '$[*] ? (@.type() == "string")')
$$;
comment on function werkbank.urls_of is 'Internal. The URLs in a job''s details whose secrets only its runner may see.';

create or replace function werkbank.job_urls(p_tenants text[], p_ids text[]) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
begin
  return (
    select json_agg(coalesce(
      (select werkbank.urls_of(j.details) from werkbank.jobs j where j.tenant = asked.tenant and j.id = asked.id), '[]') order by asked.nth)
    from unnest(p_tenants, p_ids) with ordinality asked (tenant, id, nth));
end $$;
comment on function werkbank.job_urls is 'Internal. As urls_of, for each of these jobs.';

-- ==== sql/queue/lanes.sql

create or replace function werkbank.base_lane_of(p_job werkbank.jobs) returns bigint language sql stable as $$
  select hashtextextended(p_job.tenant, hashtextextended(p_job.executor, hashtextextended(p_job.type,
    hash_array_extended(p_job.labels, 0) # (p_job.priority * 2 + (p_job.concurrency_key is null)::integer))))
$$;
comment on function werkbank.base_lane_of is 'Internal. The lane that a job would belong in without its rate.';

create or replace function werkbank.lane_of(p_job werkbank.jobs) returns bigint language sql stable as $$
  select werkbank.base_lane_of(p_job) # coalesce(jsonb_hash_extended(p_job.rate, 0), 0)
$$;

create or replace function werkbank.rarest_label(p_executor text, p_labels text[]) returns text language plpgsql stable as $$
begin
  if cardinality(p_labels) <= 1 then return coalesce(p_labels[1], ''); end if;
  return (
    select label from unnest(p_labels) label
    order by (
      select count(*) from (
        select from werkbank.lane_marks m where m.executor = p_executor and m.label = label.label and m.base_lane is null
        order by m.tenant, m.lane limit 20
      ) filed), label
    limit 1);
end $$;

create or replace function werkbank.mark_lane(p_tenant text, p_lane bigint, p_job_id text, p_due_at timestamptz, p_now timestamptz)
returns void language plpgsql as $$
declare
  v_mark werkbank.lane_marks;
  v_payload text;
begin
  -- The share lock keeps compact_lanes off the mark until this transaction's jobs are visible to it. That holds only
  -- under read committed. Old marks are left alone, so that a stream of writers cannot keep a head from advancing.
  if current_setting('transaction_isolation') = 'read committed' then
    select * into v_mark from werkbank.lane_marks m
    where m.tenant = p_tenant and m.lane = p_lane and (m.head_due_at, m.head_seq) <= (p_due_at, 0)
      and m.marked_at > clock_timestamp() - interval '1 second'
    order by m.id desc limit 1 for share skip locked;
  end if;

  if v_mark.id is null then
    insert into werkbank.lane_marks (tenant, lane, head_due_at, marked_at, priority, keyed, executor, type,
      labels, label, rate, base_lane, opens_at, head_seq)
    select j.tenant, p_lane, p_due_at, clock_timestamp(), j.priority, j.concurrency_key is not null, j.executor, j.type,
      j.labels, werkbank.rarest_label(j.executor, j.labels), j.rate, case when j.rate is not null then werkbank.base_lane_of(j) end,
      case when j.rate is not null then greatest(p_due_at, werkbank.rate_opens_at(j.tenant, j.rate)) end,
      case when j.rate is null then 0 else werkbank.first_seq(p_tenant, p_lane, p_due_at) end
    from werkbank.jobs j where j.tenant = p_tenant and j.id = p_job_id
    returning * into v_mark;
  end if;

  -- A payload names the lane, so that a server wakes one runner that fits. An empty one makes it check all lanes.
  v_payload := json_build_object('tenant', p_tenant, 'executor', v_mark.executor, 'type', v_mark.type,
    'labels', v_mark.labels);
  perform pg_notify('werkbank', case when greatest(p_due_at, v_mark.opens_at) <= p_now and octet_length(v_payload) < 7900 then v_payload else '' end);
end $$;

create or replace function werkbank.first_seq(p_tenant text, p_lane bigint, p_due_at timestamptz) returns bigint language plpgsql stable as $$
begin
  return coalesce((select seq from werkbank.first_ready(p_tenant, p_lane, p_due_at, 0)), 0);
end $$;
comment on function werkbank.first_seq is 'Internal. The seq of a lane''s first ready job from a time on. It orders lanes that open together.';

create or replace function werkbank.lanes_with_work(p_labels json) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := clock_timestamp();
begin
  return (
    select json_build_object(
      'lanes', coalesce(
        json_agg(json_build_object('tenant', m.tenant, 'executor', m.executor, 'type', m.type, 'labels', m.labels))
          filter (where m.due_at <= v_now),
        '[]'),
      'next_due_ms', 1000 * extract(epoch from min(m.due_at) filter (where m.due_at > v_now) - v_now))
    from json_to_recordset(p_labels) asked (executor text, label text)
    cross join lateral (
      select m.tenant, m.executor, m.type, m.labels, head.due_at
      from (
        select * from werkbank.lane_marks m where m.executor = asked.executor and m.label = asked.label and m.base_lane is null order by m.tenant, m.lane
      ) m
      cross join lateral werkbank.open_tenant(m.tenant) tenant
      cross join lateral werkbank.first_ready(m.tenant, m.lane, m.head_due_at, m.head_seq) head
      union all
      select m.tenant, m.executor, m.type, m.labels, m.opens_at from werkbank.rated_lanes_opening(asked.executor, asked.label, v_now) m
    ) m);
end $$;
comment on function werkbank.lanes_with_work is
  'Internal. Of the lanes filed under these executors and labels, those with a job to lease now, and how long until the next that is delayed or waits for its rate.';

create or replace function werkbank.compact_lane(p_tenant text, p_lane bigint) returns void language plpgsql as $$
declare
  v_marks werkbank.lane_marks[];
  v_head record;
begin
  v_marks := array(
    select m from werkbank.lane_marks m where m.tenant = p_tenant and m.lane = p_lane order by m.id for update skip locked);
  if cardinality(v_marks) = 0 then return; end if;

  -- A new statement sees the jobs of every writer that relied on these marks.
  select head.due_at, head.seq into v_head
  from (select head_due_at, head_seq from unnest(v_marks) order by head_due_at, head_seq limit 1) earliest,
    werkbank.first_ready(p_tenant, p_lane, earliest.head_due_at, earliest.head_seq) head;
  if found then
    update werkbank.lane_marks m set head_due_at = v_head.due_at, head_seq = v_head.seq,
      opens_at = case when m.rate is not null then greatest(v_head.due_at, werkbank.rate_opens_at(m.tenant, m.rate)) end
    where m.tenant = p_tenant and m.lane = p_lane and m.id = v_marks[1].id;
    v_marks := v_marks[2:];
  end if;
  delete from werkbank.lane_marks m
  where m.tenant = p_tenant and m.lane = p_lane and m.id = any(array(select id from unnest(v_marks)));
end $$;

create or replace function werkbank.compact_lanes(p_rated boolean, p_after json, p_limit integer) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_after_tenant text := coalesce(p_after ->> 'tenant', '');
  v_after_lane bigint := coalesce((p_after ->> 'lane')::bigint, 0);
  v_lane record;
  v_seen integer := 0;
begin
  for v_lane in
    select marked.tenant, marked.lane,
      marked.marks > 1 or (head.due_at, head.seq) is distinct from (marked.due_at, marked.seq) as is_stale
    from (
      select m.tenant, m.lane, count(*) as marks, min(m.head_due_at) as due_at, min(m.head_seq) as seq
      from werkbank.lane_marks m
      -- Only lane_marks_by_kind supplies this order, which keeps the planner off the primary key.
      where m.type <> '' and (m.rate is not null, m.tenant, m.lane) > (p_rated, v_after_tenant, v_after_lane) and (m.rate is not null) <= p_rated
      group by m.rate is not null, m.tenant, m.lane order by m.rate is not null, m.tenant, m.lane limit p_limit
    ) marked
    left join lateral werkbank.first_ready(marked.tenant, marked.lane, marked.due_at, marked.seq) head on true
  loop
    if v_lane.is_stale then perform werkbank.compact_lane(v_lane.tenant, v_lane.lane); end if;
    v_seen := v_seen + 1;
    if v_seen = p_limit then return json_build_object('tenant', v_lane.tenant, 'lane', v_lane.lane::text); end if;
  end loop;
  return null;
end $$;
comment on function werkbank.compact_lanes is
  'Internal. Compacts a batch of the lanes with a rate, or of those without, and says where to go on. Null means that the round is over.';

-- ==== sql/queue/lease-lanes.sql

create or replace function werkbank.lanes_under(p_label text, p_request werkbank.lease_request, p_exhausted bigint[], p_has_rates boolean,
  p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  -- The ranges of tenant names to read, in turn: those after the last one served, then from the first. No name holds
  -- a character below '!' or above '~'.
  v_firsts text[] := array[p_request.after_tenant || '!', ''];
  v_lasts text[] := array['~', p_request.after_tenant];
  v_lanes werkbank.lane_quota[] := '{}';
  v_lane werkbank.lane_quota;
  v_tenant text := '';
  v_tenants integer := 0;
begin
  if p_request.tenants is not null then
    v_firsts := p_request.tenants;
    if cardinality(v_firsts) > 1 then
      v_firsts := array(select name from unnest(v_firsts) name order by name collate "C" <= p_request.after_tenant, name collate "C");
    end if;
    v_lasts := v_firsts;
  end if;

  for v_lane in
    select m.tenant, m.lane, m.priority, m.keyed, tenant.max_active, head.due_at, head.seq
    from unnest(v_firsts, v_lasts) names (first, last)
    cross join lateral (
      select m.tenant, m.lane, min(m.priority) as priority, bool_or(m.keyed) as keyed,
        min(m.head_due_at) as due_at, (array_agg(m.head_seq order by m.head_due_at, m.head_seq))[1] as seq
      from werkbank.lane_marks m
      where m.executor = p_request.executor and m.label = p_label and m.base_lane is null and m.tenant between names.first and names.last
        and m.labels <@ p_request.labels
        and (p_request.types is null or m.type = any(p_request.types))
        and m.head_due_at <= p_now and m.lane <> all(p_exhausted)
      group by m.tenant, m.lane order by m.tenant, m.lane
    ) m
    cross join lateral werkbank.open_tenant(m.tenant) tenant
    cross join lateral werkbank.first_ready(m.tenant, m.lane, m.due_at, m.seq) head
    where head.due_at <= p_now
  loop
    if v_lane.tenant <> v_tenant then
      -- Each tenant gets at least one job, so further tenants must wait for the next lease.
      exit when v_tenants = p_request.max;
      v_tenants := v_tenants + 1;
      v_tenant := v_lane.tenant;
    end if;
    v_lanes := v_lanes || v_lane;
  end loop;
  if p_has_rates then v_lanes := v_lanes || werkbank.rated_lanes_under(p_label, v_firsts, v_lasts, p_request, p_exhausted, p_now); end if;
  return v_lanes;
end $$;
comment on function werkbank.lanes_under is
  'Internal. The lanes filed under one label that have a due job for this runner, of the tenants whose turn is next.';

create or replace function werkbank.open_lanes(p_request werkbank.lease_request, p_exhausted bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_label text;
  v_lanes werkbank.lane_quota[] := '{}';
  v_has_rates boolean := (
    select true from werkbank.lane_marks m where m.executor = p_request.executor and m.opens_at is not null order by m.label, m.tenant, m.base_lane limit 1);
begin
  foreach v_label in array p_request.labels || ''::text loop
    v_lanes := v_lanes || werkbank.lanes_under(v_label, p_request, p_exhausted, v_has_rates, p_now);
  end loop;
  if cardinality(v_lanes) = 0 then return v_lanes; end if;
  -- A single lane has nothing to share. Leaving out the query below saves a lease of one job a fifth.
  if cardinality(v_lanes) = 1 then
    v_lanes[1].turn := 1;
    v_lanes[1].quota := p_request.max;
    return v_lanes;
  end if;

  -- The tenants share the batch equally, and those who come first get what is left over.
  return array(
    select row(tenant, lane, priority, keyed, max_active, head_due_at, head_seq, place,
      p_request.max / tenants + (place <= p_request.max % tenants)::integer, rate, null)::werkbank.lane_quota
    from (
      select *, max(place) over () as tenants from (
        select *, dense_rank() over (order by tenant <= p_request.after_tenant, tenant) as place
        -- A lane's marks may be filed under different labels. The earliest head counts.
        from (select distinct on (tenant, lane) * from unnest(v_lanes) order by tenant, lane, head_due_at, head_seq) lanes
      ) ranked where place <= p_request.max
    ) counted);
end $$;
comment on function werkbank.open_lanes is
  'Internal. The lanes with a due job for this runner, each with its tenant''s turn, and its tenant''s share as its quota.';

create or replace function werkbank.apply_limits(p_lanes werkbank.lane_quota[], p_may_wait boolean, p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_lock integer;
  v_refused integer[] := '{}';
begin
  -- Leases that must count a tenant's active jobs or check its keys or rates do so one at a time. All tenants share
  -- 64 locks, which bounds how many one lease holds. It waits for them in order, and only while it holds none.
  for v_lock in select distinct hashtext(tenant) & 63 from unnest(p_lanes) where keyed or max_active is not null or rate is not null order by 1 loop
    if p_may_wait then
      perform pg_advisory_xact_lock(hashtext('werkbank.gate'), v_lock);
    elsif not pg_try_advisory_xact_lock(hashtext('werkbank.gate'), v_lock) then
      v_refused := v_refused || v_lock;
    end if;
  end loop;

  return array(
    select row(q.tenant, q.lane, q.priority, q.keyed, q.max_active, q.head_due_at, q.head_seq, q.turn, case
      when hashtext(q.tenant) & 63 = any(v_refused) then null
      when q.max_active is null then q.quota
      else nullif(greatest(0, least(q.quota, q.max_active - werkbank.active_count(q.tenant))), 0)
    end, q.rate, case when q.rate is not null then werkbank.rate_room(q.tenant, q.rate, q.quota, p_now) end)::werkbank.lane_quota
    from unnest(p_lanes) q);
end $$;
comment on function werkbank.apply_limits is 'Internal. Takes the tenants'' lease locks, cuts quotas to what max_active leaves, and finds what rates allow.';

create or replace function werkbank.split_shares(p_lanes werkbank.lane_quota[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
begin
  if cardinality(p_lanes) = (select max(turn) from unnest(p_lanes) having count(rate) = 0) then return p_lanes; end if;
  -- Nothing is locked here, so that a lease never hides from others the jobs that it will not take.
  return array(
    select row(tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn,
      case when count(seq) > 0 then count(seq) filter (where place <= quota and is_allowed) end, rate, rate_room)::werkbank.lane_quota
    from (
      select *, row_number() over (partition by turn order by seq is null or not is_allowed, priority desc, due_at, seq) as place
      from (
        -- Lanes whose rates have one key share its room.
        select q.*, job.due_at, job.seq, q.rate is null or q.rate_room
          >= row_number() over (partition by q.turn, q.rate ->> 'key' order by job.seq is null, q.priority desc, job.due_at, job.seq) as is_allowed
        from unnest(p_lanes) q
        left join lateral (
          select l.due_at, l.seq from werkbank.live_jobs l
          where l.state = 'ready' and l.tenant = q.tenant and l.lane = q.lane
            and (l.due_at, l.seq) >= (q.head_due_at, q.head_seq) and l.due_at <= p_now
          order by l.due_at, l.seq limit least(coalesce(q.quota, 0), q.rate_room)
        ) job on true
      ) due
    ) ranked
    group by tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn, rate, rate_room);
end $$;
comment on function werkbank.split_shares is
  'Internal. Splits each tenant''s share between its lanes, as far as their rates allow: highest priority, then longest due, then first enqueued.';

-- ==== sql/queue/lease.sql

create or replace function werkbank.lease_batch(p_request werkbank.lease_request, p_askers json, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off set timezone = 'UTC' as $$
declare
  v_askers werkbank.asker[];
  v_asker werkbank.asker;
  v_now timestamptz;
  v_found record;
  v_renewed werkbank.lease[];
  v_leases werkbank.lease[] := '{}';
  v_taken record;
begin
  -- A repeat must wait for the request that it repeats, and only then read the clock. The order rules out a deadlock.
  v_askers := array(select a from json_populate_recordset(null::werkbank.asker, p_askers) a);
  perform pg_advisory_xact_lock(request) from (select request from unnest(v_askers) order by request) a;
  v_now := coalesce(p_now, clock_timestamp());

  -- The rare cases, found with one query.
  select bool_or(a.is_news) as has_news,
    coalesce(array_agg(a) filter (where (select true from werkbank.live_jobs l
      where l.state = 'active' and l.lease_request = a.request limit 1)), '{}') as repeats,
    (select runner_id from werkbank.drained_runners order by runner_id limit 1) is not null as has_drained,
    (select id from werkbank.rechecks order by id limit 1) is not null as has_rechecks
  into v_found from unnest(v_askers) a;

  if v_found.has_news then perform werkbank.record_runners(p_request, v_askers, v_now); end if;
  if v_found.has_drained then
    v_askers := array(select a from unnest(v_askers) a
      where (select true from werkbank.drained_runners d where d.runner_id = a.runner_id) is null);
  end if;
  foreach v_asker in array v_found.repeats loop
    v_renewed := werkbank.renew_request(p_request.tenants, v_asker, v_now);
    v_leases := v_leases || v_renewed;
    if v_renewed is not null then v_askers := array_remove(v_askers, v_asker); end if;
  end loop;

  -- A few, so that a job which a race left waiting starts at once. Long lists are left to the servers' upkeep.
  if v_found.has_rechecks and cardinality(v_askers) > 0 then perform werkbank.recheck_batch(20, v_now); end if;
  v_taken := werkbank.take_jobs(p_request, v_askers, v_now);
  v_leases := v_leases || v_taken.leases;
  return case when cardinality(v_leases) > 0 then werkbank.leased_jobs(v_leases, v_taken.is_full, v_now) end;
end $$;
comment on function werkbank.lease_batch is
  'Internal. Leases jobs to each asker, or gives the live leases of a request that it repeats. Answers as leased_jobs does, or null for none.';

create or replace function werkbank.take_jobs(p_request werkbank.lease_request, p_askers werkbank.asker[], p_now timestamptz,
  out leases werkbank.lease[], out is_full boolean) language plpgsql as $$
declare
  v_asker werkbank.asker;
  v_wanted integer := 0;
  v_leases werkbank.lease[] := '{}';
  v_exhausted bigint[] := '{}';
  -- Large jobs make a batch smaller, so that its reply fits in memory.
  v_bytes_left bigint := 16 * 1024 * 1024;
  v_holds_locks boolean := false;
  v_lanes werkbank.lane_quota[];
  v_lane werkbank.lane_quota;
  v_has_keys boolean;
  v_has_limits boolean;
  v_has_rates boolean;
  v_locked record;
  v_rows tid[];
begin
  foreach v_asker in array p_askers loop v_wanted := v_wanted + v_asker.max; end loop;
  p_request.max := v_wanted;
  while p_request.max > 0 and v_bytes_left > 0 loop
    -- 1. Which lanes fit, and how many jobs each may give.
    v_lanes := werkbank.open_lanes(p_request, v_exhausted, p_now);
    exit when cardinality(v_lanes) = 0;
    v_has_keys := false;
    v_has_limits := false;
    v_has_rates := false;
    foreach v_lane in array v_lanes loop
      v_has_keys := v_has_keys or v_lane.keyed;
      v_has_limits := v_has_limits or v_lane.max_active is not null;
      v_has_rates := v_has_rates or v_lane.rate is not null;
    end loop;
    if v_has_keys or v_has_limits or v_has_rates then
      v_lanes := werkbank.apply_limits(v_lanes, p_may_wait => not v_holds_locks, p_now => p_now);
      v_holds_locks := true;
    end if;
    if cardinality(v_lanes) > 1 or v_has_rates then v_lanes := werkbank.split_shares(v_lanes, p_now); end if;

    -- 2. Lock that many. A lane that falls short is left out of the next round.
    v_locked := werkbank.lock_jobs(v_lanes, p_now);
    v_rows := v_locked.rows;
    v_exhausted := v_exhausted || v_locked.exhausted;

    -- 3. Leave out what is too large for the reply, and what must wait for its concurrency key.
    if v_locked.bytes > v_bytes_left then v_rows := werkbank.rows_that_fit(v_rows, v_bytes_left); end if;
    v_bytes_left := v_bytes_left - v_locked.bytes;
    if v_has_keys then v_rows := werkbank.take_keys(v_rows, p_now); end if;

    -- 4. Activate the rest. The next round starts with the tenant after the last one served.
    v_leases := v_leases || werkbank.activate_jobs(v_rows, p_askers, p_request.secrets, cardinality(v_leases), p_now);
    if v_has_rates then perform werkbank.count_rate_leases(v_leases[v_wanted - p_request.max + 1:], p_now); end if;
    p_request.max := v_wanted - cardinality(v_leases);
    p_request.after_tenant := coalesce(v_leases[cardinality(v_leases)].tenant, p_request.after_tenant);
  end loop;
  leases := v_leases;
  is_full := v_bytes_left <= 0;
end $$;
comment on function werkbank.take_jobs is
  'Internal. Activates as many jobs as the askers want, and gives their leases in order. is_full says that their size ended it.';

create or replace function werkbank.lock_jobs(p_lanes werkbank.lane_quota[], p_now timestamptz,
  out rows tid[], out bytes bigint, out exhausted bigint[]) language plpgsql as $$
declare
  v_only werkbank.lane_quota := p_lanes[1];
begin
  -- The jobs of a single lane are in order already, and most leases have a single lane. This saves them an eighth.
  if cardinality(p_lanes) = 1 then
    select coalesce(array_agg(job.row_id), '{}'), coalesce(sum(job.bytes), 0) into rows, bytes
    from werkbank.lock_lane(v_only, p_now) job;
    exhausted := case when cardinality(rows) < coalesce(v_only.quota, 1) then array[v_only.lane] else '{}' end;
    return;
  end if;

  with locked as materialized (
    select q.lane, q.quota, q.turn, job.row_id, job.bytes,
      row_number() over (partition by q.turn order by job.seq is null, q.priority desc, job.due_at, job.seq) as place
    from unnest(p_lanes) q left join lateral werkbank.lock_lane(q, p_now) job on true
  )
  select
    -- The first job of each tenant, then the second of each, and so on.
    array(select row_id from locked where row_id is not null order by place, turn),
    (select coalesce(sum(locked.bytes), 0) from locked),
    array(select lane from locked group by lane, quota having count(row_id) < coalesce(quota, 1))
  into rows, bytes, exhausted;
end $$;
comment on function werkbank.lock_jobs is
  'Internal. Locks each lane''s quota. Gives the rows in the order of the reply, their size, and the lanes that fell short.';

create or replace function werkbank.lock_lane(p_lane werkbank.lane_quota, p_now timestamptz)
returns table (row_id tid, due_at timestamptz, seq bigint, bytes integer) language sql stable as $$
  select l.ctid, l.due_at, l.seq, l.details_bytes from werkbank.live_jobs l
  where l.state = 'ready' and l.tenant = p_lane.tenant and l.lane = p_lane.lane
    and (l.due_at, l.seq) >= (p_lane.head_due_at, p_lane.head_seq) and l.due_at <= p_now
  order by l.due_at, l.seq limit coalesce(p_lane.quota, 0)
  for update skip locked
$$;
comment on function werkbank.lock_lane is 'Internal. Locks a lane''s quota of due jobs from its head, passing over those that another lease has locked.';

create or replace function werkbank.activate_jobs(p_rows tid[], p_askers werkbank.asker[], p_secrets bytea, p_taken integer, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_leases werkbank.lease[];
begin
  with activated as (
    update werkbank.live_jobs l
    set state = 'active', attempts = l.attempts + 1, runner_id = u.runner_id, lease_request = u.request,
      lease_token = substr(p_secrets, 16 * u.place - 15, 16),
      lease_place = u.place, leased_at = p_now, updated_at = p_now,
      lease_ttl_secs = u.ttl_secs, lease_expires_at = p_now + make_interval(secs => u.ttl_secs),
      stop_secs = case when l.concurrency_key is not null then u.stop_secs end,
      outlives_runner = case when l.concurrency_key is not null then u.outlives_runner end,
      times_out_at = case when l.concurrency_key is not null then p_now + make_interval(secs => l.timeout_secs) end
    from (
      -- The first asker gets all that it wants, then the second. A slice is cut to the rows that there are.
      select job.row_id, (greatest(a.before, p_taken) + job.nth)::integer as place, a.place as asker,
        a.runner_id, a.request, a.ttl_secs, a.stop_secs, a.outlives_runner
      from (select *, (sum(max) over (rows unbounded preceding))::integer - max as before from unnest(p_askers)) a,
        unnest(p_rows[a.before - p_taken + 1 : a.before - p_taken + a.max]) with ordinality job (row_id, nth)
    ) u where l.ctid = u.row_id
    returning row(l.tenant, l.id, l.lease_token, l.attempts, greatest(l.due_at, l.ready_at), u.asker)::werkbank.lease as lease
  )
  select array(select lease from activated) into v_leases;
  return v_leases;
end $$;
comment on function werkbank.activate_jobs is 'Internal. Gives locked jobs to the askers. p_taken counts those that they already have.';

create or replace function werkbank.leased_jobs(p_leases werkbank.lease[], p_is_full boolean, p_now timestamptz) returns json language plpgsql as $$
begin
  -- A list for each field costs far less than an object for each job, which made a drain 10% dearer for Postgres.
  return (
    select to_json(fields) from (
      select p_is_full as is_full, array_agg(lease.asker) as asker,
        array_agg(encode(lease.token, 'hex')) as secret, array_agg(lease.attempt) as attempt,
        array_agg((1000 * date_part('epoch', p_now - lease.ready_at))::bigint) as waited_ms,
        array_agg(j.tenant) as tenant, array_agg(j.id) as id, array_agg(j.type) as type,
        array_agg(j.target_id) as target_id, array_agg(j.scope) as scope, array_agg(j.timeout_secs) as timeout_secs,
        array_agg(j.max_attempts) as max_attempts, array_agg(j.priority) as priority,
        array_agg(j.concurrency_key) as concurrency_key, array_agg(j.details) as details,
        -- The fields that most jobs leave out, as one object for each job that has any.
        array_agg(case when lease.attempt > 1 or cardinality(j.labels) + cardinality(j.needs) > 0 or num_nonnulls(j.run_at, j.retry_delay_secs, j.step,
            j.after_jobs, j.keep_key, j.dedupe, j.preview, j.revision, j.trace, j.rate) > 0
          then json_build_object('labels', j.labels, 'needs', j.needs, 'run_at', j.run_at, 'retry_delay_secs', j.retry_delay_secs,
            'step', j.step, 'after_jobs', j.after_jobs, 'keep_key', j.keep_key, 'dedupe', j.dedupe, 'preview', j.preview,
            'revision', j.revision, 'trace', j.trace, 'rate', j.rate,
            'checkpoint', case when lease.attempt > 1 then werkbank.checkpoint_of(j.tenant, j.id) end) end) as others
      from unnest(p_leases) lease
      -- OFFSET 0 keeps this a look-up by key for each lease, in their order.
      cross join lateral (select * from werkbank.jobs j where j.tenant = lease.tenant and j.id = lease.id offset 0) j
    ) fields);
end $$;
comment on function werkbank.leased_jobs is 'Internal. Each lease with its job, as a server reads them.';

create or replace function werkbank.record_runners(p_request werkbank.lease_request, p_askers werkbank.asker[], p_now timestamptz)
returns void language plpgsql as $$
begin
  insert into werkbank.runners (tenant, runner_id, executor, labels, types, first_seen_at, last_seen_at)
  select distinct tenant, a.runner_id, p_request.executor, p_request.labels, p_request.types, p_now, p_now
  from unnest(coalesce(p_request.tenants, '{*}')) tenant, unnest(p_askers) a where a.is_news order by tenant, a.runner_id
  on conflict on constraint runners_pkey do update
  set (executor, labels, types, last_seen_at) = (excluded.executor, excluded.labels, excluded.types, excluded.last_seen_at);
end $$;
comment on function werkbank.record_runners is 'Internal. Notes what the askers offer, and that they were seen.';

create or replace function werkbank.renew_request(p_tenants text[], p_asker werkbank.asker, p_now timestamptz)
returns werkbank.lease[] language plpgsql as $$
declare
  v_leases werkbank.lease[];
begin
  with renewed as (
    update werkbank.live_jobs l
    set lease_ttl_secs = p_asker.ttl_secs, lease_expires_at = p_now + make_interval(secs => p_asker.ttl_secs),
      updated_at = p_now,
      -- The runner may act on either reply, so the longer wait counts. It counts the timeout from the reply that it gets.
      stop_secs = case when l.concurrency_key is not null then greatest(l.stop_secs, p_asker.stop_secs) end,
      outlives_runner = case when l.concurrency_key is not null then l.outlives_runner or p_asker.outlives_runner end,
      times_out_at = case when l.concurrency_key is not null then p_now + make_interval(secs => l.timeout_secs) end
    where l.state = 'active' and l.lease_request = p_asker.request and l.runner_id = p_asker.runner_id
      and (p_tenants is null or l.tenant = any(p_tenants))
    returning l.lease_place, row(l.tenant, l.id, l.lease_token, l.attempts, greatest(l.due_at, l.ready_at), p_asker.place)::werkbank.lease as lease
  )
  select array_agg(lease order by lease_place) into v_leases from renewed;
  return v_leases;
end $$;
comment on function werkbank.renew_request is 'Internal. Renews and gives the live leases of a request that is repeated. Null if it has none.';

-- ==== sql/queue/logs.sql

create or replace function werkbank.append_log(p_row tid, p_seq integer, p_text text, p_max_bytes integer, p_cut_mark text, p_fits boolean)
returns integer language plpgsql as $$
declare
  v_bytes bytea := convert_to(p_text, 'UTF8');
  v_job record;
  v_room integer;
  v_log_bytes integer;
begin
  select l.tenant, l.id, l.attempts, l.releases, l.log_bytes,
    (select j.preview from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id) as preview
  into v_job from werkbank.live_jobs l where l.ctid = p_row;
  v_room := p_max_bytes - coalesce(v_job.log_bytes, 0);
  if v_room < 0 or p_text = '' then return null; end if;
  if v_job.log_bytes is null and v_job.releases > 1 then perform werkbank.trim_released_logs(v_job.tenant, v_job.id, p_max_bytes); end if;

  v_log_bytes := coalesce(v_job.log_bytes, 0) + length(v_bytes);
  if not p_fits and werkbank.storage_refusal(v_job.tenant, v_job.preview, least(length(v_bytes), v_room)) is not null then
    p_text := p_cut_mark || E'The tenant has no room for the rest of this log (max_storage_mb).\n';
    v_log_bytes := p_max_bytes + 1;
  elsif length(v_bytes) > v_room then
    -- Back to the start of a character.
    while get_byte(v_bytes, v_room) & 192 = 128 loop v_room := v_room - 1; end loop;
    p_text := convert_from(substring(v_bytes for v_room), 'UTF8') || p_cut_mark;
  end if;
  insert into werkbank.job_logs (tenant, job_id, attempt, seq, text, preview)
  values (v_job.tenant, v_job.id, v_job.attempts, p_seq, p_text, v_job.preview)
  on conflict do nothing;
  return case when found then v_log_bytes end;
end $$;
comment on function werkbank.append_log is
  'Internal. Adds to the log of a locked lease, or ends it with a mark if it or its tenant is full. p_fits says that the tenant is known to have room. Answers its new log_bytes, or null if it added nothing.';

create or replace function werkbank.append_logs(p_entries json, p_max_bytes integer, p_cut_mark text, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_entry record;
  v_lock record;
  v_log_bytes integer;
  v_cancelled boolean;
  v_answers json[] := '{}';
begin
  for v_entry in
    with entries as (
      select * from json_to_recordset(p_entries)
        as (tenant text, id text, token bytea, seq integer, text text, renews boolean, ttl_secs integer, progress jsonb)
    )
    -- A tenant that has room for all of its entries, as count_logs counts them, is not asked again for each.
    select *, tenant = any(array(
      select tenant from entries group by tenant having werkbank.storage_refusal(tenant, true, sum(octet_length(text) + 192)) is null)) as fits
    from entries
  loop
    v_lock := werkbank.lock_lease(v_entry.tenant, v_entry.id, v_entry.token);
    v_cancelled := null;
    if v_lock.refusal is null then
      v_log_bytes := werkbank.append_log(v_lock.row_id, v_entry.seq, v_entry.text, p_max_bytes, p_cut_mark, v_entry.fits);
      if v_entry.renews then
        v_cancelled := werkbank.renew_lease(v_lock.row_id, v_entry.ttl_secs, v_entry.progress, v_log_bytes, v_now);
      elsif v_log_bytes is not null then
        update werkbank.live_jobs set log_bytes = v_log_bytes where ctid = v_lock.row_id;
      end if;
    end if;
    v_answers := v_answers
      || coalesce(to_json(v_lock.refusal), json_build_object('appended', v_log_bytes is not null, 'cancelled', v_cancelled));
  end loop;
  return to_json(v_answers);
end $$;
comment on function werkbank.append_logs is
  'Internal. Adds to logs, and renews the leases of the entries that ask for it. Answers, for each, a refusal or an object with appended and cancelled.';

-- ==== sql/queue/needs.sql

create or replace function werkbank.watch_needs(p_jobs werkbank.jobs[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_batch bigint := p_jobs[1].seq / werkbank.seqs_per_batch();
  v_need record;
  v_budget integer := 1000;
  -- An old snapshot may show needs of other jobs as open that have since been settled, so it judges only its own.
  v_only text[] := case when current_setting('transaction_isolation') <> 'read committed'
    then array(select id from unnest(p_jobs)) end;
begin
  for v_need in select distinct j.tenant, need as id from unnest(p_jobs) j, unnest(j.needs || j.after_jobs) need loop
    if werkbank.status_of(v_need.tenant, v_need.id) <> 'live' then
      v_budget := werkbank.settle_needs(v_need.tenant, array[v_need.id], v_budget, p_now, v_only);
    elsif (select j.seq / werkbank.seqs_per_batch() from werkbank.jobs j where j.tenant = v_need.tenant and j.id = v_need.id) <> v_batch then
      -- It may end before this transaction commits, blind to the new jobs. Locking it would hold up its runner.
      insert into werkbank.rechecks (tenant, job_id) values (v_need.tenant, v_need.id);
    end if;
  end loop;
end $$;

create or replace function werkbank.settle_need(p_tenant text, p_need_id text, p_job_id text, p_failure text, p_now timestamptz)
returns text language plpgsql as $$
declare
  v_job record;
begin
  -- Needs change only under the waiting job's lock, so two that end at once cannot each leave it to the other.
  select l.ctid, l.lane, l.due_at, l.concurrency_key into v_job from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_job_id for update skip locked;
  -- What waits may be a family.
  if not found then return werkbank.settle_member(p_tenant, p_need_id, p_job_id, p_now); end if;
  delete from werkbank.open_needs n where n.tenant = p_tenant and n.need_id = p_need_id and n.job_id = p_job_id;
  if not found then return 'settled'; end if;

  if p_failure is not null then
    perform werkbank.finish_jobs(array[row(v_job.ctid, p_tenant, p_job_id, 'cancelled',
      format('needs job "%s", %s ended as %s', p_need_id, coalesce(
        (select 'whose spawned jobs' from werkbank.families f where f.tenant = p_tenant and f.job_id = p_need_id), 'which'), p_failure),
      null, null, null)::werkbank.ending], p_now);
    perform werkbank.note_failed_scan(p_tenant, p_job_id, p_now, 'need_failed');
    return 'ended';
  end if;

  perform from werkbank.open_needs_of(p_tenant, p_job_id) limit 1;
  if not found then
    update werkbank.live_jobs set state = 'ready', ready_at = p_now, updated_at = p_now where ctid = v_job.ctid;
    perform werkbank.mark_lane(p_tenant, v_job.lane, p_job_id, v_job.due_at, p_now);
    if v_job.concurrency_key is not null then perform werkbank.park_if_held(p_tenant, v_job.concurrency_key); end if;
  end if;
  return 'settled';
end $$;
comment on function werkbank.settle_need is
  'Internal. Tells one job that a need has ended. p_failure is the status that cancels it, if any. Answers settled, locked, or ended if that ends the job too.';

create or replace function werkbank.settle_needs(p_tenant text, p_ended text[], p_budget integer, p_now timestamptz, p_only text[] default null)
returns integer language plpgsql as $$
declare
  -- p_ended grows as jobs are cancelled and families close. It is a list and not recursion, since needs may be deeper than the stack.
  v_done integer := 0;
  v_need text;
  v_status text;
  v_waiting record;
  v_come_back boolean;
begin
  while v_done < cardinality(p_ended) loop
    v_done := v_done + 1;
    v_need := p_ended[v_done];
    v_status := null;
    v_come_back := false;

    for v_waiting in
      select * from werkbank.jobs_waiting_for(p_tenant, v_need) where p_only is null or job_id = any(p_only) limit p_budget + 1
    loop
      v_status := coalesce(v_status, replace(werkbank.status_of(p_tenant, v_need), 'removed', 'unknown'));
      if p_budget = 0 or v_status = 'live' then
        v_come_back := true;
        exit;
      end if;
      p_budget := p_budget - 1;
      case werkbank.settle_need(p_tenant, v_need, v_waiting.job_id,
        case when not v_waiting.any_status then nullif(v_status, 'succeeded') end, p_now)
        when 'ended' then p_ended := p_ended || v_waiting.job_id;
        when 'locked' then v_come_back := true;
        else null;
      end case;
    end loop;
    if v_come_back then insert into werkbank.rechecks (tenant, job_id) values (p_tenant, v_need); end if;
  end loop;
  return p_budget;
end $$;

-- ==== sql/queue/rated-lanes.sql

create or replace function werkbank.rated_base_lanes(p_executor text, p_label text, p_first_tenant text, p_last_tenant text)
returns setof werkbank.lane_marks language sql stable as $$
  with recursive earliest as (
    (select m.* from werkbank.lane_marks m
      where m.executor = p_executor and m.label = p_label and m.opens_at is not null and m.tenant between p_first_tenant and p_last_tenant
      order by m.tenant, m.base_lane, m.opens_at limit 1)
    union all
    select later.* from earliest cross join lateral (
      select m.* from werkbank.lane_marks m
      where m.executor = p_executor and m.label = p_label and m.opens_at is not null and (m.tenant, m.base_lane) > (earliest.tenant, earliest.base_lane)
      order by m.tenant, m.base_lane, m.opens_at limit 1
    ) later where later.tenant <= p_last_tenant
  )
  select * from earliest
$$;
comment on function werkbank.rated_base_lanes is 'Internal. Of each base lane under a label, the mark that opens first, in the order of tenants.';

create or replace function werkbank.open_rated_lanes(p_base werkbank.lane_marks, p_wanted integer, p_exhausted bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_seen bigint[] := p_exhausted;
  v_lanes werkbank.lane_quota[] := '{}';
  v_lane werkbank.lane_quota;
  v_max_active integer;
begin
  select max_active into v_max_active from werkbank.open_tenant(p_base.tenant);
  if not found then return v_lanes; end if;

  for v_lane in
    select m.tenant, m.lane, m.priority, m.keyed, v_max_active, null, null, null, null, m.rate from werkbank.lane_marks m
    where m.executor = p_base.executor and m.label = p_base.label and m.tenant = p_base.tenant and m.base_lane = p_base.base_lane
      and m.opens_at <= p_now
    order by m.opens_at, m.head_seq
  loop
    continue when v_lane.lane = any(v_seen);
    v_seen := v_seen || v_lane.lane;
    select head.due_at, head.seq into v_lane.head_due_at, v_lane.head_seq
    from (
      select min(m.head_due_at) as due_at, min(m.head_seq) as seq from werkbank.lane_marks m where m.tenant = v_lane.tenant and m.lane = v_lane.lane
    ) marked, werkbank.first_ready(v_lane.tenant, v_lane.lane, marked.due_at, marked.seq) head;
    if v_lane.head_due_at <= p_now and werkbank.rate_opens_at(v_lane.tenant, v_lane.rate) <= p_now then
      v_lanes := v_lanes || v_lane;
      exit when cardinality(v_lanes) = p_wanted;
    else
      perform werkbank.compact_lane(v_lane.tenant, v_lane.lane);
    end if;
  end loop;
  return v_lanes;
end $$;
comment on function werkbank.open_rated_lanes is 'Internal. The lanes of a base lane that have a job to lease now, those that have been open longest first.';

create or replace function werkbank.rated_lanes_under(p_label text, p_firsts text[], p_lasts text[], p_request werkbank.lease_request,
  p_exhausted bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  -- Each open lane has a job, so max of them fill the lease. With a few more, a lane that has just opened again
  -- usually keeps its place in line.
  v_wanted constant integer := p_request.max + 8;
  v_base werkbank.lane_marks;
  v_open werkbank.lane_quota[];
  v_lanes werkbank.lane_quota[] := '{}';
  v_tenant text := '';
  v_tenants integer := 0;
begin
  for v_base in
    select m.* from unnest(p_firsts, p_lasts) names (first, last), werkbank.rated_base_lanes(p_request.executor, p_label, names.first, names.last) m
    where m.opens_at <= p_now and m.labels <@ p_request.labels and (p_request.types is null or m.type = any(p_request.types))
  loop
    exit when v_base.tenant <> v_tenant and v_tenants = p_request.max;
    v_open := werkbank.open_rated_lanes(v_base, v_wanted, p_exhausted, p_now);
    if cardinality(v_open) > 0 and v_base.tenant <> v_tenant then
      v_tenants := v_tenants + 1;
      v_tenant := v_base.tenant;
    end if;
    v_lanes := v_lanes || v_open;
  end loop;
  return v_lanes;
end $$;
comment on function werkbank.rated_lanes_under is 'Internal. As lanes_under, for lanes with a rate, in the given ranges of tenant names.';

create or replace function werkbank.rated_lanes_opening(p_executor text, p_label text, p_now timestamptz)
returns setof werkbank.lane_marks language plpgsql as $$
declare
  v_base werkbank.lane_marks;
begin
  for v_base in select m.* from werkbank.rated_base_lanes(p_executor, p_label, '', '~') m cross join lateral werkbank.open_tenant(m.tenant) loop
    if v_base.opens_at <= p_now and cardinality(werkbank.open_rated_lanes(v_base, 1, '{}', p_now)) > 0 then return next v_base; end if;
    return query select m.* from werkbank.lane_marks m
    where m.executor = p_executor and m.label = p_label and m.tenant = v_base.tenant and m.base_lane = v_base.base_lane and m.opens_at > p_now
    order by m.opens_at limit 1;
  end loop;
end $$;
comment on function werkbank.rated_lanes_opening is
  'Internal. Of each base lane under a label: a mark that is open if there is a job to lease now, and the mark that opens next.';

-- ==== sql/queue/rates.sql

create or replace function werkbank.last_rate_lease(p_tenant text, p_key text)
returns table (number bigint, began_at timestamptz) language sql stable as $$
  select r.number, r.began_at from werkbank.rate_leases r where r.tenant = p_tenant and r.key = p_key order by r.number desc limit 1
$$;
comment on function werkbank.last_rate_lease is 'Internal. The newest lease with a rate''s key, if there is one.';

create or replace function werkbank.rate_opens_at(p_tenant text, p_rate jsonb) returns timestamptz language plpgsql stable as $$
begin
  return coalesce((
    select r.began_at + make_interval(secs => (p_rate ->> 'per_secs')::integer) from werkbank.rate_leases r
    where r.tenant = p_tenant and r.key = p_rate ->> 'key'
      and r.number = (select number from werkbank.last_rate_lease(p_tenant, p_rate ->> 'key')) - (p_rate ->> 'limit')::integer + 1
  ), '-infinity');
end $$;
comment on function werkbank.rate_opens_at is 'Internal. From when a rate allows its next lease. This time never moves back.';

create or replace function werkbank.rate_room(p_tenant text, p_rate jsonb, p_wanted integer, p_now timestamptz)
returns integer language plpgsql stable as $$
declare
  v_limit integer := p_rate ->> 'limit';
  v_room integer := least(p_wanted, v_limit);
  v_before bigint := (select number from werkbank.last_rate_lease(p_tenant, p_rate ->> 'key')) - v_limit;
begin
  -- Each new lease takes the place of the one that came v_limit before it, which must have left the window.
  return v_room - (
    select count(*) from werkbank.rate_leases r
    where r.tenant = p_tenant and r.key = p_rate ->> 'key' and r.number between v_before + 1 and v_before + v_room
      and r.began_at + make_interval(secs => (p_rate ->> 'per_secs')::integer) > p_now);
end $$;
comment on function werkbank.rate_room is 'Internal. How many of the wanted leases a rate allows now.';

create or replace function werkbank.count_rate_leases(p_leases werkbank.lease[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_lane record;
begin
  for v_lane in
    select taken.tenant, taken.lane, taken.jobs, j.rate
    from (
      select l.tenant, l.lane, count(*) as jobs, min(l.id) as job_id from unnest(p_leases) lease
      -- OFFSET 0 keeps each of these a look-up by key.
      cross join lateral (select * from werkbank.live_jobs l where l.tenant = lease.tenant and l.id = lease.id offset 0) l
      group by l.tenant, l.lane
    ) taken
    cross join lateral (select j.rate from werkbank.jobs j where j.tenant = taken.tenant and j.id = taken.job_id offset 0) j
    where j.rate is not null
  loop
    -- A lease that waited for the lock may have read the clock before the one that it waited for.
    insert into werkbank.rate_leases (tenant, key, number, began_at)
    select v_lane.tenant, v_lane.rate ->> 'key', coalesce(last.number, 0) + nth, greatest(last.began_at, p_now)
    from generate_series(1, v_lane.jobs) nth left join werkbank.last_rate_lease(v_lane.tenant, v_lane.rate ->> 'key') last on true;

    perform werkbank.compact_lane(v_lane.tenant, v_lane.lane);
    -- So that servers with waiting runners learn when the lane opens again.
    perform pg_notify('werkbank', '') from werkbank.lane_marks m
    where m.tenant = v_lane.tenant and m.lane = v_lane.lane and m.opens_at > p_now;
  end loop;
end $$;
comment on function werkbank.count_rate_leases is 'Internal. Counts new leases against their rates, and closes the lanes whose rate is used up.';

create or replace function werkbank.forget_rate_leases(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  -- The longest per_secs, since a job that is yet to come may look back that far.
  v_before timestamptz := coalesce(p_now, clock_timestamp()) - interval '24 hours';
  v_removed integer;
begin
  delete from werkbank.rate_leases where ctid = any(array(
    select r.ctid from werkbank.rate_leases r where r.began_at < v_before order by r.began_at limit p_limit for update skip locked));
  get diagnostics v_removed = row_count;
  return v_removed = p_limit;
end $$;
comment on function werkbank.forget_rate_leases is 'Internal. Removes a batch of the leases that no rate can count any more, and says whether the batch was full.';

-- ==== sql/queue/rechecks.sql

create or replace function werkbank.recheck_batch(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_note record;
  v_job_id text;
  v_notes integer := 0;
  v_budget integer := p_limit;
  v_actor text := current_setting('werkbank.actor', true);
begin
  -- A lease may do this inside another tenant's enqueue, whose credential these events must not name.
  perform set_config('werkbank.actor', '', true);
  for v_note in
    with taken as (
      delete from werkbank.rechecks
      where id = any(array(select id from werkbank.rechecks order by id limit p_limit for update skip locked))
      returning tenant, job_id, concurrency_key
    )
    select tenant, job_id, concurrency_key, count(*) as copies from taken group by tenant, job_id, concurrency_key
  loop
    v_notes := v_notes + v_note.copies;
    v_job_id := coalesce(v_note.job_id, werkbank.key_holder(v_note.tenant, v_note.concurrency_key));
    -- A job that can be locked will end after this transaction, and will then see all that waits for it.
    perform from werkbank.live_jobs l
    where l.tenant = v_note.tenant and l.id = v_job_id and (v_note.job_id is not null or l.lease_token is not null)
    for share skip locked;
    continue when found;

    if v_note.job_id is null then
      continue when werkbank.pin_hold(v_note.tenant, v_note.concurrency_key);
      perform werkbank.free_key(v_note.tenant, v_note.concurrency_key, v_now);
    elsif exists(select from werkbank.live_jobs l where l.tenant = v_note.tenant and l.id = v_job_id) then
      insert into werkbank.rechecks (tenant, job_id) values (v_note.tenant, v_job_id);
    elsif werkbank.status_of(v_note.tenant, v_job_id) = 'live' then
      v_budget := werkbank.recheck_family(v_note.tenant, v_job_id, v_budget, v_now);
    else
      v_budget := werkbank.settle_needs(v_note.tenant, array[v_job_id], v_budget, v_now);
    end if;
  end loop;
  perform set_config('werkbank.actor', coalesce(v_actor, ''), true);
  return v_notes = p_limit or v_budget = 0;
end $$;

-- ==== sql/queue/retention.sql

create or replace function werkbank.is_still_needed(p_tenant text, p_id text) returns boolean language plpgsql as $$
declare
  v_job_id text;
begin
  for v_job_id in select n.job_id from werkbank.job_needs n where n.tenant = p_tenant and n.need_id = p_id order by n.job_id loop
    if werkbank.status_of(p_tenant, v_job_id) = 'live' then return true; end if;
    -- So that the next round does not pass over the same jobs again.
    perform werkbank.forget_need(p_tenant, p_id, v_job_id);
  end loop;
  -- A job can also be made to wait for one that it does not name.
  return (select job_id from werkbank.jobs_waiting_for(p_tenant, p_id) limit 1) is not null;
end $$;

create or replace function werkbank.delete_job(p_tenant text, p_id text) returns void language plpgsql as $$
declare
  v_needs text[];
begin
  -- First, so that little is undone if an application's foreign key refuses.
  delete from werkbank.jobs where tenant = p_tenant and id = p_id returning needs || after_jobs into v_needs;
  delete from werkbank.finished_jobs where tenant = p_tenant and id = p_id;
  delete from werkbank.families where tenant = p_tenant and job_id = p_id;
  delete from werkbank.job_logs where tenant = p_tenant and job_id = p_id;
  delete from werkbank.earlier_attempts where tenant = p_tenant and job_id = p_id;
  perform werkbank.delete_reported(p_tenant, p_id);
  delete from werkbank.dedupe_keys where ctid = any(array(
    select d.ctid from werkbank.dedupe_keys d where d.tenant = p_tenant and d.job_id between p_id and p_id
    order by d.job_id for update skip locked));
  perform werkbank.forget_need(p_tenant, need, p_id) from unnest(v_needs) need;
end $$;

create or replace function werkbank.remove_job(p_tenant text, p_id text, p_cutoff timestamptz, p_has_outside_keys boolean)
returns boolean language plpgsql as $$
declare
  v_job record;
begin
  perform from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id and f.finished_at < p_cutoff for update skip locked;
  if not found then return false; end if;
  select j.spawned_by, j.created_at, j.details ? 'may_spawn' as may_spawn into v_job from werkbank.jobs j
  where j.tenant = p_tenant and j.id = p_id for update skip locked;
  if not found or werkbank.is_still_needed(p_tenant, p_id) then return false; end if;
  if v_job.spawned_by is not null then
    -- A later job may have taken the parent's id.
    if (select j.created_at <= v_job.created_at from werkbank.jobs j where j.tenant = p_tenant and j.id = v_job.spawned_by) then return false; end if;
  end if;
  if v_job.may_spawn then
    perform from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id and f.finished_at < p_cutoff for update skip locked;
    if not found and exists(select from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id) then return false; end if;
  end if;
  if not werkbank.lock_lists(p_tenant, p_id) then return false; end if;

  -- Hundreds of subtransactions slow every other session's snapshots, so they are used only where they are needed.
  if not p_has_outside_keys then
    perform werkbank.delete_job(p_tenant, p_id);
    return true;
  end if;
  begin
    perform werkbank.delete_job(p_tenant, p_id);
    return true;
  exception when integrity_constraint_violation then
    return false;
  end;
end $$;
comment on function werkbank.remove_job is
  'Internal. Removes a job that ended before the cutoff, unless it is locked, still needed, kept by its family, or held by an application''s foreign key.';

-- ==== sql/queue/retry.sql

create or replace function werkbank.newest_retry(p_tenant text, p_id text, p_only_final boolean default false) returns text language plpgsql stable as $$
begin
  return (
    with recursive retry (id, seq) as (
      select p_id collate "C", 0::bigint
      union all
      select later.id, later.seq from retry cross join lateral (
        -- Only jobs_by_retry_of supplies this order, which keeps the planner off the primary key.
        select j.id, j.seq from werkbank.jobs j where j.tenant = p_tenant and j.retry_of = retry.id collate "default" order by j.seq
      ) later
    )
    select id from retry where not p_only_final or seq = 0 or werkbank.status_of(p_tenant, id) <> 'live' order by seq desc limit 1);
end $$;
comment on function werkbank.newest_retry is 'Internal. The newest of a job, its retries, their retries and so on.';

create or replace function werkbank.retry_jobs(p_tenant text, p_ids text[], p_unmet text, p_submitted_by text, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_job werkbank.jobs;
  v_jobs werkbank.jobs[];
  v_copies jsonb;
  v_chains jsonb;
  v_newest text;
  v_link record;
  v_before jsonb;
  v_groups jsonb[] := '{}';
  v_runs jsonb;
begin
  -- A retry that is sent twice at once must find the first one's job.
  perform pg_advisory_xact_lock(hashtext('werkbank.retry'), hashtext(p_tenant));

  -- 1. Choose the jobs to copy.
  select * into v_jobs, v_copies, v_chains from werkbank.choose_retries(p_tenant, p_ids, p_unmet = 'retry');
  -- The copies are one batch, and so must be fewer than seqs_per_batch.
  if cardinality(v_jobs) > 8000 then perform werkbank.refuse('with_needs', 'would retry more than 8000 jobs'); end if;
  v_jobs := array(select j from unnest(v_jobs) j order by j.seq);
  -- Before the needs are judged, since a job may need the family that one of these copies repairs.
  perform werkbank.reopen_family(p_tenant, parent) from (select distinct spawned_by from unnest(v_jobs)) spawned (parent) where parent is not null;

  -- 2. Refuse or leave out those with a need that is not met. Leaving one out may leave another's need unmet.
  while p_unmet <> 'ignore' and v_copies is distinct from v_before loop
    v_before := v_copies;
    foreach v_job in array v_jobs loop
      continue when not v_copies ? werkbank.newest_retry(p_tenant, v_job.id);
      select * into v_link from werkbank.links_of_retry(v_job, v_copies)
      -- A chain must not run again without a step that retention has removed.
      where is_unmet or v_chains ? v_job.id and status = 'removed' and id = any(v_job.needs) limit 1;
      continue when not found;
      if p_unmet <> 'skip' then
        raise exception 'job_id: job "%" needs job "%", % ignore_needs (--ignore-needs) to run without it', v_job.id, v_link.id,
          case when v_link.status = 'removed' then 'which was removed. Pass'
            when (select f.size > 0 from werkbank.families f where f.tenant = p_tenant and f.job_id = v_link.new_id)
              then format('whose spawned jobs ended as %s. Retry those that did not succeed first (--spawned-by), '
                'or pass with_needs (--with-needs) to spawn them all anew, or', v_link.status)
            else format('which ended as %s. Retry that first, or pass with_needs (--with-needs) to retry both, or', v_link.status) end
        using errcode = 'WB409';
      end if;
      v_copies := v_copies - array(select werkbank.newest_retry(p_tenant, id) from unnest(werkbank.steps_with(v_chains, v_job.id)) id);
    end loop;
  end loop;

  -- 3. Store the copies.
  v_runs := (
    select jsonb_agg(jsonb_build_object('steps', array(select v_copies ->> id from unnest(newest) id),
      'clean_ups', werkbank.due_clean_ups(p_tenant, ids || newest)))
    from (
      select array_agg(id) as ids, array_agg(werkbank.newest_retry(p_tenant, id)) as newest
      from jsonb_object_keys(v_chains) id group by werkbank.first_step(v_chains, id)) chain);
  foreach v_job in array v_jobs loop
    v_newest := werkbank.newest_retry(p_tenant, v_job.id);
    continue when not v_copies ? v_newest;
    v_job := werkbank.relink(v_job,
      (select jsonb_object_agg(id, case when not is_unmet then new_id end) from werkbank.links_of_retry(v_job, v_copies)));
    perform werkbank.record_job_event(p_tenant, 'job.retried', v_job.id, jsonb_build_object('new_job_id', v_copies ->> v_newest));
    v_job.retry_of := v_job.id;
    v_job.id := v_copies ->> v_newest;
    v_job.run_at := null;
    v_job.dedupe := null;
    v_job.trace := null;
    v_job.submitted_by := p_submitted_by;
    v_groups := v_groups || werkbank.group_of(v_job, cardinality(v_groups));
  end loop;
  perform werkbank.insert_jobs(to_json(v_groups), cardinality(v_groups), p_now);
  perform werkbank.join_family(p_tenant, copy ->> 'spawned_by', array_agg(copy ->> 'id'))
  from unnest(v_groups) copy where copy ->> 'spawned_by' is not null group by copy ->> 'spawned_by';
  -- A copy whose need has failed meanwhile was cancelled before its family waited for it.
  insert into werkbank.rechecks (tenant, job_id)
  select p_tenant, copy ->> 'id' from unnest(v_groups) copy
  where copy ->> 'spawned_by' is not null and werkbank.status_of(p_tenant, copy ->> 'id') <> 'live';
  perform werkbank.follow_clean_ups(p_tenant, v_runs, coalesce(p_now, clock_timestamp()));
  return json_build_object('count', cardinality(v_groups), 'skipped', cardinality(v_jobs) - cardinality(v_groups));
end $$;

create or replace function werkbank.retry_job(p_tenant text, p_id text, p_unmet text, p_submitted_by text, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_retried json;
begin
  case werkbank.status_of(p_tenant, p_id)
    when 'removed' then
      raise exception 'job_id: job % does not exist in tenant "%"', to_json(p_id), p_tenant using errcode = 'WB404';
    when 'live' then
      raise exception 'job_id: job % has not ended yet%', to_json(p_id),
        coalesce((select ': it waits for the jobs that it spawned' from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id), '')
      using errcode = 'WB409';
    else
      if werkbank.is_import(p_tenant, p_id) then
        raise exception 'job_id: job % is an import, which no runner can repeat. Import the reports again', to_json(p_id)
        using errcode = 'WB409';
      end if;
      v_retried := werkbank.retry_jobs(p_tenant, array[p_id], p_unmet, p_submitted_by, p_now);
  end case;
  return json_build_object('id', werkbank.newest_retry(p_tenant, p_id), 'count', v_retried -> 'count');
end $$;

-- ==== sql/queue/schedules.sql

create or replace function werkbank.run_status(p_tenant text, p_ids text[], out status text, out finished_at timestamptz)
language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
  v_statuses text[];
begin
  -- A list of schedules asks for each row, and most have no run under way.
  if coalesce(cardinality(p_ids), 0) = 0 then return; end if;
  select array_agg(job.status), max(job.finished_at) into v_statuses, finished_at
  from unnest(p_ids) listed (id), lateral (
    select case when l.state <> 'active' then 'queued' when l.heartbeat_at is null then 'leased' else 'running' end as status,
      null::timestamptz as finished_at
    from werkbank.live_jobs l where l.tenant = p_tenant and l.id = listed.id
    union all
    select case when family.job_id is null then f.status when family.finished_at is null then 'running' else family.status end,
      coalesce(family.finished_at, f.finished_at)
    from werkbank.finished_jobs f
    left join lateral (select * from werkbank.families m where m.tenant = p_tenant and m.job_id = listed.id limit 1) family on true
    where f.tenant = p_tenant and f.id = listed.id
    limit 1
  ) job;
  -- The first of these that any job has, so that a run has ended only when all have, and succeeded only if all did.
  select ranked.status into status
  from unnest('{running, leased, queued, failed, expired, cancelled, succeeded}'::text[]) with ordinality ranked (status, nth)
  where ranked.status = any(v_statuses) order by ranked.nth limit 1;
end $$;
comment on function werkbank.run_status is 'Internal. One status for several jobs with their families, and when the last of them ended. Null if none is left.';

create or replace function werkbank.settle_schedule_runs(p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = '1s' as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_run werkbank.schedule_runs;
  v_end record;
  v_failed boolean;
  v_failed_runs integer;
  v_settled integer := 0;
  v_open werkbank.schedule_runs[] := '{}';
  v_is_untried boolean;
begin
  for v_run in
    select * from werkbank.schedule_runs r where r.check_at <= v_now order by r.check_at limit p_limit for update skip locked
  loop
    v_end := werkbank.run_status(v_run.tenant, v_run.job_ids);
    if v_end.status in ('queued', 'leased', 'running') then
      update werkbank.schedule_runs r set check_at = v_now + interval '5 seconds'
      where (r.tenant, r.name, r.last_job_id) = (v_run.tenant, v_run.name, v_run.last_job_id);
      v_open := v_open || v_run;
      continue;
    end if;

    select s.last_success_at is null into v_is_untried from werkbank.schedules s
    where (s.tenant, s.name) = (v_run.tenant, v_run.name) for no key update skip locked;
    continue when not found;
    if v_is_untried then perform werkbank.note_first_scans(v_run); end if;
    v_failed := v_end.status in ('failed', 'expired');
    update werkbank.schedules s
    set last_status = case when s.last_job_id = v_run.last_job_id then v_end.status else s.last_status end,
      last_success_at = greatest(s.last_success_at, case when v_end.status = 'succeeded' then v_end.finished_at end),
      failed_runs = case
        -- A failure that is seen late does not count once a later run has succeeded.
        when v_end.finished_at < s.last_success_at then s.failed_runs
        when v_end.status = 'succeeded' then 0
        when v_failed then s.failed_runs + 1
        else s.failed_runs
      end
    where (s.tenant, s.name) = (v_run.tenant, v_run.name)
    returning case when v_end.finished_at < s.last_success_at then null else s.failed_runs end into v_failed_runs;
    if v_failed and v_failed_runs = 1 then
      perform werkbank.record_event(v_run.tenant, 'schedule.failing', v_run.name,
        jsonb_build_object('reason', 'a run ended as ' || v_end.status) || werkbank.describe_failed_run(v_run.tenant, v_run.job_ids));
    end if;

    delete from werkbank.schedule_runs r where (r.tenant, r.name, r.last_job_id) = (v_run.tenant, v_run.name, v_run.last_job_id);
    v_settled := v_settled + 1;
  end loop;
  if cardinality(v_open) > 0 then perform werkbank.note_waiting_scans(v_open); end if;
  return v_settled;
end $$;

-- ==== sql/queue/spawn.sql

create or replace function werkbank.describe_parent(p_tenant text, p_id text, p_token bytea) returns json language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  if not found then return to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)); end if;
  return json_build_object(
    'row', (select to_jsonb(j) - 'run_at' from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id),
    'depth', (
      with recursive line (id, depth) as (
        select p_id collate "C", 0
        union all
        select (select j.spawned_by from werkbank.jobs j where j.tenant = p_tenant and j.id = line.id), depth + 1
        -- An id that was used again could close a circle.
        from line where id is not null and depth < 100
      )
      select max(depth) from line where id is not null));
end $$;
comment on function werkbank.describe_parent is 'Internal. A leased job, and how many jobs it descends from. Or else a refusal.';

create or replace function werkbank.add_members(p_tenant text, p_id text, p_members text[]) returns void language plpgsql as $$
begin
  insert into werkbank.open_needs (tenant, need_id, job_id, any_status)
  select p_tenant, member, p_id, true from unnest(p_members) member on conflict do nothing;
end $$;
comment on function werkbank.add_members is 'Internal. Makes a locked family wait for these jobs.';

create or replace function werkbank.keys_of_chain(p_tenant text, p_chain bigint, p_wanted text[]) returns text[] language plpgsql as $$
begin
  return array(
    select key from unnest(p_wanted) wanted (key)
    -- The lock keeps the chain from letting the key go before it sees the jobs that join it.
    where (select true from werkbank.chain_keys c where c.tenant = p_tenant and c.concurrency_key = wanted.key and c.chain = p_chain for share)
      or key in (select concurrency_key from werkbank.jobs_of_chain(p_tenant, p_chain)));
end $$;
comment on function werkbank.keys_of_chain is 'Internal. Those of these keys that a chain holds, or will take when it starts.';

create or replace function werkbank.join_family(p_tenant text, p_id text, p_members text[]) returns text language plpgsql as $$
declare
  v_family werkbank.families := (select f from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id);
  v_jobs werkbank.jobs[];
  v_keys text[];
begin
  -- Retention has removed the parent of a job that is retried.
  if v_family.job_id is null then return null; end if;
  perform werkbank.add_members(p_tenant, p_id, p_members);
  -- The chain may have ended, as it has for a late retry.
  if v_family.chain is null or (select true from werkbank.jobs_of_chain(p_tenant, v_family.chain) limit 1) is null
    and (select true from werkbank.families f where f.chain = v_family.chain and f.concurrency_key is not null order by f.chain, f.job_id limit 1) is null
  then return null; end if;

  v_jobs := array(select (select j from werkbank.jobs j where j.tenant = p_tenant and j.id = member) from unnest(p_members) member);
  v_keys := werkbank.keys_of_chain(p_tenant, v_family.chain, array(select distinct concurrency_key from unnest(v_jobs)));
  update werkbank.live_jobs set chain = v_family.chain where ctid = any(array(
    select (select l.ctid from werkbank.live_jobs l where l.tenant = p_tenant and l.id = j.id) from unnest(v_jobs) j
    where j.concurrency_key = any(v_keys) or j.concurrency_key is null and j.details ? 'may_spawn'));
  return (select id from unnest(v_jobs) where concurrency_key is not null and concurrency_key <> all(v_keys) limit 1);
end $$;
comment on function werkbank.join_family is
  'Internal. Adds new jobs to a locked family, and to its chain. Returns the id of one whose key is not that chain''s, if any.';

create or replace function werkbank.spawn_jobs(p_tenant text, p_id text, p_token bytea, p_spawn json, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_parent werkbank.live_jobs := (select l from werkbank.live_jobs l where l.ctid = v_lock.row_id);
  v_ids text[];
  v_taken json;
  v_stranger text;
begin
  if v_lock.refusal is not null then return to_json(v_lock.refusal); end if;
  if v_parent.cancel_requested then
    insert into werkbank.families (tenant, job_id, size, status, finished_at, cancel_requested) values (p_tenant, p_id, 0, 'cancelled', v_now, true);
    return null;
  end if;

  v_ids := array(select id from werkbank.unpack_jobs(p_spawn) order by place);
  v_taken := werkbank.insert_jobs(p_spawn, cardinality(v_ids), v_now) -> 0;
  if v_taken is not null then perform werkbank.refuse(format('jobs[%s].id', v_taken ->> 'index'), 'a job with this id exists already'); end if;
  insert into werkbank.families (tenant, job_id, size, status, cancel_requested, chain, concurrency_key)
  values (p_tenant, p_id, cardinality(v_ids), 'succeeded', false, v_parent.chain, case when v_parent.chain is not null then v_parent.concurrency_key end);
  v_stranger := werkbank.join_family(p_tenant, p_id, v_ids);
  if v_stranger is not null then
    perform werkbank.refuse(format('jobs[%s].concurrency_key', array_position(v_ids, v_stranger) - 1),
      'must be a key that the parent''s chain keeps, or two chains could wait for each other');
  end if;
  return null;
exception
  when sqlstate 'WB400' then
    return json_build_object('refusal', regexp_replace(regexp_replace(sqlerrm, '^jobs\[', 'spawn['), '^(needs|after):', 'spawn[0].\1:'));
  when sqlstate 'WB413' or sqlstate 'WB429' then
    return json_build_object('refusal', 'spawn: ' || sqlerrm, 'may_pass', true);
end $$;
comment on function werkbank.spawn_jobs is
  'Internal. Stores groups as the family of a leased job, whose result the caller must record next. Answers null, or else stores nothing and answers a lease''s refusal or an object with the reason.';

create or replace function werkbank.complete_job(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb, p_spawn json, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
begin
  return coalesce(
    case when p_spawn is not null then werkbank.spawn_jobs(p_tenant, p_id, p_token, p_spawn, p_now) end,
    werkbank.complete_one(p_tenant, p_id, p_token, p_status, p_error, p_result, p_now));
end $$;
comment on function werkbank.complete_job is
  'Internal. Records one result with the jobs that it spawns, if any. Answers as complete_one does, or as spawn_jobs refuses.';

create or replace function werkbank.shares_scope(p_job werkbank.jobs) returns boolean language plpgsql stable as $$
begin
  if p_job.spawn_root is null then return false; end if;
  return (select (j.target_id, j.scope) = (p_job.target_id, p_job.scope) from werkbank.jobs j where j.tenant = p_job.tenant and j.id = p_job.spawn_root) is true
    -- One of the two may be the job itself, or the one that it repeats. Only jobs_by_root supplies this order.
    or (select true from werkbank.jobs j
      where j.spawn_root between p_job.spawn_root and p_job.spawn_root and j.retry_of is null
        and (j.tenant, j.target_id, j.scope) = (p_job.tenant, p_job.target_id, p_job.scope)
      order by j.spawn_root, j.tenant, j.target_id, j.scope, j.seq offset 1 limit 1) is true;
end $$;
comment on function werkbank.shares_scope is 'Internal. Whether a spawned job has the target and scope of another that descends from the same submitted job, or of that one.';

-- ==== sql/queue/sweep.sql

create or replace function werkbank.note_lost_leases(p_endings werkbank.ending[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_row tid;
  v_job werkbank.live_jobs;
begin
  for v_row in select row_id from unnest(p_endings) loop
    select * into v_job from werkbank.live_jobs l where l.ctid = v_row;
    -- Whatever the outcome is called: a lease that runs out after a cancel ends as cancelled.
    continue when v_job.lease_expires_at > p_now;
    update werkbank.runners
    set last_seen_at = greatest(last_seen_at, v_job.heartbeat_at, v_job.leased_at),
      lease_lost_at = greatest(lease_lost_at, v_job.lease_expires_at)
    where ctid = any(array(
      select r.ctid from werkbank.runners r
      where r.tenant = any(array[v_job.tenant, '*']) and r.runner_id = v_job.runner_id collate "C" for update skip locked));
  end loop;
exception when others then
  -- This only informs people, so a fault in it must not keep the leases from expiring.
  raise warning 'the runners of expired leases were not updated: %', sqlerrm;
end $$;
comment on function werkbank.note_lost_leases is 'Internal. Keeps what the leases that ran out tell of their runners.';

create or replace function werkbank.end_overdue(p_grace_secs double precision, p_own_pace boolean, p_limit integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set plan_cache_mode = force_generic_plan set lock_timeout = '1s' set enable_sort = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_grace interval := make_interval(secs => p_grace_secs);
  -- Leases not heard from since before this time are spared: their runners could not check in.
  v_spare_before timestamptz := '-infinity';
  v_sweeper werkbank.sweeper;
  v_endings werkbank.ending[];
  v_attempts json;
begin
  if p_now is null then
    v_sweeper := werkbank.note_sweep(p_own_pace, v_grace, v_now);
    if v_now < v_sweeper.outage_ended_at + v_grace then v_spare_before := v_sweeper.outage_ended_at; end if;
  end if;

  select array_agg(row(row_id, tenant, id, outcome,
    case outcome when 'timeout' then 'timeout' when 'lease_expired' then 'the lease expired' end,
    null, null, due_again_at)::werkbank.ending),
    json_agg(json_build_object('outcome', outcome, 'type', (job).type, 'counted_as', case
      when outcome = 'timeout' then 'timed_out'
      when outcome = 'cancelled' then 'cancelled'
      when due_again_at is null then 'expired'
      else 'requeued'
    end))
  into v_endings, v_attempts
  from (
    select l.ctid as row_id, l.tenant, l.id, l as job, case
      when l.cancel_requested then 'cancelled'
      when j.deadline <= least(v_now, l.lease_expires_at) then 'timeout'
      else 'lease_expired'
    end as outcome
    from werkbank.live_jobs l
    cross join lateral (select l.leased_at + v_grace + make_interval(secs => l.timeout_secs) as deadline) j
    where l.state = 'active' and least(l.lease_expires_at, l.cancel_seen_at + v_grace, j.deadline)
      <= case when coalesce(l.heartbeat_at, l.leased_at) >= v_spare_before then v_now else v_sweeper.no_grace_before end
    limit p_limit for update of l skip locked
  ) overdue, werkbank.due_again_at(job, outcome, null, v_now) due_again_at;

  if v_endings is not null then
    perform werkbank.note_lost_leases(v_endings, v_now);
    perform werkbank.hold_keys(array(select row_id from unnest(v_endings)), false, v_now);
    -- With no budget, the jobs that wait for these are left to rechecks, so that nothing they do can keep a lease alive.
    perform werkbank.end_jobs(v_endings, v_now, p_budget => 0);
  end if;
  perform werkbank.end_lapsed_holds(p_limit, v_now);
  return coalesce(v_attempts, '[]');
end $$;

-- ==== sql/queue/whole-chains.sql

create or replace function werkbank.is_under_way(p_tenant text, p_ids text[]) returns boolean language plpgsql stable as $$
begin
  return exists(select from unnest(p_ids) id where werkbank.status_of(p_tenant, id) = 'live') and not exists(
    with recursive needed (id) as (
      select unnest(p_ids) collate "C"
      union
      select unnest((select j.needs from werkbank.jobs j where j.tenant = p_tenant and j.id = needed.id))
      from needed where (select l.state = 'needs' from werkbank.live_jobs l where l.tenant = p_tenant and l.id = needed.id)
    )
    select from needed where coalesce(
      (select l.cancel_requested from werkbank.live_jobs l where l.tenant = p_tenant and l.id = needed.id),
      (select f.status <> 'succeeded' or f.cancel_requested and f.finished_at is null from werkbank.families f
        where f.tenant = p_tenant and f.job_id = needed.id),
      (select f.status <> 'succeeded' from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = needed.id)));
end $$;

-- ==== sql/storage/previews.sql

create or replace function werkbank.count_preview_list() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off as $$
begin
  update werkbank.previews set bytes = bytes + pg_column_size(new.fingerprints) + coalesce(pg_column_size(new.dropped), 0)
    + coalesce(pg_column_size(new.unconfirmed), 0)
  where tenant = new.tenant and job_id = new.job_id;
  return null;
end $$;
comment on function werkbank.count_preview_list is 'Internal. Adds the names of the findings that a preview stored to its size.';

-- ==== sql/access/views.sql

create or replace view werkbank.tenant_status as
select t.tenant, t.paused, t.max_active, t.max_queued, t.retention_days, t.created_at, t.max_storage_mb, t.deadlines
from werkbank.tenants t
where coalesce(t.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on column werkbank.tenant_status.deadlines is 'The days in which a finding of each severity is to be mended, such as {"critical": 7}.';

-- ==== sql/events/webhook-status.sql

create or replace view werkbank.webhook_status as
select w.tenant, w.id, w.types, w.min_severity,
  (select count(*)::integer from (
    select from werkbank.webhook_deliveries d where d.tenant = w.tenant and d.webhook_id = w.id limit 1000) owed) as pending,
  w.last_attempt_at, w.last_outcome, w.last_delivered_at, w.failing_since, w.throttled_until, w.disabled_at, w.disabled_reason,
  w.created_at, w.owner, w.tag
from werkbank.webhooks w
where coalesce(w.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on column werkbank.webhook_status.owner is 'It hears only of the targets of this owner. Null means any.';
comment on column werkbank.webhook_status.tag is 'It hears only of the targets with this tag. Null means any.';

-- ==== sql/findings/owners.sql

create or replace view werkbank.target_owners as
select t.tenant, t.target_id, t.owner, t.tags from werkbank.targets t
where coalesce(t.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.target_owners is 'The owner and the tags of each target that was put or applied.';
comment on column werkbank.target_owners.tenant is 'The tenant that owns the row.';
comment on column werkbank.target_owners.target_id is 'What is scanned.';
comment on column werkbank.target_owners.owner is 'The team or person that mends its findings.';
comment on column werkbank.target_owners.tags is 'Its tags, sorted.';

-- ==== sql/findings/reported.sql

create or replace view werkbank.reported_entries as
select r.tenant, r.job_id, r.attempt, r.kind, r.previewed_at, e.fingerprint, e.severity, e.status
from werkbank.reported_findings r cross join lateral (
  select * from unnest(r.fingerprints, r.severities, r.statuses)
  union all
  select e.fingerprint, e.severity, e.status
  from (select * from werkbank.finding_lists l where (l.tenant, l.id) = (r.tenant, r.list_id) offset 0) l,
    unnest(l.fingerprints, l.severities, l.statuses, string_to_array(r.dropped, null)) e (fingerprint, severity, status, dropped)
  where e.dropped is distinct from '1') e (fingerprint, severity, status);
comment on view werkbank.reported_entries is 'Internal. Each finding that each attempt reported.';
comment on column werkbank.reported_entries.tenant is 'The tenant that owns the row.';
comment on column werkbank.reported_entries.job_id is 'The id of the job.';
comment on column werkbank.reported_entries.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.reported_entries.kind is 'finding or dast.';
comment on column werkbank.reported_entries.previewed_at is 'As in reported_findings.';
comment on column werkbank.reported_entries.fingerprint is 'The name of the finding.';
comment on column werkbank.reported_entries.severity is 'The severity that the attempt gave it.';
comment on column werkbank.reported_entries.status is 'The status that the attempt gave it, if that was recorded.';

-- ==== sql/findings/views.sql

create or replace view werkbank.job_findings as
select r.tenant, r.job_id, r.attempt, r.kind, r.fingerprint, r.severity
from werkbank.reported_entries r
where coalesce(r.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);

-- ==== sql/queue/rated-lanes.sql

create or replace view werkbank.lane_openings as
select m.tenant, m.lane, (
    -- As rate_opens_at, which a reader may not execute.
    select r.began_at + make_interval(secs => (m.rate ->> 'per_secs')::integer) from werkbank.rate_leases r
    where r.tenant = m.tenant and r.key = m.rate ->> 'key' and r.number = 1 - (m.rate ->> 'limit')::integer
      + (select max(last.number) from werkbank.rate_leases last where last.tenant = m.tenant and last.key = m.rate ->> 'key')
  ) as opens_at
from werkbank.lane_marks m where m.rate is not null;
comment on view werkbank.lane_openings is 'Internal. One row for each mark of a lane with a rate.';
comment on column werkbank.lane_openings.tenant is 'The tenant that owns the row.';
comment on column werkbank.lane_openings.lane is 'As in live_jobs.';
comment on column werkbank.lane_openings.opens_at is 'From when the rate allows its next lease. Null if it has never been used up.';

-- ==== sql/queue/views/job-status.sql

create or replace view werkbank.job_status as
select s.tenant, s.id, j.type, j.target_id, j.executor, j.labels, s.status, s.attempts, s.leased_by, s.lease_expires_at,
  s.heartbeat_at, s.cancel_requested,
  case when s.status = 'queued' and s.attempts > 0 then (
    select a.error from werkbank.earlier_attempts a where a.tenant = j.tenant and a.job_id = j.id and a.attempt = s.attempts
  ) else s.error end as error,
  j.created_at, s.updated_at, s.finished_at, s.started_at, s.due_at, j.scope, j.priority, j.max_attempts,
  j.concurrency_key, j.needs, nullif(j.retry_of, '') as retry_of, s.progress, j.step, coalesce(j.after_jobs, '{}') as after_jobs,
  j.preview is not null as preview, coalesce(j.revision, s.revision) as revision,
  (select r.id from werkbank.jobs r where r.tenant = j.tenant and r.retry_of = j.id collate "default"
    order by r.seq desc limit 1) as retried_as,
  regexp_replace(coalesce(nullif(j.details -> 'params', 'null'), '{}')::text, '(:(?:\\\\)?/(?:\\\\)?/)[^/\\?#\s"<>]+@(?!sha\d+:)', '\1***@', 'g')::jsonb as params, j.submitted_by,
  nullif(j.spawned_by, '') as spawned_by
from werkbank.jobs j
join (
  select tenant, id,
    case when state <> 'active' then 'queued' when heartbeat_at is null then 'leased' else 'running' end as status,
    attempts, runner_id as leased_by, lease_expires_at, heartbeat_at, cancel_requested, null::text as error, updated_at,
    null::timestamptz as finished_at, leased_at as started_at, due_at, progress, null::text as revision
  from werkbank.live_jobs
  union all
  select tenant, id, status, attempts, runner_id, null::timestamptz, heartbeat_at, cancel_requested, error, finished_at,
    finished_at, started_at, null::timestamptz, progress, result ->> 'revision'
  from werkbank.finished_jobs
-- With a plain "=", a filter on a tenant that the statistics do not know would reach both sides. Postgres would expect
-- one row of each, and compare all with all. This way jobs is either looked up by its key or hashed. For the same
-- reason, NULLIF keeps filters on retry_of and spawned_by off their indexes, which the statistics may take for empty.
) s on j.tenant = any(array[s.tenant]) and j.id = s.id
where coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on column werkbank.job_status.params is 'The job''s data for its handler, without the logins of URLs.';
comment on column werkbank.job_status.submitted_by is 'The id of the credential that submitted the job, as in events.actor_id. Null if it needed none: SQL, createQueue or a schedule''s slot.';
comment on column werkbank.job_status.spawned_by is 'The id of the job whose result added this one.';

-- ==== sql/queue/views/queue.sql

create or replace view werkbank.queue_depth as
select tenant, executor,
  coalesce(sum(jobs) filter (where kind = 'ready'), 0)::integer as ready,
  coalesce(sum(jobs) filter (where kind = 'delayed'), 0)::integer as delayed,
  coalesce(sum(jobs) filter (where kind = 'blocked'), 0)::integer as blocked,
  coalesce(sum(jobs) filter (where kind = 'active'), 0)::integer as active,
  min(ready_at) filter (where kind = 'ready') as oldest_ready_at
from (
  select l.tenant, l.executor, l.lane, count(*) as jobs, min(greatest(l.due_at, l.ready_at)) filter (where l.state = 'ready') as ready_at, case
    when l.state = 'active' then 'active'
    when l.state = 'needs' then 'blocked'
    when l.due_at > (select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp()))
      then 'delayed'
    when l.concurrency_key is not null and (
      -- Subqueries that give a value are look-ups by key, whatever the statistics say.
      (select true from werkbank.live_jobs h
        where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key and h.state = 'active' limit 1)
      or (select true from werkbank.key_holds h where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key)
      or (select c.chain is distinct from l.chain from werkbank.chain_keys c
        where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key)
    ) then 'blocked'
    else 'due'
  end as standing
  from werkbank.live_jobs l where coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true)
  group by l.tenant, l.executor, l.lane, standing
) counted
cross join lateral (
  select case
    when standing <> 'due' then standing
    when (select o.opens_at from werkbank.lane_openings o where o.tenant = counted.tenant and o.lane = counted.lane limit 1)
      > (select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp())) then 'blocked'
    else 'ready'
  end as kind offset 0
) judged
group by tenant, executor;
comment on column werkbank.queue_depth.blocked is 'Jobs that wait for their needs, or are due while another job or a chain holds their concurrency key or while their rate is used up.';

create or replace view werkbank.held_chains as
select c.tenant, c.concurrency_key, c.first_job_id, c.held_since, array(
    select f.job_id from werkbank.families f
    where f.chain = c.chain and f.concurrency_key = c.concurrency_key and (f.tenant = c.tenant) is true order by f.chain, f.job_id
  ) || array(
    select l.id from werkbank.live_jobs l
    where l.tenant = c.tenant and l.chain = c.chain and l.concurrency_key = c.concurrency_key order by l.seq
  ) as open_jobs
from werkbank.chain_keys c where coalesce(c.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on column werkbank.held_chains.open_jobs is 'The chain''s jobs that must end, with all that they spawned, before the key is free. waiting_jobs says why one has not started.';

-- ==== sql/queue/views/schedule-status.sql

create or replace view werkbank.schedule_status as
select s.tenant, s.name, s.cron, s.timezone, s.overlap, s.paused, s.next_run_at,
  s.last_run_at, s.last_job_ids, s.last_status, s.last_success_at,
  s.failed_runs, s.skipped_slots, s.error, s.created_at,
  to_jsonb(array(
    -- A URL may have a password or be signed, and is then as secret as the environment.
    select regexp_replace(((listed.job - 'inputs') #- '{runtime, env}' #- '{collect, dast, url}')::text, '(:(?:\\\\)?/(?:\\\\)?/)[^/\\?#\s"<>]+@(?!sha\d+:)', '\1***@', 'g')::jsonb
    from jsonb_array_elements(s.jobs) with ordinality listed (job, nth) order by nth
  )) as jobs
from werkbank.schedules s
where coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);

-- ==== sql/queue/views/waiting-jobs.sql

create or replace view werkbank.waiting_jobs as
with clock as materialized (
  select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp()) as now
), recent_runners as materialized (
  select distinct tenant, executor, labels, types,
    exists(select from werkbank.drained_runners d where d.runner_id = r.runner_id) as drained
  from werkbank.runners_seen r where last_seen_at >= greatest(lease_lost_at, (select now from clock) - interval '2 minutes')
), active as materialized (
  -- One value, so that the jobs are counted once however few waiting ones Postgres expects.
  select jsonb_object_agg(tenant, jobs) as by_tenant
  from (select tenant, count(*) as jobs from werkbank.live_jobs where state = 'active' group by tenant) counted
), judged as (
  select l.tenant, l.id, l.executor, l.due_at, l.attempts, l.concurrency_key, l.chain,
    j.type, j.target_id, j.labels, j.priority, j.rate, rated.opens_at,
    t.max_active, fleet.shortfall, case
      when t.paused then 'paused'
      when l.state = 'needs' then 'needs'
      when l.due_at > (select now from clock) then 'delayed'
      when l.concurrency_key is not null and (
        -- Subqueries that give a value are look-ups by key, whatever the statistics say.
        (select true from werkbank.live_jobs h
          where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key and h.state = 'active' limit 1)
        or (select true from werkbank.key_holds h where h.tenant = l.tenant and h.concurrency_key = l.concurrency_key)
        or (select c.chain is distinct from l.chain from werkbank.chain_keys c
          where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key)
      ) then 'concurrency_key'
      when rated.opens_at > (select now from clock) then 'rate_limit'
      when t.max_active is not null and t.max_active <= coalesce(((select by_tenant from active) ->> l.tenant)::integer, 0)
        then 'tenant_limit'
      when fleet.shortfall is not null then 'no_matching_runner'
      else 'in_line'
    end as reason
  from werkbank.live_jobs l
  -- OFFSET 0 lets Postgres remember the answer for each tenant.
  cross join lateral (
    select paused, max_active from werkbank.tenants t where t.tenant = l.tenant offset 0
  ) t
  -- OFFSET 0 keeps this a look-up by key. A hash join would read all history.
  cross join lateral (
    select type, target_id, labels, priority, rate, tenant, executor
    from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0
  ) j
  left join lateral (
    select o.opens_at from werkbank.lane_openings o where j.rate is not null and o.tenant = l.tenant and o.lane = l.lane limit 1
  ) rated on true
  -- Depends only on what the jobs of a lane share, so Postgres can remember the answer.
  cross join lateral (
    select case
      when bool_or(o.takes_type and o.labels @> j.labels and not o.drained) then null
      when bool_or(o.takes_type and o.labels @> j.labels)
        then 'Every runner that could take it is drained. Undo that, or start another.'
      when count(*) = 0 then format('No %s runner has asked for this tenant''s jobs in the last two minutes, or since it lost a lease. '
        'Start one, or give the job the executor of a runner that you have.', j.executor)
      when not bool_or(o.takes_type) then format(
        'No %s runner seen in the last two minutes takes the type "%s". Start one that does.', j.executor, j.type)
      else format('No %s runner seen in the last two minutes%s offers %s. Start one that does.', j.executor,
        case when not bool_and(o.takes_type) then format(' that takes the type "%s"', j.type) end,
        coalesce(
          (select case count(*) when 1 then 'the label ' else 'the labels ' end || string_agg('"' || label || '"', ', ')
            from unnest(j.labels) label
            where not exists(
              select from recent_runners where tenant in (j.tenant, '*') and executor = j.executor
                and coalesce(j.type = any(types), true) and label = any(labels))),
          'the labels "' || array_to_string(j.labels, '", "') || '" together'))
    end as shortfall
    from (
      select labels, drained, coalesce(j.type = any(types), true) as takes_type from recent_runners
      where tenant in (j.tenant, '*') and executor = j.executor
    ) o
  ) fleet
  where l.leased_at is null and coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true)
)
select tenant, id, reason, case reason
    when 'paused' then format('The tenant "%s" is paused. Resume it to let its jobs run.', tenant)
    when 'needs' then (
      select format('It needs %s %s%s to %s first%s.', case count(*) when 1 then 'the job' else 'the jobs' end,
        array_to_string((array_agg('"' || n.need_id || '"' order by n.need_id))[:5], ', '),
        case when count(*) > 5 then format(' and %s more', count(*) - 5) end,
        case when bool_and(n.any_status) then 'end' when bool_or(n.any_status) then 'succeed or end' else 'succeed' end,
        case when bool_or((select true from werkbank.families f where f.tenant = n.tenant and f.job_id = n.need_id))
          then ', with all that was spawned: werkbank jobs list --spawned-by shows that' end)
      from werkbank.open_needs n where n.tenant = w.tenant and n.job_id = w.id)
    when 'delayed' then format('%s %s.',
      case
        when attempts = 0 then 'Its run_at holds it until'
        when (select a.outcome from werkbank.earlier_attempts a where a.tenant = w.tenant and a.job_id = w.id and a.attempt = w.attempts) = 'released'
          then 'Its runner put it back, and it is due again at'
        else format('Attempt %s failed, and the next is due at', attempts)
      end,
      to_char(due_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'))
    when 'concurrency_key' then coalesce(
      (select format('Attempt %s of the job "%s" has ended, but its work on the runner "%s" may not have. '
          'It holds the concurrency key "%s" until that runner says that it has stopped, or until %s. '
          'If you are sure that it has, werkbank jobs confirm-stopped frees the key.',
          h.attempt, h.job_id, h.runner_id, h.concurrency_key, to_char(h.held_until at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'))
        from werkbank.key_holds h where h.tenant = w.tenant and h.concurrency_key = w.concurrency_key),
      (select format('The job "%s" holds the concurrency key "%s" until all that it spawned has ended. Wait for that, or cancel it.',
          f.job_id, f.concurrency_key)
        from werkbank.chain_keys c
        cross join lateral (select * from werkbank.families f
          where f.chain = c.chain and f.concurrency_key = c.concurrency_key and (f.tenant = c.tenant) is true order by f.chain, f.job_id limit 1) f
        where c.tenant = w.tenant and c.concurrency_key = w.concurrency_key and c.chain is distinct from w.chain),
      (select format('The chain that began with the job "%s" holds the concurrency key "%s" until %s "%s"%s. %s',
          c.first_job_id, c.concurrency_key, case count(*) when 1 then 'the end of its job' else 'the end of its jobs' end,
          array_to_string((array_agg(m.id order by m.seq))[:5], '", "'), case when count(*) > 5 then ' and more' end,
          case when bool_or(m.state = 'active') then 'Wait for the chain, or cancel it.'
            else 'None of them is running: ask why they wait, or cancel them.' end)
        from werkbank.chain_keys c
        -- Looked up by its chain, and not among all that wait for the key.
        cross join lateral (select id, seq, state from werkbank.live_jobs m
          where m.tenant = c.tenant and m.chain = c.chain and (m.concurrency_key = c.concurrency_key) is true offset 0) m
        where c.tenant = w.tenant and c.concurrency_key = w.concurrency_key and c.chain is distinct from w.chain
        group by c.first_job_id, c.concurrency_key),
      (select format('The job "%s" holds the concurrency key "%s", on the runner "%s". Wait for that job to end, or cancel it.',
          h.id, h.concurrency_key, h.runner_id)
        from werkbank.live_jobs h where h.tenant = w.tenant and h.concurrency_key = w.concurrency_key and h.state = 'active'
        order by h.lane, h.due_at, h.seq limit 1),
      format('A chain has just ended, and is about to free the concurrency key "%s".', concurrency_key))
    when 'rate_limit' then format('Its rate of %s in %s s for the key "%s" is used up. The next job with that key may start at %s.',
      rate ->> 'limit', rate ->> 'per_secs', rate ->> 'key', to_char(opens_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'))
    when 'tenant_limit' then format('The tenant "%s" has reached its max_active of %s. %s', tenant, max_active,
      case max_active when 0 then 'Raise the limit.' else 'Wait for one of its jobs to end, or raise the limit.' end)
    when 'no_matching_runner' then shortfall
    else 'It is due, and a runner that can take it is up. It waits for its turn: more runners or a higher priority shorten the wait.'
  end as detail,
  type, target_id, executor, labels, priority, due_at
from judged w;
comment on column werkbank.waiting_jobs.reason is 'The first that holds of paused, needs, delayed, concurrency_key, rate_limit, tenant_limit, no_matching_runner and in_line.';

-- ==== sql/access/tokens.sql

create trigger tokens_changed after update or delete or truncate on werkbank.tokens
for each statement execute function werkbank.note_token_change();
comment on trigger tokens_changed on werkbank.tokens is 'Internal. Tells the servers of a revocation, even one made in SQL.';

-- ==== sql/findings/exploits.sql

create trigger look_up_exploits before insert on werkbank.findings
for each row when (new.cve is not null or new.aliases <> '{}') execute function werkbank.look_up_exploits();

create trigger look_up_exploits before insert on werkbank.dast_findings
for each row when (new.cve is not null or new.aliases <> '{}') execute function werkbank.look_up_exploits();

create trigger renew_exploits before update of cve, aliases on werkbank.findings
for each row when (old.cve is distinct from new.cve or old.aliases <> new.aliases) execute function werkbank.look_up_exploits();

create trigger renew_exploits before update of cve, aliases on werkbank.dast_findings
for each row when (old.cve is distinct from new.cve or old.aliases <> new.aliases) execute function werkbank.look_up_exploits();

-- ==== sql/findings/owners.sql

create trigger record_event after insert or update on werkbank.targets
for each row execute function werkbank.on_target_written();

-- ==== sql/storage/previews.sql

create trigger count_storage after insert on werkbank.reported_findings
for each row when (new.previewed_at is not null) execute function werkbank.count_preview_list();

-- ==== sql/access/comments.sql
comment on column werkbank.tenants.deadlines is 'The days in which a finding of each severity is to be mended, such as {"critical": 7}.';
comment on column werkbank.tokens.targets is 'The targets that it is limited to, in each of its tenants. Null means all.';
comment on table werkbank.token_changes is 'Internal. The latest change to tokens, or several that were made at once.';
comment on column werkbank.token_changes.id is 'Random, so that none comes back after a restore or a failover.';

-- ==== sql/events/comments.sql
comment on column werkbank.webhooks.owner is 'It hears only of the targets of this owner. Null means any.';
comment on column werkbank.webhooks.tag is 'It hears only of the targets with this tag. Null means any.';

-- ==== sql/findings/candidates.sql
comment on table werkbank.closed_keys is 'Internal. Leads from what a result says to the closed findings that it may be.';
comment on column werkbank.closed_keys.tenant is 'The tenant that owns the row.';
comment on column werkbank.closed_keys.target_id is 'What was scanned.';
comment on column werkbank.closed_keys.kind is 'finding or dast.';
comment on column werkbank.closed_keys.key is 'What closed_key makes of the file, package, address, rule or last name of a sighting.';
comment on column werkbank.closed_keys.fingerprint is 'The name of the finding.';

-- ==== sql/findings/comments/exploits.sql
comment on table werkbank.exploit_catalogues is 'Internal. The imported catalogues of exploits, which all tenants share.';
comment on column werkbank.exploit_catalogues.name is 'kev or epss.';
comment on column werkbank.exploit_catalogues.changes is 'How many imports have changed its entries.';
comment on column werkbank.exploit_catalogues.entries is 'How many CVEs it has.';
comment on column werkbank.exploit_catalogues.published_at is 'The date that its file gave itself.';
comment on column werkbank.exploit_catalogues.imported_at is 'When it was last imported.';
comment on table werkbank.exploit_entries is 'Internal. What each catalogue says of each CVE.';
comment on column werkbank.exploit_entries.cve is 'The id, in capitals.';
comment on column werkbank.exploit_entries.catalogue is 'kev or epss.';
comment on column werkbank.exploit_entries.score is 'For epss, the probability.';
comment on column werkbank.target_versions.exploits_version is 'The exploits_version() that its findings show.';
comment on column werkbank.findings.known_exploited is 'Whether CISA''s catalogue lists its CVE or one of its aliases.';
comment on column werkbank.findings.epss is 'The highest EPSS score of its CVE and aliases, from 0 to 1.';
comment on column werkbank.dast_findings.known_exploited is 'Whether CISA''s catalogue lists its CVE or one of its aliases.';
comment on column werkbank.dast_findings.epss is 'The highest EPSS score of its CVE and aliases, from 0 to 1.';

-- ==== sql/findings/comments/findings.sql
comment on column werkbank.reported_findings.fingerprints is 'The findings that the attempt reported, but for those that it takes from a shared list.';

-- ==== sql/findings/comments/sbom-files.sql
comment on table werkbank.sbom_files is 'Internal. The last SBOM file of each scope. It keeps its blob after its job has been removed.';
comment on column werkbank.sbom_files.tenant is 'The tenant that owns the row.';
comment on column werkbank.sbom_files.target_id is 'What the file describes.';
comment on column werkbank.sbom_files.scope is 'The scope of the job that brought it.';
comment on column werkbank.sbom_files.format is 'cyclonedx or spdx.';
comment on column werkbank.sbom_files.sha256 is 'The digest of its blob.';
comment on column werkbank.sbom_files.size is 'Its length in bytes.';
comment on column werkbank.sbom_files.job_id is 'The job that brought it.';
comment on column werkbank.sbom_files.scanned_at is 'When that job began.';
comment on column werkbank.sbom_files.derived is 'Whether that job took a stored SBOM as an input.';

-- ==== sql/findings/comments/state.sql
comment on column werkbank.finding_changes.reason is 'Why a triage ended, or undone for one that came back.';

-- ==== sql/findings/comments/triage-undos.sql
comment on table werkbank.triage_undos is 'Internal. What a triage replaced, kept for an hour so that its author can undo it.';
comment on column werkbank.triage_undos.tenant is 'The tenant that owns the row.';
comment on column werkbank.triage_undos.id is 'Chosen by the caller. All changes that share it are undone together.';
comment on column werkbank.triage_undos.target_id is 'What was scanned.';
comment on column werkbank.triage_undos.kind is 'finding or dast: the kind of finding.';
comment on column werkbank.triage_undos.in_preview is 'Whether the change was made in preview_triages.';
comment on column werkbank.triage_undos.name is 'The finding''s fingerprint, or the id in preview_triages.';
comment on column werkbank.triage_undos.actor_id is 'The credential that made the change. No other can undo it.';
comment on column werkbank.triage_undos.at is 'When the change was made.';
comment on column werkbank.triage_undos.version is 'The triage_version that the change left. Null if it took back a preview''s verdict.';
comment on column werkbank.triage_undos.previous is 'The columns of the triage before the change. Null if a preview had no verdict.';

-- ==== sql/findings/deadlines.sql
comment on column werkbank.findings.reopened_at is 'When a scan last reopened it. Its deadline counts from then, or else from first_seen_at.';
comment on column werkbank.findings.overdue_announced is 'Internal. True once findings.overdue has told of it, until it is reopened.';
comment on column werkbank.dast_findings.reopened_at is 'When a scan last reopened it. Its deadline counts from then, or else from first_seen_at.';
comment on column werkbank.dast_findings.overdue_announced is 'Internal. True once findings.overdue has told of it, until it is reopened.';

-- ==== sql/findings/owners.sql
comment on table werkbank.targets is 'Internal. The targets that were put or applied. A scan needs no row here.';
comment on column werkbank.targets.tenant is 'The tenant that owns the row.';
comment on column werkbank.targets.target_id is 'What is scanned.';
comment on column werkbank.targets.owner is 'The team or person that mends its findings.';
comment on column werkbank.targets.tags is 'Its tags, sorted.';

-- ==== sql/findings/reported.sql
comment on table werkbank.finding_lists is 'Internal. What one scan reported, which later scans and previews refer to.';
comment on column werkbank.finding_lists.tenant is 'The tenant that owns the row.';
comment on column werkbank.finding_lists.id is 'Identifies the list among those of all tenants.';
comment on column werkbank.finding_lists.target_id is 'What was scanned.';
comment on column werkbank.finding_lists.scope is 'The scope of the scan.';
comment on column werkbank.finding_lists.kind is 'finding or dast.';
comment on column werkbank.finding_lists.sources is 'The scanners that spoke in it, sorted.';
comment on column werkbank.finding_lists.spent is 'How many entries later scans have stored because they differ from it. Null once another list has taken its place.';
comment on column werkbank.finding_lists.fingerprints is 'The findings.';
comment on column werkbank.finding_lists.severities is 'Their severities, in the same order.';
comment on column werkbank.finding_lists.statuses is 'Their statuses, in the same order.';
comment on column werkbank.reported_findings.list_id is 'The row of finding_lists whose entries the attempt reported too.';
comment on column werkbank.reported_findings.dropped is 'A character for each entry of that list, which is 1 if the attempt did not report it so. Zeros at the end are left out.';
comment on column werkbank.reported_findings.previewed_at is 'For a preview, when the attempt ended. Its findings that have no row in preview_findings are as the target had them.';

-- ==== sql/findings/views.sql
comment on column werkbank.finding_history.reason is 'Why a triage ended: taken_back, expired, reported_again, new_location, rated_higher or undone. A triage that an undo brought back has undone too.';

-- ==== sql/findings/weeks.sql
comment on table werkbank.target_weeks is 'Internal. The counts of each target for each ended week of the last year, from its first finding on.';
comment on column werkbank.target_weeks.tenant is 'The tenant that owns the row.';
comment on column werkbank.target_weeks.target_id is 'What was scanned.';
comment on column werkbank.target_weeks.week is 'The start of its Monday, in UTC.';
comment on column werkbank.target_weeks.open is 'How many findings were open at its end.';
comment on column werkbank.target_weeks.found is 'How many findings scans found or reopened in it.';
comment on column werkbank.target_weeks.fixed is 'How many findings scans fixed in it.';
comment on table werkbank.week_round is 'Internal. One row, which says how far the counting of the last ended week has come.';
comment on column werkbank.week_round.only_row is 'Always true, so that there is no second row.';
comment on column werkbank.week_round.week is 'The week that is being counted.';
comment on column werkbank.week_round.after is 'The tenant and the id of the last target that was counted. Null once all are.';

-- ==== sql/queue/apply.sql
comment on column werkbank.schedules.applied is 'Whether apply made it, and so may change and prune it.';

-- ==== sql/queue/cancel.sql
comment on function werkbank.cancel is
  'Ends a queued job, or asks the runner of an active one to stop, and does the same for all that the job spawned. False if all of them are final, or the job is unknown. Commits or rolls back with the caller''s transaction.';

-- ==== sql/queue/comments/families.sql
comment on table werkbank.families is 'Internal. Each job that has spawned others, and how they stand.';
comment on column werkbank.families.tenant is 'The tenant that owns the row.';
comment on column werkbank.families.job_id is 'The job that spawned them.';
comment on column werkbank.families.size is 'How many jobs its result added.';
comment on column werkbank.families.status is 'The worst status of those that have ended, with all that they spawned.';
comment on column werkbank.families.finished_at is 'When the last of them ended. Null while the family is open.';
comment on column werkbank.families.cancel_requested is 'Whether someone asked to cancel them.';
comment on column werkbank.families.chain is 'The chain that the job was in, which its spawned jobs join.';
comment on column werkbank.families.concurrency_key is 'The job''s key, which that chain holds while the family is open.';

-- ==== sql/queue/comments/jobs.sql
comment on column werkbank.jobs.rate is 'In the tenant, at most limit leases of jobs with this key begin in any per_secs.';
comment on column werkbank.jobs.spawned_by is 'The id of the job whose result added this one.';
comment on column werkbank.jobs.spawn_root is 'For a spawned job, the id of the submitted job from which it descends.';

-- ==== sql/queue/comments/live.sql
comment on column werkbank.live_jobs.lane is 'A hash of all that decides which runners may take the job, and of its priority and rate.';
comment on column werkbank.live_jobs.details_bytes is 'The size of the job''s details and checkpoint as JSON. It bounds the reply to a lease.';
comment on column werkbank.live_jobs.checkpoint is 'The JSON that a runner last stored for later attempts. May hold secrets.';
comment on column werkbank.live_jobs.first_checkpoint_in is 'The number of the first attempt that stored a checkpoint. Each later one resumes.';
comment on column werkbank.lane_marks.rate is 'The rate of the lane''s jobs, if they have one.';
comment on column werkbank.lane_marks.base_lane is 'With a rate: the lane that its jobs would be in without it.';
comment on column werkbank.lane_marks.opens_at is 'With a rate: no job from this head on can be leased before this time.';

-- ==== sql/queue/rates.sql
comment on table werkbank.rate_leases is 'Internal. The leases of the last day whose jobs had a rate.';
comment on column werkbank.rate_leases.tenant is 'The tenant that owns the row.';
comment on column werkbank.rate_leases.key is 'The rate''s key.';
comment on column werkbank.rate_leases.number is 'The lease''s place among those with this key.';
comment on column werkbank.rate_leases.began_at is 'When the lease began, or when the one before it did if that is later.';

-- ####################################################################################################
-- Part 5. Run the one-time steps, such as filling new columns
-- ####################################################################################################

-- From sql/once/closed-keys.sql
insert into werkbank.closed_keys (tenant, target_id, kind, key, fingerprint)
select distinct s.tenant, s.target_id, s.kind, key collate "C", s.fingerprint
from werkbank.sightings s, unnest(werkbank.keys_of_sighting(s)) key
where s.status is null;

-- From sql/once/finding-lists.sql
-- Trying to compress hashes costs time and saves nothing.
alter table werkbank.finding_lists alter column fingerprints set storage external;

-- From sql/once/reopened-findings.sql
-- A deadline counts from the last reopening, which the history has.
update werkbank.findings f set reopened_at = c.at
from (
  select tenant, target_id, fingerprint, max(at) as at from werkbank.finding_changes
  where kind = 'finding' and change = 'reopened' group by 1, 2, 3) c
where (f.tenant, f.target_id, f.fingerprint) = (c.tenant, c.target_id, c.fingerprint);

update werkbank.dast_findings f set reopened_at = c.at
from (
  select tenant, target_id, fingerprint, max(at) as at from werkbank.finding_changes
  where kind = 'dast' and change = 'reopened' group by 1, 2, 3) c
where (f.tenant, f.target_id, f.fingerprint) = (c.tenant, c.target_id, c.fingerprint);

-- From sql/once/sources-of-sightings.sql
-- Filters ask sources whether a scope or scanner exists, and version 0.1 kept none. This must follow
-- freshness-by-scanner.sql, which takes each row there for a scan.
insert into werkbank.sources (tenant, target_id, scope, source, last_began_at)
select distinct tenant, target_id, scope, source, '-infinity'::timestamptz from werkbank.sightings
on conflict do nothing;

-- ####################################################################################################
-- Part 6. Shut out older servers, set the rights, and record this migration
-- ####################################################################################################

-- A server that is still up can write nothing from here on. sql/access/older-servers.sql says how it is known.
do $$
declare
  v_table regclass;
begin
  for v_table in select oid from pg_class where relnamespace = 'werkbank'::regnamespace and relkind = 'r' loop
    execute format('create or replace trigger refuse_older_server before insert or update or delete on %s
      execute function werkbank.refuse_older_server(%L)', v_table, 'werkbank 0010');
  end loop;
end $$;
call werkbank.guard_tenant_readers();
revoke execute on all routines in schema werkbank from public;
insert into werkbank.migrations (name, breaking) values ('0010_fleets_and_portfolios', true);
