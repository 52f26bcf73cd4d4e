-- The events about jobs. cancel_job, retry_jobs and finish_jobs record theirs themselves: triggers on live_jobs and finished_jobs
-- were measured to cost a single job a tenth more of Postgres's time, even when they recorded nothing.

create function werkbank.record_job_event(p_tenant text, p_type text, p_id text, p_data jsonb) returns void language plpgsql
set enable_seqscan = off as $$
begin
  perform werkbank.record_event(p_tenant, p_type, p_id, jsonb_build_object('type', j.type, 'target_id', j.target_id) || p_data)
  from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id;
end $$;
comment on function werkbank.record_job_event is 'Internal. Records an event about a job, with its type and target.';

create function werkbank.describe_failure(p_tenant text, p_id text) returns jsonb language plpgsql stable
set enable_seqscan = off as $$
begin
  -- Without the error, which is a handler's own text and may hold anything.
  return (
    select jsonb_build_object('job_id', j.id, 'target_id', j.target_id, 'scope', j.scope, 'cause', case
        when f.outcome = 'timeout' or f.error = 'timeout' then format('it ran past its timeout of %s s', j.timeout_secs)
        when f.outcome = 'lease_expired' then format('the runner %s stopped answering', f.runner_id)
        when f.result ->> 'exit_code' <> '0' then format('it exited with code %s on the runner %s', f.result ->> 'exit_code', f.runner_id)
        -- The stock runner begins so when a repository, a download or a stored SBOM is not to be had.
        when f.error like 'input "%": %' and f.result ->> 'exit_code' is null then format('the runner %s could not fetch an input', f.runner_id)
        when f.runner_id is not null then format('the runner %s reported an error', f.runner_id)
        else 'it ended with an error' end)
    from werkbank.finished_jobs f, lateral (select * from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id offset 0) j
    where f.tenant = p_tenant and f.id = p_id and f.status in ('failed', 'expired'));
end $$;
comment on function werkbank.describe_failure is 'Internal. A job''s target and scope, and why it failed or expired. Null if it did neither.';

create function werkbank.describe_failed_run(p_tenant text, p_ids text[]) returns jsonb language plpgsql stable as $$
declare
  v_failures jsonb := (select jsonb_agg(failure) from unnest(p_ids) id, werkbank.describe_failure(p_tenant, id) failure where failure is not null);
begin
  return jsonb_build_object('job_ids', p_ids, 'failures', coalesce(v_failures, '[]'), 'target_ids', array(
    select distinct j.target_id from unnest(p_ids) listed (id),
      lateral (select j.target_id from werkbank.jobs j where j.tenant = p_tenant and j.id = listed.id offset 0) j
    -- The job that failed may be one that these have spawned.
    where coalesce(v_failures @> jsonb_build_array(jsonb_build_object('job_id', listed.id)), true)));
end $$;
comment on function werkbank.describe_failed_run is 'Internal. For schedule.failing: the jobs of a run, those that failed with their causes, and the targets of these.';

create function werkbank.record_endings(p_endings werkbank.ending[], p_now timestamptz) returns void language plpgsql as $$
declare
  v_ending werkbank.ending;
  v_data jsonb;
begin
  foreach v_ending in array p_endings loop
    select jsonb_build_object('status', f.status, 'attempts', f.attempts) into v_data
    from werkbank.finished_jobs f where f.tenant = v_ending.tenant and f.id = v_ending.id;
    continue when not found;
    if v_data ->> 'status' in ('failed', 'expired') then
      perform werkbank.record_job_event(v_ending.tenant, 'job.failed', v_ending.id,
        v_data || (werkbank.describe_failure(v_ending.tenant, v_ending.id) - 'job_id'));
      perform werkbank.note_failed_scan(v_ending.tenant, v_ending.id, p_now);
    end if;
    if exists(select from werkbank.webhooks w where w.tenant = v_ending.tenant and 'job.ended' = any(w.types)) then
      perform werkbank.record_job_event(v_ending.tenant, 'job.ended', v_ending.id, v_data);
    end if;
  end loop;
end $$;
comment on function werkbank.record_endings is
  'Internal. Of the endings that were final, records each failure, also for its target, and each one whose tenant has a webhook for job.ended.';
