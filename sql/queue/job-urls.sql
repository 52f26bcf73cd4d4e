create function werkbank.urls_of(p_details jsonb) returns jsonb language sql immutable as $$
  select jsonb_path_query_array(jsonb_path_query_array(p_details, '$.collect.dast.url') || jsonb_path_query_array(p_details, '$.inputs.*.url'),
    '$[*] ? (@.type() == "string")')
$$;
comment on function werkbank.urls_of is 'Internal. The URLs in a job''s details whose secrets only its runner may see.';

create function werkbank.job_urls(p_tenants text[], p_ids text[]) returns json language plpgsql
:queue_call as $$
begin
  return (
    select json_agg(coalesce(
      (select werkbank.urls_of(j.details) from werkbank.jobs j where j.tenant = asked.tenant and j.id = asked.id), '[]') order by asked.nth)
    from unnest(p_tenants, p_ids) with ordinality asked (tenant, id, nth));
end $$;
comment on function werkbank.job_urls is 'Internal. As urls_of, for each of these jobs.';
