-- What a server reads before it matches a result. None of it takes a lock.

create function werkbank.describe_scan(p_tenant text, p_id text, p_token bytea) returns json language plpgsql stable
:index_scans :plan_once as $$
declare
  v_scan werkbank.scan := werkbank.held_scan(p_tenant, p_id, p_token);
begin
  if v_scan.job_id is null then return to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)); end if;
  return json_build_object('tenant', p_tenant, 'target_id', v_scan.target_id, 'scope', v_scan.scope,
    'preview', werkbank.is_preview(v_scan), 'version', werkbank.target_version(p_tenant, v_scan.target_id),
    'shares_scope', werkbank.shares_scope(p_tenant, p_id),
    'resumes', (select l.first_checkpoint_in < l.attempts from werkbank.live_jobs l where l.tenant = p_tenant and l.id = p_id) is true,
    'sbom_scopes', case when (
        select j.details @? '$.inputs.*.sbom ? (@ == true)' from werkbank.jobs j where j.tenant = p_tenant and j.id = p_id) then array(
      select f.scope from werkbank.sbom_files f where f.tenant = p_tenant and f.target_id = v_scan.target_id and not f.derived
      order by f.scope limit 5) else '{}' end,
    'overtaken', array(
      select s.source from werkbank.sources s
      where s.tenant = p_tenant and s.target_id = v_scan.target_id and s.scope = v_scan.scope and s.last_began_at > v_scan.started_at));
end $$;
comment on function werkbank.describe_scan is
  'Internal. What matching must know of a lease: its target, the sources that have a newer scan, and the scopes of the SBOM files that its input could be. Or else a refusal.';

create function werkbank.repeated_lists(p_tenant text, p_target_id text, p_scope text, p_version uuid, p_digests text[], p_sources integer)
returns json language plpgsql stable
:index_scans :plan_once as $$
declare
  v_last record;
begin
  select s.complete_job_id as job_id, s.digest, min(s.last_began_at) as began_at into v_last from werkbank.sources s
  where s.tenant = p_tenant and s.target_id = p_target_id and s.scope = p_scope and s.digest = any(p_digests) and s.digest_version = p_version
  group by s.complete_job_id, s.digest having count(*) = p_sources;
  -- Retention may have removed that job, and another may have its id by now.
  return (
    select json_build_object('digest', v_last.digest, 'lists', json_object_agg(r.kind, json_build_object(
      'fingerprints', coalesce(e.fingerprints::text, '{}'), 'severities', coalesce(e.severities::text, '{}'), 'statuses', coalesce(e.statuses::text, '{}'),
      'warnings', coalesce(r.warnings, '{}'))))
    from werkbank.reported_findings r cross join lateral (
      select array_agg(e.fingerprint) as fingerprints, array_agg(e.severity) as severities, array_agg(e.status) as statuses
      from werkbank.reported_entries e where (e.tenant, e.job_id, e.attempt, e.kind) = (r.tenant, r.job_id, r.attempt, r.kind)) e
    where r.tenant = p_tenant and r.job_id = v_last.job_id and r.digest = v_last.digest
      and (select (j.target_id, j.scope) = (p_target_id, p_scope) from werkbank.jobs j where j.tenant = p_tenant and j.id = v_last.job_id)
    -- A triage as fixed since then may have ended what the warnings are about.
    having count(*) > 0 and (count(r.warnings) = 0 or not exists(
      select from :all_findings f
      where f.tenant = p_tenant and f.target_id = p_target_id and f.triage_status = 'fixed' and f.triaged_at >= v_last.began_at)));
end $$;
comment on function werkbank.repeated_lists is
  'Internal. What the last scan of these sources reported, by kind, if it had one of these digests and nothing has changed since.';
