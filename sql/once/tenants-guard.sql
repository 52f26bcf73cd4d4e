-- A migration's last lines revoke this right on functions, which does not cover procedures.
revoke execute on procedure werkbank.guard_tenant_readers from public;
