-- The events about jobs. These triggers sit on the queue's busiest tables, so an ordinary job passes each by its WHEN
-- clause, or by one look into an index that is empty unless a webhook subscribes to job.ended.

create function werkbank.record_job_event(p_tenant text, p_type text, p_id text, p_data jsonb) returns void language plpgsql
set enable_seqscan = off as $$
begin
  perform werkbank.record_event(p_tenant, p_type, p_id, jsonb_build_object('type', j.type, 'target_id', j.target_id) || p_data)
  from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id;
end $$;
comment on function werkbank.record_job_event is 'Internal. Records an event about a job, with its type and target.';

create function werkbank.on_job_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  if tg_table_name = 'jobs' then
    perform werkbank.record_job_event(new.tenant, 'job.retried', new.retry_of, jsonb_build_object('new_job_id', new.id));
  elsif tg_table_name = 'finished_jobs' then
    -- Without the error, which is a handler's own text and may hold anything.
    perform werkbank.record_job_event(new.tenant, 'job.failed', new.id, jsonb_build_object('status', new.status, 'attempts', new.attempts));
  else
    perform werkbank.record_job_event(new.tenant, 'job.cancelled', new.id, jsonb_build_object('was_active', new.state = 'active'));
  end if;
  return null;
end $$;
comment on function werkbank.on_job_written is 'Internal. Records that a job was retried or cancelled, or has failed for good.';

create trigger record_retry after insert on werkbank.jobs
for each row when (new.retry_of is not null) execute function werkbank.on_job_written();

create trigger record_cancel after update of cancel_requested on werkbank.live_jobs
for each row when (new.cancel_requested and not old.cancel_requested) execute function werkbank.on_job_written();

create trigger record_failure after insert on werkbank.finished_jobs
for each row when (new.status in ('failed', 'expired')) execute function werkbank.on_job_written();

create function werkbank.on_jobs_ended() returns trigger language plpgsql as $$
begin
  if exists(select from werkbank.webhooks where 'job.ended' = any(types)) then
    perform werkbank.record_job_event(e.tenant, 'job.ended', e.id, jsonb_build_object('status', e.status, 'attempts', e.attempts))
    from ended e
    where (select true from werkbank.webhooks w where w.tenant = e.tenant and 'job.ended' = any(w.types) limit 1);
  end if;
  return null;
end $$;
comment on function werkbank.on_jobs_ended is 'Internal. Records the end of each job whose tenant has a webhook for that.';

create trigger record_endings after insert on werkbank.finished_jobs referencing new table as ended
for each statement execute function werkbank.on_jobs_ended();
