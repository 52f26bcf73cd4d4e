-- A result with findings is stored by one call of complete_with_findings, so whole or not at all. The server has
-- already merged repeated fingerprints and sorted each list.

create type werkbank.scan as (
  tenant text collate "C",
  job_id text collate "C",
  attempt integer,
  target_id text collate "C",
  scope text collate "C",
  started_at timestamptz,
  finished_at timestamptz
);
comment on type werkbank.scan is 'Internal. The attempt that a result comes from.';

create function werkbank.store_findings(p_scan werkbank.scan, p_kind text, p_findings json) returns void language plpgsql as $$
declare
  v_table text := case p_kind when 'dast' then 'dast_findings' else 'findings' end;
  -- What a scanner says of a finding, and a later scan replaces.
  v_reported text := 'scanner, title, severity, description, rule_id, cwe, remediation, ' || case p_kind
    when 'dast' then 'endpoint, method, parameter, evidence'
    else 'scan_type, cve, cvss_score, file_path, line_number, component, analysis_state'
  end;
begin
  execute format($store$
    with stored as (
      insert into werkbank.%1$I as f (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, fingerprint, status, %2$s)
      select ($1).tenant, ($1).target_id, ($1).scope, ($1).finished_at, ($1).finished_at, ($1).job_id, fingerprint,
        coalesce(status, 'open'), %2$s
      from json_populate_recordset(null::werkbank.%1$I, $2)
      on conflict (tenant, target_id, fingerprint) do update
      set (scope, last_seen_at, last_job_id, %2$s) = (excluded.scope, excluded.last_seen_at, excluded.last_job_id, excluded.%3$s),
        -- A triage stands, unless it says fixed and the finding is back.
        status = case when %4$s then f.status else excluded.status end,
        triaged_by = case when %4$s then f.triaged_by end,
        triaged_at = case when %4$s then f.triaged_at end,
        note = case when %4$s then f.note end
      returning fingerprint, severity
    )
    insert into werkbank.reported_findings (tenant, job_id, attempt, kind, fingerprints, severities)
    select ($1).tenant, ($1).job_id, ($1).attempt, $3, array_agg(fingerprint), array_agg(severity) from stored
  $store$, v_table, v_reported, replace(v_reported, ', ', ', excluded.'),
    $kept$f.triaged_at is not null and (f.status <> 'fixed' or excluded.status = 'fixed')$kept$)
  using p_scan, p_findings, p_kind;
end $$;
comment on function werkbank.store_findings is 'Internal. Adds or updates the findings of one kind that an attempt reported.';

create function werkbank.close_findings(p_scan werkbank.scan, p_scanners text[], p_suppressed text[])
returns void language plpgsql as $$
declare
  v_table text;
begin
  foreach v_table in array array['findings', 'dast_findings'] loop
    -- What this attempt or a later one reported was last seen after the attempt began, and so stays.
    -- The list is a literal, which Postgres hashes.
    execute format($close$
      update werkbank.%1$I f
      set status = case when f.fingerprint = any(%2$L::text[]) then 'suppressed' else 'fixed' end
      where f.tenant = ($1).tenant and f.target_id = ($1).target_id and f.scope = ($1).scope and f.scanner = any($2)
        and f.last_seen_at < ($1).started_at and f.triaged_at is null
        and f.status <> 'fixed' and not (f.status = 'suppressed' and f.fingerprint = any(%2$L::text[]))
    $close$, v_table, p_suppressed)
    using p_scan, p_scanners;
  end loop;
end $$;
comment on function werkbank.close_findings is 'Internal. Closes the findings that scanners which ran to the end no longer report.';

create function werkbank.complete_with_findings(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_findings json, p_dast_findings json, p_sbom json, p_scanned text[], p_suppressed text[], p_now timestamptz)
returns text language plpgsql
set search_path = pg_catalog, pg_temp set lock_timeout = '1s' set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set enable_sort = off set enable_memoize = off
as $$
declare
  v_scan werkbank.scan;
  v_succeeded boolean := p_status = 'succeeded';
  v_answer text;
begin
  select l.tenant, l.id, l.attempts, j.target_id, j.scope, l.leased_at into v_scan
  from werkbank.live_jobs l
  cross join lateral (select target_id, scope from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
  where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;

  -- Results for one target are stored one at a time, so they cannot deadlock or close each other's findings.
  if found and not pg_try_advisory_xact_lock(hashtext('werkbank.target'), hashtext(v_scan.tenant || ' ' || v_scan.target_id)) then
    return 'target_busy';
  end if;

  v_scan.finished_at := coalesce(p_now, clock_timestamp());
  v_answer := werkbank.complete_jobs(array[p_tenant], array[p_id], array[p_token], array[p_status], array[p_error],
    array[p_result], true, v_scan.finished_at) ->> 0;
  if v_answer in ('busy', 'duplicate', 'lease_lost') then return v_answer; end if;

  if p_findings is not null then perform werkbank.store_findings(v_scan, 'finding', p_findings); end if;
  if p_dast_findings is not null then perform werkbank.store_findings(v_scan, 'dast', p_dast_findings); end if;
  if p_sbom is not null then perform werkbank.store_sbom(v_scan, p_sbom, v_succeeded); end if;
  if v_succeeded and cardinality(p_scanned) > 0 then perform werkbank.close_findings(v_scan, p_scanned, p_suppressed); end if;
  return v_answer;
end $$;
comment on function werkbank.complete_with_findings is
  'Internal. Records one result together with its findings. Answers as complete_jobs does, or target_busy.';
