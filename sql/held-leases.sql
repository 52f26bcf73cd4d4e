-- What the holder of a lease may do. None of these waits for a row: a locked one answers busy, and the server asks
-- again without keeping a connection. So contention never looks like a lost lease, and never drains the pool.

create function werkbank.lock_lease(p_tenant text, p_id text, p_token bytea, out row_id tid, out refusal text)
language plpgsql as $$
begin
  select l.ctid into row_id from werkbank.live_jobs l
  where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token
  for update skip locked;
  if not found then refusal := werkbank.lease_refusal(p_tenant, p_id, p_token); end if;
end $$;
comment on function werkbank.lock_lease is 'Internal. Locks the row of a live lease, or says why not.';

create function werkbank.lease_refusal(p_tenant text, p_id text, p_token bytea) returns text language plpgsql stable as $$
begin
  return case
    when (select l.lease_token from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id) = p_token then 'busy'
    when exists(select from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = p_id and f.completed_with = p_token)
      or exists(select from werkbank.earlier_attempts a where a.tenant = p_tenant and a.job_id = p_id and a.completed_with = p_token)
      then 'duplicate'
    else 'lease_lost'
  end;
end $$;
comment on function werkbank.lease_refusal is 'Internal. Why a lease could not be locked: busy, duplicate or lease_lost.';

create function werkbank.heartbeat_jobs(p_items json, p_now timestamptz) returns json language plpgsql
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
comment on function werkbank.heartbeat_jobs is 'Internal. Renews leases. Answers renewed, cancelled or a refusal for each.';

create function werkbank.release_job(p_tenant text, p_id text, p_token bytea, p_now timestamptz)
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
comment on function werkbank.release_job is 'Internal. Hands a job back. Answers released, cancelled or a refusal.';
