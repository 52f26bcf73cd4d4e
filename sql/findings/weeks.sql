-- Upkeep counts each target as soon as a week has ended, and keeps the counts for a year, so a year's figures read no
-- history. A week in which no server ran is counted late, and is right too, since no scan or triage changed anything.
-- Only for the weeks before Werkbank first counted is `open` an estimate, made from what is open or fixed today.

create function werkbank.week_of(p_time timestamptz) returns timestamptz language sql immutable as $$
  select date_bin(interval '168 hours', p_time, timestamptz '2001-01-01 00:00Z')
$$;
comment on function werkbank.week_of is 'Internal. The start of the Monday, in UTC, of a time''s week.';

create function werkbank.uncounted_weeks(p_tenant text, p_target_id text, p_last timestamptz)
returns table (week timestamptz, open integer, found integer, fixed integer) language plpgsql stable rows 1
:index_scans :lookups_only :plan_once set enable_sort = off as $$
#variable_conflict use_column
declare
  c_week constant interval := '168 hours';
  v_first timestamptz := greatest(p_last - 52 * c_week, (
    select w.week + c_week from werkbank.target_weeks w where (w.tenant, w.target_id) = (p_tenant, p_target_id) order by w.week desc limit 1));
begin
  return query
  with changes as (
    select c.kind, c.fingerprint, c.change, c.at from werkbank.finding_changes c
    where (c.tenant, c.target_id) = (p_tenant, p_target_id) and c.change in ('fixed', 'reopened') and c.at >= v_first
  ), moves (at, opened, found, fixed) as (
    -- As in count_target, this reads what is open, and of the rest only what is recent, in an order that rules out other indexes.
    select seen.first_seen_at, case when statuses.status = 'open' then seen.findings else 0 end,
      case when seen.first_seen_at >= v_first then seen.findings else 0 end, 0
    from unnest('{open, fixed, suppressed, false_positive, accepted_risk}'::text[]) statuses (status),
      unnest('{critical, high, medium, low, info}'::text[]) severities (severity),
      lateral (
        select f.first_seen_at, count(*) as findings from :all_findings f
        where (f.tenant, f.target_id, f.status) = (p_tenant, p_target_id, statuses.status)
          and f.severity between severities.severity and severities.severity
          and f.first_seen_at >= case when statuses.status = 'open' then '-infinity' else v_first end
        group by f.severity, f.first_seen_at order by f.severity, f.first_seen_at) seen
    union all
    select c.at, 0, (c.change = 'reopened')::integer, (c.change = 'fixed')::integer from changes c
    union all
    -- What was fixed after the first of these weeks was open until then.
    select span.at, span.opened, 0, 0 from changes c,
      lateral (select * from :all_findings f where (f.tenant, f.target_id, f.kind, f.fingerprint) = (p_tenant, p_target_id, c.kind, c.fingerprint) offset 0) was,
      lateral (values (was.first_seen_at, 1), (was.fixed_at, -1)) span (at, opened)
    where c.change = 'fixed' and c.at >= v_first + c_week and was.fixed_at = c.at and coalesce(was.triage_status, 'open') = 'open'
    union all
    select generate_series(v_first, p_last, c_week), 0, 0, 0
  ), weeks as (
    select werkbank.week_of(greatest(m.at, v_first)) as week, sum(m.opened) as opened, sum(m.found) as found, sum(m.fixed) as fixed
    from moves m group by 1
  )
  select w.week, (sum(w.opened) over (order by w.week))::integer, w.found::integer, w.fixed::integer from weeks w where w.week <= p_last;
end $$;
comment on function werkbank.uncounted_weeks is
  'Internal. A target''s counts for each week that target_weeks lacks, from a year before the week p_last up to that week.';

create function werkbank.count_weeks(p_limit integer, p_now timestamptz) returns integer language plpgsql
:queue_call as $$
declare
  v_week timestamptz := werkbank.week_of(coalesce(p_now, clock_timestamp())) - interval '168 hours';
  v_after text[];
  v_counted integer := 0;
begin
  if not pg_try_advisory_xact_lock(hashtext('werkbank.weeks'), 0) then return 0; end if;
  select r.after into v_after from werkbank.week_round r where r.only_row and r.week = v_week;
  if not found then v_after := '{"", ""}'; elsif v_after is null then return 0; end if;

  while v_counted < p_limit loop
    select array[s.tenant, s.target_id] into v_after from werkbank.target_scans s
    where (s.tenant, s.target_id) > (v_after[1], v_after[2]) order by s.tenant, s.target_id limit 1;
    exit when v_after is null;
    insert into werkbank.target_weeks (tenant, target_id, week, open, found, fixed)
    select v_after[1], v_after[2], w.week, w.open, w.found, w.fixed
    from (select *, sum(u.open + u.found + u.fixed) over (order by u.week) as so_far from werkbank.uncounted_weeks(v_after[1], v_after[2], v_week) u) w
    -- A target's rows begin with its first finding.
    where w.so_far > 0 or exists(select from werkbank.target_weeks old where (old.tenant, old.target_id) = (v_after[1], v_after[2]));
    delete from werkbank.target_weeks w where (w.tenant, w.target_id) = (v_after[1], v_after[2]) and w.week < v_week - 52 * interval '168 hours';
    v_counted := v_counted + 1;
  end loop;
  insert into werkbank.week_round (week, after) values (v_week, v_after)
  on conflict (only_row) do update set week = excluded.week, after = excluded.after;
  return v_counted;
end $$;
comment on function werkbank.count_weeks is 'Internal. Stores the counts of the weeks that have ended, for the next targets that lack them. Says how many targets.';

comment on table werkbank.target_weeks is 'Internal. The counts of each target for each ended week of the last year, from its first finding on.';
comment on column werkbank.target_weeks.tenant is 'The tenant that owns the row.';
comment on column werkbank.target_weeks.target_id is 'What was scanned.';
comment on column werkbank.target_weeks.week is 'The start of its Monday, in UTC.';
comment on column werkbank.target_weeks.open is 'How many findings were open at its end.';
comment on column werkbank.target_weeks.found is 'How many findings scans found or reopened in it.';
comment on column werkbank.target_weeks.fixed is 'How many findings scans fixed in it.';

comment on table werkbank.week_round is 'Internal. One row, which says how far the counting of the last ended week has come.';
comment on column werkbank.week_round.only_row is 'Always true, so that there is no second row.';
comment on column werkbank.week_round.week is 'The week that is being counted.';
comment on column werkbank.week_round.after is 'The tenant and the id of the last target that was counted. Null once all are.';
