create function werkbank.store_sbom(p_scan werkbank.scan, p_entries json, p_replace boolean) returns void language plpgsql as $$
begin
  insert into werkbank.sbom_entries (tenant, target_id, scope, first_seen_at, last_seen_at, last_job_id, fingerprint,
    name, version, "group", package_manager, purl, license, known_vulnerabilities)
  select p_scan.tenant, p_scan.target_id, p_scan.scope, p_scan.finished_at, p_scan.finished_at, p_scan.job_id, fingerprint,
    name, version, "group", package_manager, purl, license, coalesce(known_vulnerabilities, '[]')
  from json_populate_recordset(null::werkbank.sbom_entries, p_entries)
  on conflict on constraint sbom_entries_pkey do update
  set (last_seen_at, last_job_id, name, version, "group", package_manager, purl, license, known_vulnerabilities)
    = (excluded.last_seen_at, excluded.last_job_id, excluded.name, excluded.version, excluded."group",
      excluded.package_manager, excluded.purl, excluded.license, excluded.known_vulnerabilities);

  if p_replace then
    delete from werkbank.sbom_entries s
    where s.tenant = p_scan.tenant and s.target_id = p_scan.target_id and s.scope = p_scan.scope
      and (s.last_job_id, s.last_seen_at) <> (p_scan.job_id, p_scan.finished_at);
  end if;
end $$;
comment on function werkbank.store_sbom is 'Internal. Adds or updates SBOM entries, and may drop the others of the target and scope.';
