-- A source's scans count in the order in which they began. A sighting holds the start of the scan that last changed
-- it, and its source holds the start of its newest complete scan, which speaks for all its sightings at once. That is
-- why an unchanged rescan writes no sighting. Between scans that began at the same moment, a report wins over silence.
--
-- Both kinds of finding share these statements, which therefore name their table through format(). A list that is joined
-- to a table carries the tenant and target in its own rows. Were they constants, stale statistics could make the planner
-- loop over the target's rows and search the whole list for each.

-- The columns that a sighting takes from its result as they are.
\set as_reported 'fingerprint, source, scanner, severity, reported_as, match, rule_id, cve, aliases, file_path, line_number, component, places, analysis_state, endpoint, parameter, files'

create function werkbank.findings_table(p_kind text) returns text language sql immutable as $$
  select case p_kind when 'dast' then 'dast_findings' else 'findings' end
$$;
comment on function werkbank.findings_table is 'Internal. The table that holds one kind of finding.';

create function werkbank.text_columns(p_kind text) returns text language sql immutable as $$
  select 'scanner, title, description, rule_id, cwe, remediation, ' || case p_kind
    when 'dast' then 'endpoint, method, parameter, evidence'
    else 'scan_type, cvss_score, file_path, line_number, locations, component, analysis_state'
  end
$$;
comment on function werkbank.text_columns is 'Internal. The columns that a finding takes from one of its sources.';

create function werkbank.overruled_sources(p_scan werkbank.scan) returns jsonb language plpgsql stable
:plan_once as $$
begin
  return (
    select coalesce(jsonb_object_agg(s.source, s.complete_job_id), '{}') from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and s.complete_began_at > p_scan.started_at);
end $$;
comment on function werkbank.overruled_sources is 'Internal. The sources that have a complete scan newer than this one, each with its job.';

create function werkbank.store_seen(p_scan werkbank.scan, p_kind text, p_fingerprints text[]) returns void language plpgsql
:plan_once as $$
declare
  v_overruled jsonb;
begin
  if exists(
    select from werkbank.sources s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope and s.last_began_at > p_scan.started_at)
  then
    v_overruled := werkbank.overruled_sources(p_scan);
    p_fingerprints := array(
      select name from unnest(p_fingerprints) name where not exists(
        select from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (p_scan.tenant, p_scan.target_id, p_kind, name, p_scan.scope)
          and s.status is not null and (s.scan_began_at > p_scan.started_at or v_overruled ? s.source) offset 0));
  end if;
  -- Every rescan comes here, so each table has its own statement, which is planned only once, perhaps while the table is
  -- tiny. With a plain = for the tenant, that plan would walk the whole primary key and search the list for each row.
  -- The two columns are neighbours and in no index, so Postgres logs only their bytes.
  if p_kind = 'dast' then
    with given as materialized (select p_scan.tenant, p_scan.target_id, unnest(p_fingerprints) as fingerprint)
    update werkbank.dast_findings f set last_seen_at = p_scan.finished_at, last_job_id = p_scan.job_id
    from given r where f.tenant = any(array[r.tenant]) and (f.target_id, f.fingerprint) = (r.target_id, r.fingerprint)
      and (f.last_seen_at, f.last_job_id) <> (p_scan.finished_at, p_scan.job_id);
  else
    with given as materialized (select p_scan.tenant, p_scan.target_id, unnest(p_fingerprints) as fingerprint)
    update werkbank.findings f set last_seen_at = p_scan.finished_at, last_job_id = p_scan.job_id
    from given r where f.tenant = any(array[r.tenant]) and (f.target_id, f.fingerprint) = (r.target_id, r.fingerprint)
      and (f.last_seen_at, f.last_job_id) <> (p_scan.finished_at, p_scan.job_id);
  end if;
end $$;
comment on function werkbank.store_seen is 'Internal. Notes that a scan reported these findings, unless a newer one of its scope has.';

create function werkbank.store_found(p_scan werkbank.scan, p_kind text, p_results json,
  out added integer, out opened jsonb, out overruled text[])
language plpgsql as $$
begin
  -- What only an overruled scan reported is stored too, since its job's gate must see it. It is then settled as fixed.
  execute format($found$
    with given as (
      select *, coalesce(status, 'open') as said, $4 ->> source as overruled_by
      from json_populate_recordset(null::werkbank.matched_result, $3)
    ), stored as (
      insert into werkbank.%1$I (tenant, target_id, scope, fingerprint, first_seen_at, last_seen_at, first_job_id, last_job_id,
        severity, status, scan_status, fixed_at, fixed_by_job_id, cve, aliases, %2$s)
      select ($1).tenant, ($1).target_id, ($1).scope, fingerprint, ($1).finished_at, ($1).finished_at, ($1).job_id, ($1).job_id,
        severity, said, said, case when said = 'fixed' then ($1).finished_at end, case when said = 'fixed' then ($1).job_id end,
        cve, coalesce(aliases, '{}'), %2$s
      from given
    ), sighted as (
      insert into werkbank.sightings (tenant, target_id, kind, scope, scan_began_at, status, digest, closed_by_job_id, :as_reported)
      select ($1).tenant, ($1).target_id, $2, ($1).scope, ($1).started_at, case when overruled_by is null then said end,
        case when overruled_by is null then digest end, overruled_by, :as_reported
      from given
    )
    select count(*), jsonb_agg(jsonb_build_object('kind', $2, 'fingerprint', fingerprint, 'title', title, 'severity', severity))
        filter (where overruled_by is null and said <> 'fixed'),
      array_agg(fingerprint) filter (where overruled_by is not null)
    from given
  $found$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind))
  into added, opened, overruled using p_scan, p_kind, p_results, werkbank.overruled_sources(p_scan);
end $$;
comment on function werkbank.store_found is 'Internal. Adds new findings, each with its first sighting.';

create function werkbank.store_changed(p_scan werkbank.scan, p_kind text, p_results json, out unsettled text[], out gained text[])
language plpgsql as $$
declare
  v_overruled jsonb := werkbank.overruled_sources(p_scan);
begin
  with stored as (
    insert into werkbank.sightings as s (tenant, target_id, kind, scope, scan_began_at, status, digest, :as_reported)
    select p_scan.tenant, p_scan.target_id, p_kind, p_scan.scope, p_scan.started_at, coalesce(status, 'open'), digest, :as_reported
    from json_populate_recordset(null::werkbank.matched_result, p_results)
    where not v_overruled ? source
    on conflict on constraint sightings_pkey do update
    set (scan_began_at, status, closed_by_job_id, scanner, severity, reported_as, digest, match, rule_id, cve, aliases,
        file_path, line_number, component, places, analysis_state, endpoint, parameter, files, unconfirmed_at, held)
      = (excluded.scan_began_at, excluded.status, null, excluded.scanner, excluded.severity, excluded.reported_as, excluded.digest,
        coalesce(excluded.match, s.match), excluded.rule_id, excluded.cve, excluded.aliases,
        excluded.file_path, excluded.line_number, excluded.component, excluded.places, excluded.analysis_state,
        excluded.endpoint, excluded.parameter,
        case when excluded.match is null then s.files else excluded.files end, null, null)
    where s.scan_began_at <= excluded.scan_began_at
    returning tenant, target_id, kind, fingerprint, scope, source, status, severity, cve, aliases
  )
  -- The subquery still sees the sighting as it was. Most changes are moved lines, from which nothing else follows.
  select array_agg(fingerprint) into unsettled from stored s where not exists(
    select from werkbank.sightings was
    where (was.tenant, was.target_id, was.kind, was.fingerprint, was.scope, was.source)
        = (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
      and (was.status, was.severity, was.cve, was.aliases) is not distinct from (s.status, s.severity, s.cve, s.aliases)
      and was.unconfirmed_at is null
    offset 0);

  -- A finding shows the text of one source for as long as that source reports it, unless another rates it higher.
  -- So two sources that take turns do not rewrite it each time.
  execute format($text$
    with given as materialized (
      select ($1).tenant, ($1).target_id, * from json_populate_recordset(null::werkbank.matched_result, $3) r
      where (select s.scan_began_at = ($1).started_at and s.status is not null from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
          = (($1).tenant, ($1).target_id, $2, r.fingerprint, ($1).scope, r.source))
    ), shown as (
      update werkbank.%1$I f set (last_seen_at, last_job_id, scope, %2$s) = (($1).finished_at, ($1).job_id, ($1).scope, r.%3$s)
      from given r
      where (f.tenant, f.target_id, f.fingerprint) = (r.tenant, r.target_id, r.fingerprint)
        and (werkbank.severity_rank(r.severity) < werkbank.severity_rank(f.severity) or not exists(
          select from werkbank.sightings s
          where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope) = (f.tenant, f.target_id, $2, f.fingerprint, f.scope)
            and s.scanner is not distinct from f.scanner and s.status is not null and (s.scope, s.source) <> (($1).scope, r.source)))
    )
    select array_agg(fingerprint) from given where gained_location
  $text$, werkbank.findings_table(p_kind), werkbank.text_columns(p_kind), replace(werkbank.text_columns(p_kind), ', ', ', r.'))
  into gained using p_scan, p_kind, p_results;
end $$;
comment on function werkbank.store_changed is
  'Internal. Stores new and changed sightings of known findings, unless a newer scan has spoken. Answers the findings that must be settled, and those that gained a location.';

create function werkbank.store_restated(p_scan werkbank.scan, p_kind text, p_words json) returns text[] language plpgsql as $$
declare
  v_changed text[];
begin
  with given as materialized (
    select p_scan.tenant, p_scan.target_id, w.*,
      (w.status, w.unconfirmed is true, w.held) is distinct from (old.status, old.unconfirmed_at is not null, old.held) as differs
    from json_to_recordset(p_words) w (fingerprint text collate "C", source text collate "C", status text, unconfirmed boolean, held boolean)
    cross join lateral (
      select s.status, s.unconfirmed_at, s.held from werkbank.sightings s
      where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source)
          = (p_scan.tenant, p_scan.target_id, p_kind, w.fingerprint, p_scan.scope, w.source)
        and p_scan.started_at > greatest(s.scan_began_at, (
          select c.complete_began_at from werkbank.sources c
          where (c.tenant, c.target_id, c.scope, c.source) = (s.tenant, s.target_id, s.scope, s.source)))
      offset 0) old
  ), stored as (
    -- Without its digest, a sighting is written afresh when it is next reported.
    update werkbank.sightings s
    set status = w.status, scan_began_at = p_scan.started_at, digest = case when not w.differs then s.digest end,
      unconfirmed_at = case when w.unconfirmed then coalesce(s.unconfirmed_at, p_scan.finished_at) end, held = w.held,
      closed_by_job_id = case when w.status is null then coalesce(s.closed_by_job_id, p_scan.job_id) end
    from given w
    where (s.tenant, s.target_id, s.kind, s.fingerprint, s.scope, s.source) = (w.tenant, w.target_id, p_kind, w.fingerprint, p_scan.scope, w.source)
  )
  select array_agg(fingerprint) into v_changed from given where differs;
  return v_changed;
end $$;
comment on function werkbank.store_restated is
  'Internal. Closes, suppresses or confirms sightings, or leaves them unconfirmed, unless a newer scan has spoken. Answers the findings whose sighting changed.';

create function werkbank.has_triages_to_review(p_scan werkbank.scan) returns boolean language plpgsql stable
:plan_once as $$
begin
  return exists(
    select from :all_findings f where (f.tenant, f.target_id) = (p_scan.tenant, p_scan.target_id) and f.triage_status = 'fixed'
    union all
    select from :all_findings f where (f.tenant, f.target_id) = (p_scan.tenant, p_scan.target_id) and f.triage_severity <> f.severity);
end $$;
comment on function werkbank.has_triages_to_review is
  'Internal. Whether a scan could end a triage by merely reporting its finding again. Planning the statements that do so costs far more.';

create function werkbank.store_matched(
  p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, out opened jsonb, out fixed jsonb, out unconfirmed jsonb)
language plpgsql
:plan_each_time as $$
declare
  v_unsettled text[];
  v_gained text[];
  v_raised jsonb := '[]';
  v_known integer := cardinality(p_list.fingerprints);
  v_step record;
begin
  opened := '[]';
  fixed := '[]';
  unconfirmed := '[]';
  if v_known > 0 and werkbank.has_triages_to_review(p_scan) then
    opened := werkbank.end_triages_as_fixed(p_scan, p_kind, p_list.fingerprints, p_list.statuses);
  elsif coalesce(p_list.found, p_list.changed, p_list.restated) is null then
    if v_known > 0 then perform werkbank.store_seen(p_scan, p_kind, p_list.fingerprints); end if;
    return;
  end if;
  if p_list.restated is not null then v_unsettled := werkbank.store_restated(p_scan, p_kind, p_list.restated); end if;
  if p_list.found is not null then
    v_step := werkbank.store_found(p_scan, p_kind, p_list.found);
    v_known := v_known - v_step.added;
    opened := opened || coalesce(v_step.opened, '[]');
    v_unsettled := v_unsettled || v_step.overruled;
  end if;
  if p_list.changed is not null then
    select v_unsettled || c.unsettled, c.gained into v_unsettled, v_gained from werkbank.store_changed(p_scan, p_kind, p_list.changed) c;
  end if;
  if v_known > 0 then perform werkbank.store_seen(p_scan, p_kind, p_list.fingerprints); end if;

  if v_unsettled is not null or p_list.found is not null or p_list.changed is not null then
    perform werkbank.change_target_version(p_scan.tenant, p_scan.target_id);
  end if;
  if v_unsettled is not null then
    perform werkbank.file_closed(p_scan, p_kind, v_unsettled);
    select opened || s.reopened, s.fixed, s.unconfirmed, s.raised into opened, fixed, unconfirmed, v_raised
    from werkbank.settle_findings(p_scan.tenant, p_scan.target_id, p_kind, v_unsettled, p_scan.job_id, p_scan.finished_at) s;
  end if;
  opened := werkbank.review_triages(p_scan, p_kind, p_list, opened, v_raised, v_gained);
end $$;
comment on function werkbank.store_matched is
  'Internal. Stores what a scan says of one kind of finding. Answers, for its events, what it found, reopened or rated higher, what it fixed, and what it left unconfirmed.';
