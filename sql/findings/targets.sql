create function werkbank.count_target(p_tenant text, p_target_id text, p_since timestamptz) returns jsonb language plpgsql stable
:index_scans :plan_once set enable_memoize = off set enable_sort = off as $$
begin
  -- The index by target has the time after status and severity, so each pair of those is counted by itself.
  -- Of the findings that are not open, this reads only the recent ones. The severity is written as a range, so that the
  -- order rules out the primary key and the index by age. They look as cheap where most targets are small.
  return (
    select jsonb_build_object(
      'open', jsonb_object_agg(severity, counted.findings) filter (where status = 'open'),
      'unconfirmed', (
        select count(*) from :all_findings f
        where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.unconfirmed_at is not null),
      -- These count what the filters found_since and fixed_since list.
      'trend', jsonb_build_object(
        'found', sum(counted.recent) + (
          select count(*) from :all_findings f
          where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.reopened_at >= p_since and (f.first_seen_at < p_since) is true),
        'fixed', (
          select count(*) from :all_findings f
          where (f.tenant, f.target_id) = (p_tenant, p_target_id) and f.fixed_at >= p_since and (f.status = 'fixed') is true),
        'since', to_char(p_since at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')))
    from unnest('{open, fixed, suppressed, false_positive, accepted_risk}'::text[]) statuses (status),
      unnest('{critical, high, medium, low, info}'::text[]) severities (severity),
      lateral (
        select count(*) as findings, count(*) filter (where f.first_seen_at >= p_since) as recent
        from (
          select f.first_seen_at from :all_findings f
          where (f.tenant, f.target_id, f.status) = (p_tenant, p_target_id, statuses.status)
            and f.severity between severities.severity and severities.severity
            and f.first_seen_at >= case when statuses.status = 'open' then '-infinity' else p_since end
          order by f.severity, f.first_seen_at) f) counted);
end $$;
comment on function werkbank.count_target is
  'Internal. A target''s open findings by severity, its unconfirmed ones, and how many were found or reopened, and fixed, since a time.';

create function werkbank.forget_target(p_tenant text, p_target_id text, p_scope text, p_source text, p_now timestamptz)
returns json language plpgsql
:index_scans :lookups_only :short_waits set plan_cache_mode = force_custom_plan as $$
declare
  v_kind text;
  v_affected text[];
  v_removed text[];
  v_findings integer := 0;
  v_packages integer := 0;
  v_is_whole boolean := p_scope is null and p_source is null;
  v_was_scanned boolean := false;
begin
  if not werkbank.lock_target(p_tenant, p_target_id) then return to_json('target_busy'::text); end if;

  foreach v_kind in array array['finding', 'dast'] loop
    with dropped as (
      delete from werkbank.sightings
      where tenant = p_tenant and target_id = p_target_id and kind = v_kind and scope = coalesce(p_scope, scope) and source = coalesce(p_source, source)
      returning fingerprint
    )
    select array_agg(fingerprint) into v_affected from dropped;
    -- Nobody has seen these findings fixed, so they are removed and not closed.
    execute format($remove$
      with removed as (
        delete from werkbank.%I f where tenant = $1 and target_id = $2 and ($4 or fingerprint = any($5) and not exists(
          select from werkbank.sightings s where (s.tenant, s.target_id, s.kind, s.fingerprint) = ($1, $2, $3, f.fingerprint) offset 0))
        returning fingerprint
      )
      select coalesce(array_agg(fingerprint), '{}') from removed
    $remove$, werkbank.findings_table(v_kind))
    into v_removed using p_tenant, p_target_id, v_kind, v_is_whole, v_affected;
    delete from werkbank.finding_changes where tenant = p_tenant and target_id = p_target_id and kind = v_kind and fingerprint = any(v_removed);
    delete from werkbank.closed_keys
    where tenant = p_tenant and target_id = p_target_id and kind = v_kind and (fingerprint in (select unnest(v_removed))) is true;
    v_findings := v_findings + cardinality(v_removed);
    if not v_is_whole then
      perform werkbank.settle_findings(p_tenant, p_target_id, v_kind, v_affected, null, coalesce(p_now, clock_timestamp()));
    end if;
  end loop;

  -- Packages and the verdicts of previews belong to a scope, and not to one of its scanners.
  if p_source is null then
    delete from werkbank.sbom_entries where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    get diagnostics v_packages = row_count;
    delete from werkbank.sbom_scans where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    -- A target that only previews have seen may have these, and nothing else.
    delete from werkbank.preview_triages where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope);
    v_was_scanned := found;
  end if;
  delete from werkbank.sources
  where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope) and source = coalesce(p_source, source);
  -- A scanner takes with it the failures from before its scope had a scanner's name.
  delete from werkbank.target_scans s
  where tenant = p_tenant and target_id = p_target_id and scope = coalesce(p_scope, scope)
    and (source = coalesce(p_source, source) or source = '' and good_at is null and outcome <> 'sbom_only' and exists(
      select from werkbank.target_scans named where (named.tenant, named.target_id, named.scope, named.source) = (p_tenant, p_target_id, s.scope, p_source) offset 0));
  v_was_scanned := v_was_scanned or found or v_findings + v_packages > 0;
  if v_is_whole then
    delete from werkbank.target_weeks where tenant = p_tenant and target_id = p_target_id;
    delete from werkbank.triage_undos where tenant = p_tenant and target_id = p_target_id;
    delete from werkbank.targets where tenant = p_tenant and target_id = p_target_id;
    v_was_scanned := v_was_scanned or found;
  end if;

  if v_was_scanned then
    if v_is_whole then
      delete from werkbank.target_versions where tenant = p_tenant and target_id = p_target_id;
    else
      perform werkbank.change_target_version(p_tenant, p_target_id);
    end if;
    perform werkbank.record_event(p_tenant, 'target.forgotten', p_target_id,
      jsonb_build_object('scope', p_scope, 'scanner', p_source, 'findings', v_findings, 'packages', v_packages));
  end if;
  return json_build_object('forgotten', v_was_scanned, 'findings', v_findings, 'packages', v_packages);
end $$;
comment on function werkbank.forget_target is
  'Internal. Removes all that scans of a target said, or those of one of its scopes or scanners. Answers the counts, or target_busy.';
