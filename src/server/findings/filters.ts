import { type SQL, sql } from "drizzle-orm";
import { WerkbankError } from "../../contract/errors.js";
import type { FindingFilters } from "../../contract/finding-queries.js";
import { type FindingKind, severities } from "../../contract/findings.js";
import { anyCase, contains, matches } from "../db/any-case.js";
import { allOf, type Call, nowParam, type AllowedTenants, textArrayParam, inTenants } from "../db/call.js";
import { eachTenant } from "../db/paging.js";
import { isOverdue } from "./deadlines.js";
import { edition, scannerFamily } from "../../lib/fingerprint.js";
import { storedFingerprint } from "./merge.js";
import { ofChosenTargets } from "./owners.js";
import { packagePattern } from "./package-pattern.js";
import { sourceOf } from "./sightings.js";
import { isInPackage, type KindTable, sightingsOf, triageColumns } from "./tables.js";

/** What every query of findings calls the row that it looks at. */
export const f = sql`f`;

/** The severity by which the row `f` is filtered, counted and ordered. In a job's list it is the one that the job gave. */
export const severityIn = ({ job_id }: FindingFilters): SQL => (job_id ? sql`f.reported_severity` : sql`f.severity`);

const searched = {
  finding: sql`f.file_path, f.component, replace(replace(f.component, '%40', '@'), '%2B', '+'),
    case when f.locations <> '[]' then (select string_agg(place ->> 'file_path', chr(10)) from jsonb_array_elements(f.locations) place) end`,
  dast: sql`f.endpoint`,
};

function within(time: SQL, since?: string | null, before?: string | null): SQL {
  return allOf(
    since && sql`${time} >= ${since}::text::timestamptz`,
    before && sql`${time} < ${before}::text::timestamptz`,
  );
}

/** Spares a search of the targets that lack a scope or scanner. The first test is made only once, for one that all lack. */
function targetHasSource(call: Call, { tenant, target_id, scope, scanner }: FindingFilters): SQL {
  // A name that is stored as its hash cannot be compared in another letter case.
  const source = scanner && sourceOf(scanner) === scannerFamily(scanner) ? sourceOf(scanner) : undefined;
  const sources = sql`select s.tenant, s.target_id from werkbank.sources s where ${allOf(
    inTenants(sql`s.tenant`, tenant ? [tenant] : call.allowedTenants),
    target_id && sql`s.target_id = ${target_id}`,
    scope && sql`s.scope = ${scope}`,
    source && matches(sql`s.source`, `^${anyCase(source)}$`),
  )}`;
  return sql`exists(${sources}) and (f.tenant, f.target_id) in (${sources})`;
}

/** The conditions of `filters` on the row `f`, but for its tenant, job, status and severity. */
export function conditionsOf(call: Call, filters: FindingFilters, kind: FindingKind): SQL {
  const { fingerprint, fingerprint_prefix: prefix, scanner, scope, search, since, is_new, fail_on, job_id } = filters;
  const { found_since, found_before, fixed_since, fixed_before } = filters;
  if (job_id == null && (is_new ?? fail_on) != null) {
    throw new WerkbankError("invalid", `${is_new == null ? "fail_on" : "is_new"}: needs a job_id`);
  }
  const anyEdition = scanner && `^${anyCase(scannerFamily(scanner))}(?:$|${edition.source})`;
  const hasSource = (row: SQL): SQL =>
    allOf(anyEdition && matches(sql`${row}.scanner`, anyEdition), scope && sql`${row}.scope = ${scope}`);
  const pattern = filters.package && packagePattern(filters.package);
  return allOf(
    ofChosenTargets(call, f, filters),
    fingerprint && sql`f.fingerprint = ${storedFingerprint(fingerprint)}`,
    prefix && sql`f.fingerprint between ${prefix}::text and ${`${prefix}\u{10FFFF}`}::text`,
    filters.fixed_by_job_id && sql`f.fixed_by_job_id = ${filters.fixed_by_job_id}`,
    // A preview may bring a scanner that no target has.
    (scanner || scope) && !job_id ? targetHasSource(call, filters) : undefined,
    (scanner || scope) &&
      sql`(${hasSource(f)} or exists(select from ${sightingsOf(kind, f)} and ${hasSource(sql`s`)} offset 0))`,
    // A job has its own list of what it left unconfirmed.
    filters.unconfirmed && !job_id ? sql`f.unconfirmed_at is not null` : undefined,
    filters.unconfirmed === false ? sql`f.unconfirmed_at is null` : undefined,
    filters.triaged == null ? undefined : sql`(f.triage_status is not null) = ${filters.triaged}::boolean`,
    filters.known_exploited == null ? undefined : sql`${filters.known_exploited ? sql`` : sql`not`} f.known_exploited`,
    since && within(sql`f.first_seen_at`, since),
    (found_since || found_before) &&
      sql`(${within(sql`f.first_seen_at`, found_since, found_before)} or ${within(sql`f.reopened_at`, found_since, found_before)})`,
    (fixed_since || fixed_before) && sql`f.status = 'fixed' and ${within(sql`f.fixed_at`, fixed_since, fixed_before)}`,
    filters.overdue == null ? undefined : sql`${filters.overdue ? sql`` : sql`not`} ${isOverdue(call, f)}`,
    search &&
      contains(
        sql`concat_ws(chr(10), f.rule_id, f.cve, f.cwe, array_to_string(f.aliases, chr(10)), f.title, ${searched[kind]})`,
        search,
      ),
    // Each source may have another version of the package.
    pattern &&
      (kind === "dast"
        ? sql`false`
        : sql`(${matches(sql`f.component`, pattern)} or f.component is not null
            and exists(select from ${sightingsOf(kind, f)} and ${matches(sql`s.component`, pattern)} offset 0))`),
    is_new == null ? undefined : sql`f.is_new = ${is_new}::boolean`,
    fail_on &&
      sql`f.fails_gate and f.reported_severity = any(${textArrayParam(severities.slice(0, severities.indexOf(fail_on) + 1))})`,
  );
}

/** Whether the triage of the finding in `row` holds at the severity that the job gave it. */
function coversReported(kind: FindingKind, row: SQL): SQL {
  return sql`werkbank.triage_covers(${row}.triage_status, ${row}.triage_severity, r.severity, ${isInPackage(kind, row)})`;
}

const triage = sql.raw([...triageColumns, "triage_version"].join(", "));

/**
 * What a preview reported, as rows of that kind's table. One that matches a finding has that finding's age and triage,
 * unless a later verdict was given on a preview. A row is costly to build, so `onlyNew` leaves out the others before that.
 */
function previewRow({ kind, table }: KindTable, onlyNew: boolean): SQL {
  return sql`select shown.*, p.is_new from (
      (select p.finding, p.matches, p.is_new from werkbank.preview_findings p
        where (p.tenant, p.job_id, p.attempt, p.kind, p.fingerprint) = (j.tenant, j.id, r.attempt, ${kind}::text, r.fingerprint)
          ${onlyNew ? sql`and p.is_new` : sql``})
      union all
      -- It had nothing to add to the target's finding.
      (select to_jsonb(jsonb_populate_record(null::werkbank.matched_result, to_jsonb(k)))
          || jsonb_build_object('severity', r.severity, 'first_seen_at', r.previewed_at, 'last_seen_at', r.previewed_at), true, false
        from ${table} k where ${onlyNew ? sql`false` : sql`r.previewed_at is not null`}
          and (k.tenant, k.target_id, k.fingerprint) = (j.tenant, j.target_id, r.fingerprint))
      limit 1) p
    left join lateral (
      select first_seen_at, reopened_at, first_job_id, triage_scopes, ${triage} from ${table} k
      where p.matches and (k.tenant, k.target_id, k.fingerprint) = (j.tenant, j.target_id, r.fingerprint)
        and ${coversReported(kind, sql`k`)} offset 0) k on true
    left join lateral (
      select ${triage} from werkbank.preview_triages t
      where p.is_new and (t.tenant, t.target_id, t.kind, t.id) = (j.tenant, j.target_id, ${kind}::text, werkbank.preview_triage_id(p.finding))
        and werkbank.triage_covers(t.triage_status, t.triage_severity, r.severity, t.finding ? 'component')
        and (k.triaged_at > t.triaged_at and k.triage_status not in ('open', 'fixed')) is not true offset 0) t on true
    cross join lateral jsonb_populate_record(null::${table},
      jsonb_build_object('tenant', j.tenant, 'target_id', j.target_id, 'scope', j.scope, 'first_job_id', j.id, 'last_job_id', j.id,
        'aliases', '[]'::jsonb, 'triage_version', 0)
      || p.finding || werkbank.exploits_of_result(p.finding)
      -- That the preview reports it disproves a triage as fixed.
      || case when k.first_seen_at is not null and k.triage_status is distinct from 'fixed' then to_jsonb(k) else '{}' end
      || case when t.triage_status is not null then to_jsonb(t) else '{}' end
      || jsonb_build_object('status', werkbank.finding_status(r.status, coalesce(t.triage_status, nullif(k.triage_status, 'fixed'))))) shown
    where j.preview`;
}

/**
 * The findings that a job reported, with what it said of each. Over several attempts, the worst word counts.
 * A gate is failed by what the job reported as open, unless a triage in force excuses it or a preview did not bring it.
 */
function reportedBy(call: Call, jobId: string, tenants: AllowedTenants, entry: KindTable, onlyNew: boolean): SQL {
  const { kind, table } = entry;
  return sql`select f.*, r.severity as reported_severity, r.status as reported_status,
      r.status = 'open' and (j.preview is null or f.is_new) and (coalesce(f.triage_status, 'open') = 'open'
        or not ${coversReported(kind, f)}
        or (f.triage_until <= coalesce(${nowParam(call)}, now())) is true) as fails_gate
    from ${eachTenant(tenants)} t
    cross join lateral (select * from werkbank.jobs j where j.tenant = t.tenant and j.id = ${jobId} offset 0) j
    cross join lateral (
      select distinct on (r.fingerprint collate "C") r.fingerprint collate "C", r.severity, coalesce(r.status, 'open') as status, r.attempt, r.previewed_at
      from werkbank.reported_entries r where (r.tenant, r.job_id, r.kind) = (j.tenant, j.id, ${kind}::text)
      order by r.fingerprint collate "C", coalesce(r.status, 'open') <> 'open', werkbank.severity_rank(r.severity), r.attempt desc) r
    cross join lateral (
      select k.*, (k.first_job_id = j.id) is true or exists(
          select from werkbank.finding_changes c
          where (c.tenant, c.target_id, c.kind, c.fingerprint) = (k.tenant, k.target_id, ${kind}::text, k.fingerprint)
            and (c.change = 'reopened' or c.change = 'triage_ended' and c.status = 'open') and c.job_id = j.id offset 0) as is_new
      from ${table} k where j.preview is null and (k.tenant, k.target_id, k.fingerprint) = (j.tenant, j.target_id, r.fingerprint)
      union all ${previewRow(entry, onlyNew)}
      offset 0) f`;
}

/** The target's findings that a job was the first to leave unconfirmed, or the open ones that a preview would leave so. */
function leftUnconfirmedBy(call: Call, jobId: string, tenants: AllowedTenants, { kind, table }: KindTable): SQL {
  const isOpen = sql`(f.status = 'open' or f.scan_status = 'open' and (f.triage_until <= coalesce(${nowParam(call)}, now())) is true)`;
  return sql`select f.*, false as is_new, f.severity as reported_severity, f.status as reported_status, ${isOpen} as fails_gate
    from ${eachTenant(tenants)} t
    cross join lateral (select * from werkbank.jobs j where j.tenant = t.tenant and j.id = ${jobId} offset 0) j
    cross join lateral (
      select distinct unnest(r.unconfirmed) collate "C" as fingerprint from werkbank.reported_findings r
      where (r.tenant, r.job_id, r.kind) = (j.tenant, j.id, ${kind}::text)) r
    cross join lateral (
      select * from ${table} k where (k.tenant, k.target_id, k.fingerprint) = (j.tenant, j.target_id, r.fingerprint) offset 0) f
    where j.preview is null or ${isOpen}`;
}

/** `FROM … WHERE …` for all findings of one kind that pass the filters, each as the row `f`. */
export function allMatching(call: Call, filters: FindingFilters, tenants: AllowedTenants, entry: KindTable): SQL {
  const { job_id, severity, status } = filters;
  // Of a preview, only what is new can fail a gate.
  const onlyNew = Boolean(filters.is_new || filters.fail_on);
  const ofJob = (id: string): SQL =>
    filters.unconfirmed ? leftUnconfirmedBy(call, id, tenants, entry) : reportedBy(call, id, tenants, entry, onlyNew);
  const rows = job_id ? sql`(${ofJob(job_id)})` : sql`${entry.table}`;
  return sql`from ${rows} f where ${allOf(
    inTenants(sql`f.tenant`, tenants),
    // The indexes for filters serve only queries that say this.
    sql`f.first_seen_at > '-infinity'`,
    severity?.length && sql`${severityIn(filters)} = any(${textArrayParam(severity)})`,
    status?.length && sql`f.status = any(${textArrayParam(status)})`,
    conditionsOf(call, filters, entry.kind),
  )}`;
}
