-- Each rescan updates every row that it reports. With half of each page free, the new version of a row fits beside the
-- old one, so no index is touched and only the changed bytes are logged.
alter table werkbank.findings set (fillfactor = 50);
alter table werkbank.dast_findings set (fillfactor = 50);
alter table werkbank.sbom_entries set (fillfactor = 50);

-- Trying to compress hashes costs time and saves nothing.
alter table werkbank.reported_findings alter column fingerprints set storage external;

-- Until now a triage overwrote the status and kept scans from closing a finding, so nothing says whether a triaged
-- finding is still there. It counts as reported until the next complete scan.
update werkbank.findings
set scan_status = case when triaged_at is null then nullif(status, 'fixed') else 'open' end,
  triage_status = case when triaged_at is not null then status end, triage_version = (triaged_at is not null)::integer,
  fixed_at = case when status = 'fixed' then triaged_at end, first_job_id = case when first_seen_at = last_seen_at then last_job_id end
where triaged_at is not null or status <> 'open' or first_seen_at = last_seen_at;

update werkbank.dast_findings
set scan_status = case when triaged_at is null then nullif(status, 'fixed') else 'open' end,
  triage_status = case when triaged_at is not null then status end, triage_version = (triaged_at is not null)::integer,
  fixed_at = case when status = 'fixed' then triaged_at end, first_job_id = case when first_seen_at = last_seen_at then last_job_id end
where triaged_at is not null or status <> 'open' or first_seen_at = last_seen_at;

insert into werkbank.sightings (tenant, target_id, kind, fingerprint, scope, source, scanner, status, severity, scan_began_at,
  rule_id, cve, file_path, line_number, component, endpoint, parameter)
select tenant, target_id, 'finding', fingerprint, scope, werkbank.source_of(scanner), scanner, scan_status, severity, last_seen_at,
  rule_id, cve, file_path, line_number, component, null, null
from werkbank.findings
union all
select tenant, target_id, 'dast', fingerprint, scope, werkbank.source_of(scanner), scanner, scan_status, severity, last_seen_at,
  rule_id, null, null, null, null, endpoint, parameter
from werkbank.dast_findings;

insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, actor, status, severity, note)
select tenant, target_id, 'finding', fingerprint, triaged_at, 'triaged', triaged_by, status, severity, note
from werkbank.findings where triaged_at is not null
union all
select tenant, target_id, 'dast', fingerprint, triaged_at, 'triaged', triaged_by, status, severity, note
from werkbank.dast_findings where triaged_at is not null;

-- The last scan of each scope is the last that reported something. It was good unless its job is known to have failed.
insert into werkbank.target_scans (tenant, target_id, scope, scanned_at, job_id, good_at, good_job_id)
select seen.tenant, seen.target_id, seen.scope, seen.last_seen_at, seen.last_job_id,
  case when job.id is null then seen.last_seen_at end, case when job.id is null then seen.last_job_id end
from (
  select distinct on (tenant, target_id, scope) * from (
    select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.findings
    union select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.dast_findings
    union select tenant, target_id, scope, last_seen_at, last_job_id from werkbank.sbom_entries
  ) scans order by tenant, target_id, scope, last_seen_at desc
) seen
left join werkbank.finished_jobs job on job.tenant = seen.tenant and job.id = seen.last_job_id and job.status <> 'succeeded';

-- A scan that is running now, and began before the SBOM was stored, must not put back an older one.
insert into werkbank.sbom_scans (tenant, target_id, scope, began_at)
select tenant, target_id, scope, min(last_seen_at) from werkbank.sbom_entries group by tenant, target_id, scope;

insert into werkbank.target_versions (tenant, target_id, version)
select tenant, target_id, gen_random_uuid() from werkbank.target_scans group by tenant, target_id;
