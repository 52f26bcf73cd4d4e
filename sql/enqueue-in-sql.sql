create function werkbank.new_job_id() returns text language sql as $$
  select (lpad(to_hex((extract(epoch from clock_timestamp()) * 1000)::bigint), 12, '0') || '7'
    || substr(replace(gen_random_uuid()::text, '-', ''), 14))::uuid::text
$$;
comment on function werkbank.new_job_id is 'Internal. A version 7 UUID, which sorts by time.';

create function werkbank.enqueue(job jsonb) returns text language plpgsql
security definer set search_path = pg_catalog, pg_temp set standard_conforming_strings = on as $$
declare
  v_job werkbank.jobs;
  v_run jsonb;
  v_given jsonb;
begin
  perform werkbank.check_job_keys(job);
  -- Null means absent.
  select jsonb_object_agg(key, value) into v_given from jsonb_each(job - '{inputs, params, runtime, collect}'::text[])
  where value <> 'null';

  v_job.id := coalesce(werkbank.read_key(v_given -> 'id', 'id'), werkbank.new_job_id());
  v_job.tenant := v_given ->> 'tenant';
  if jsonb_typeof(v_given -> 'tenant') <> 'string' or v_job.tenant !~ '^[A-Za-z0-9_-]{1,200}$' then
    perform werkbank.refuse('tenant', 'must be 1 to 200 letters, digits, - or _');
  end if;
  v_job.type := werkbank.read_word(v_given -> 'type', 'type', 'plc-provision|qemu-boot|dast|pentest|x-[a-z0-9][a-z0-9_-]{0,197}',
    'must be plc-provision, qemu-boot, dast, pentest or x-<your-own-slug>');
  v_job.target_id := werkbank.read_key(v_given -> 'target_id', 'target_id');
  v_job.scope := coalesce(werkbank.read_key(v_given -> 'scope', 'scope'), v_job.type);
  v_job.executor := coalesce(
    werkbank.read_word(v_given -> 'executor', 'executor', 'shell|docker|k8s', 'must be shell, docker or k8s'), 'docker');
  v_job.labels := werkbank.read_keys(v_given -> 'labels', 'labels', 32);
  v_job.timeout_secs := coalesce(werkbank.read_integer(v_given -> 'timeout_secs', 'timeout_secs', 1, 604800), 3600);
  v_job.max_attempts := coalesce(werkbank.read_integer(v_given -> 'max_attempts', 'max_attempts', 1, 1000000), 3);
  v_job.priority := coalesce(werkbank.read_integer(v_given -> 'priority', 'priority', -100, 100), 0);
  v_job.run_at := werkbank.read_time(v_given -> 'run_at', 'run_at');
  v_job.retry_delay_secs := werkbank.read_integer(v_given -> 'retry_delay_secs', 'retry_delay_secs', 0, 604800);
  v_job.concurrency_key := werkbank.read_key(v_given -> 'concurrency_key', 'concurrency_key');
  v_job.needs := werkbank.read_keys(v_given -> 'needs', 'needs', 1000);
  v_job.details := werkbank.read_details(job);

  if not exists(select from werkbank.tenants t where t.tenant = v_job.tenant) then
    raise exception 'tenant: "%" does not exist', v_job.tenant using errcode = 'WB404';
  end if;
  v_run := to_jsonb(v_job) || jsonb_build_object('after', 0, 'ids', array[v_job.id], 'target_ids', array[v_job.target_id],
    'concurrency_keys', array[v_job.concurrency_key], 'all_details', array[v_job.details]);
  if (werkbank.insert_jobs(json_build_array(v_run), 1, null) -> 0 ->> 'conflict')::boolean then
    raise warning 'id: job "%" exists with different content, and was left as it is', v_job.id;
  end if;
  return v_job.id;
end $$;
comment on function werkbank.enqueue is
  'Queues a job, given as in the API but always with its tenant, and returns its id. An id that exists changes nothing. Commits or rolls back with the caller''s transaction. A bad field raises SQLSTATE WB400, an unknown tenant WB404.';
