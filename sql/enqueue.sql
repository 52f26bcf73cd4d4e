-- The API, schedules and the SQL function enqueue all store jobs through insert_jobs, having checked their fields.
-- A job's seq is its batch's number times 8192, plus its place in the batch.

-- Reading JSON field by field costs more than storing the job, so neighbours that share their settings come as one run.
create function werkbank.unpack_jobs(p_runs json)
returns table (place integer, tenant text, id text, type text, target_id text, scope text, executor text, labels text[],
  timeout_secs integer, max_attempts integer, priority smallint, run_at timestamptz, retry_delay_secs integer,
  concurrency_key text, needs text[], details jsonb, retry_of text)
language sql stable as $$
  select (run.after + job.nth)::integer, run.tenant, job.id, run.type, job.target_id, run.scope, run.executor, run.labels,
    run.timeout_secs, run.max_attempts, run.priority, run.run_at, run.retry_delay_secs,
    job.concurrency_key, run.needs, job.details, run.retry_of
  from json_to_recordset(p_runs) run (after integer, tenant text, type text, scope text, executor text, labels text[],
      timeout_secs integer, max_attempts integer, priority smallint, run_at timestamptz, retry_delay_secs integer,
      needs text[], retry_of text, ids text[], target_ids text[], concurrency_keys text[], all_details jsonb[]),
    unnest(run.ids, run.target_ids, run.concurrency_keys, run.all_details)
      with ordinality job (id, target_id, concurrency_key, details, nth)
$$;
comment on function werkbank.unpack_jobs is 'Internal. The jobs of a batch, each with its place in it from 1.';

create function werkbank.insert_jobs(p_runs json, p_size integer, p_now timestamptz) returns json language plpgsql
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
comment on function werkbank.insert_jobs is
  'Internal. Stores up to 8191 checked jobs, given as unpack_jobs reads them, and lists those that existed already.';
