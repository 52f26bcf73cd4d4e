create function werkbank.link_needs(p_job werkbank.jobs, p_field text) returns void language plpgsql as $$
declare
  v_need text;
begin
  foreach v_need in array p_job.needs loop
    -- Not itself and no later job of its batch, so that needs can never form a circle.
    if not exists(
      select from werkbank.jobs j
      where j.tenant = p_job.tenant and j.id = v_need and j.seq not between p_job.seq and p_job.seq | 8191
    ) then
      raise exception '%needs: job "%" does not exist, and is not earlier in this batch', p_field, v_need using errcode = 'WB400';
    end if;
    insert into werkbank.open_needs (tenant, need_id, job_id) values (p_job.tenant, v_need, p_job.id) on conflict do nothing;
  end loop;
end $$;
comment on function werkbank.link_needs is 'Internal. Records what a new job needs, or refuses it.';

create function werkbank.wait_for_needs(p_jobs werkbank.jobs[], p_batch_size integer, p_now timestamptz)
returns void language plpgsql as $$
declare
  v_need record;
  -- An old snapshot may show needs of other jobs as open that have since been settled, so it judges only its own.
  v_only text[] := case when current_setting('transaction_isolation') <> 'read committed'
    then array(select id from unnest(p_jobs)) end;
begin
  perform werkbank.link_needs(j, case when p_batch_size > 1 then format('jobs[%s].', j.seq % 8192 - 1) else '' end)
  from unnest(p_jobs) j;

  for v_need in select distinct j.tenant, need as id from unnest(p_jobs) j, unnest(j.needs) need loop
    if exists(select from werkbank.finished_jobs f where f.tenant = v_need.tenant and f.id = v_need.id) then
      perform werkbank.settle_needs(v_need.tenant, v_need.id, p_now, v_only);
    else
      -- It may end before this transaction commits, blind to the new jobs. Locking it would hold up its runner.
      insert into werkbank.rechecks (tenant, job_id) values (v_need.tenant, v_need.id);
    end if;
  end loop;
end $$;
comment on function werkbank.wait_for_needs is 'Internal. Makes new jobs wait for their needs, and settles those that are final.';

create function werkbank.settle_needs(p_tenant text, p_need_id text, p_now timestamptz, p_only text[] default null)
returns void language plpgsql as $$
declare
  -- A list and not recursion, since a chain of needs may be deeper than the stack.
  v_ended text[] := array[p_need_id];
  v_done integer := 0;
  v_need text;
  v_status text;
  v_job_id text;
  v_job record;
begin
  while v_done < cardinality(v_ended) loop
    v_done := v_done + 1;
    v_need := v_ended[v_done];
    select f.status into v_status from werkbank.finished_jobs f where f.tenant = p_tenant and f.id = v_need;

    for v_job_id in select n.job_id from werkbank.open_needs n where n.tenant = p_tenant and n.need_id = v_need order by n.job_id loop
      continue when p_only is not null and v_job_id <> all(p_only);
      -- Needs change only under the waiting job's lock, so two that end at once cannot each leave it to the other.
      select l.ctid, l.lane, l.due_at into v_job from werkbank.live_jobs l
      where l.tenant = p_tenant and l.id = v_job_id for update skip locked;
      if not found then
        insert into werkbank.rechecks (tenant, job_id) values (p_tenant, v_need);
        continue;
      end if;
      delete from werkbank.open_needs n where n.tenant = p_tenant and n.need_id = v_need and n.job_id = v_job_id;
      continue when not found;

      if v_status is distinct from 'succeeded' then
        perform werkbank.finish_jobs(array[row(v_job.ctid, p_tenant, v_job_id, 'cancelled',
          format('needs job "%s", which ended as %s', v_need, coalesce(v_status, 'unknown')), null, null, null)::werkbank.ending], p_now);
        v_ended := v_ended || v_job_id;
      elsif (select n.need_id from werkbank.open_needs n where n.tenant = p_tenant and n.job_id = v_job_id order by n.need_id limit 1) is null then
        update werkbank.live_jobs set state = 'ready', updated_at = p_now where ctid = v_job.ctid;
        perform werkbank.mark_lane(p_tenant, v_job.lane, v_job_id, v_job.due_at, p_now);
      end if;
    end loop;
  end loop;
end $$;
comment on function werkbank.settle_needs is
  'Internal. Frees the jobs that needed a job which succeeded, or cancels them and all that need them.';
