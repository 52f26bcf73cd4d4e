-- A lease works in rounds: find the lanes that fit the runner, share what is still wanted between their tenants, lock
-- that many jobs from the head of each lane, and activate them. A lane that gives less than its quota is spent.

create type werkbank.lease_request as (
  tenants text[],
  after_tenant text collate "C",
  runner_id text,
  executor text,
  labels text[],
  types text[],
  max integer,
  ttl_secs integer,
  request bigint,
  secrets bytea
);
comment on type werkbank.lease_request is
  'Internal. Null tenants or types mean all. Turns go on from after_tenant. request is a hash of the request id. secrets holds 16 random bytes for each job.';

create type werkbank.lane_quota as (
  tenant text collate "C",
  lane bigint,
  priority smallint,
  keyed boolean,
  max_active integer,
  head_due_at timestamptz,
  head_seq bigint,
  turn integer,
  quota integer
);
comment on type werkbank.lane_quota is 'Internal. How many jobs one round of a lease takes from a lane. Null: the lane is spent.';

create type werkbank.candidate as (
  row_id tid,
  lane bigint,
  quota integer,
  turn integer,
  priority smallint,
  due_at timestamptz,
  seq bigint
);
comment on type werkbank.candidate is 'Internal. A job that a lease has locked. With no row_id, a lane that gave none.';

create function werkbank.open_lanes(p_request werkbank.lease_request, p_spent bigint[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_only text := case when cardinality(p_request.tenants) = 1 then p_request.tenants[1] end;
  v_lanes werkbank.lane_quota[] := '{}';
  v_lane werkbank.lane_quota;
  v_tenant text := '';
  v_turns integer := 0;
begin
  for v_lane in
    with held as materialized (
      select l.tenant, count(*) as active from werkbank.live_jobs l where l.state = 'active' group by l.tenant
    )
    select m.tenant, m.lane, m.priority, m.keyed, t.max_active, head.due_at, head.seq, 0, 0
    -- The tenants after the last one served, then from the first. Every name sorts before '~'.
    from (values (p_request.after_tenant, '~'), ('', p_request.after_tenant)) part (after, upto)
    cross join lateral (
      select m.tenant, m.lane, min(m.priority) as priority, bool_or(m.keyed) as keyed,
        min(m.head_due_at) as due_at, (array_agg(m.head_seq order by m.head_due_at, m.head_seq))[1] as seq
      from werkbank.lane_marks m
      where m.tenant > part.after and m.tenant <= part.upto
        and m.tenant between coalesce(v_only, '') and coalesce(v_only, '~')
        and (p_request.tenants is null or m.tenant = any(p_request.tenants))
        and m.executor = p_request.executor and m.labels <@ p_request.labels
        and (p_request.types is null or m.type = any(p_request.types))
        and m.head_due_at <= p_now and m.lane <> all(p_spent)
      group by m.tenant, m.lane order by m.tenant, m.lane
    ) m
    cross join lateral (
      select t.max_active from werkbank.tenants t
      where t.tenant = m.tenant and not t.paused
        and (t.max_active is null or t.max_active > coalesce((select active from held where held.tenant = t.tenant), 0))
      limit 1
    ) t
    cross join lateral werkbank.first_ready(m.tenant, m.lane, m.due_at, m.seq) head
    where head.due_at <= p_now
  loop
    if v_lane.tenant <> v_tenant then
      exit when v_turns = p_request.max;
      v_turns := v_turns + 1;
      v_tenant := v_lane.tenant;
    end if;
    v_lane.turn := v_turns;
    v_lanes := v_lanes || v_lane;
  end loop;

  for i in 1 .. cardinality(v_lanes) loop
    v_lanes[i].quota := p_request.max / v_turns + (v_lanes[i].turn <= p_request.max % v_turns)::integer;
  end loop;
  return v_lanes;
end $$;
comment on function werkbank.open_lanes is
  'Internal. The lanes with a due job for this runner, tenant by tenant in turn, each with its tenant''s share as its quota.';

create function werkbank.apply_limits(p_lanes werkbank.lane_quota[], p_may_wait boolean)
returns werkbank.lane_quota[] language plpgsql as $$
declare
  v_gate integer;
  v_closed integer[] := '{}';
begin
  -- Leases that must count a tenant's active jobs or look at its keys pass a gate one at a time. Tenants share 64 gates,
  -- which bounds the locks that one lease holds. It waits for them in order, and only while it holds none.
  for v_gate in select distinct hashtext(tenant) & 63 from unnest(p_lanes) where keyed or max_active is not null order by 1 loop
    if p_may_wait then
      perform pg_advisory_xact_lock(hashtext('werkbank.gate'), v_gate);
    elsif not pg_try_advisory_xact_lock(hashtext('werkbank.gate'), v_gate) then
      v_closed := v_closed || v_gate;
    end if;
  end loop;

  return array(
    with held as materialized (
      select l.tenant, count(*) as active from werkbank.live_jobs l where l.state = 'active' group by l.tenant
    )
    select row(q.tenant, q.lane, q.priority, q.keyed, q.max_active, q.head_due_at, q.head_seq, q.turn, case
      when hashtext(q.tenant) & 63 = any(v_closed) then null
      when q.max_active is null then q.quota
      else nullif(greatest(0, least(q.quota, q.max_active - coalesce((select active from held where held.tenant = q.tenant), 0))), 0)
    end)::werkbank.lane_quota
    from unnest(p_lanes) q);
end $$;
comment on function werkbank.apply_limits is 'Internal. Passes the tenants'' gates and cuts quotas to what max_active leaves.';

create function werkbank.merge_lanes(p_lanes werkbank.lane_quota[], p_now timestamptz)
returns werkbank.lane_quota[] language plpgsql as $$
begin
  -- Nothing is locked here, so that a lease never hides from others the jobs that it will not take.
  return array(
    select row(tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn,
      case when count(seq) > 0 then count(seq) filter (where place <= quota) end)::werkbank.lane_quota
    from (
      select q.*, job.seq,
        row_number() over (partition by q.turn order by job.seq is null, q.priority desc, job.due_at, job.seq) as place
      from unnest(p_lanes) q
      left join lateral (
        select l.due_at, l.seq from werkbank.live_jobs l
        where l.state = 'ready' and l.tenant = q.tenant and l.lane = q.lane
          and (l.due_at, l.seq) >= (q.head_due_at, q.head_seq) and l.due_at <= p_now
        order by l.due_at, l.seq limit coalesce(q.quota, 0)
      ) job on true
    ) ranked
    group by tenant, lane, priority, keyed, max_active, head_due_at, head_seq, turn);
end $$;
comment on function werkbank.merge_lanes is
  'Internal. Splits each tenant''s share between its lanes: highest priority, then longest due, then first enqueued.';

create function werkbank.drop_last(p_rows tid[], p_bytes bigint) returns tid[] language sql as $$
  select array(
    select row_id from (
      select u.row_id, u.place, sum(l.details_bytes) over (order by u.place desc) as from_end
      from unnest(p_rows) with ordinality u (row_id, place) join werkbank.live_jobs l on l.ctid = u.row_id
    ) sized
    where from_end > p_bytes order by place)
$$;
comment on function werkbank.drop_last is 'Internal. Leaves out the last jobs of a list, as many as fit in the given size.';

create function werkbank.describe_lease(p_live werkbank.live_jobs, p_now timestamptz)
returns table (fields text[]) language sql stable as $$
  -- Text in fixed places takes half the time of an object for each job.
  select array[p_live.tenant, p_live.id, encode(p_live.lease_token, 'hex'), p_live.attempts::text,
    (1000 * date_part('epoch', p_now - p_live.due_at))::bigint::text,
    j.type, j.target_id, j.scope, j.timeout_secs::text, j.max_attempts::text, j.priority::text,
    to_char(j.run_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), j.retry_delay_secs::text, j.concurrency_key,
    case when cardinality(j.labels) > 0 then to_json(j.labels)::text end,
    case when cardinality(j.needs) > 0 then to_json(j.needs)::text end, j.details::text]
  from werkbank.jobs j where j.tenant = p_live.tenant and j.id = p_live.id offset 0
$$;
comment on function werkbank.describe_lease is 'Internal. What the server needs to know of an active job to hand it to its runner.';

create function werkbank.take_jobs(p_request werkbank.lease_request, p_now timestamptz) returns text[][] language plpgsql as $$
declare
  v_leases text[][];
  v_taken integer := 0;
  v_spent bigint[] := '{}';
  -- Large jobs make a batch smaller, so that its reply fits in memory.
  v_room bigint := 16 * 1024 * 1024;
  v_holds_gates boolean := false;
  v_lanes werkbank.lane_quota[];
  v_lane werkbank.lane_quota;
  v_gated boolean;
  v_keyed boolean;
  v_rows tid[];
  v_candidates werkbank.candidate[];
  v_blocked werkbank.live_jobs[];
begin
  while p_request.max > 0 and v_room > 0 loop
    v_lanes := werkbank.open_lanes(p_request, v_spent, p_now);
    exit when cardinality(v_lanes) = 0;

    v_keyed := false;
    v_gated := false;
    foreach v_lane in array v_lanes loop
      v_keyed := v_keyed or v_lane.keyed;
      v_gated := v_gated or v_lane.keyed or v_lane.max_active is not null;
    end loop;
    if v_gated then
      v_lanes := werkbank.apply_limits(v_lanes, not v_holds_gates);
      v_holds_gates := true;
    end if;
    if cardinality(v_lanes) > v_lane.turn then v_lanes := werkbank.merge_lanes(v_lanes, p_now); end if;

    select coalesce(array_agg(job.row_id) filter (where job.row_id is not null), '{}'),
      array_agg(row(job.row_id, q.lane, q.quota, q.turn, q.priority, job.due_at, job.seq)::werkbank.candidate)
        filter (where cardinality(v_lanes) > 1),
      v_room - coalesce(sum(job.details_bytes), 0)
    into v_rows, v_candidates, v_room
    from unnest(v_lanes) q
    left join lateral (
      select l.ctid as row_id, l.due_at, l.seq, l.details_bytes from werkbank.live_jobs l
      where l.state = 'ready' and l.tenant = q.tenant and l.lane = q.lane
        and (l.due_at, l.seq) >= (q.head_due_at, q.head_seq) and l.due_at <= p_now
      order by l.due_at, l.seq limit coalesce(q.quota, 0)
      for update skip locked
    ) job on true;

    if v_candidates is not null then
      v_rows := array(
        select row_id from unnest(v_candidates) where row_id is not null
        order by row_number() over (partition by turn order by priority desc, due_at, seq), turn);
      v_spent := v_spent || array(
        select lane from unnest(v_candidates) group by lane, quota having count(row_id) < coalesce(quota, 1));
    elsif cardinality(v_rows) < coalesce(v_lanes[1].quota, 1) then
      v_spent := v_spent || v_lane.lane;
    end if;

    if v_room < 0 then v_rows := werkbank.drop_last(v_rows, -v_room); end if;
    if v_keyed then select * into v_rows, v_blocked from werkbank.keep_free_keys(v_rows); end if;

    with activated as (
      update werkbank.live_jobs l
      set state = 'active', attempts = l.attempts + 1, runner_id = p_request.runner_id, lease_request = p_request.request,
        lease_token = substr(p_request.secrets, 16 * (v_taken + u.place::integer) - 15, 16),
        lease_place = v_taken + u.place, leased_at = p_now, updated_at = p_now,
        lease_ttl_secs = p_request.ttl_secs, lease_expires_at = p_now + make_interval(secs => p_request.ttl_secs)
      from unnest(v_rows) with ordinality u (row_id, place) where l.ctid = u.row_id
      returning l as live
    )
    select v_leases || array(select fields from activated, werkbank.describe_lease(live, p_now)) into v_leases;
    v_taken := v_taken + cardinality(v_rows);
    p_request.max := p_request.max - cardinality(v_rows);
    p_request.after_tenant := coalesce(v_leases[v_taken][1], p_request.after_tenant);

    if v_keyed then
      perform werkbank.park_key(tenant, concurrency_key) from (select distinct tenant, concurrency_key from unnest(v_blocked)) keys;
    end if;
  end loop;
  return v_leases;
end $$;
comment on function werkbank.take_jobs is 'Internal. Activates up to max jobs for a runner, and describes their leases in order.';

create function werkbank.lease_jobs(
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
comment on function werkbank.lease_jobs is
  'Internal. Leases jobs to a runner, or returns the live leases of a request that it repeats, renewed.';
