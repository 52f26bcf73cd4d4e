-- The repairs that werkbank_operator may make. Each runs as the schema's owner, commits or rolls back with the caller's
-- transaction, wakes runners at the commit, and records an event that names the database user.

create function werkbank.set_tenant_paused(p_tenant text, p_paused boolean) returns boolean language plpgsql as $$
begin
  update werkbank.tenants set paused = p_paused where tenant = p_tenant and paused <> p_paused;
  if found then return true; end if;
  if not exists(select from werkbank.tenants where tenant = p_tenant) then
    raise exception 'tenant: "%" does not exist', p_tenant using errcode = 'WB404';
  end if;
  return false;
end $$;
comment on function werkbank.set_tenant_paused is 'Internal. Pauses or resumes a tenant, and says whether that changed it.';

create function werkbank.pause(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, true)
$$;
comment on function werkbank.pause is
  'Leases no more of a tenant''s jobs. Active ones run to their end. False if it was paused already. An unknown tenant raises SQLSTATE WB404.';

create function werkbank.resume(tenant text) returns boolean language sql
security definer set search_path = pg_catalog, pg_temp as $$
  select werkbank.set_tenant_paused(tenant, false)
$$;
comment on function werkbank.resume is 'Undoes pause. False if the tenant was not paused. An unknown tenant raises SQLSTATE WB404.';

create function werkbank.delete_tenant(tenant text) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from werkbank.tenants t where t.tenant = delete_tenant.tenant;
  if not found then raise exception 'tenant: "%" does not exist', delete_tenant.tenant using errcode = 'WB404'; end if;
  return true;
end $$;
comment on function werkbank.delete_tenant is
  'Deletes a tenant for good. Its tokens lose their reach at once, and servers remove its data in batches. An unknown tenant raises SQLSTATE WB404.';
