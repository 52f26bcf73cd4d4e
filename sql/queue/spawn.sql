-- How a result adds jobs. The server has checked the list against its parent (src/server/queue/spawn.ts). It is stored
-- under the lock of the parent's lease, just before the result and in the same statement, so it is stored once or not at all.
--
-- A chain (chains.sql) holds its key until its jobs' families have closed. It must never wait for a key that another
-- chain holds, so the members of such a family can have only the chain's own keys, and they join it.

create function werkbank.describe_parent(p_tenant text, p_id text, p_token bytea) returns json language plpgsql stable
:queue_call as $$
begin
  perform from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  if not found then return to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)); end if;
  return json_build_object(
    'row', (select to_jsonb(j) - 'run_at' from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id),
    'depth', (
      with recursive line (id, depth) as (
        select p_id collate "C", 0
        union all
        select (select j.spawned_by from werkbank.jobs j where j.tenant = p_tenant and j.id = line.id), depth + 1
        -- An id that was used again could close a circle.
        from line where id is not null and depth < 100
      )
      select max(depth) from line where id is not null));
end $$;
comment on function werkbank.describe_parent is 'Internal. A leased job, and how many jobs it descends from. Or else a refusal.';

create function werkbank.add_members(p_tenant text, p_id text, p_members text[]) returns void language plpgsql as $$
begin
  insert into werkbank.open_needs (tenant, need_id, job_id, any_status)
  select p_tenant, member, p_id, true from unnest(p_members) member on conflict do nothing;
end $$;
comment on function werkbank.add_members is 'Internal. Makes a locked family wait for these jobs.';

create function werkbank.keys_of_chain(p_tenant text, p_chain bigint, p_wanted text[]) returns text[] language plpgsql as $$
begin
  return array(
    select key from unnest(p_wanted) wanted (key)
    -- The lock keeps the chain from letting the key go before it sees the jobs that join it.
    where (select true from werkbank.chain_keys c where c.tenant = p_tenant and c.concurrency_key = wanted.key and c.chain = p_chain for share)
      or key in (select concurrency_key from werkbank.jobs_of_chain(p_tenant, p_chain)));
end $$;
comment on function werkbank.keys_of_chain is 'Internal. Those of these keys that a chain holds, or will take when it starts.';

create function werkbank.join_family(p_tenant text, p_id text, p_members text[]) returns text language plpgsql as $$
declare
  v_family werkbank.families := (select f from werkbank.families f where f.tenant = p_tenant and f.job_id = p_id);
  v_jobs werkbank.jobs[];
  v_keys text[];
begin
  -- Retention has removed the parent of a job that is retried.
  if v_family.job_id is null then return null; end if;
  perform werkbank.add_members(p_tenant, p_id, p_members);
  -- The chain may have ended, as it has for a late retry.
  if v_family.chain is null or (select true from werkbank.jobs_of_chain(p_tenant, v_family.chain) limit 1) is null
    and (select true from werkbank.families f where f.chain = v_family.chain and f.concurrency_key is not null order by f.chain, f.job_id limit 1) is null
  then return null; end if;

  v_jobs := array(select (select j from werkbank.jobs j where j.tenant = p_tenant and j.id = member) from unnest(p_members) member);
  v_keys := werkbank.keys_of_chain(p_tenant, v_family.chain, array(select distinct concurrency_key from unnest(v_jobs)));
  update werkbank.live_jobs set chain = v_family.chain where ctid = any(array(
    select (select l.ctid from werkbank.live_jobs l where l.tenant = p_tenant and l.id = j.id) from unnest(v_jobs) j
    where j.concurrency_key = any(v_keys) or j.concurrency_key is null and j.details ? 'may_spawn'));
  return (select id from unnest(v_jobs) where concurrency_key is not null and concurrency_key <> all(v_keys) limit 1);
end $$;
comment on function werkbank.join_family is
  'Internal. Adds new jobs to a locked family, and to its chain. Returns the id of one whose key is not that chain''s, if any.';

create function werkbank.spawn_jobs(p_tenant text, p_id text, p_token bytea, p_spawn json, p_now timestamptz) returns json language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_lock record := werkbank.lock_lease(p_tenant, p_id, p_token);
  v_parent werkbank.live_jobs := (select l from werkbank.live_jobs l where l.ctid = v_lock.row_id);
  v_ids text[];
  v_taken json;
  v_stranger text;
begin
  if v_lock.refusal is not null then return to_json(v_lock.refusal); end if;
  if v_parent.cancel_requested then
    insert into werkbank.families (tenant, job_id, size, status, finished_at, cancel_requested) values (p_tenant, p_id, 0, 'cancelled', v_now, true);
    return null;
  end if;

  v_ids := array(select id from werkbank.unpack_jobs(p_spawn) order by place);
  v_taken := werkbank.insert_jobs(p_spawn, cardinality(v_ids), v_now) -> 0;
  if v_taken is not null then perform werkbank.refuse(format('jobs[%s].id', v_taken ->> 'index'), 'a job with this id exists already'); end if;
  insert into werkbank.families (tenant, job_id, size, status, cancel_requested, chain, concurrency_key)
  values (p_tenant, p_id, cardinality(v_ids), 'succeeded', false, v_parent.chain, case when v_parent.chain is not null then v_parent.concurrency_key end);
  v_stranger := werkbank.join_family(p_tenant, p_id, v_ids);
  if v_stranger is not null then
    perform werkbank.refuse(format('jobs[%s].concurrency_key', array_position(v_ids, v_stranger) - 1),
      'must be a key that the parent''s chain keeps, or two chains could wait for each other');
  end if;
  return null;
exception
  when sqlstate 'WB400' then
    return json_build_object('refusal', regexp_replace(regexp_replace(sqlerrm, '^jobs\[', 'spawn['), '^(needs|after):', 'spawn[0].\1:'));
  when sqlstate 'WB413' or sqlstate 'WB429' then
    return json_build_object('refusal', 'spawn: ' || sqlerrm, 'may_pass', true);
end $$;
comment on function werkbank.spawn_jobs is
  'Internal. Stores groups as the family of a leased job, whose result the caller must record next. Answers null, or else stores nothing and answers a lease''s refusal or an object with the reason.';

create function werkbank.complete_job(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb, p_spawn json, p_now timestamptz)
returns json language plpgsql
:queue_call as $$
begin
  return coalesce(
    case when p_spawn is not null then werkbank.spawn_jobs(p_tenant, p_id, p_token, p_spawn, p_now) end,
    werkbank.complete_one(p_tenant, p_id, p_token, p_status, p_error, p_result, p_now));
end $$;
comment on function werkbank.complete_job is
  'Internal. Records one result with the jobs that it spawns, if any. Answers as complete_one does, or as spawn_jobs refuses.';

create function werkbank.shares_scope(p_job werkbank.jobs) returns boolean language plpgsql stable as $$
begin
  if p_job.spawn_root is null then return false; end if;
  return (select (j.target_id, j.scope) = (p_job.target_id, p_job.scope) from werkbank.jobs j where j.tenant = p_job.tenant and j.id = p_job.spawn_root) is true
    -- One of the two may be the job itself, or the one that it repeats. Only jobs_by_root supplies this order.
    or (select true from werkbank.jobs j
      where j.spawn_root between p_job.spawn_root and p_job.spawn_root and j.retry_of is null
        and (j.tenant, j.target_id, j.scope) = (p_job.tenant, p_job.target_id, p_job.scope)
      order by j.spawn_root, j.tenant, j.target_id, j.scope, j.seq offset 1 limit 1) is true;
end $$;
comment on function werkbank.shares_scope is 'Internal. Whether a spawned job has the target and scope of another that descends from the same submitted job, or of that one.';
