-- What a scan does to verdicts, once its findings are stored and settled. It ends those that no longer cover their
-- findings, and hands over those that were given on a preview.

create function werkbank.review_triages(
  p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list, p_opened jsonb, p_raised jsonb, p_gained text[])
returns jsonb language plpgsql as $$
declare
  v_ended jsonb := '[]';
  v_adopted text[];
begin
  if p_gained is not null then
    v_ended := werkbank.end_triages(p_scan.tenant, p_scan.target_id, p_kind, p_gained, 'new_location', p_scan.job_id, null, p_scan.finished_at);
  end if;
  v_adopted := werkbank.adopt_preview_triages(p_scan, p_kind, p_list);
  v_ended := v_ended || werkbank.end_outgrown_triages(p_scan, p_kind, p_list.fingerprints);
  if p_raised = '[]' and v_ended = '[]' then return p_opened; end if;

  return (
    select coalesce(jsonb_agg(item order by nth), '[]') from (
      select distinct on (item ->> 'fingerprint') item, nth
      from jsonb_array_elements(p_opened || p_raised || werkbank.opened_among(v_ended)) with ordinality listed (item, nth)
      -- A verdict that gave way to a preview's has opened nothing.
      where (item ->> 'reason' = 'new_location' and item ->> 'fingerprint' = any(v_adopted)) is not true
      order by item ->> 'fingerprint', nth) once);
end $$;
comment on function werkbank.review_triages is
  'Internal. Takes the findings that a scan opened, rated higher, and saw in a further place. Answers all that it must alert to, each once.';

create function werkbank.end_outgrown_triages(p_scan werkbank.scan, p_kind text, p_fingerprints text[])
returns jsonb language plpgsql as $$
declare
  v_outgrown text[];
begin
  if coalesce(cardinality(p_fingerprints), 0) = 0 or not werkbank.has_triages_to_review(p_scan) then return '[]'; end if;
  -- An index holds the few findings whose severity has changed since their triage.
  execute format($outgrown$
    select array_agg(fingerprint) from (
      select fingerprint from werkbank.%I
      where tenant = ($1).tenant and target_id = ($1).target_id and triage_severity <> severity
        and not werkbank.triage_covers(triage_status, triage_severity, severity, %s)
        and (fingerprint in (select unnest($2))) is true
      for update) locked
  $outgrown$, werkbank.findings_table(p_kind), case p_kind when 'dast' then 'false' else 'component is not null' end)
  into v_outgrown using p_scan, p_fingerprints;
  if v_outgrown is null then return '[]'; end if;
  return werkbank.end_triages(p_scan.tenant, p_scan.target_id, p_kind, v_outgrown, 'rated_higher', p_scan.job_id, null, p_scan.finished_at);
end $$;
comment on function werkbank.end_outgrown_triages is
  'Internal. Ends the verdicts on those of these findings that are rated higher than their authors saw. Answers as end_triages does.';

create function werkbank.preview_triage_id(p_finding jsonb) returns text language sql stable as $$
  select coalesce(p_finding ->> 'preview_triage', encode(sha256(convert_to(
    jsonb_build_array(p_finding -> 'fingerprint', p_finding -> 'match', p_finding -> 'component', p_finding -> 'places',
      p_finding -> 'bound_for')::text, 'UTF8')), 'hex'))
$$;
comment on function werkbank.preview_triage_id is
  'Internal. The id of the verdict on a preview''s finding: the one that matching found, or else one that all runs with this result share.';

create function werkbank.adopt_preview_triages(p_scan werkbank.scan, p_kind text, p_list werkbank.matched_list)
returns text[] language plpgsql as $$
declare
  v_adopted text[];
begin
  if coalesce(p_list.found, p_list.changed) is null or not exists(
    select from werkbank.preview_triages t where (t.tenant, t.target_id, t.kind) = (p_scan.tenant, p_scan.target_id, p_kind))
  then return null; end if;

  execute format($adopt$
    with named as materialized (
      select distinct ($1).tenant, ($1).target_id, r.fingerprint, r.preview_triage
      from unnest(array[($3).found, ($3).changed]) list, json_to_recordset(list) r (fingerprint text collate "C", preview_triage text collate "C")
      where r.preview_triage is not null
    ), taken as (
      delete from werkbank.preview_triages t using named n
      where (t.tenant, t.target_id, t.kind, t.id) = (n.tenant, n.target_id, $2, n.preview_triage)
        and (select werkbank.triage_covers(t.triage_status, t.triage_severity, f.severity, t.finding ? 'component')
          from werkbank.%1$I f where (f.tenant, f.target_id, f.fingerprint) = (n.tenant, n.target_id, n.fingerprint))
      returning n.fingerprint as name, t.*
    ), adopted as (
      update werkbank.%1$I f
      set (triage_status, triage_severity, justification, note, triaged_by, triaged_at, triage_until)
          = (t.triage_status, t.triage_severity, t.justification, t.note, t.triaged_by, t.triaged_at, t.triage_until),
        triage_scopes = array[($1).scope],
        triage_version = f.triage_version + 1, status = werkbank.finding_status(f.scan_status, t.triage_status),
        fixed_at = case when f.scan_status is null then f.fixed_at end, fixed_by_job_id = case when f.scan_status is null then f.fixed_by_job_id end
      from taken t
      where (f.tenant, f.target_id, f.fingerprint) = (t.tenant, t.target_id, t.name)
        -- A later verdict on the target's own finding stands.
        and (f.triaged_at > t.triaged_at
          and werkbank.triage_covers(f.triage_status, f.triage_severity, f.severity, t.finding ? 'component')) is not true
        -- So does a later taking back, which a second verdict on the same code would otherwise undo.
        and not exists(
          select from werkbank.finding_changes c
          where (c.tenant, c.target_id, c.kind, c.fingerprint) = (t.tenant, t.target_id, t.kind, t.name)
            and c.reason = 'taken_back' and c.at > t.triaged_at offset 0)
      returning t.*
    ), recorded as (
      insert into werkbank.finding_changes (tenant, target_id, kind, fingerprint, at, change, job_id, actor, status, severity, note, until, justification)
      select tenant, target_id, kind, name, triaged_at, 'triaged', job_id, triaged_by, triage_status, triage_severity, note, triage_until, justification
      from adopted
    )
    select array_agg(name) from adopted
  $adopt$, werkbank.findings_table(p_kind))
  into v_adopted using p_scan, p_kind, p_list;
  return v_adopted;
end $$;
comment on function werkbank.adopt_preview_triages is
  'Internal. Moves the verdicts that were given on previews to the findings that matching has named for them. Answers those findings.';
