create view werkbank.queue_depth as
select tenant, executor,
  coalesce(sum(jobs) filter (where kind = 'ready'), 0)::integer as ready,
  coalesce(sum(jobs) filter (where kind = 'delayed'), 0)::integer as delayed,
  coalesce(sum(jobs) filter (where kind = 'blocked'), 0)::integer as blocked,
  coalesce(sum(jobs) filter (where kind = 'active'), 0)::integer as active,
  min(due_at) filter (where kind = 'ready') as oldest_ready_at
from (
  select l.tenant, l.executor, count(*) as jobs, min(l.due_at) as due_at, case
    when l.state = 'active' then 'active'
    when l.state = 'needs' then 'blocked'
    when l.due_at > (select coalesce(nullif(current_setting('werkbank.now', true), '')::timestamptz, statement_timestamp()))
      then 'delayed'
    -- IN and not a join: it is hashed once, whatever the statistics say.
    when l.concurrency_key is not null and (l.tenant, l.concurrency_key) in (
      select tenant, concurrency_key from werkbank.live_jobs where state = 'active' and concurrency_key is not null
    ) then 'blocked'
    else 'ready'
  end as kind
  from werkbank.live_jobs l group by l.tenant, l.executor, kind
) counted
group by tenant, executor;
comment on view werkbank.queue_depth is 'Counts of unfinished jobs by tenant and executor. Each job counts once. Reads no history.';
comment on column werkbank.queue_depth.tenant is 'The tenant that owns the row.';
comment on column werkbank.queue_depth.executor is 'shell, docker or k8s.';
comment on column werkbank.queue_depth.ready is 'Jobs that are due and not blocked, even if their tenant is paused or at its limit.';
comment on column werkbank.queue_depth.delayed is 'Jobs that wait for their run_at or for a retry.';
comment on column werkbank.queue_depth.blocked is 'Jobs that wait for their needs, or are due while another job holds their concurrency key.';
comment on column werkbank.queue_depth.active is 'Jobs that are leased or running.';
comment on column werkbank.queue_depth.oldest_ready_at is 'When the ready job that has waited longest became due.';

create view werkbank.active_leases as
select tenant, id as job_id, runner_id, heartbeat_at, lease_expires_at, cancel_requested, executor, attempts as attempt,
  leased_at as started_at, concurrency_key, progress
from werkbank.live_jobs where state = 'active';
comment on view werkbank.active_leases is 'The jobs that runners hold now. Reads no history.';
comment on column werkbank.active_leases.tenant is 'The tenant that owns the row.';
comment on column werkbank.active_leases.job_id is 'The id of the job.';
comment on column werkbank.active_leases.runner_id is 'The runner that holds the lease.';
comment on column werkbank.active_leases.heartbeat_at is 'The last heartbeat. Null before the first.';
comment on column werkbank.active_leases.lease_expires_at is 'When the lease ends without a heartbeat.';
comment on column werkbank.active_leases.cancel_requested is 'Whether someone asked to cancel the job.';
comment on column werkbank.active_leases.executor is 'How the job is run: shell, docker or k8s.';
comment on column werkbank.active_leases.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.active_leases.started_at is 'When the lease was granted.';
comment on column werkbank.active_leases.concurrency_key is 'The concurrency key that the job holds.';
comment on column werkbank.active_leases.progress is 'The percent and message that the runner last reported.';
