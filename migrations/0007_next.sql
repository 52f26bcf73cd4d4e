-- Written by `npm run migration`. The source is in sql/ and src/db/schema/.
set local lock_timeout = '5s';
-- A function may call one that is defined further down.
set local check_function_bodies = off;

drop procedure werkbank.pin_plans;

CREATE SEQUENCE "werkbank"."event_places" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1;--> statement-breakpoint
CREATE TABLE "werkbank"."event_log" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "werkbank"."event_log_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"place" bigint,
	"tenant" text COLLATE "C",
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"type" text NOT NULL,
	"actor" text NOT NULL,
	"actor_id" text NOT NULL,
	"subject" text,
	"data" jsonb NOT NULL
);
--> statement-breakpoint
CREATE TABLE "werkbank"."deleted_tenants" (
	"name" text COLLATE "C" PRIMARY KEY NOT NULL,
	"deleted_at" timestamp with time zone NOT NULL,
	"purge_at" timestamp with time zone
);
--> statement-breakpoint
CREATE TABLE "werkbank"."webhook_deliveries" (
	"tenant" text COLLATE "C" NOT NULL,
	"webhook_id" text COLLATE "C" NOT NULL,
	"event_id" bigint NOT NULL,
	"attempts" integer NOT NULL,
	"due_at" timestamp with time zone NOT NULL,
	CONSTRAINT "webhook_deliveries_pkey" PRIMARY KEY("event_id","webhook_id")
);
--> statement-breakpoint
CREATE TABLE "werkbank"."webhooks" (
	"id" text COLLATE "C" PRIMARY KEY NOT NULL,
	"tenant" text COLLATE "C" NOT NULL,
	"url" text NOT NULL,
	"secret" text NOT NULL,
	"types" text[] NOT NULL,
	"min_severity" text,
	"created_at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"last_attempt_at" timestamp with time zone,
	"last_outcome" text,
	"last_delivered_at" timestamp with time zone,
	CONSTRAINT "webhooks_min_severity_known" CHECK (min_severity in ('critical', 'high', 'medium', 'low', 'info'))
);
--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" DROP CONSTRAINT "tokens_role_known";--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD COLUMN "max_queued" integer;--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD COLUMN "previews_only" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "werkbank"."webhooks" ADD CONSTRAINT "webhooks_tenant_tenants_tenant_fk" FOREIGN KEY ("tenant") REFERENCES "werkbank"."tenants"("tenant") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE UNIQUE INDEX "event_log_in_order" ON "werkbank"."event_log" USING btree ("place") WHERE place is not null and id > 0;--> statement-breakpoint
CREATE INDEX "event_log_unpublished" ON "werkbank"."event_log" USING btree ("id") WHERE place is null;--> statement-breakpoint
CREATE INDEX "event_log_by_tenant" ON "werkbank"."event_log" USING btree ("tenant","place");--> statement-breakpoint
CREATE INDEX "event_log_by_age" ON "werkbank"."event_log" USING btree ("at");--> statement-breakpoint
CREATE INDEX "deleted_tenants_to_purge" ON "werkbank"."deleted_tenants" USING btree ("purge_at") WHERE purge_at is not null;--> statement-breakpoint
CREATE INDEX "webhook_deliveries_due" ON "werkbank"."webhook_deliveries" USING btree ("tenant","webhook_id","due_at","event_id");--> statement-breakpoint
CREATE INDEX "webhooks_by_tenant" ON "werkbank"."webhooks" USING btree ("tenant");--> statement-breakpoint
CREATE INDEX "webhooks_for_endings" ON "werkbank"."webhooks" USING btree ("tenant") WHERE 'job.ended' = any(types);--> statement-breakpoint
ALTER TABLE "werkbank"."tenants" ADD CONSTRAINT "tenants_max_queued_not_negative" CHECK (max_queued >= 0);--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD CONSTRAINT "tokens_previews_only_for_submitters" CHECK (not previews_only or role = 'submitter');--> statement-breakpoint
ALTER TABLE "werkbank"."tokens" ADD CONSTRAINT "tokens_role_known" CHECK (role in ('admin', 'operator', 'viewer', 'runner', 'submitter'));

create or replace view werkbank.reader_scope as
with signed_in as (
  select * from (values (current_user), (session_user)) users (name)
)
select case
  -- Asked first and alone, since it costs next to nothing and is true in most databases.
  when to_regrole('werkbank_tenant_reader') is null then null
  -- The session's user counts too, since a cursor can be opened under one role and read under another.
  when exists(
    select from signed_in u
    where pg_has_role(u.name, to_regrole('werkbank_tenant_reader'), 'member') and not exists(
      select from unnest(array[to_regrole('werkbank_reader'), to_regrole('werkbank_operator'), to_regrole('werkbank_server'),
        to_regrole('pg_read_all_data'), (select nspowner::regrole from pg_namespace where nspname = 'werkbank')]) sees_all (role)
      where pg_has_role(u.name, sees_all.role, 'member')))
  then array(
    select substr(r.rolname::text, length('werkbank_reader_') + 1) collate "default" from pg_roles r
    where starts_with(r.rolname, 'werkbank_reader_')
      and pg_has_role(current_user, r.oid, 'member') and pg_has_role(session_user, r.oid, 'member'))
end as tenants;
comment on view werkbank.reader_scope is 'Internal. One row, which says whose rows the current user may read.';
comment on column werkbank.reader_scope.tenants is 'The tenants of a reader for single tenants. Null for everyone else, who sees all.';

create procedure werkbank.guard_tenant_readers() language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  v_relation record;
begin
  for v_relation in
    select c.oid::regclass as name, c.relkind = 'v' as is_view from pg_class c
    where c.relnamespace = 'werkbank'::regnamespace and c.relname <> 'reader_scope'
      and exists(select from aclexplode(c.relacl) granted where granted.grantee = to_regrole('werkbank_tenant_reader'))
      and not c.relrowsecurity and not coalesce('security_barrier=true' = any(c.reloptions), false)
  loop
    if v_relation.is_view then
      execute format('alter view %s set (security_barrier = true)', v_relation.name);
    else
      execute format($guard$
        alter table %1$s enable row level security;
        drop policy if exists all_rows on %1$s;
        drop policy if exists own_tenants on %1$s;
        create policy all_rows on %1$s using (true);
        create policy own_tenants on %1$s as restrictive to werkbank_tenant_reader
          using (coalesce(tenant = any((select tenants from werkbank.reader_scope)::text[]), true))
      $guard$, v_relation.name);
    end if;
  end loop;
end $$;
comment on procedure werkbank.guard_tenant_readers is
  'For migrations. Gives a security barrier to each view, and row security to each table, that werkbank_tenant_reader may read.';

create or replace function werkbank.cancel_job(p_tenant text, p_id text, p_now timestamptz) returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_row tid;
  v_active boolean;
begin
  select l.ctid, l.state = 'active' into v_row, v_active from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_id for update skip locked;
  if not found then
    return case
      when exists(select from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id) then 'final'
      when exists(select from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id) then 'busy'
      else 'unknown'
    end;
  end if;

  update werkbank.live_jobs set cancel_requested = true, updated_at = v_now where ctid = v_row returning ctid into v_row;
  if not v_active then
    perform werkbank.end_jobs(array[row(v_row, p_tenant, p_id, 'cancelled', null, null, null, null)::werkbank.ending], v_now);
  end if;
  return 'matched';
end $$;

create or replace function werkbank.complete_jobs(
  p_tenants text[], p_ids text[], p_tokens bytea[], p_statuses text[], p_errors text[], p_results jsonb[],
  p_may_retry boolean, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_endings werkbank.ending[];
  v_answers json;
begin
  select
    array_agg(row(held.row_id, item.tenant, item.id, item.status, item.error, item.result, item.token, held.due_again_at)::werkbank.ending)
      filter (where held.row_id is not null),
    json_agg(coalesce(held.ran_ms::text, werkbank.lease_refusal(item.tenant, item.id, item.token)))
  into v_endings, v_answers
  from unnest(p_tenants, p_ids, p_tokens, p_statuses, p_errors, p_results) item (tenant, id, token, status, error, result)
  left join lateral (
    select l.ctid as row_id, (1000 * date_part('epoch', v_now - l.leased_at))::bigint as ran_ms,
      case when item.status = 'failed' and p_may_retry then werkbank.due_again_at(l, 'failed', v_now) end as due_again_at
    from werkbank.live_jobs l
    where l.tenant = item.tenant and l.id = item.id and l.lease_token = item.token
    for update skip locked
  ) held on true;

  if v_endings is not null then perform werkbank.end_jobs(v_endings, v_now); end if;
  return coalesce(v_answers, '[]');
end $$;

create or replace function werkbank.insert_jobs(p_runs json, p_size integer, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_base bigint := nextval('werkbank.enqueue_batches') * 8192;
  v_lane record;
  v_created integer := 0;
  v_waiting werkbank.jobs[] := '{}';
begin
  for v_lane in
    with created as (
      insert into werkbank.jobs as j (tenant, id, type, target_id, scope, executor, labels, timeout_secs, max_attempts,
        priority, run_at, retry_delay_secs, concurrency_key, needs, details, retry_of, seq, created_at)
      select tenant, id, type, target_id, scope, executor, labels, timeout_secs, max_attempts,
        priority, run_at, retry_delay_secs, concurrency_key, needs, details, retry_of, v_base + place, v_now
      from werkbank.unpack_jobs(p_runs)
      -- One order for all, so that two batches with the same ids cannot deadlock.
      order by tenant collate "C", id collate "C", place
      on conflict on constraint jobs_pkey do nothing
      returning j.tenant, j.id, j.executor, j.concurrency_key, j.seq, werkbank.lane_of(j) as lane,
        greatest(j.run_at, v_now) as due_at, coalesce(octet_length(j.details::text), 0) as details_bytes,
        case when j.needs <> '{}' then j end as waiting
    ), placed as (
      select *, case when (waiting).id is null then 'ready' else 'needs' end as state
      from created where concurrency_key is null or (waiting).id is not null
      union all
      select *, case when row_number() over same_key = 1 then 'ready' else 'parked' end
      from created where concurrency_key is not null and (waiting).id is null
      window same_key as (partition by tenant, concurrency_key, lane order by due_at, seq)
    ), live as (
      insert into werkbank.live_jobs (tenant, id, state, executor, lane, due_at, seq, updated_at, attempts, releases,
        details_bytes, cancel_requested, concurrency_key)
      select tenant, id, state, executor, lane, due_at, seq, v_now, 0, 0, details_bytes, false, concurrency_key from placed
    )
    select tenant, lane, count(*) as jobs, min(id) as job_id, min(due_at) filter (where (waiting).id is null) as due_at,
      array_agg(waiting) filter (where (waiting).id is not null) as waiting
    from created group by tenant, lane
  loop
    v_created := v_created + v_lane.jobs;
    v_waiting := v_waiting || v_lane.waiting;
    if v_lane.due_at is not null then
      perform werkbank.mark_lane(v_lane.tenant, v_lane.lane, v_lane.job_id, v_lane.due_at, v_now);
    end if;
  end loop;

  if cardinality(v_waiting) > 0 then perform werkbank.wait_for_needs(v_waiting, p_size, v_now); end if;
  if v_created = p_size then return '[]'; end if;

  return (
    select coalesce(json_agg(json_build_object('index', given.place - 1, 'conflict', stored.conflict)), '[]')
    from werkbank.unpack_jobs(p_runs) given
    cross join lateral (
      select j.seq,
        (j.type, j.target_id, j.scope, j.executor, j.labels, j.timeout_secs, j.max_attempts, j.priority, j.run_at,
          j.retry_delay_secs, j.concurrency_key, j.needs, j.details)
        is distinct from
        (given.type, given.target_id, given.scope, given.executor, given.labels, given.timeout_secs, given.max_attempts,
          given.priority, given.run_at, given.retry_delay_secs, given.concurrency_key, given.needs, given.details) as conflict
      from werkbank.jobs j where j.tenant = given.tenant and j.id = given.id limit 1
    ) stored
    where stored.seq <> v_base + given.place);
end $$;

create or replace function werkbank.publish_events(p_limit integer) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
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
    returning e.id, e.tenant, e.at, e.type, e.data -> 'severities' as severities
  ), owed as (
    insert into werkbank.webhook_deliveries (tenant, webhook_id, event_id, attempts, due_at)
    select e.tenant, w.id, e.id, 0, e.at
    from published e
    -- OFFSET 0 keeps this a look-up by tenant, whatever the statistics say.
    cross join lateral (select id, types, min_severity, created_at from werkbank.webhooks where tenant = e.tenant offset 0) w
    where e.type = any(w.types) and w.created_at <= e.at
      and (w.min_severity is null or e.severities is null
        or e.severities ?| c_worst_first[:array_position(c_worst_first, w.min_severity)])
  )
  select count(*) into v_published from published;
  return v_published;
end $$;
comment on function werkbank.publish_events is
  'Internal. Gives a batch of committed events their places in the feed, and queues them for their webhooks. Says how many.';

create or replace function werkbank.remove_old_events(p_days integer, p_limit integer, p_now timestamptz) returns integer language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_cutoff timestamptz := coalesce(p_now, clock_timestamp()) - make_interval(hours => 24 * p_days);
  v_ids bigint[] := array(select id from werkbank.event_log where at < v_cutoff order by at limit p_limit for update skip locked);
begin
  delete from werkbank.webhook_deliveries where event_id = any(v_ids);
  delete from werkbank.event_log where id = any(v_ids);
  return cardinality(v_ids);
end $$;
comment on function werkbank.remove_old_events is
  'Internal. Removes a batch of the events that are older than so many days, delivered or not. Says how many.';

create or replace function werkbank.record_job_event(p_tenant text, p_type text, p_id text, p_data jsonb) returns void language plpgsql
set enable_seqscan = off as $$
begin
  perform werkbank.record_event(p_tenant, p_type, p_id, jsonb_build_object('type', j.type, 'target_id', j.target_id) || p_data)
  from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id;
end $$;
comment on function werkbank.record_job_event is 'Internal. Records an event about a job, with its type and target.';

create or replace function werkbank.record_endings(p_endings werkbank.ending[]) returns void language plpgsql as $$
declare
  v_ending werkbank.ending;
  v_data jsonb;
begin
  foreach v_ending in array p_endings loop
    -- Without the error, which is a handler's own text and may hold anything.
    select jsonb_build_object('status', f.status, 'attempts', f.attempts) into v_data
    from werkbank.finished_jobs f where f.tenant = v_ending.tenant and f.id = v_ending.id;
    continue when not found;
    if v_data ->> 'status' in ('failed', 'expired') then
      perform werkbank.record_job_event(v_ending.tenant, 'job.failed', v_ending.id, v_data);
    end if;
    if exists(select from werkbank.webhooks w where w.tenant = v_ending.tenant and 'job.ended' = any(w.types)) then
      perform werkbank.record_job_event(v_ending.tenant, 'job.ended', v_ending.id, v_data);
    end if;
  end loop;
end $$;
comment on function werkbank.record_endings is
  'Internal. Of the endings that were final, records each failure, and each one whose tenant has a webhook for job.ended.';

create or replace function werkbank.on_job_retried() returns trigger language plpgsql as $$
begin
  perform werkbank.record_job_event(new.tenant, 'job.retried', new.retry_of, jsonb_build_object('new_job_id', new.id));
  return null;
end $$;
comment on function werkbank.on_job_retried is 'Internal. Records that someone retried a job.';

create or replace function werkbank.changed_fields(p_old jsonb, p_new jsonb) returns jsonb language sql immutable as $$
  select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(p_new) where value is distinct from p_old -> key
$$;
comment on function werkbank.changed_fields is 'Internal. The fields of a row that an update changed, with their new values.';

create or replace function werkbank.on_tenant_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_changes jsonb := werkbank.changed_fields(to_jsonb(old), to_jsonb(new)) - '{tenant, created_at}'::text[];
begin
  if tg_op = 'INSERT' then
    perform werkbank.record_event(new.tenant, 'tenant.created', new.tenant, v_changes);
    return null;
  end if;
  if new.tenant <> old.tenant then
    raise exception 'tenant: "%" cannot be renamed, since its data and tokens would keep the old name', old.tenant using errcode = 'WB409';
  end if;
  if new.paused <> old.paused then
    perform werkbank.record_event(new.tenant, case when new.paused then 'tenant.paused' else 'tenant.resumed' end, new.tenant);
  end if;
  if v_changes - 'paused' <> '{}' then
    perform werkbank.record_event(new.tenant, 'tenant.updated', new.tenant, v_changes - 'paused');
  end if;
  -- A resumed tenant or a raised limit may free jobs.
  perform pg_notify('werkbank', '');
  return null;
end $$;
comment on function werkbank.on_tenant_written is 'Internal. Records the creation or change of a tenant, and wakes runners.';

create or replace function werkbank.on_token_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if tg_op = 'UPDATE' and (old.revoked_at is not null or new.revoked_at is null) then return null; end if;
  -- One event for each tenant that the token names, so that none learns of the others. A token that names none gets one.
  perform werkbank.record_event(named.tenant, case tg_op when 'INSERT' then 'token.created' else 'token.revoked' end, new.id,
    jsonb_build_object('name', new.name, 'role', new.role, 'previews_only', new.previews_only, 'expires_at', new.expires_at))
  from unnest(coalesce(nullif(new.tenants, '{}'), '{null}')) named (tenant);
  return null;
end $$;
comment on function werkbank.on_token_written is 'Internal. Records that a token was issued or revoked.';

create or replace function werkbank.on_schedule_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_timing jsonb := jsonb_build_object('cron', new.cron, 'timezone', new.timezone);
  -- Names only, since a job may hold secrets.
  v_changed text[] := array(
    select field from jsonb_object_keys(werkbank.changed_fields(to_jsonb(old), to_jsonb(new))) field
    where field in ('cron', 'timezone', 'overlap', 'job', 'jobs') order by field);
begin
  if tg_op = 'INSERT' then
    perform werkbank.record_event(new.tenant, 'schedule.created', new.name, v_timing || jsonb_build_object('paused', new.paused));
  elsif tg_op = 'DELETE' then
    perform werkbank.record_event(old.tenant, 'schedule.deleted', old.name);
  else
    if v_changed <> '{}' then
      perform werkbank.record_event(new.tenant, 'schedule.updated', new.name, v_timing || jsonb_build_object('changed', v_changed));
    end if;
    if new.paused <> old.paused then
      perform werkbank.record_event(new.tenant, case when new.paused then 'schedule.paused' else 'schedule.resumed' end, new.name);
    end if;
  end if;
  return null;
end $$;
comment on function werkbank.on_schedule_written is 'Internal. Records a change to a schedule. Putting the same one again is none.';

create or replace function werkbank.record_event(p_tenant text, p_type text, p_subject text, p_data jsonb default '{}')
returns void language plpgsql as $$
declare
  v_actor jsonb;
begin
  -- A server names its caller in this setting. Any user can set it, so it counts only from one who could write any event.
  if has_table_privilege(session_user, 'werkbank.event_log', 'insert') then
    v_actor := nullif(current_setting('werkbank.actor', true), '');
  end if;
  insert into werkbank.event_log (tenant, type, actor, actor_id, subject, data)
  values (p_tenant, p_type, coalesce(v_actor ->> 'name', session_user::text),
    coalesce(v_actor ->> 'id', 'database:' || session_user), p_subject, coalesce(p_data, '{}'));
end $$;
comment on function werkbank.record_event is
  'Internal. Records an event, whose actor is the credential that a server named, or else the database user.';

create or replace function werkbank.record_findings_event(p_tenant text, p_type text, p_job_id text, p_target_id text, p_findings jsonb)
returns void language plpgsql as $$
declare
  c_worst_first constant text[] := '{critical, high, medium, low, info}';
begin
  if coalesce(jsonb_array_length(p_findings), 0) = 0 then return; end if;
  perform werkbank.record_event(p_tenant, p_type, p_job_id, jsonb_build_object(
    'target_id', p_target_id,
    'count', jsonb_array_length(p_findings),
    'severities', (
      select jsonb_object_agg(severity, findings)
      from (select f ->> 'severity' as severity, count(*) as findings from jsonb_array_elements(p_findings) f group by 1) counted),
    'findings', to_jsonb(array(
      select f || jsonb_build_object('title', left(f ->> 'title', 200))
      from jsonb_array_elements(p_findings) with ordinality listed (f, nth)
      order by array_position(c_worst_first, f ->> 'severity'), nth limit 20))));
end $$;
comment on function werkbank.record_findings_event is
  'Internal. Records one event for all that a job found or fixed: how many of each severity, and the worst 20.';

create or replace function werkbank.event_json(p_event werkbank.event_log) returns json language sql stable as $$
  select json_build_object('id', p_event.id::text, 'tenant', p_event.tenant,
    'at', to_char(p_event.at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), 'type', p_event.type,
    'actor', p_event.actor, 'actor_id', p_event.actor_id, 'subject', p_event.subject, 'data', p_event.data)
$$;
comment on function werkbank.event_json is 'Internal. An event as the API and webhooks show it.';

create or replace function werkbank.refuse_event_change() returns trigger language plpgsql as $$
begin
  raise exception 'an event cannot be changed' using errcode = 'WB409';
end $$;
comment on function werkbank.refuse_event_change is 'Internal. Keeps the record of events append-only.';

create or replace function werkbank.complete_with_findings(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_findings json, p_dast_findings json, p_sbom json, p_scanned text[], p_suppressed text[], p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_scan werkbank.scan;
  v_succeeded boolean := p_status = 'succeeded';
  v_answer text;
begin
  select l.tenant, l.id, l.attempts, j.target_id, j.scope, l.leased_at into v_scan
  from werkbank.live_jobs l
  cross join lateral (select target_id, scope from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
  where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;

  -- Results for one target are stored one at a time, so they cannot deadlock or close each other's findings.
  if found and not pg_try_advisory_xact_lock(hashtext('werkbank.target'), hashtext(v_scan.tenant || ' ' || v_scan.target_id)) then
    return 'target_busy';
  end if;

  v_scan.finished_at := coalesce(p_now, clock_timestamp());
  v_answer := werkbank.complete_jobs(array[p_tenant], array[p_id], array[p_token], array[p_status], array[p_error],
    array[p_result], true, v_scan.finished_at) ->> 0;
  if v_answer in ('busy', 'duplicate', 'lease_lost') then return v_answer; end if;

  if p_findings is not null then perform werkbank.store_findings(v_scan, 'finding', p_findings); end if;
  if p_dast_findings is not null then perform werkbank.store_findings(v_scan, 'dast', p_dast_findings); end if;
  if p_sbom is not null then perform werkbank.store_sbom(v_scan, p_sbom, v_succeeded); end if;
  if v_succeeded and cardinality(p_scanned) > 0 then perform werkbank.close_findings(v_scan, p_scanned, p_suppressed); end if;
  return v_answer;
end $$;

create or replace function werkbank.heartbeat_jobs(p_items json, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_item record;
  v_lock record;
  v_answer text;
  v_answers text[] := '{}';
begin
  for v_item in select * from json_to_recordset(p_items) as (tenant text, id text, token bytea, ttl_secs integer, progress jsonb) loop
    v_lock := werkbank.lock_lease(v_item.tenant, v_item.id, v_item.token);
    update werkbank.live_jobs
    set heartbeat_at = v_now, updated_at = v_now, progress = coalesce(v_item.progress, progress),
      lease_ttl_secs = coalesce(v_item.ttl_secs, lease_ttl_secs),
      lease_expires_at = v_now + make_interval(secs => coalesce(v_item.ttl_secs, lease_ttl_secs)),
      cancel_seen_at = case when cancel_requested then coalesce(cancel_seen_at, v_now) end
    where ctid = v_lock.row_id
    returning case when cancel_requested then 'cancelled' else 'renewed' end into v_answer;
    v_answers := v_answers || coalesce(v_lock.refusal, v_answer);
  end loop;
  return to_json(v_answers);
end $$;

create or replace function werkbank.release_job(p_tenant text, p_id text, p_token bytea, p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_ending werkbank.ending;
begin
  if v_lock.refusal is not null then return v_lock.refusal; end if;
  select l.ctid, l.tenant, l.id, case when l.cancel_requested then 'cancelled' else 'released' end, null, null, null,
    werkbank.due_again_at(l, 'released', v_now)
  into v_ending from werkbank.live_jobs l where l.ctid = v_lock.row_id;
  perform werkbank.end_jobs(array[v_ending], v_now);
  return v_ending.outcome;
end $$;

create or replace function werkbank.compact_lanes(p_tenant text) returns void language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_marks werkbank.lane_marks[];
begin
  select array_agg(m.mark) into v_marks
  from (
    select m.tenant, m.lane, count(*) as marks, min(m.head_due_at) as due_at, (array_agg(m.head_seq order by m.head_due_at, m.head_seq))[1] as seq
    from werkbank.lane_marks m
    where m.tenant between coalesce(p_tenant, '') and coalesce(p_tenant, '~')
    group by m.tenant, m.lane
  ) lane
  left join lateral werkbank.first_ready(lane.tenant, lane.lane, lane.due_at, lane.seq) head on true
  cross join lateral (
    select m as mark from werkbank.lane_marks m
    where m.tenant = lane.tenant and m.lane = lane.lane
      and (lane.marks > 1 or (head.due_at, head.seq) is distinct from (lane.due_at, lane.seq))
    for update skip locked
  ) m;
  if v_marks is null then return; end if;

  -- A new statement sees the jobs of every writer that relied on these marks.
  with lane as (
    select m.tenant, m.lane, min(m.id) as kept, array_agg(m.id) as ids, min(m.head_due_at) as due_at, (array_agg(m.head_seq order by m.head_due_at, m.head_seq))[1] as seq
    from unnest(v_marks) m group by m.tenant, m.lane
  ), fate as materialized (
    select mark.ctid as row_id, mark.id = lane.kept and head.seq is not null as stays, head.due_at, head.seq
    from lane
    left join lateral werkbank.first_ready(lane.tenant, lane.lane, lane.due_at, lane.seq) head on true
    cross join lateral (
      select m.ctid, m.id from werkbank.lane_marks m
      where m.tenant = lane.tenant and m.lane = lane.lane and m.id = any(lane.ids) offset 0
    ) mark
  ), advanced as (
    update werkbank.lane_marks m set head_due_at = fate.due_at, head_seq = fate.seq
    from fate where fate.stays and m.ctid = fate.row_id
  )
  delete from werkbank.lane_marks m using fate where not fate.stays and m.ctid = fate.row_id;
end $$;

create or replace function werkbank.survey_lanes() returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := clock_timestamp();
begin
  return (
    with held as materialized (
      select l.tenant, count(*) as active from werkbank.live_jobs l where l.state = 'active' group by l.tenant
    )
    select json_build_object(
      'lanes', coalesce(
        json_agg(json_build_object('tenant', m.tenant, 'executor', m.executor, 'type', m.type, 'labels', m.labels))
          filter (where head.due_at <= v_now),
        '[]'),
      'next_due_ms', 1000 * extract(epoch from min(head.due_at) filter (where head.due_at > v_now) - v_now))
    from werkbank.lane_marks m
    cross join lateral (
      select from werkbank.tenants t
      where t.tenant = m.tenant and not t.paused
        and (t.max_active is null or t.max_active > coalesce((select active from held where held.tenant = t.tenant), 0))
      limit 1
    ) tenant
    cross join lateral werkbank.first_ready(m.tenant, m.lane, m.head_due_at, m.head_seq) head
    where m.tenant > '');
end $$;

create or replace function werkbank.lease_jobs(
  p_tenants text[], p_after_tenant text, p_runner_id text, p_executor text, p_labels text[], p_types text[],
  p_max integer, p_ttl_secs integer, p_request bigint, p_secrets bytea, p_record_runner boolean, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  -- A repeat must wait for the request that it repeats.
  v_locked text := pg_advisory_xact_lock(p_request);
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_leases text[][];
  v_found record;
begin
  if p_record_runner then
    insert into werkbank.runners (tenant, runner_id, executor, labels, types, first_seen_at, last_seen_at)
    select distinct tenant, p_runner_id, p_executor, p_labels, p_types, v_now, v_now
    from unnest(coalesce(p_tenants, '{*}')) tenant order by tenant
    on conflict on constraint runners_pkey do update
    set executor = excluded.executor, labels = excluded.labels, types = excluded.types, last_seen_at = excluded.last_seen_at;
  end if;

  select exists(select from werkbank.live_jobs l where l.state = 'active' and l.lease_request = p_request) as repeat,
    (select id from werkbank.rechecks order by id limit 1) is not null as rechecks
  into v_found;

  if v_found.repeat then
    with renewed as (
      update werkbank.live_jobs l
      set lease_ttl_secs = p_ttl_secs, lease_expires_at = v_now + make_interval(secs => p_ttl_secs), updated_at = v_now
      where l.state = 'active' and l.lease_request = p_request and l.runner_id = p_runner_id
        and (p_tenants is null or l.tenant = any(p_tenants))
      returning l as live
    )
    select array_agg(fields order by (live).lease_place) into v_leases from renewed, werkbank.describe_lease(live, v_now);
  end if;

  if v_leases is null then
    if v_found.rechecks then perform werkbank.run_rechecks(v_now); end if;
    v_leases := werkbank.take_jobs(
      row(p_tenants, p_after_tenant, p_runner_id, p_executor, p_labels, p_types, p_max, p_ttl_secs, p_request, p_secrets), v_now);
  end if;
  return array_to_json(coalesce(v_leases, '{}'));
end $$;

create or replace function werkbank.append_log(p_tenant text, p_id text, p_token bytea, p_seq integer, p_text text, p_max_bytes integer, p_cut_mark text)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_bytes bytea := convert_to(p_text, 'UTF8');
  v_attempt integer;
  v_room integer;
begin
  if v_lock.refusal is not null then return v_lock.refusal; end if;
  select attempts, p_max_bytes - coalesce(log_bytes, 0) into v_attempt, v_room from werkbank.live_jobs where ctid = v_lock.row_id;
  if v_room < 0 or p_text = '' then return 'skipped'; end if;

  if length(v_bytes) > v_room then
    -- Back to the start of a character.
    while get_byte(v_bytes, v_room) & 192 = 128 loop v_room := v_room - 1; end loop;
    p_text := convert_from(substring(v_bytes for v_room), 'UTF8') || p_cut_mark;
  end if;
  insert into werkbank.job_logs (tenant, job_id, attempt, seq, text) values (p_tenant, p_id, v_attempt, p_seq, p_text)
  on conflict do nothing;
  if not found then return 'skipped'; end if;

  update werkbank.live_jobs set log_bytes = coalesce(log_bytes, 0) + length(v_bytes) where ctid = v_lock.row_id;
  return 'appended';
end $$;

create or replace function werkbank.retry(tenant text, id text) returns text language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.retry_job(tenant, id, 'refuse', null, null)
$$;
comment on function werkbank.retry is
  'Queues a copy of a final job, and returns its id. An unknown job raises SQLSTATE WB404, and one that is not final or lacks a need WB409.';

create or replace function werkbank.assert_job_exists(p_tenant text, p_id text) returns void language plpgsql as $$
begin
  if not exists(select from werkbank.jobs where tenant = p_tenant and id = p_id) then
    raise exception 'id: job "%" does not exist in tenant "%"', p_id, p_tenant using errcode = 'WB404';
  end if;
end $$;
comment on function werkbank.assert_job_exists is 'Internal. Raises the error for an unknown job, so that a typing slip is noticed.';

create or replace function werkbank.set_priority(tenant text, id text, priority integer) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.assert_job_exists(tenant, id);
  if not werkbank.set_job_priority(tenant, id, priority, null) then return false; end if;
  perform werkbank.record_job_event(tenant, 'job.reprioritised', id, jsonb_build_object('priority', priority));
  return true;
end $$;
comment on function werkbank.set_priority is
  'Gives a queued job a priority from -100 to 100. False for a job that is active or final. An unknown job raises SQLSTATE WB404.';

create or replace function werkbank.run_now(tenant text, id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.assert_job_exists(tenant, id);
  if not werkbank.run_job_now(tenant, id, null) then return false; end if;
  perform werkbank.record_job_event(tenant, 'job.hastened', id, '{}');
  return true;
end $$;
comment on function werkbank.run_now is
  'Ends a queued job''s wait for its run_at or its retry. False for a job that is active or final. An unknown job raises SQLSTATE WB404.';

create or replace function werkbank.drain_runner(runner_id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform werkbank.read_key(coalesce(to_jsonb(runner_id), 'null'), 'runner_id');
  -- Not an error, since a runner may be drained before it first starts.
  if not exists(select from werkbank.runners r where r.runner_id = drain_runner.runner_id) then
    raise warning 'runner_id: no runner named "%" was seen in the last 30 days', runner_id;
  end if;
  insert into werkbank.drained_runners (runner_id) values (drain_runner.runner_id) on conflict do nothing;
  if not found then return false; end if;
  perform werkbank.record_event(null, 'runner.drained', runner_id);
  return true;
end $$;
comment on function werkbank.drain_runner is
  'Lets every runner of this name finish its jobs, and leases it no more. False if it was drained already.';

create or replace function werkbank.undrain_runner(runner_id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from werkbank.drained_runners d where d.runner_id = undrain_runner.runner_id;
  if not found then return false; end if;
  perform werkbank.record_event(null, 'runner.undrained', runner_id);
  perform pg_notify('werkbank', '');
  return true;
end $$;
comment on function werkbank.undrain_runner is 'Undoes drain_runner. False if the runner was not drained.';

create or replace function werkbank.set_tenant_paused(p_tenant text, p_paused boolean) returns boolean language plpgsql as $$
begin
  update werkbank.tenants set paused = p_paused where tenant = p_tenant and paused <> p_paused;
  if found then return true; end if;
  if not exists(select from werkbank.tenants where tenant = p_tenant) then
    raise exception 'tenant: "%" does not exist', p_tenant using errcode = 'WB404';
  end if;
  return false;
end $$;
comment on function werkbank.set_tenant_paused is 'Internal. Pauses or resumes a tenant, and says whether that changed it.';

create or replace function werkbank.pause(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, true)
$$;
comment on function werkbank.pause is
  'Leases no more of a tenant''s jobs. Active ones run to their end. False if it was paused already. An unknown tenant raises SQLSTATE WB404.';

create or replace function werkbank.resume(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, false)
$$;
comment on function werkbank.resume is 'Undoes pause. False if the tenant was not paused. An unknown tenant raises SQLSTATE WB404.';

create or replace function werkbank.delete_tenant(tenant text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from werkbank.tenants t where t.tenant = delete_tenant.tenant;
  if not found then raise exception 'tenant: "%" does not exist', delete_tenant.tenant using errcode = 'WB404'; end if;
  return true;
end $$;
comment on function werkbank.delete_tenant is
  'Deletes a tenant for good. Its tokens lose their reach at once, and servers remove its data in batches. An unknown tenant raises SQLSTATE WB404.';

create or replace function werkbank.apply_retention(p_after json, p_limit integer, p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  -- Jobs with long logs make a batch smaller.
  v_stop_at timestamptz := clock_timestamp() + interval '500 milliseconds';
  v_after_tenant text := coalesce(p_after ->> 'tenant', '');
  v_tenant record;
  v_job record;
  v_seen integer := 0;
  v_removed integer := 0;
begin
  for v_tenant in
    select t.tenant, v_now - make_interval(hours => 24 * t.retention_days) as cutoff,
      case when t.tenant = v_after_tenant then (p_after ->> 'created_at')::timestamptz else '-infinity' end as after_time,
      case when t.tenant = v_after_tenant then (p_after ->> 'seq')::bigint else 0 end as after_seq
    from werkbank.tenants t where t.tenant >= v_after_tenant and t.retention_days is not null order by t.tenant
  loop
    for v_job in
      select j.id, j.created_at, j.seq from werkbank.jobs j
      where j.tenant = v_tenant.tenant and j.seq > 0 and j.created_at < v_tenant.cutoff
        and (j.created_at, j.seq) > (v_tenant.after_time, v_tenant.after_seq)
      order by j.created_at, j.seq limit p_limit
    loop
      v_removed := v_removed + werkbank.remove_job(v_tenant.tenant, v_job.id, v_tenant.cutoff)::integer;
      v_seen := v_seen + 1;
      if v_seen = p_limit or clock_timestamp() > v_stop_at then
        return json_build_object('removed', v_removed,
          'after', json_build_object('tenant', v_tenant.tenant, 'created_at', v_job.created_at, 'seq', v_job.seq::text));
      end if;
    end loop;
  end loop;

  delete from werkbank.runners
  where ctid = any(array(
    select r.ctid from werkbank.runners r where r.tenant > '' and r.last_seen_at < v_now - interval '720 hours'
    limit p_limit for update skip locked));
  return json_build_object('removed', v_removed, 'after', null);
end $$;

create or replace function werkbank.sweep(p_grace_secs double precision, p_limit integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_grace interval := make_interval(secs => p_grace_secs);
  -- Leases not heard from since before this time are spared: their runners could not check in.
  v_spare_before timestamptz := '-infinity';
  v_outage_ended_at timestamptz;
  v_endings werkbank.ending[];
begin
  if p_now is null then
    v_outage_ended_at := werkbank.note_sweep(v_now);
    if v_now < v_outage_ended_at + v_grace then v_spare_before := v_outage_ended_at; end if;
  end if;

  select array_agg(row(row_id, tenant, id, outcome,
    case outcome when 'timeout' then 'timeout' when 'lease_expired' then 'the lease expired' end,
    null, null, werkbank.due_again_at(job, outcome, v_now))::werkbank.ending)
  into v_endings
  from (
    select l.ctid as row_id, l.tenant, l.id, l as job, case
      when l.cancel_requested then 'cancelled'
      when j.deadline <= least(v_now, l.lease_expires_at) then 'timeout'
      else 'lease_expired'
    end as outcome
    from werkbank.live_jobs l
    left join lateral (
      select l.leased_at + make_interval(secs => j.timeout_secs) + v_grace as deadline
      from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0
    ) j on true
    where l.state = 'active' and coalesce(l.heartbeat_at, l.leased_at) >= v_spare_before
      and least(l.lease_expires_at, l.cancel_seen_at + v_grace, j.deadline) <= v_now
    limit p_limit for update of l skip locked
  ) overdue;

  if v_endings is not null then perform werkbank.end_jobs(v_endings, v_now); end if;
  perform werkbank.run_rechecks(v_now);
  perform werkbank.compact_lanes(null);
  perform werkbank.fold_throughput(v_now);

  return (
    select json_build_object(
      'requeued', count(*) filter (where outcome = 'lease_expired' and due_again_at is not null),
      'expired', count(*) filter (where outcome = 'lease_expired' and due_again_at is null),
      'cancelled', count(*) filter (where outcome = 'cancelled'),
      'timed_out', count(*) filter (where outcome = 'timeout'))
    from unnest(v_endings));
end $$;

create or replace function werkbank.withdraw_tenant_from_tokens(p_tenant text) returns void language plpgsql as $$
begin
  -- Null would mean every tenant, so a token that loses its last keeps an empty list, and is revoked.
  update werkbank.tokens
  set tenants = array_remove(tenants, p_tenant),
    revoked_at = coalesce(revoked_at, case when array_remove(tenants, p_tenant) = '{}' then clock_timestamp() end)
  where p_tenant = any(tenants);
end $$;
comment on function werkbank.withdraw_tenant_from_tokens is 'Internal. Takes a tenant out of every token, and revokes those that had no other.';

create or replace function werkbank.purge_tenant(p_tenant text, p_limit integer) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
  v_table regclass;
  v_left integer := p_limit;
  v_deleted integer;
  v_has_more boolean;
begin
  -- The lock keeps the name from being taken again while this runs.
  perform from werkbank.deleted_tenants where name = p_tenant for update;
  if not found then return true; end if;

  -- Found in the catalogue, so that a table which a later version adds cannot be forgotten.
  for v_table in
    select c.oid from pg_class c join pg_attribute a on a.attrelid = c.oid and a.attname = 'tenant'
    where c.relnamespace = 'werkbank'::regnamespace and c.relkind = 'r' and c.relname <> 'tenants'
    -- Unfinished jobs go first, so that nothing runs or is swept any more, and last the rows that others refer to.
    order by c.relname <> 'live_jobs', c.relname = 'jobs', c.relname
  loop
    execute format(
      'delete from %1$s where ctid = any(array(select ctid from %1$s where tenant = $1 limit $2 for update skip locked))', v_table)
    -- A chunk of a blob is half a megabyte.
    using p_tenant, case v_table::text when 'werkbank.blob_chunks' then least(v_left, 64) else v_left end;
    get diagnostics v_deleted = row_count;
    v_left := v_left - v_deleted;
    execute format('select exists(select from %s where tenant = $1)', v_table) into v_has_more using p_tenant;
    if v_has_more then return false; end if;
  end loop;
  return true;
end $$;
comment on function werkbank.purge_tenant is 'Internal. Removes a batch of a deleted tenant''s rows, and says whether none is left.';

create or replace function werkbank.purge_next_tenant(p_limit integer, p_now timestamptz) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_deleted werkbank.deleted_tenants;
  v_is_empty boolean;
begin
  select * into v_deleted from werkbank.deleted_tenants where purge_at <= v_now order by purge_at limit 1 for update skip locked;
  if not found then return null; end if;

  v_is_empty := werkbank.purge_tenant(v_deleted.name, p_limit);
  update werkbank.deleted_tenants set purge_at = case
      when not v_is_empty then v_now
      -- For the rows of transactions that were under way.
      when v_now < deleted_at + interval '10 minutes' then v_now + interval '10 seconds'
    end
  where name = v_deleted.name;
  return not v_is_empty;
end $$;
comment on function werkbank.purge_next_tenant is
  'Internal. Purges a batch of the deleted tenant that has waited longest, and says whether it has more. Null if none is due.';

create or replace function werkbank.on_tenant_deleted() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- Before the row goes, since a schedule's foreign key would refuse that.
  if tg_when = 'BEFORE' then
    delete from werkbank.schedules where tenant = old.tenant;
    return old;
  end if;
  perform werkbank.withdraw_tenant_from_tokens(old.tenant);
  insert into werkbank.deleted_tenants (name, deleted_at, purge_at) values (old.tenant, clock_timestamp(), clock_timestamp())
  on conflict (name) do update set deleted_at = excluded.deleted_at, purge_at = excluded.purge_at;
  perform werkbank.purge_tenant(old.tenant, 5000);
  -- Under no tenant, so that it outlasts the purge.
  perform werkbank.record_event(null, 'tenant.deleted', old.tenant);
  return null;
end $$;
comment on function werkbank.on_tenant_deleted is 'Internal. Ends a deleted tenant''s tokens and schedules, and begins to purge its data.';

create or replace function werkbank.on_tenant_name_taken() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform from werkbank.deleted_tenants where name = new.tenant for update;
  if not found then return null; end if;
  if not werkbank.purge_tenant(new.tenant, 5000) then
    raise exception 'tenant: the data of the deleted "%" is still being removed; try again later', new.tenant using errcode = 'WB409';
  end if;
  perform werkbank.withdraw_tenant_from_tokens(new.tenant);
  delete from werkbank.deleted_tenants where name = new.tenant;
  return null;
end $$;
comment on function werkbank.on_tenant_name_taken is 'Internal. Sees to it that a new tenant inherits nothing from a deleted one of its name.';

create or replace function werkbank.due_webhooks(p_now timestamptz) returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  -- Steps from the first delivery of one webhook to that of the next, so that no backlog is read.
  return (
    with recursive firsts as (
      (select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d order by 1, 2, 3 limit 1)
      union all
      select next.* from firsts cross join lateral (
        select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d
        where (d.tenant, d.webhook_id) > (firsts.tenant, firsts.webhook_id) order by 1, 2, 3 limit 1
      ) next
    )
    select coalesce(json_agg(json_build_object('tenant', tenant, 'id', webhook_id)), '[]') from firsts where due_at <= v_now);
end $$;
comment on function werkbank.due_webhooks is 'Internal. The webhooks that have a delivery due.';

create or replace function werkbank.take_deliveries(p_tenant text, p_webhook_id text, p_limit integer, p_hold_secs integer, p_now timestamptz)
returns json language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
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
    'events', to_json(array(select werkbank.event_json(e) from werkbank.event_log e where e.id = any(v_event_ids) order by e.id)));
end $$;
comment on function werkbank.take_deliveries is
  'Internal. Takes some due deliveries of a webhook for sending, or answers null. It drops those of a deleted webhook.';

create or replace function werkbank.settle_deliveries(p_webhook_id text, p_delivered bigint[], p_failed bigint[], p_now timestamptz)
returns void language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
begin
  delete from werkbank.webhook_deliveries where event_id = any(p_delivered) and webhook_id = p_webhook_id;
  -- 5 s, doubled each time up to an hour. Ten doublings pass that, and many more would overflow.
  update werkbank.webhook_deliveries
  set due_at = coalesce(p_now, clock_timestamp()) + make_interval(secs => least(5 * 2 ^ least(attempts - 1, 10), 3600))
  where event_id = any(p_failed) and webhook_id = p_webhook_id;
end $$;
comment on function werkbank.settle_deliveries is 'Internal. Drops the deliveries that were accepted, and sets a time for the others.';

create or replace function werkbank.on_webhook_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_webhook werkbank.webhooks := coalesce(new, old);
begin
  perform werkbank.record_event(v_webhook.tenant, case tg_op when 'INSERT' then 'webhook.created' else 'webhook.deleted' end,
    v_webhook.id, jsonb_build_object('types', v_webhook.types, 'min_severity', v_webhook.min_severity));
  return null;
end $$;
comment on function werkbank.on_webhook_written is 'Internal. Records that a webhook was created or deleted, without its address.';

create or replace view werkbank.events as
select e.tenant, e.at, e.type, e.actor, e.subject, e.data, e.id, e.actor_id
from werkbank.event_log e
where coalesce(e.tenant = any((select tenants from werkbank.reader_scope)::text[]), (select tenants is null from werkbank.reader_scope));
comment on view werkbank.events is 'Who did what, and what scans found.';
comment on column werkbank.events.tenant is 'The tenant that the event is about. Null if it is about no single one.';
comment on column werkbank.events.at is 'When it happened.';
comment on column werkbank.events.type is 'A noun and a verb, such as job.cancelled.';
comment on column werkbank.events.actor is 'The name of the credential, or of the database user.';
comment on column werkbank.events.subject is 'The id or name of what it is about.';
comment on column werkbank.events.data is 'Details, which depend on the type. Never a secret.';
comment on column werkbank.events.id is 'Names the event. A smaller id may be committed later, so follow events with events.list.';
comment on column werkbank.events.actor_id is 'Tells apart actors of the same name: token:ID, oidc:…, static:ROLE or database:USER.';

create or replace view werkbank.job_log_entries as
select l.tenant, l.job_id, l.attempt, l.seq, l.text
from werkbank.job_logs l
where coalesce(l.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.job_log_entries is 'The pieces of each attempt''s log, as its runner sent them.';
comment on column werkbank.job_log_entries.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_log_entries.job_id is 'The id of the job.';
comment on column werkbank.job_log_entries.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.job_log_entries.seq is 'Orders the pieces of one attempt.';
comment on column werkbank.job_log_entries.text is 'The text, which may hold several lines or part of one.';

create or replace view werkbank.job_outputs as
select a.tenant, a.job_id, a.attempt, shown.output, shown.warnings
from (
  select tenant, job_id, attempt, result from werkbank.earlier_attempts
  union all
  select tenant, id, attempts, result from werkbank.finished_jobs
) a
cross join lateral (select nullif(a.result -> 'output', 'null') as output, nullif(a.result -> 'warnings', '[]') as warnings) shown
where coalesce(shown.output, shown.warnings) is not null
  and coalesce(a.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.job_outputs is 'Each attempt whose result had an output or warnings.';
comment on column werkbank.job_outputs.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_outputs.job_id is 'The id of the job.';
comment on column werkbank.job_outputs.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.job_outputs.output is 'What the handler returned as its output.';
comment on column werkbank.job_outputs.warnings is 'A list of texts, such as what a scan could not cover.';

create or replace view werkbank.schedule_status as
select s.tenant, s.name, s.cron, s.timezone, s.overlap, s.paused, s.next_run_at, s.last_job_id, s.created_at,
  -- An input's URL may be signed, and is then as secret as the environment.
  jsonb_build_array((s.job - 'inputs') #- '{runtime, env}') as jobs
from werkbank.schedules s
where coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.schedule_status is 'Every schedule, without the secrets of its jobs.';
comment on column werkbank.schedule_status.tenant is 'The tenant that owns the row.';
comment on column werkbank.schedule_status.name is 'The schedule''s name, unique within its tenant.';
comment on column werkbank.schedule_status.cron is 'When it fires.';
comment on column werkbank.schedule_status.timezone is 'The time zone in which cron is read.';
comment on column werkbank.schedule_status.overlap is 'skip or allow: whether it fires while its last run is not final.';
comment on column werkbank.schedule_status.paused is 'While true, it does not fire.';
comment on column werkbank.schedule_status.next_run_at is 'When it fires next. Null while it is paused.';
comment on column werkbank.schedule_status.last_job_id is 'The id of the job that it made last.';
comment on column werkbank.schedule_status.created_at is 'When it was created.';
comment on column werkbank.schedule_status.jobs is 'A list of the jobs that each run makes, without their inputs and runtime.env.';

create or replace view werkbank.tenant_status as
select t.tenant, t.paused, t.max_active, t.max_queued, t.retention_days, t.created_at
from werkbank.tenants t
where coalesce(t.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.tenant_status is 'Every tenant, with its limits.';
comment on column werkbank.tenant_status.tenant is 'The tenant''s name.';
comment on column werkbank.tenant_status.paused is 'While true, none of its jobs is leased.';
comment on column werkbank.tenant_status.max_active is 'How many of its jobs may be active at once. Null means no limit.';
comment on column werkbank.tenant_status.max_queued is 'How many of its jobs may be queued at once. Null means no limit.';
comment on column werkbank.tenant_status.retention_days is 'Final jobs are removed this many days after they end. Null keeps them.';
comment on column werkbank.tenant_status.created_at is 'When the tenant was created.';

create or replace trigger record_retry after insert on werkbank.jobs
for each row when (new.retry_of is not null) execute function werkbank.on_job_retried();

create or replace trigger record_event after insert or update on werkbank.tenants
for each row execute function werkbank.on_tenant_written();

create or replace trigger record_event after insert or update of revoked_at on werkbank.tokens
for each row execute function werkbank.on_token_written();

create or replace trigger record_event after insert or delete or update of cron, timezone, overlap, paused, job on werkbank.schedules
for each row execute function werkbank.on_schedule_written();

create or replace trigger append_only before update of id, tenant, at, type, actor, actor_id, subject, data on werkbank.event_log
for each statement execute function werkbank.refuse_event_change();

create or replace trigger delete_schedules before delete on werkbank.tenants
for each row execute function werkbank.on_tenant_deleted();

create or replace trigger delete_data after delete on werkbank.tenants
for each row execute function werkbank.on_tenant_deleted();

create or replace trigger inherit_nothing after insert on werkbank.tenants
for each row execute function werkbank.on_tenant_name_taken();

create or replace trigger record_event after insert or delete on werkbank.webhooks
for each row execute function werkbank.on_webhook_written();

comment on table werkbank.event_log is 'Internal. Who did what, and what scans found. Read it through the view events.';
comment on column werkbank.event_log.id is 'Names the event. Ids are drawn before the commit, so they are no cursor.';
comment on column werkbank.event_log.place is 'Its place in the feed, given after its commit. Null until then.';
comment on column werkbank.event_log.tenant is 'The tenant that it is about. Null if it is about no single one.';
comment on column werkbank.event_log.at is 'When it was recorded.';
comment on column werkbank.event_log.type is 'A noun and a verb, such as job.cancelled.';
comment on column werkbank.event_log.actor is 'The name of the credential or of the database user.';
comment on column werkbank.event_log.actor_id is 'Tells apart actors of the same name.';
comment on column werkbank.event_log.subject is 'The id or name of what it is about.';
comment on column werkbank.event_log.data is 'Details, which depend on the type. Never a secret.';
comment on column werkbank.tenants.max_queued is 'How many of its jobs may be queued at once. Null means no limit.';
comment on column werkbank.tokens.role is 'admin, operator, submitter, viewer or runner.';
comment on column werkbank.tokens.previews_only is 'Whether it may submit and import nothing but previews.';
comment on table werkbank.deleted_tenants is 'Internal. The names of deleted tenants, under which data may be left.';
comment on column werkbank.deleted_tenants.name is 'The tenant''s name.';
comment on column werkbank.deleted_tenants.deleted_at is 'When it was deleted.';
comment on column werkbank.deleted_tenants.purge_at is 'When the next batch of its data is to be removed. Null once none is left.';
comment on table werkbank.webhooks is 'Internal. Where events are sent. Its addresses and keys are secrets.';
comment on column werkbank.webhooks.id is 'Names the webhook in lists and for deleting. No secret.';
comment on column werkbank.webhooks.tenant is 'The tenant whose events it gets.';
comment on column werkbank.webhooks.url is 'The receiver''s address, whose path may be a secret.';
comment on column werkbank.webhooks.secret is 'The key that signs its requests.';
comment on column werkbank.webhooks.types is 'The types of event that it gets.';
comment on column werkbank.webhooks.min_severity is 'It hears of no finding below this severity. Null means all.';
comment on column werkbank.webhooks.created_at is 'When it was created. It gets no earlier event.';
comment on column werkbank.webhooks.last_attempt_at is 'When a request to it last ended.';
comment on column werkbank.webhooks.last_outcome is 'How that request ended.';
comment on column werkbank.webhooks.last_delivered_at is 'When it last accepted a request.';
comment on table werkbank.webhook_deliveries is 'Internal. The events that a webhook has yet to accept.';
comment on column werkbank.webhook_deliveries.tenant is 'The tenant that owns the row.';
comment on column werkbank.webhook_deliveries.webhook_id is 'The id of the webhook.';
comment on column werkbank.webhook_deliveries.event_id is 'The id of the event.';
comment on column werkbank.webhook_deliveries.attempts is 'How often it has been taken for sending.';
comment on column werkbank.webhook_deliveries.due_at is 'When a server may next take it.';

-- From sql/once/tenants-guard.sql
-- A migration's last lines revoke this right on functions, which does not cover procedures.
revoke execute on procedure werkbank.guard_tenant_readers from public;

revoke execute on all functions in schema werkbank from public;
insert into werkbank.migrations (name) values ('0007_next');
