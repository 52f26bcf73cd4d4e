create function werkbank.complete_batch(
  p_tenants text[], p_ids text[], p_tokens bytea[], p_statuses text[], p_errors text[], p_results jsonb[],
  p_may_retry boolean, p_now timestamptz, out refusals text[], out ran_ms bigint[], out types text[])
language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_endings werkbank.ending[];
  v_still_running tid[];
begin
  select
    array_agg(row(held.row_id, item.tenant, item.id, item.status, item.error,
      case when item.result ? 'still_running' then nullif(item.result - 'still_running', '{}') else item.result end,
      item.token, held.due_again_at)::werkbank.ending) filter (where held.row_id is not null),
    array_agg(held.row_id) filter (where held.row_id is not null and item.result ? 'still_running'),
    array_agg(case when held.row_id is null then werkbank.report_late_end(item.tenant, item.id, item.token,
      item.result ? 'still_running', werkbank.lease_refusal(item.tenant, item.id, item.token), v_now) end),
    array_agg((1000 * date_part('epoch', v_now - held.leased_at))::bigint), array_agg(held.type)
  into v_endings, v_still_running, refusals, ran_ms, types
  from unnest(p_tenants, p_ids, p_tokens, p_statuses, p_errors, p_results) item (tenant, id, token, status, error, result)
  left join lateral (
    select l.ctid as row_id, l.leased_at, l.type,
      case when item.status = 'failed' and p_may_retry then werkbank.due_again_at(l, 'failed', item.result, v_now) end as due_again_at
    from werkbank.live_jobs l
    where l.tenant = item.tenant and l.id = item.id and l.lease_token = item.token
    for update skip locked
  ) held on true;

  if v_still_running is not null then perform werkbank.hold_keys(v_still_running, true, v_now); end if;
  if v_endings is not null then perform werkbank.end_jobs(v_endings, v_now); end if;
end $$;
comment on function werkbank.complete_batch is
  'Internal. Records the results of distinct leases. One with the field still_running leaves its job''s key held. Answers, for each, a refusal, or else how long it ran and the job''s type.';

create function werkbank.complete_one(
  p_tenant text, p_id text, p_token bytea, p_status text, p_error text, p_result jsonb, p_now timestamptz)
returns json language plpgsql as $$
declare
  v_batch record := werkbank.complete_batch(
    array[p_tenant], array[p_id], array[p_token], array[p_status], array[p_error], array[p_result], true, p_now);
begin
  return coalesce(to_json(v_batch.refusals[1]), json_build_object('ran_ms', v_batch.ran_ms[1], 'type', v_batch.types[1]));
end $$;
comment on function werkbank.complete_one is 'Internal. A batch of one result. Answers a refusal, or an object with ran_ms and type.';
