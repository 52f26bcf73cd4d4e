-- A job behind another with the same concurrency key is parked: it leaves its lane, so that it holds up nobody.
--
-- The rule: for every parked job, its key has an active job, or a ready one earlier in the same lane, or a row in
-- rechecks. Whoever takes a keyed job out of the active or ready state calls free_key. Nothing here waits for a lock:
-- what cannot be decided now is left in rechecks, which every lease and sweep works through.

create function werkbank.key_holder(p_tenant text, p_key text) returns text language plpgsql stable as $$
begin
  -- Only live_jobs_by_key supplies this order, which keeps the planner off the other indexes.
  return (
    select l.id from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'active'
    order by l.lane, l.due_at, l.seq limit 1);
end $$;
comment on function werkbank.key_holder is 'Internal. The id of the active job with this concurrency key, if any.';

create function werkbank.park_key(p_tenant text, p_key text) returns void language plpgsql as $$
begin
  update werkbank.live_jobs set state = 'parked'
  where ctid = any(array(
    select l.ctid from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'ready'
    order by l.lane, l.due_at, l.seq for update skip locked));
  -- The holder may be ending at this moment, in a transaction that cannot see these rows as parked.
  insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key);
end $$;
comment on function werkbank.park_key is 'Internal. Parks the ready jobs of a concurrency key that is held.';

create function werkbank.free_key(p_tenant text, p_key text, p_now timestamptz) returns void language plpgsql as $$
declare
  v_next record;
  v_from_lane bigint := -9223372036854775807 - 1;
  v_settled boolean := werkbank.key_holder(p_tenant, p_key) is null
    and current_setting('transaction_isolation') = 'read committed';
begin
  -- One job of each lane, since the runners that are free may fit only some of the lanes.
  while v_settled loop
    select l.ctid, l.id, l.lane, l.due_at into v_next from werkbank.live_jobs l
    where l.tenant = p_tenant and l.concurrency_key = p_key and l.state = 'parked' and l.lane >= v_from_lane
    order by l.lane, l.due_at, l.seq limit 1;
    exit when not found;

    update werkbank.live_jobs set state = 'ready'
    where ctid = (
      select l.ctid from werkbank.live_jobs l where l.ctid = v_next.ctid and l.state = 'parked' for update skip locked);
    v_settled := found;
    if v_settled then perform werkbank.mark_lane(p_tenant, v_next.lane, v_next.id, v_next.due_at, p_now); end if;
    v_from_lane := v_next.lane + 1;
  end loop;

  if not v_settled then insert into werkbank.rechecks (tenant, concurrency_key) values (p_tenant, p_key); end if;
end $$;
comment on function werkbank.free_key is 'Internal. Returns the next parked jobs of a concurrency key to their lanes.';

create function werkbank.keep_free_keys(p_rows tid[], out kept tid[], out blocked werkbank.live_jobs[])
language plpgsql as $$
begin
  select coalesce(array_agg(row_id order by place) filter (where free), '{}'),
    coalesce(array_agg(job) filter (where not free and nth <= 2), '{}')
  into kept, blocked
  from (
    select *, (job).concurrency_key is null or (nth = 1 and werkbank.key_holder((job).tenant, (job).concurrency_key) is null) as free
    from (
      select u.row_id, u.place, l as job, row_number() over (partition by l.tenant, l.concurrency_key order by u.place) as nth
      from unnest(p_rows) with ordinality u (row_id, place) join werkbank.live_jobs l on l.ctid = u.row_id
    ) numbered
  ) judged;
end $$;
comment on function werkbank.keep_free_keys is
  'Internal. Of locked jobs, keeps the first of each free concurrency key, and gives a job of each key that blocks others.';
