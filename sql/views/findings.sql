create view werkbank.job_findings as
select r.tenant, r.job_id, r.attempt, r.kind, f.fingerprint, f.severity
from werkbank.reported_findings r, unnest(r.fingerprints, r.severities) f (fingerprint, severity);
comment on view werkbank.job_findings is 'What each attempt reported, whatever later jobs found.';
comment on column werkbank.job_findings.tenant is 'The tenant that owns the row.';
comment on column werkbank.job_findings.job_id is 'The id of the job.';
comment on column werkbank.job_findings.attempt is 'The attempt''s number, from 1.';
comment on column werkbank.job_findings.kind is 'finding or dast: whether the fingerprint is in findings or in dast_findings.';
comment on column werkbank.job_findings.fingerprint is 'Identifies the finding within the job''s target.';
comment on column werkbank.job_findings.severity is 'The severity that this attempt gave it.';
