-- How a scan is stored. A server reads the target's findings, matches the result against them in memory, and sends the
-- changes to complete_scan, which ends the attempt and stores them in one transaction. It first checks that the
-- findings are still those that were read. No lock is held between the two statements, so a server that freezes in
-- between blocks nothing, or at most its target for the ten seconds of a reservation in claim_target.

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

create type werkbank.matched_result as (
  fingerprint text collate "C", source text collate "C", reported_as text, digest text, match text, gained_location boolean, places integer,
  preview_triage text collate "C",
  scanner text, title text, severity text, status text, description text, rule_id text, cwe text, remediation text,
  cve text, aliases text[], scan_type text, cvss_score double precision, file_path text, line_number integer,
  locations jsonb, component text, analysis_state text, endpoint text, method text, parameter text, evidence text,
  files text[], dismissed boolean
);
comment on type werkbank.matched_result is 'Internal. A reported finding of either kind, under the name of the finding that it is.';

create type werkbank.matched_list as (
  found json,
  changed json,
  restated json,
  fingerprints text[],
  severities text[],
  statuses text[],
  unconfirmed text[],
  warnings text[]
);
comment on type werkbank.matched_list is
  'Internal. What a scan says of one kind of finding. found and changed hold a matched_result for each new finding, and for each sighting that is new or differs. restated gives sightings only a status, or none. The next three list all that was reported, and unconfirmed what this scan is the first to leave so.';

create type werkbank.matched_scan as (
  findings werkbank.matched_list,
  dast_findings werkbank.matched_list,
  sbom json,
  sources text[],
  complete_sources text[],
  succeeded boolean,
  incomplete boolean,
  digest text,
  survey jsonb
);
comment on type werkbank.matched_scan is
  'Internal. A result after matching, with the sources that speak in it and those among them that covered everything. A later result with the same digest need not be matched. src/server/findings/survey.ts describes the survey.';

create function werkbank.held_scan(p_tenant text, p_id text, p_token bytea) returns werkbank.scan language plpgsql stable as $$
begin
  return (
    select row(l.tenant, l.id, l.attempts, j.target_id, j.scope, l.leased_at, null)::werkbank.scan
    from werkbank.live_jobs l
    cross join lateral (select target_id, scope from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
    where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token);
end $$;
comment on function werkbank.held_scan is 'Internal. The attempt that a live lease is for, or null.';

create function werkbank.is_preview(p_scan werkbank.scan) returns boolean language plpgsql stable as $$
begin
  return (select j.preview from werkbank.jobs j where j.tenant = p_scan.tenant and j.id = p_scan.job_id) is true;
end $$;
comment on function werkbank.is_preview is 'Internal. Whether a scan must leave its target as it is.';

create function werkbank.target_version(p_tenant text, p_target_id text) returns uuid language plpgsql stable as $$
begin
  return (select v.version from werkbank.target_versions v where v.tenant = p_tenant and v.target_id = p_target_id);
end $$;
comment on function werkbank.target_version is 'Internal. A value that changes whenever a sighting of the target does.';

create function werkbank.change_target_version(p_tenant text, p_target_id text) returns void language plpgsql as $$
begin
  insert into werkbank.target_versions (tenant, target_id, version) values (p_tenant, p_target_id, gen_random_uuid())
  on conflict on constraint target_versions_pkey do update set version = excluded.version;
end $$;
comment on function werkbank.change_target_version is 'Internal. Makes the scans that are being matched read the target again.';

create function werkbank.lock_target(p_tenant text, p_target_id text) returns boolean language sql as $$
  select pg_try_advisory_xact_lock(hashtext('werkbank.target'), hashtext(p_tenant || ' ' || p_target_id))
$$;
comment on function werkbank.lock_target is
  'Internal. Lets one transaction at a time change the sightings of a target. False if another one is doing so.';

create function werkbank.claim_target(p_tenant text, p_target_id text, p_version uuid, p_claimant text)
returns boolean language plpgsql as $$
declare
  v_target werkbank.target_versions;
begin
  if not werkbank.lock_target(p_tenant, p_target_id) then return false; end if;
  select * into v_target from werkbank.target_versions v where v.tenant = p_tenant and v.target_id = p_target_id;
  if v_target.reserved_by <> p_claimant and v_target.reserved_until > clock_timestamp() then return false; end if;

  -- A scan that must be matched again goes next, or a stream of small scans could keep a large one out for ever.
  if v_target.version is distinct from p_version or v_target.reserved_by is not null then
    update werkbank.target_versions v
    set reserved_by = case when v.version is distinct from p_version then p_claimant end,
      reserved_until = case when v.version is distinct from p_version then clock_timestamp() + interval '10 seconds' end
    where v.tenant = p_tenant and v.target_id = p_target_id;
  end if;
  return v_target.version is not distinct from p_version;
end $$;
comment on function werkbank.claim_target is 'Internal. Locks a target, and says whether it is still at the version that was read.';

create function werkbank.store_scan(p_scan werkbank.scan, p_matched werkbank.matched_scan) returns void language plpgsql as $$
declare
  v_findings record;
  v_dast record;
  v_is_preview boolean := werkbank.is_preview(p_scan);
begin
  perform werkbank.store_reported(p_scan, 'finding', p_matched, v_is_preview);
  perform werkbank.store_reported(p_scan, 'dast', p_matched, v_is_preview);
  if v_is_preview then
    perform werkbank.store_preview(p_scan, 'finding', p_matched.findings, p_matched.survey);
    perform werkbank.store_preview(p_scan, 'dast', p_matched.dast_findings, p_matched.survey);
    return;
  end if;

  v_findings := werkbank.store_matched(p_scan, 'finding', p_matched.findings);
  v_dast := werkbank.store_matched(p_scan, 'dast', p_matched.dast_findings);
  perform werkbank.record_findings_event(p_scan.tenant, type, p_scan.job_id, p_scan.target_id, findings)
  from (values
    ('findings.found', v_findings.opened || v_dast.opened),
    ('findings.fixed', v_findings.fixed || v_dast.fixed),
    ('findings.unconfirmed', v_findings.unconfirmed || v_dast.unconfirmed)) events (type, findings)
  where findings <> '[]';
  if p_matched.sbom is not null then
    perform werkbank.store_sbom(p_scan, p_matched.sbom, p_matched.succeeded and not p_matched.survey @> '{"isPart": true}',
      p_matched.survey -> 'sbom_file');
  end if;

  insert into werkbank.sources as s (tenant, target_id, scope, source, last_began_at, complete_began_at, complete_job_id, digest, digest_version)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, source, p_scan.started_at,
    case when is_complete then p_scan.started_at end, case when is_complete then p_scan.job_id end,
    p_matched.digest, werkbank.target_version(p_scan.tenant, p_scan.target_id)
  from unnest(p_matched.sources) source, lateral (select source = any(p_matched.complete_sources)) c (is_complete)
  on conflict on constraint sources_pkey do update
  set last_began_at = greatest(s.last_began_at, excluded.last_began_at),
    complete_began_at = greatest(s.complete_began_at, excluded.complete_began_at),
    complete_job_id = case when excluded.complete_began_at > coalesce(s.complete_began_at, '-infinity')
      then excluded.complete_job_id else s.complete_job_id end,
    -- Of a late scan only a part may have been stored.
    digest = case when excluded.last_began_at > s.last_began_at then excluded.digest end, digest_version = excluded.digest_version;
  perform werkbank.note_scan(p_scan, p_matched);
end $$;
comment on function werkbank.store_scan is 'Internal. Stores a matched result. Unless it is a preview, the caller has claimed the target.';

create function werkbank.complete_scan(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb,
  p_version uuid, p_matched werkbank.matched_scan, p_now timestamptz)
returns json language plpgsql
:index_scans :lookups_only :plan_once :short_waits as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
  v_answer json;
begin
  if v_scan.job_id is not null and not werkbank.is_preview(v_scan) then
    if not werkbank.claim_target(p_tenant, v_scan.target_id, p_version, p_id) then return '"target_busy"'; end if;
  end if;

  v_scan.finished_at := coalesce(p_now, clock_timestamp());
  v_answer := werkbank.complete_one(p_tenant, p_id, p_token, p_status, p_error, p_result, v_scan.finished_at);
  if json_typeof(v_answer) = 'object' then perform werkbank.store_scan(v_scan, p_matched); end if;
  return v_answer;
end $$;
comment on function werkbank.complete_scan is
  'Internal. Records one result together with its findings. Answers as complete_one does, or target_busy, after which the result must be matched again.';
