-- The last run of each stored schedule, so that its outcome is recorded too.
update werkbank.schedules s
set last_job_ids = array[last_job_id],
  last_run_at = (select j.created_at from werkbank.jobs j where j.tenant = s.tenant and j.id = s.last_job_id collate "C")
where last_job_id is not null;
insert into werkbank.schedule_runs (tenant, name, last_job_id, job_ids, check_at)
select tenant, name, last_job_id, last_job_ids, '-infinity' from werkbank.schedules where last_job_id is not null;
