-- What a server reads before it matches a result. None of it takes a lock.

create function werkbank.describe_scan(p_tenant text, p_id text, p_token bytea, p_sources text[], p_size integer)
returns json language plpgsql stable
:index_scans :plan_once as $$
declare
  v_described json;
begin
  select json_build_object('tenant', j.tenant, 'target_id', j.target_id, 'scope', j.scope, 'preview', j.preview is true,
    'version', werkbank.target_version(j.tenant, j.target_id), 'urls', coalesce(werkbank.urls_of(j.details), '[]'),
    'last_scan', case when j.preview is not true then werkbank.last_scan(j.tenant, j.target_id, j.scope, p_sources, p_size) end,
    'shares_scope', werkbank.shares_scope(j), 'resumes', (l.first_checkpoint_in < l.attempts) is true,
    'sbom_scopes', case when j.details @? '$.inputs.*.sbom ? (@ == true)' then array(
      select f.scope from werkbank.sbom_files f where f.tenant = j.tenant and f.target_id = j.target_id and not f.derived
      order by f.scope limit 5) else '{}' end,
    'overtaken', array(
      select s.source from werkbank.sources s
      where s.tenant = j.tenant and s.target_id = j.target_id and s.scope = j.scope and s.last_began_at > l.leased_at))
  into v_described from werkbank.live_jobs l
  cross join lateral (select * from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id offset 0) j
  where l.tenant = p_tenant and l.id = p_id and l.lease_token = p_token;
  return coalesce(v_described, to_json(werkbank.lease_refusal(p_tenant, p_id, p_token)));
end $$;
comment on function werkbank.describe_scan is
  'Internal. What matching must know of a lease: its target, its job''s URLs, its last_scan, the sources that have a newer scan, and the scopes of the SBOM files that its input could be. Or else a refusal.';

create function werkbank.last_scan(p_tenant text, p_target_id text, p_scope text, p_sources text[], p_size integer)
returns json language plpgsql stable
:index_scans :plan_once as $$
declare
  v_last record;
begin
  select s.complete_job_id as job_id, s.digest, min(s.last_began_at) as began_at into v_last from werkbank.sources s
  where s.tenant = p_tenant and s.target_id = p_target_id and s.scope = p_scope and s.source = any(p_sources)
    and s.digest is not null and s.digest_version = (select werkbank.target_version(p_tenant, p_target_id))
  group by s.complete_job_id, s.digest having count(*) = cardinality(p_sources);
  if not found then return null; end if;
  -- Retention may have removed that job, and another may have its id by now.
  return (
    select json_build_object('digest', v_last.digest, 'lists', json_object_agg(r.kind, json_build_object(
      'fingerprints', coalesce(e.fingerprints::text, '{}'), 'severities', coalesce(e.severities::text, '{}'), 'statuses', coalesce(e.statuses::text, '{}'),
      'warnings', coalesce(r.warnings, '{}'))))
    from werkbank.reported_findings r cross join lateral (
      select array_agg(e.fingerprint) as fingerprints, array_agg(e.severity) as severities, array_agg(e.status) as statuses
      from (
        select * from werkbank.reported_entries e
        where (e.tenant, e.job_id, e.attempt, e.kind) = (r.tenant, r.job_id, r.attempt, r.kind) limit p_size + 1) e) e
    where r.tenant = p_tenant and r.job_id = v_last.job_id and r.digest = v_last.digest
      and (select (j.target_id, j.scope) = (p_target_id, p_scope) from werkbank.jobs j where j.tenant = p_tenant and j.id = v_last.job_id)
    -- A triage as fixed since then may have ended what the warnings are about.
    having sum(coalesce(cardinality(e.fingerprints), 0)) <= p_size and (count(r.warnings) = 0 or not exists(
      select from :all_findings f
      where f.tenant = p_tenant and f.target_id = p_target_id and f.triage_status = 'fixed' and f.triaged_at >= v_last.began_at)));
end $$;
comment on function werkbank.last_scan is
  'Internal. The digest and the lists, by kind, of the scan that is the last word of all these sources. Null if anything has changed since, or if a result with p_size findings is too small to repeat it.';
