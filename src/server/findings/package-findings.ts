import { sql } from "drizzle-orm";
import { z } from "zod";
import { packageFinding, type SbomRecord } from "../../contract/finding-records.js";
import { bySeverity } from "../../contract/findings.js";
import { componentPackageKeys, entryPackageKeys } from "../../lib/component-key.js";
import { type Call, jsonParam, selectEach } from "../db/call.js";
import { groupBy, keyOf } from "./match/pairs.js";

const row = z.object({ tenant: z.string(), target_id: z.string(), component: z.string(), finding: packageFinding });

/** A part of the package's name that every spelling of it has, so that Postgres can leave out most other findings. */
function patternOf({ name, purl }: SbomRecord): string {
  const [word = ""] =
    (purl?.replace(/@[^/]*$|[?#].*/g, "") ?? name).toLowerCase().match(/(?<![%a-z0-9])[a-z0-9]+(?=[^a-z0-9]*$)/) ?? [];
  return `%${word}%`;
}

/** Gives each entry the findings that are not fixed and that any source reports for its package, the worst open one first. */
export async function withFindings(call: Call, entries: SbomRecord[]): Promise<SbomRecord[]> {
  const targets = [...groupBy(entries, ({ tenant, target_id }) => keyOf(tenant, target_id)).values()].map((own) => ({
    tenant: own[0].tenant,
    target_id: own[0].target_id,
    patterns: own.map(patternOf),
  }));
  const rows = await selectEach(
    call,
    row,
    sql`select t.tenant, t.target_id, s.component, to_json(f) as finding
      from json_to_recordset(${jsonParam(targets)}) t (tenant text collate "C", target_id text collate "C", patterns text[])
      cross join lateral (
        select distinct fingerprint, component from werkbank.sightings s
        where (s.tenant, s.target_id, s.kind) = (t.tenant, t.target_id, 'finding') and s.status is not null
          and lower(s.component collate "C") like any(t.patterns)) s
      cross join lateral (
        select fingerprint,
          -- Grype's rules add the package's name to the advisory's.
          coalesce(cve, (select min(alias) from unnest(aliases) alias where starts_with(rule_id, alias || '-')), rule_id, title) as id,
          aliases || array_remove(array[rule_id], null) as aliases, severity, status, known_exploited
        from werkbank.findings f
        where (f.tenant, f.target_id, f.fingerprint) = (t.tenant, t.target_id, s.fingerprint) offset 0) f
      where f.status <> 'fixed'`,
  );
  const keyed = rows.flatMap(({ tenant, target_id, component, finding }) =>
    componentPackageKeys(component).map((key) => ({ key: keyOf(tenant, target_id, key), finding })),
  );
  const byPackage = groupBy(keyed, ({ key }) => key);
  return entries.map((entry) => {
    const own = entryPackageKeys(entry).flatMap(
      (key) => byPackage.get(keyOf(entry.tenant, entry.target_id, key)) ?? [],
    );
    const findings = [...new Map(own.map(({ finding }) => [finding.fingerprint, finding])).values()];
    findings.sort((a, b) => Number(b.status === "open") - Number(a.status === "open") || bySeverity(a, b));
    return { ...entry, findings };
  });
}
