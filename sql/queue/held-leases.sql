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

create function werkbank.renew_lease(p_row tid, p_ttl_secs integer, p_progress jsonb, p_log_bytes integer, p_now timestamptz,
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

create function werkbank.heartbeat_jobs(p_items json, p_now timestamptz) returns json language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  return to_json(array(
    select coalesce(held.refusal,
      case when werkbank.renew_lease(held.row_id, item.ttl_secs, item.progress, null, v_now) then 'cancelled' else 'renewed' end)
    from json_to_recordset(p_items) item (tenant text, id text, token bytea, ttl_secs integer, progress jsonb),
      werkbank.lock_lease(item.tenant, item.id, item.token) held));
end $$;
comment on function werkbank.heartbeat_jobs is 'Internal. Renews leases. Answers renewed, cancelled or a refusal for each.';

create function werkbank.release_lease(p_tenant text, p_id text, p_token bytea, p_delay_secs integer, p_still_running boolean,
  p_now timestamptz)
returns text language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_ending werkbank.ending;
begin
  if v_lock.refusal is not null then
    return werkbank.report_late_end(p_tenant, p_id, p_token, p_still_running, v_lock.refusal, v_now);
  end if;
  if p_still_running then perform werkbank.hold_keys(array[v_lock.row_id], true, v_now); end if;
  select l.ctid, l.tenant, l.id, case when l.cancel_requested then 'cancelled' else 'released' end, null, null, null,
    werkbank.due_again_at(l, 'released', null, v_now)
  into v_ending from werkbank.live_jobs l where l.ctid = v_lock.row_id;
  if p_delay_secs > 0 and v_ending.due_again_at is not null then
    v_ending.due_again_at := v_now + make_interval(secs => p_delay_secs);
  end if;
  perform werkbank.end_jobs(array[v_ending], v_now);
  return v_ending.outcome;
end $$;
comment on function werkbank.release_lease is 'Internal. Hands a job back, to its old place or with a delay. Answers released, cancelled or a refusal.';

create function werkbank.needed_jobs(p_tenant text, p_id text, p_token bytea, p_type text, p_max_bytes integer)
returns json language plpgsql stable
:queue_call as $$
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
