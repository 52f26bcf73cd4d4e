import type postgres from "postgres";
import { diskAdvice, diskIsFull, isDiskFull } from "../db/errors.js";
import { few, type Verdict } from "./verdict.js";

export async function checkDisk(sql: postgres.Sql): Promise<Verdict> {
  try {
    await sql`select werkbank.try_disk()`;
    return { ok: true, detail: "it has room for a small file" };
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    return { ok: false, detail: diskIsFull, advice: diskAdvice };
  }
}

export async function checkUpkeep(sql: postgres.Sql): Promise<Verdict> {
  const failing = await sql<{ task: string; last_error: string }[]>`
    select task, last_error from werkbank.upkeep_status where last_error is not null order by task`;
  if (failing.length === 0) return { ok: true, detail: "no task has reported a failure" };
  return {
    ok: false,
    detail: failing.map(({ task, last_error }) => `${task} fails: ${last_error}`).join("; "),
    advice: "Mend the cause. Servers try each task again every second, and the other tasks go on meanwhile.",
  };
}

/** A key that refuses deletes fails only where it has an effect: on retention, or on a deleted tenant that is still there. */
export async function checkRetention(sql: postgres.Sql): Promise<Verdict> {
  const keys = await sql<{ name: string; hinders: boolean }[]>`
    select format('%s of %s', name, from_table) as name,
      to_table in ('jobs', 'finished_jobs') and exists(select from werkbank.tenants where retention_days is not null)
        or exists(select from werkbank.deleted_tenants where purge_at > clock_timestamp() + interval '10 seconds') as hinders
    from werkbank.outside_keys where refuses_deletes and to_table <> 'tenants' order by hinders desc, from_table, name`;
  if (keys.length === 0) return { ok: true, detail: "no foreign key of another schema keeps rows from being removed" };
  return {
    ok: !keys.some(({ hinders }) => hinders),
    detail: `a row is never removed while the foreign key ${few(keys.map(({ name }) => name))} refers to it`,
    advice: "Declare it `on delete cascade`, or `on delete set null` on columns that may be null, or drop it.",
  };
}

export async function checkWebhooks(sql: postgres.Sql): Promise<Verdict> {
  const [first, ...others] = await sql<{ id: string; tenant: string; disabled_reason: string }[]>`
    select id, tenant, disabled_reason from werkbank.webhook_status where disabled_at is not null order by disabled_at`;
  if (!first) return { ok: true, detail: "none is disabled" };
  const more = others.length > 0 ? `, and so are ${others.length} more` : "";
  return {
    ok: false,
    detail: `${first.id} of tenant ${first.tenant} is disabled, since ${first.disabled_reason}${more}`,
    advice: `Mend its receiver and run \`werkbank webhooks enable ${first.id}\`, which sends what it has missed. Or delete it.`,
  };
}
