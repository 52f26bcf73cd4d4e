create function werkbank.run_rechecks(p_now timestamptz) returns void language plpgsql as $$
declare
  v_note record;
  v_job_id text;
begin
  for v_note in
    with taken as (
      delete from werkbank.rechecks
      where id = any(array(select id from werkbank.rechecks order by id limit 1000 for update skip locked))
      returning tenant, job_id, concurrency_key
    )
    select distinct * from taken
  loop
    v_job_id := coalesce(v_note.job_id, werkbank.key_holder(v_note.tenant, v_note.concurrency_key));
    -- A job that can be pinned will end after this transaction, and will then see all that waits for it.
    perform from werkbank.live_jobs l
    where l.tenant = v_note.tenant and l.id = v_job_id and (v_note.job_id is not null or l.lease_token is not null)
    for share skip locked;
    continue when found;

    if v_note.job_id is null then
      perform werkbank.free_key(v_note.tenant, v_note.concurrency_key, p_now);
    elsif exists(select from werkbank.live_jobs l where l.tenant = v_note.tenant and l.id = v_job_id) then
      insert into werkbank.rechecks (tenant, job_id) values (v_note.tenant, v_job_id);
    else
      perform werkbank.settle_needs(v_note.tenant, v_job_id, p_now);
    end if;
  end loop;
end $$;
comment on function werkbank.run_rechecks is 'Internal. Works through the rechecks table.';
