-- Whoever may call enqueue may also call enqueue_batch, without the roles being set up again.
do $$
declare
  v_role regrole;
begin
  for v_role in
    select granted.grantee from pg_proc p, aclexplode(p.proacl) granted
    where p.oid = 'werkbank.enqueue(jsonb)'::regprocedure and granted.grantee <> 0
  loop
    execute format('grant execute on function werkbank.enqueue_batch(jsonb, jsonb) to %s', v_role);
  end loop;
end $$;
