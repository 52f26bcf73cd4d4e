-- Transactions commit in another order than they draw their ids, so a reader who went by id would pass over a slow
-- one's event for good. An event therefore gets its place in the feed only after its commit, from one transaction at
-- a time. Places then become visible in order, and an open transaction holds up no event but its own.

create function werkbank.targets_of_event(p_type text, p_subject text, p_data jsonb) returns jsonb language sql stable as $$
  select coalesce(p_data -> 'target_ids',
    jsonb_build_array(case when p_type in ('target.updated', 'findings.triaged') then p_subject else p_data ->> 'target_id' end))
$$;
comment on function werkbank.targets_of_event is 'Internal. The ids of the targets whose owners and tags decide which webhooks get an event.';

create function werkbank.follows(p_webhook werkbank.webhooks, p_target_id text) returns boolean language plpgsql stable as $$
begin
  return (
    select (p_webhook.owner is null or p_webhook.owner = t.owner) and (p_webhook.tag is null or p_webhook.tag = any(t.tags))
    from werkbank.targets t where t.tenant = p_webhook.tenant and t.target_id = p_target_id) is true;
end $$;
comment on function werkbank.follows is 'Internal. Whether a target has the owner and the tag that a webhook asks for.';

create function werkbank.event_for(p_webhook werkbank.webhooks, inout p_event werkbank.event_log) language plpgsql stable as $$
declare
  v_list text;
begin
  if p_webhook.owner is null and p_webhook.tag is null or not p_event.data ? 'target_ids' then return; end if;
  foreach v_list in array '{target_ids, findings, failures}'::text[] loop
    p_event.data := jsonb_set(p_event.data, array[v_list], create_if_missing => false, replacement => to_jsonb(array(
      select item from jsonb_array_elements(p_event.data -> v_list) item
      where werkbank.follows(p_webhook, coalesce(item ->> 'target_id', item #>> '{}')))));
  end loop;
end $$;
comment on function werkbank.event_for is 'Internal. An event that is about several targets, without those that a webhook does not follow.';

create function werkbank.publish_events(p_limit integer) returns integer language plpgsql
:queue_call as $$
declare
  c_worst_first constant text[] := '{critical, high, medium, low, info}';
  v_published integer;
begin
  if not exists(select from werkbank.event_log where place is null) then return 0; end if;
  perform pg_advisory_xact_lock(hashtext('werkbank.events'), 0);

  with placed as materialized (
    select row_id, nextval('werkbank.event_places') as place
    from (select ctid as row_id from werkbank.event_log where place is null order by id limit p_limit for update skip locked) waiting
  ), published as (
    update werkbank.event_log e set place = placed.place from placed where e.ctid = placed.row_id
    returning e.id, e.tenant, e.at, e.type, e.subject, e.data, e.data -> 'severities' as severities
  ), owed as (
    insert into werkbank.webhook_deliveries (tenant, webhook_id, event_id, attempts, due_at)
    select e.tenant, w.id, e.id, 0, e.at
    from published e
    -- OFFSET 0 keeps this a look-up by tenant, whatever the statistics say.
    cross join lateral (select * from werkbank.webhooks where tenant = e.tenant offset 0) w
    where e.type = any(w.types) and w.created_at <= e.at
      and (w.min_severity is null or e.severities is null
        or e.severities ?| c_worst_first[:array_position(c_worst_first, w.min_severity)])
      and (w.owner is null and w.tag is null or exists(
        select from jsonb_array_elements_text(werkbank.targets_of_event(e.type, e.subject, e.data)) named (target_id)
        where werkbank.follows(w::werkbank.webhooks, named.target_id)))
  )
  select count(*) into v_published from published;
  return v_published;
end $$;
comment on function werkbank.publish_events is
  'Internal. Gives a batch of committed events their places in the feed, and queues them for their webhooks. Says how many.';

create function werkbank.remove_old_events(p_days integer, p_limit integer, p_now timestamptz) returns integer language plpgsql
:queue_call as $$
declare
  v_cutoff timestamptz := coalesce(p_now, clock_timestamp()) - make_interval(hours => 24 * p_days);
  v_ids bigint[] := array(select id from werkbank.event_log where at < v_cutoff order by at limit p_limit for update skip locked);
begin
  delete from werkbank.webhook_deliveries where event_id = any(v_ids);
  delete from werkbank.event_log where id = any(v_ids);
  return cardinality(v_ids);
end $$;
comment on function werkbank.remove_old_events is
  'Internal. Removes a batch of the events that are older than so many days, delivered or not. Says how many.';
