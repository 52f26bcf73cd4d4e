-- A finding's status has two parts, which never overwrite each other: scan_status is what its sources say, and
-- triage_status is what a person said. The column status holds what follows from them.

-- The findings of both kinds, for a query to select from. sql/plans.sql explains these names.
-- Without the casts Postgres would not merge it into that query, nor take an order from an index.
\set of_both_kinds 'tenant, target_id, fingerprint, status, severity, first_seen_at, reopened_at, fixed_at, unconfirmed_at, triage_status, triage_severity, triaged_at'
\set all_findings '(select ''finding''::text collate "C" as kind, :of_both_kinds from werkbank.findings union all select ''dast''::text collate "C", :of_both_kinds from werkbank.dast_findings)'

create function werkbank.finding_status(p_scan_status text, p_triage_status text) returns text language sql immutable as $$
  select case when p_scan_status is null then 'fixed' else coalesce(nullif(p_triage_status, 'open'), p_scan_status) end
$$;
comment on function werkbank.finding_status is
  'Internal. What no source reports is fixed. Otherwise a triage decides, unless it is open, which is only a note.';

create function werkbank.severity_rank(p_severity text) returns integer language sql immutable as $$
  select array_position('{critical, high, medium, low, info}'::text[], p_severity)
$$;
comment on function werkbank.severity_rank is 'Internal. 1 for critical, up to 5 for info.';

create function werkbank.settle_findings(
  p_tenant text, p_target_id text, p_kind text, p_fingerprints text[], p_job_id text, p_now timestamptz,
  out reopened jsonb, out fixed jsonb, out unconfirmed jsonb, out raised jsonb) language plpgsql as $$
declare
  -- Among sources, the first of each list wins.
  c_statuses constant text[] := '{open, accepted_risk, suppressed, false_positive, fixed}';
  c_severities constant text[] := '{critical, high, medium, low, info}';
begin
  execute format($settle$
    with said as (
      select f.*, s.*, coalesce(f.old_status, 'fixed') = 'fixed' as was_fixed, coalesce(s.scan_status, 'fixed') = 'fixed' as is_fixed
      from (select distinct unnest($4) collate "C" as name) given
      cross join lateral (
        select tenant, target_id, fingerprint, scope as old_scope, scanner as old_scanner, cve as old_cve,
          severity as old_severity, scan_status as old_status, unconfirmed_at as old_unconfirmed_at
        from werkbank.%1$I where tenant = $1 and target_id = $2 and fingerprint = given.name offset 0) f
      cross join lateral (
        select ($7)[min(array_position($7, status))] as scan_status,
          ($8)[min(array_position($8, severity)) filter (where status is not null)] as severity,
          max(closed_by_job_id collate "C") as closed_by_job_id,
          coalesce(min(cve) filter (where cve = f.old_cve), min(cve)) as cve,
          case when bool_and(status is null or unconfirmed_at is not null) then max(unconfirmed_at) end as unconfirmed_at,
          bool_or(cve is not null or aliases is not null) as has_ids,
          bool_or(status is not null and scope = f.old_scope and scanner is not distinct from f.old_scanner) as keeps_source
        from werkbank.sightings where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, f.fingerprint)) s
    ), completed as materialized (
      select said.*, heir.scope, heir.source, heir.scanner, case when not has_ids then '{}' else array(
          select distinct id from werkbank.sightings s, unnest(s.aliases || s.cve) id
          where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, said.fingerprint)
            and id is not null and id is distinct from said.cve
          order by id) end as aliases
      from said left join lateral (
        select * from (
          select scope, source, scanner from werkbank.sightings
          where (tenant, target_id, kind, fingerprint) = ($1, $2, $3, said.fingerprint) and status is not null
          order by werkbank.severity_rank(severity) limit 1) worst
        where not keeps_source and not is_fixed offset 0) heir on true
    ), inherited as (
      -- The source whose text was shown has dropped the finding. Without a digest, its heir's next scan brings its own text.
      update werkbank.sightings s set digest = null from completed c
      where c.source is not null
        and (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source) = (c.tenant, c.target_id, $3, c.fingerprint, c.scope, c.source)
    ), settled as (
      update werkbank.%1$I f
      set scan_status = c.scan_status, severity = coalesce(c.severity, f.severity), cve = c.cve, aliases = c.aliases,
        scope = coalesce(c.scope, f.scope), scanner = coalesce(c.scanner, f.scanner),
        status = werkbank.finding_status(c.scan_status, f.triage_status),
        unconfirmed_at = case when f.triage_status is distinct from 'fixed' then c.unconfirmed_at end,
        reopened_at = case when c.was_fixed and not c.is_fixed then $6 else f.reopened_at end,
        overdue_announced = case when not c.was_fixed then f.overdue_announced end,
        -- Whoever is about to give a verdict has seen the lower severity.
        triage_version = f.triage_version + ((werkbank.severity_rank(c.severity) < werkbank.severity_rank(c.old_severity)) is true)::integer,
        fixed_at = case when werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed' then coalesce(f.fixed_at, $6) end,
        fixed_by_job_id = case when c.is_fixed and werkbank.finding_status(c.scan_status, f.triage_status) = 'fixed'
          then coalesce(f.fixed_by_job_id, case when f.first_job_id = $5 then c.closed_by_job_id end, $5) end
      from completed c
      where (f.tenant, f.target_id, f.fingerprint) = (c.tenant, c.target_id, c.fingerprint)
        and (c.scan_status, c.severity, c.cve, c.aliases, c.unconfirmed_at, c.source)
          is distinct from (f.scan_status, f.severity, f.cve, f.aliases, f.unconfirmed_at, null)
      returning f.fingerprint, f.title, f.status, f.severity, f.scan_status, f.fixed_by_job_id, c.old_severity, c.old_status, c.was_fixed, c.is_fixed,
        f.unconfirmed_at is not null and c.old_unconfirmed_at is null as turned_unconfirmed,
        not (c.was_fixed or c.is_fixed) and werkbank.severity_rank(f.severity) < werkbank.severity_rank(c.old_severity) as rose
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, status, severity, previous_severity)
      select $1, $2, $3, fingerprint, $6, change, case when change = 'fixed' then coalesce(fixed_by_job_id, $5) else $5 end,
        status, severity, case when change = 'rerated' then old_severity end
      from settled, unnest(array[
        case when is_fixed and not was_fixed then 'fixed' when was_fixed and not is_fixed then 'reopened' end,
        case when severity <> old_severity or not (is_fixed or was_fixed) and scan_status <> old_status then 'rerated' end]) change
      where change is not null
    )
    select coalesce(jsonb_agg(item) filter (where was_fixed), '[]'), coalesce(jsonb_agg(item) filter (where is_fixed), '[]'),
      coalesce(jsonb_agg(item) filter (where turned_unconfirmed), '[]'),
      coalesce(jsonb_agg(item || '{"reason": "rated_higher"}') filter (where rose), '[]')
    from settled, jsonb_build_object('kind', $3, 'fingerprint', fingerprint, 'title', title, 'severity', severity) item
    -- What an overruled scan brought was never open, and is no news.
    where was_fixed <> is_fixed and coalesce(fixed_by_job_id = $5, true) or turned_unconfirmed or rose
  $settle$, werkbank.findings_table(p_kind))
  into reopened, fixed, unconfirmed, raised using p_tenant, p_target_id, p_kind, p_fingerprints, p_job_id, p_now, c_statuses, c_severities;
end $$;
comment on function werkbank.settle_findings is
  'Internal. Gives findings the status and severity that follow from their sightings, and records the changes.';
