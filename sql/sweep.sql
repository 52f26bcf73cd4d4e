create function werkbank.note_sweep(p_now timestamptz) returns timestamptz language plpgsql as $$
declare
  v_outage_ended_at timestamptz;
begin
  -- Read before the row is written, so that a sweep which finds it locked comes to the same verdict as its holder.
  -- An outage that ends in the future was noted by another clock, and would spare every lease until then.
  select case when swept_at > p_now - interval '5 seconds' and (outage_ended_at > p_now) is not true then outage_ended_at else p_now end
  into v_outage_ended_at from werkbank.sweeper where only_row;

  update werkbank.sweeper set swept_at = p_now, outage_ended_at = v_outage_ended_at
  where only_row = (select only_row from werkbank.sweeper where only_row for update skip locked);
  return v_outage_ended_at;
end $$;
comment on function werkbank.note_sweep is 'Internal. Records a sweep, and returns when the last gap of five seconds between sweeps ended.';

create function werkbank.fold_throughput(p_now timestamptz) returns void language plpgsql as $$
begin
  if not pg_try_advisory_xact_lock(hashtext('werkbank.throughput'), 0) then return; end if;
  with moved as (delete from werkbank.new_throughput returning *)
  insert into werkbank.throughput as t (tenant, minute, status, jobs)
  select tenant, minute, status, sum(jobs) from moved group by tenant, minute, status
  on conflict on constraint throughput_pkey do update set jobs = t.jobs + excluded.jobs;

  delete from werkbank.throughput where minute < p_now - interval '1 day';
end $$;
comment on function werkbank.fold_throughput is 'Internal. Sums new_throughput into throughput, and keeps a day of it.';

create function werkbank.sweep(p_grace_secs double precision, p_limit integer, p_now timestamptz)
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
comment on function werkbank.sweep is
  'Internal. Ends attempts past their lease, their timeout or the grace after a cancel, then tidies. Safe on every server at once.';
