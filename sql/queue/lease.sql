-- The rule: a job is given to a runner only while its row is locked and ready, so no two leases get the same job.
--
-- One call leases for all askers, the runners that want the same kind of job at the same moment, as if for one runner.
-- A lease works in rounds, until it has enough jobs or no lane is left. Each round finds the lanes that fit the runner
-- (lease-lanes.sql), locks jobs from their heads, leaves out those whose key is taken (keys.sql), and activates the rest.
-- Read from lease_batch down. docs/internals/architecture.md follows one lease through them.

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

create function werkbank.lease_batch(p_request werkbank.lease_request, p_askers json, p_now timestamptz)
returns json language plpgsql
:queue_call set timezone = 'UTC' as $$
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

create function werkbank.take_jobs(p_request werkbank.lease_request, p_askers werkbank.asker[], p_now timestamptz,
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

create function werkbank.lock_jobs(p_lanes werkbank.lane_quota[], p_now timestamptz,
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

create function werkbank.lock_lane(p_lane werkbank.lane_quota, p_now timestamptz)
returns table (row_id tid, due_at timestamptz, seq bigint, bytes integer) language sql stable as $$
  select l.ctid, l.due_at, l.seq, l.details_bytes from werkbank.live_jobs l
  where l.state = 'ready' and l.tenant = p_lane.tenant and l.lane = p_lane.lane
    and (l.due_at, l.seq) >= (p_lane.head_due_at, p_lane.head_seq) and l.due_at <= p_now
  order by l.due_at, l.seq limit coalesce(p_lane.quota, 0)
  for update skip locked
$$;
comment on function werkbank.lock_lane is 'Internal. Locks a lane''s quota of due jobs from its head, passing over those that another lease has locked.';

create function werkbank.rows_that_fit(p_rows tid[], p_bytes bigint) returns tid[] language sql stable as $$
  select array(
    select row_id from (
      select row_id, place, sum(bytes) over (order by place) - bytes as bytes_before
      from (
        select u.row_id, u.place, (select l.details_bytes from werkbank.live_jobs l where l.ctid = u.row_id) as bytes
        from unnest(p_rows) with ordinality u (row_id, place)
      ) sized
    ) summed
    where bytes_before < p_bytes order by place)
$$;
comment on function werkbank.rows_that_fit is 'Internal. The first jobs of a list, up to the one that takes it past the given size.';

create function werkbank.activate_jobs(p_rows tid[], p_askers werkbank.asker[], p_secrets bytea, p_taken integer, p_now timestamptz)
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

create function werkbank.leased_jobs(p_leases werkbank.lease[], p_is_full boolean, p_now timestamptz) returns json language plpgsql as $$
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

create function werkbank.record_runners(p_request werkbank.lease_request, p_askers werkbank.asker[], p_now timestamptz)
returns void language plpgsql as $$
begin
  insert into werkbank.runners (tenant, runner_id, executor, labels, types, first_seen_at, last_seen_at)
  select distinct tenant, a.runner_id, p_request.executor, p_request.labels, p_request.types, p_now, p_now
  from unnest(coalesce(p_request.tenants, '{*}')) tenant, unnest(p_askers) a where a.is_news order by tenant, a.runner_id
  on conflict on constraint runners_pkey do update
  set (executor, labels, types, last_seen_at) = (excluded.executor, excluded.labels, excluded.types, excluded.last_seen_at);
end $$;
comment on function werkbank.record_runners is 'Internal. Notes what the askers offer, and that they were seen.';

create function werkbank.renew_request(p_tenants text[], p_asker werkbank.asker, p_now timestamptz)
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
