-- Written by `npm run migration`. The source is in sql/ and src/db/schema/.
set local lock_timeout = '5s';
-- A function may call one that is defined further down.
set local check_function_bodies = off;

drop procedure werkbank.pin_plans;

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

revoke execute on all functions in schema werkbank from public;
insert into werkbank.migrations (name) values ('0007_next');
