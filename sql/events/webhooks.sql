-- A delivery is a row from the moment its event is published until its receiver accepts it. A server takes a row by
-- moving its due_at past the longest that a request can last, so whatever a dead server took falls due again.
-- A webhook that is disabled or throttled goes on collecting rows, and nobody takes them.

create function werkbank.takes_requests(p_webhook werkbank.webhooks, p_now timestamptz) returns boolean language sql immutable as $$
  select p_webhook.disabled_at is null and coalesce(p_webhook.throttled_until <= p_now, true)
$$;
comment on function werkbank.takes_requests is 'Internal. Whether a webhook is neither disabled nor throttled.';

create function werkbank.due_webhooks(p_now timestamptz) returns json language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
begin
  -- Steps from the first delivery of one webhook to that of the next, so that no backlog is read.
  return (
    with recursive firsts as (
      (select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d order by 1, 2, 3 limit 1)
      union all
      select next.* from firsts cross join lateral (
        select d.tenant, d.webhook_id, d.due_at from werkbank.webhook_deliveries d
        where (d.tenant, d.webhook_id) > (firsts.tenant, firsts.webhook_id) order by 1, 2, 3 limit 1
      ) next
    )
    select coalesce(json_agg(json_build_object('tenant', tenant, 'id', webhook_id)), '[]') from firsts
    -- A deleted webhook is due, so that its deliveries are dropped.
    where due_at <= v_now and coalesce((select werkbank.takes_requests(w, v_now) from werkbank.webhooks w where w.id = webhook_id), true));
end $$;
comment on function werkbank.due_webhooks is 'Internal. The webhooks that have a delivery due.';

create function werkbank.take_deliveries(p_tenant text, p_webhook_id text, p_limit integer, p_hold_secs integer, p_now timestamptz)
returns json language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_webhook werkbank.webhooks;
  v_event_ids bigint[];
begin
  select * into v_webhook from werkbank.webhooks where id = p_webhook_id;
  if not found then
    delete from werkbank.webhook_deliveries where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id
      order by due_at limit 5000 for update skip locked));
    return null;
  end if;
  if not werkbank.takes_requests(v_webhook, v_now) then return null; end if;

  with taken as (
    update werkbank.webhook_deliveries set attempts = attempts + 1, due_at = v_now + make_interval(secs => p_hold_secs)
    where ctid = any(array(
      select ctid from werkbank.webhook_deliveries where tenant = p_tenant and webhook_id = p_webhook_id and due_at <= v_now
      order by due_at, event_id limit p_limit for update skip locked))
    returning event_id
  )
  select array_agg(event_id) into v_event_ids from taken;
  if v_event_ids is null then return null; end if;

  -- Someone may have deleted an event by hand.
  delete from werkbank.webhook_deliveries d
  where d.event_id = any(v_event_ids) and d.webhook_id = p_webhook_id
    and (select e.id from werkbank.event_log e where e.id = d.event_id) is null;

  return json_build_object('url', v_webhook.url, 'secret', v_webhook.secret, 'min_severity', v_webhook.min_severity,
    'events', to_json(array(
      select werkbank.event_json(shown) from werkbank.event_log e, werkbank.event_for(v_webhook, e) shown
      where e.id = any(v_event_ids) order by e.id)));
end $$;
comment on function werkbank.take_deliveries is
  'Internal. Takes some due deliveries of a webhook for sending, or answers null. It drops those of a deleted webhook.';

create function werkbank.settle_deliveries(p_webhook_id text, p_delivered bigint[], p_failed bigint[], p_statuses integer[],
  p_retry_after_secs integer, p_now timestamptz)
returns void language plpgsql
:queue_call as $$
declare
  v_now timestamptz := coalesce(p_now, clock_timestamp());
  v_webhook werkbank.webhooks;
  v_failing_since timestamptz;
  v_reason text;
  v_rest interval;
begin
  select * into v_webhook from werkbank.webhooks where id = p_webhook_id for no key update;
  delete from werkbank.webhook_deliveries where event_id = any(p_delivered) and webhook_id = p_webhook_id;
  -- 5 s, doubled each time up to an hour. Ten doublings pass that, and many more would overflow.
  -- Up to a tenth more at random, so that events which failed together do not come back together.
  update werkbank.webhook_deliveries
  set due_at = v_now + make_interval(secs => least(5 * 2 ^ least(attempts - 1, 10), 3600) * (1 + random() / 10))
  where event_id = any(p_failed) and webhook_id = p_webhook_id;

  -- What each status means is from "Delivery success and failure" in the Standard Webhooks specification.
  if p_delivered = '{}' then v_failing_since := coalesce(v_webhook.failing_since, v_now); end if;
  v_reason := case
    when 410 = any(p_statuses) then 'it answered 410 Gone'
    when v_now - v_failing_since >= interval '3 days' then 'it accepted nothing for 3 days' end;
  v_rest := case
    when p_retry_after_secs is not null then make_interval(secs => p_retry_after_secs)
    -- As long as it has been failing, so that each rest is about twice the last.
    when p_statuses && '{429, 502, 504}' then least(greatest(v_now - v_failing_since, interval '5 s'), interval '5 min') end;
  update werkbank.webhooks
  set failing_since = v_failing_since, throttled_until = greatest(throttled_until, v_now + v_rest),
    disabled_at = coalesce(disabled_at, case when v_reason is not null then v_now end), disabled_reason = coalesce(disabled_reason, v_reason)
  where id = p_webhook_id;
end $$;
comment on function werkbank.settle_deliveries is
  'Internal. Drops the deliveries that were accepted, sets a time for the others, and throttles or disables the webhook if its answers call for that.';

create function werkbank.enable_webhook(p_id text, p_url text) returns boolean language plpgsql
:index_scans :short_waits as $$
declare
  v_now timestamptz := clock_timestamp();
  v_webhook werkbank.webhooks;
begin
  select * into v_webhook from werkbank.webhooks where id = p_id for no key update;
  update werkbank.webhooks
  set url = coalesce(p_url, url), failing_since = null, throttled_until = null, disabled_at = null, disabled_reason = null
  where id = p_id;
  update werkbank.webhook_deliveries set due_at = v_now where ctid = any(array(
    select ctid from werkbank.webhook_deliveries where tenant = v_webhook.tenant and webhook_id = p_id and due_at > v_now
    order by due_at for update skip locked));
  return v_webhook.disabled_at is not null;
end $$;
comment on function werkbank.enable_webhook is
  'Internal. Makes all of a webhook''s pending events due, at a new address if one is given. Says whether it was disabled.';

create function werkbank.on_webhook_written() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_webhook werkbank.webhooks := coalesce(new, old);
begin
  if tg_op <> 'UPDATE' then
    perform werkbank.record_event(v_webhook.tenant, case tg_op when 'INSERT' then 'webhook.created' else 'webhook.deleted' end,
      v_webhook.id, jsonb_build_object('types', v_webhook.types, 'min_severity', v_webhook.min_severity)
        || jsonb_strip_nulls(jsonb_build_object('owner', v_webhook.owner, 'tag', v_webhook.tag)));
  elsif old.disabled_at is null and new.disabled_at is not null then
    perform werkbank.record_event(new.tenant, 'webhook.disabled', new.id, jsonb_build_object('reason', new.disabled_reason));
  elsif old.disabled_at is not null and new.disabled_at is null or new.url <> old.url then
    perform werkbank.record_event(new.tenant, 'webhook.enabled', new.id, jsonb_build_object('new_address', new.url <> old.url));
  end if;
  return null;
end $$;
comment on function werkbank.on_webhook_written is 'Internal. Records that a webhook was created, disabled, enabled or deleted, without its address.';

create trigger record_event after insert or delete or update of disabled_at, url on werkbank.webhooks
for each row execute function werkbank.on_webhook_written();
