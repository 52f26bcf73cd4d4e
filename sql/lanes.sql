create function werkbank.lane_of(p_job werkbank.jobs) returns bigint language sql stable as $$
  select hashtextextended(p_job.tenant, hashtextextended(p_job.executor, hashtextextended(p_job.type,
    hash_array_extended(p_job.labels, 0) # (p_job.priority * 2 + (p_job.concurrency_key is null)::integer))))
$$;
comment on function werkbank.lane_of is 'Internal. The lane that a job belongs in.';

create function werkbank.mark_lane(p_tenant text, p_lane bigint, p_job_id text, p_due_at timestamptz, p_now timestamptz)
returns void language plpgsql as $$
declare
  v_mark werkbank.lane_marks;
  v_hint text;
begin
  -- The share lock keeps compact_lanes off the mark until this transaction's jobs are visible to it. That holds only
  -- under read committed. Old marks are left alone, so that a stream of writers cannot keep a head from advancing.
  if current_setting('transaction_isolation') = 'read committed' then
    select * into v_mark from werkbank.lane_marks m
    where m.tenant = p_tenant and m.lane = p_lane and (m.head_due_at, m.head_seq) <= (p_due_at, 0)
      and m.marked_at > clock_timestamp() - interval '1 second'
    limit 1 for share skip locked;
  end if;

  if v_mark.id is null then
    insert into werkbank.lane_marks (tenant, lane, head_due_at, head_seq, marked_at, priority, keyed, executor, type, labels)
    select j.tenant, p_lane, p_due_at, 0, clock_timestamp(), j.priority, j.concurrency_key is not null, j.executor, j.type, j.labels
    from werkbank.jobs j where j.tenant = p_tenant and j.id = p_job_id
    returning * into v_mark;
  end if;

  -- A payload names the lane, so that a server wakes one runner that fits. An empty one makes it look for itself.
  v_hint := json_build_object('tenant', p_tenant, 'executor', v_mark.executor, 'type', v_mark.type, 'labels', v_mark.labels);
  perform pg_notify('werkbank', case when p_due_at <= p_now and octet_length(v_hint) < 7900 then v_hint else '' end);
end $$;
comment on function werkbank.mark_lane is
  'Internal. Records that a lane has ready jobs from the given time on, and wakes runners at commit.';

create function werkbank.first_ready(p_tenant text, p_lane bigint, p_due_at timestamptz, p_seq bigint)
returns table (due_at timestamptz, seq bigint) language sql stable as $$
  select l.due_at, l.seq from werkbank.live_jobs l
  where l.state = 'ready' and l.tenant = p_tenant and l.lane = p_lane and (l.due_at, l.seq) >= (p_due_at, p_seq)
  order by l.due_at, l.seq limit 1
$$;
comment on function werkbank.first_ready is 'Internal. The place of the first ready job in a lane, from a head on.';

create function werkbank.compact_lanes(p_tenant text) returns void language plpgsql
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
comment on function werkbank.compact_lanes is
  'Internal. Leaves each lane of a tenant (null: of all) one mark at its first ready job, or none if it is empty.';

create function werkbank.survey_lanes() returns json language plpgsql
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
comment on function werkbank.survey_lanes is
  'Internal. The lanes that have a job to lease now, and how long until the next delayed one is due.';
