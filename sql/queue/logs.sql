-- max_attempts bounds the logs of the attempts that count. A job can be released any number of times, so of those
-- attempts only the latest keep their logs.

create function werkbank.trim_released_logs(p_tenant text, p_id text, p_max_bytes integer) returns void language plpgsql as $$
declare
  c_most_attempts constant integer := 20;
  v_attempt integer;
  v_seen integer := 0;
  v_bytes bigint := 0;
begin
  for v_attempt in
    select a.attempt from werkbank.earlier_attempts a
    where a.tenant = p_tenant and a.job_id = p_id and a.outcome = 'released' order by a.attempt desc
  loop
    v_seen := v_seen + 1;
    v_bytes := v_bytes + (select coalesce(sum(octet_length(l.text)), 0) from werkbank.job_logs l
      where l.tenant = p_tenant and l.job_id = p_id and l.attempt = v_attempt);
    -- The latest stays even if its mark takes it past the limit.
    continue when v_seen = 1 or v_seen <= c_most_attempts and v_bytes <= p_max_bytes;
    delete from werkbank.job_logs l
    where l.tenant = p_tenant and l.job_id = p_id and l.attempt <= v_attempt and (
      select a.outcome from werkbank.earlier_attempts a where a.tenant = p_tenant and a.job_id = p_id and a.attempt = l.attempt) = 'released';
    return;
  end loop;
end $$;
comment on function werkbank.trim_released_logs is
  'Internal. Deletes the logs of a job''s released attempts, but for those of the last 20 that together fit in p_max_bytes.';

create function werkbank.append_log(p_row tid, p_seq integer, p_text text, p_max_bytes integer, p_cut_mark text, p_fits boolean)
returns integer language plpgsql as $$
declare
  v_bytes bytea := convert_to(p_text, 'UTF8');
  v_job record;
  v_room integer;
  v_log_bytes integer;
begin
  select l.tenant, l.id, l.attempts, l.releases, l.log_bytes,
    (select j.preview from werkbank.jobs j where j.tenant = l.tenant and j.id = l.id) as preview
  into v_job from werkbank.live_jobs l where l.ctid = p_row;
  v_room := p_max_bytes - coalesce(v_job.log_bytes, 0);
  if v_room < 0 or p_text = '' then return null; end if;
  if v_job.log_bytes is null and v_job.releases > 1 then perform werkbank.trim_released_logs(v_job.tenant, v_job.id, p_max_bytes); end if;

  v_log_bytes := coalesce(v_job.log_bytes, 0) + length(v_bytes);
  if not p_fits and werkbank.storage_refusal(v_job.tenant, v_job.preview, least(length(v_bytes), v_room)) is not null then
    p_text := p_cut_mark || E'The tenant has no room for the rest of this log (max_storage_mb).\n';
    v_log_bytes := p_max_bytes + 1;
  elsif length(v_bytes) > v_room then
    -- Back to the start of a character.
    while get_byte(v_bytes, v_room) & 192 = 128 loop v_room := v_room - 1; end loop;
    p_text := convert_from(substring(v_bytes for v_room), 'UTF8') || p_cut_mark;
  end if;
  insert into werkbank.job_logs (tenant, job_id, attempt, seq, text, preview)
  values (v_job.tenant, v_job.id, v_job.attempts, p_seq, p_text, v_job.preview)
  on conflict do nothing;
  return case when found then v_log_bytes end;
end $$;
comment on function werkbank.append_log is
  'Internal. Adds to the log of a locked lease, or ends it with a mark if it or its tenant is full. p_fits says that the tenant is known to have room. Answers its new log_bytes, or null if it added nothing.';

create function werkbank.append_logs(p_entries json, p_max_bytes integer, p_cut_mark text, p_now timestamptz)
returns json language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_entry record;
  v_lock record;
  v_log_bytes integer;
  v_cancelled boolean;
  v_answers json[] := '{}';
begin
  for v_entry in
    with entries as (
      select * from json_to_recordset(p_entries)
        as (tenant text, id text, token bytea, seq integer, text text, renews boolean, ttl_secs integer, progress jsonb)
    )
    -- A tenant that has room for all of its entries, as count_logs counts them, is not asked again for each.
    select *, tenant = any(array(
      select tenant from entries group by tenant having werkbank.storage_refusal(tenant, true, sum(octet_length(text) + 192)) is null)) as fits
    from entries
  loop
    v_lock := werkbank.lock_lease(v_entry.tenant, v_entry.id, v_entry.token);
    v_cancelled := null;
    if v_lock.refusal is null then
      v_log_bytes := werkbank.append_log(v_lock.row_id, v_entry.seq, v_entry.text, p_max_bytes, p_cut_mark, v_entry.fits);
      if v_entry.renews then
        v_cancelled := werkbank.renew_lease(v_lock.row_id, v_entry.ttl_secs, v_entry.progress, v_log_bytes, v_now);
      elsif v_log_bytes is not null then
        update werkbank.live_jobs set log_bytes = v_log_bytes where ctid = v_lock.row_id;
      end if;
    end if;
    v_answers := v_answers
      || coalesce(to_json(v_lock.refusal), json_build_object('appended', v_log_bytes is not null, 'cancelled', v_cancelled));
  end loop;
  return to_json(v_answers);
end $$;
comment on function werkbank.append_logs is
  'Internal. Adds to logs, and renews the leases of the entries that ask for it. Answers, for each, a refusal or an object with appended and cancelled.';
