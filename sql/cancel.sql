create function werkbank.cancel_job(p_tenant text, p_id text, p_now timestamptz) returns text language plpgsql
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
comment on function werkbank.cancel_job is
  'Internal. Ends a queued job or flags an active one. Answers matched, final, busy or unknown.';

create function werkbank.cancel(tenant text, id text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
  -- cancel_job never waits for a lock, but a caller in SQL expects to.
  perform from werkbank.live_jobs l where l.tenant = cancel.tenant and l.id = cancel.id for update;
  return found and werkbank.cancel_job(cancel.tenant, cancel.id, null) = 'matched';
end $$;
comment on function werkbank.cancel is
  'Ends a queued job, or asks the runner of an active one to stop. False for a job that is final or unknown. Commits or rolls back with the caller''s transaction.';
