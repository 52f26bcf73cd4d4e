create view werkbank.schedule_status as
select s.tenant, s.name, s.cron, s.timezone, s.overlap, s.paused, s.next_run_at, s.last_job_id, s.created_at,
  -- An input's URL may be signed, and is then as secret as the environment.
  jsonb_build_array((s.job - 'inputs') #- '{runtime, env}') as jobs
from werkbank.schedules s
where coalesce(s.tenant = any((select tenants from werkbank.reader_scope)::text[]), true);
comment on view werkbank.schedule_status is 'Every schedule, without the secrets of its jobs.';
comment on column werkbank.schedule_status.tenant is 'The tenant that owns the row.';
comment on column werkbank.schedule_status.name is 'The schedule''s name, unique within its tenant.';
comment on column werkbank.schedule_status.cron is 'When it fires.';
comment on column werkbank.schedule_status.timezone is 'The time zone in which cron is read.';
comment on column werkbank.schedule_status.overlap is 'skip or allow: whether it fires while its last run is not final.';
comment on column werkbank.schedule_status.paused is 'While true, it does not fire.';
comment on column werkbank.schedule_status.next_run_at is 'When it fires next. Null while it is paused.';
comment on column werkbank.schedule_status.last_job_id is 'The id of the job that it made last.';
comment on column werkbank.schedule_status.created_at is 'When it was created.';
comment on column werkbank.schedule_status.jobs is 'A list of the jobs that each run makes, without their inputs and runtime.env.';
