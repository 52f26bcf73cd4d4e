import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { oneTenant } from "../access/allowed.js";
import { inTargets } from "../access/targets.js";
import { allOf, type Call, selectEach } from "../db/call.js";
import { asActor } from "../events/record.js";
import { isInPackage, type KindTable, tablesOf, triageColumns } from "./tables.js";
import { placeCount } from "./undo-log.js";
import { alertIfOpened, fixedColumns, historyClause, timeOf } from "./verdict.js";

const columnsOf = (prefix: string): SQL => sql.raw(triageColumns.map((name) => prefix + name).join(", "));

/** Parts of a WITH clause, as `triageClauses` makes them. An old verdict comes back only where it would still have held. */
function findingClauses(call: Call, entry: KindTable): SQL {
  const { kind, table } = entry;
  const status = sql`werkbank.finding_status(f.scan_status, p.triage_status)`;
  return sql`${sql.identifier(kind)} as (
      update ${table} f
      set (${columnsOf("")}, triage_scopes) = (${columnsOf("p.")}, p.triage_scopes), triage_version = f.triage_version + 1,
        status = ${status}, ${fixedColumns(status, sql`coalesce(p.fixed_at, u.at)`)}
      from undos u, jsonb_populate_record(null::${table}, u.previous) p
      where not u.in_preview and u.kind = ${kind} and (f.tenant, f.target_id, f.fingerprint) = (u.tenant, u.target_id, u.name)
        and (f.triage_version = u.version and (coalesce(p.triage_status, 'open') = 'open'
          or (p.triage_status <> 'fixed' or f.last_seen_at <= p.last_seen_at)
            and werkbank.triage_covers(p.triage_status, p.triage_severity, f.severity, ${isInPackage(kind, sql`f`)})
            and ${placeCount(entry, sql`f`)} <= (u.previous ->> 'place_count')::integer)) is true
      returning f.*
    ), ${historyClause(call, kind, { reason: "undone" })}`;
}

/** Parts of a WITH clause. `in_previews` holds the changed rows. */
function previewClauses(call: Call): SQL {
  // Versions start again once a verdict is taken back, so the name must agree too.
  const isAsLeft = sql`u.in_preview and (t.tenant, t.target_id, t.kind, t.id) = (u.tenant, u.target_id, u.kind, u.name)
    and t.triage_version = u.version and t.triaged_by = ${call.actor.name}`;
  const previous = sql`undos u, jsonb_populate_record(null::werkbank.preview_triages, u.previous) p`;
  return sql`removed as (
      delete from werkbank.preview_triages t using undos u where ${isAsLeft} and u.previous is null returning t.*
    ), replaced as (
      update werkbank.preview_triages t
      set (${columnsOf("")}, fingerprint, job_id, scope, finding) = (${columnsOf("p.")}, p.fingerprint, p.job_id, p.scope, p.finding),
        triage_version = t.triage_version + 1
      from ${previous} where ${isAsLeft} and u.previous is not null returning t.*
    ), returned as (
      insert into werkbank.preview_triages select p.* from ${previous} where u.version is null and u.previous is not null
      on conflict do nothing returning *
    ), in_previews as (
      -- With a new version, a scan that is being matched starts again, and the next one is not taken for a repeat.
      select t.* from (select * from removed union all select * from replaced union all select * from returned) t,
        werkbank.change_target_version(t.tenant, t.target_id)
    )`;
}

const outcome = z.object({ kept: z.number(), changed: z.number(), count: z.number() });

/** Puts back what the caller's own changes with this `undo_id` replaced, wherever nothing has changed since. */
export async function undoTriage(
  call: Call,
  input: ParsedInputOf<"findings.undoTriage">,
): Promise<OutputOf<"findings.undoTriage">> {
  const tenant = await oneTenant(call, input.tenant);
  const entries = tablesOf(null);
  const undone = [
    ...entries.map(
      ({ kind }) =>
        sql`select target_id, ${kind}::text as kind, fingerprint, title, severity from ${sql.identifier(kind)}`,
    ),
    sql`select target_id, kind, fingerprint, finding ->> 'title', triage_severity from in_previews`,
  ];
  const event = sql`select count(werkbank.record_findings_event(${tenant}::text, 'triage.undone', target_id, target_id, findings)::text)
    from (select target_id, jsonb_agg(to_jsonb(undone) - 'target_id') as findings from undone group by target_id) targets`;
  const [total] = await selectEach(
    call,
    outcome,
    sql`with undos as (
        delete from werkbank.triage_undos
        where tenant = ${tenant} and id = ${input.undo_id}::text
          and (actor_id = ${call.actor.id} and at > ${timeOf(call)} - werkbank.undo_period() and ${allOf(inTargets(call, sql`target_id`))}) is true
        returning *),
      ${sql.join([...entries.map((entry) => findingClauses(call, entry)), previewClauses(call)], sql`, `)},
      undone as materialized (${sql.join(undone, sql` union all `)})
      select (select count(*)::integer from undos) as kept, (select count(*)::integer from undone) as count,
        -- A preview's verdict that was given and then taken back has changed nothing.
        (select count(*)::integer from undos where version is not null or previous is not null) as changed,
        ${asActor(call, event)} as event, ${alertIfOpened(call, entries, { status: "open" })} as alert`,
  );
  if (!total?.kept) {
    throw new WerkbankError("not_found", "undo_id: names no change that you made in the last hour and have not undone");
  }
  return { count: total.count, skipped: total.changed - total.count };
}
