-- At most one job with a concurrency key is active. The others are parked: they leave their lanes, so that they hold
-- up nobody. A chain can also hold a key between its jobs, which chains.sql describes.
--
-- The rule: for every parked job, its key has an active job, or is held by a chain, or has a ready job earlier in the
-- same lane, or has a row in rechecks. Whoever takes a keyed job out of the active or ready state calls free_key.
-- Nothing here waits for a lock: what cannot be decided now is left in rechecks.

create function werkbank.key_holder(p_tenant text, p_key text) returns text language plpgsql stable as $$
begin
  -- Only live_jobs_by_key supplies this order, which keeps the planner off the other indexes.
  return (
    select l.id from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'active'
    order by l.lane, l.due_at, l.seq limit 1);
end $$;
comment on function werkbank.key_holder is 'Internal. The id of the active job with this concurrency key, if any.';

create function werkbank.park_jobs(p_tenant text, p_key text, p_but_row tid, p_but_chain bigint)
returns boolean language plpgsql as $$
declare
  -- Not a literal, which would let the planner read all of the tenant's ready jobs from live_jobs_ready.
  v_ready text := 'ready';
begin
  update werkbank.live_jobs set state = 'parked'
  where ctid = any(array(
    select l.ctid from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = v_ready
      and (l.ctid = p_but_row or l.chain = p_but_chain) is not true
    order by l.lane, l.due_at, l.seq for update skip locked));
  return found;
end $$;
comment on function werkbank.park_jobs is 'Internal. Parks the ready jobs of a key, but for one row or one chain. Says whether there were any.';

create function werkbank.park_if_held(p_tenant text, p_key text) returns void language plpgsql as $$
declare
  v_chain bigint;
begin
  if werkbank.key_holder(p_tenant, p_key) is null then
    v_chain := werkbank.chain_holding(p_tenant, p_key);
    if v_chain is null then return; end if;
  end if;
  if werkbank.park_jobs(p_tenant, p_key, null, v_chain) then
    -- The holder may be ending at this moment, in a transaction that cannot see these rows as parked.
    insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key);
  end if;
end $$;
comment on function werkbank.park_if_held is 'Internal. Parks the ready jobs that cannot have a key now, so that no lease walks past them.';

create function werkbank.take_keys(p_rows tid[], p_now timestamptz) returns tid[] language plpgsql as $$
declare
  v_row tid;
  v_job record;
  v_taken tid[] := '{}';
begin
  foreach v_row in array p_rows loop
    select l.tenant, l.concurrency_key as key, l.chain,
      exists(select from werkbank.chain_keys c where c.tenant = l.tenant and c.concurrency_key = l.concurrency_key) as chained
    into v_job from werkbank.live_jobs l where l.ctid = v_row;
    -- An earlier job of this list had the same key and parked this one, which moved its row.
    continue when not found;

    if v_job.key is null then
      v_taken := v_taken || v_row;
    elsif werkbank.key_holder(v_job.tenant, v_job.key) is not null
      or v_job.chained and werkbank.chain_holding(v_job.tenant, v_job.key) is distinct from v_job.chain
    then
      perform werkbank.park_if_held(v_job.tenant, v_job.key);
    elsif v_job.chain is null or v_job.chained or werkbank.start_chain(v_row, p_now) then
      -- This transaction makes the holder, so the holder's end will see these as parked.
      perform werkbank.park_jobs(v_job.tenant, v_job.key, v_row, null);
      v_taken := v_taken || v_row;
    end if;
  end loop;
  return v_taken;
end $$;
comment on function werkbank.take_keys is
  'Internal. Of locked jobs, gives those that have no key or get theirs, and parks the rest. The caller holds the tenant''s lease lock.';

create function werkbank.unpark_next(p_tenant text, p_key text, p_now timestamptz) returns boolean language plpgsql as $$
declare
  v_next record;
  v_from_lane bigint := -9223372036854775807 - 1;
begin
  -- One job of each lane, since the runners that are free may fit only some of the lanes.
  loop
    select l.ctid, l.lane into v_next from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'parked' and l.lane >= v_from_lane
    order by l.lane, l.due_at, l.seq limit 1;
    if not found then return true; end if;
    if not werkbank.unpark(v_next.ctid, p_now) then return false; end if;
    v_from_lane := v_next.lane + 1;
  end loop;
end $$;
comment on function werkbank.unpark_next is 'Internal. Returns the next parked jobs of a key to their lanes. False if one was locked.';

create function werkbank.unpark(p_row tid, p_now timestamptz) returns boolean language plpgsql as $$
begin
  perform from werkbank.live_jobs l where l.ctid = p_row and l.state = 'parked' for update skip locked;
  if not found then return false; end if;
  perform werkbank.make_ready(p_row, p_now);
  return true;
end $$;
comment on function werkbank.unpark is 'Internal. Returns one parked job to its lane. False if it is locked, or has changed.';

create function werkbank.free_key(p_tenant text, p_key text, p_now timestamptz) returns void language plpgsql as $$
declare
  v_settled boolean;
begin
  if current_setting('transaction_isolation') <> 'read committed' or werkbank.key_holder(p_tenant, p_key) is not null then
    v_settled := false;
  elsif werkbank.chain_holding(p_tenant, p_key) is not null then
    v_settled := werkbank.continue_chain(p_tenant, p_key, p_now);
  else
    v_settled := werkbank.unpark_next(p_tenant, p_key, p_now);
  end if;
  if not v_settled then insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key); end if;
end $$;
comment on function werkbank.free_key is 'Internal. Lets in whoever is next for a concurrency key, or leaves that to a recheck.';
