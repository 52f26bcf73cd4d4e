import type { ReactNode } from "react";
import type { TargetRecord } from "../../contract/finding-records.js";
import type { Severity } from "../../contract/index.js";
import { stalenessOf } from "../../lib/freshness.js";
import { hrefWith, useHref } from "../app/route.js";
import { severities, severityTones } from "../ui/badge.js";
import { type FilterTable, fold, useFilters } from "../ui/filter-values.js";
import { Filtered } from "../ui/filters.js";
import { formatCount, toLabel } from "../ui/format.js";
import { Page } from "../ui/layout.js";
import { WholeTable } from "../ui/paged-table.js";
import { Empty } from "../ui/states.js";
import { type Column, Note } from "../ui/table.js";
import { TimeAndDistance, useNow } from "../ui/time.js";
import { JobLink, Link, TargetLink, useTenantColumn } from "./links.js";
import { useOwnerNames, useTagNames, useTargets } from "./whole-lists.js";

const troublesShown = 3;

export function isStale(target: TargetRecord, now: number): boolean {
  return stalenessOf(target, now).length > 0;
}

export function worstFirst(targets: TargetRecord[]): TargetRecord[] {
  return targets.toSorted((a, b) => severities.map((one) => b.open[one] - a.open[one]).find(Boolean) ?? 0);
}

interface CountProps {
  target: TargetRecord;
  severity: Severity;
  /** Whether it says its severity, for want of a column's head. */
  isNamed?: boolean;
}

export function OpenCount({ target, severity, isNamed = false }: CountProps): ReactNode {
  const { tenant, target_id, open } = target;
  const to = useHref()(["findings"], { tenant, target_id, status: "open", severity });
  const count = formatCount(open[severity]);
  if (open[severity] === 0) return <span className="tally muted">0</span>;
  return (
    <a href={to} className={`tally ${severityTones[severity]}`} aria-label={`${count} ${severity}`}>
      {count} {isNamed && severity}
    </a>
  );
}

export function TargetName({ target }: { target: TargetRecord }): ReactNode {
  const { tenant, target_id, scopes } = target;
  const troubles = stalenessOf(target, useNow(60_000));
  const link = useHref();
  return (
    <>
      <TargetLink tenant={tenant} target_id={target_id} />
      {troubles.slice(0, troublesShown).map(({ text, job }) => (
        <span key={text} className="note whole warn">
          <Link to={job === null ? link(["schedules"], { tenant, show: "troubled" }) : link(["jobs", tenant, job])}>
            {text}
          </Link>
        </span>
      ))}
      {troubles.length > troublesShown && <Note>{`and ${formatCount(troubles.length - troublesShown)} more`}</Note>}
      {troubles.length === 0 && <Note>{scopes.map(({ scope }) => scope).join(", ")}</Note>}
      {target.unconfirmed > 0 && (
        <span className="note whole warn">
          <Link to={link(["findings"], { tenant, target_id, only: "unconfirmed" })}>
            {`${formatCount(target.unconfirmed)} unconfirmed`}
          </Link>
        </span>
      )}
    </>
  );
}

function Trend({ target: { tenant, target_id, trend } }: { target: TargetRecord }): ReactNode {
  const link = useHref();
  if (trend.found + trend.fixed === 0) return <span className="muted">No change</span>;
  return (["found", "fixed"] as const).map(
    (name) =>
      trend[name] > 0 && (
        <a
          key={name}
          className={`trend ${name === "found" ? "bad" : "good"}`}
          href={link(["findings"], { tenant, target_id, [`${name}_since`]: trend.since })}
        >
          {formatCount(trend[name])} {name}
        </a>
      ),
  );
}

function Owner({ target: { owner, tags } }: { target: TargetRecord }): ReactNode {
  return (
    <>
      {owner !== null && <Link to={hrefWith({ owner })}>{owner}</Link>}
      <Note>{tags.join(", ")}</Note>
    </>
  );
}

const filters = {
  search: { kind: "search", label: "Search", placeholder: "Name, owner or tag" },
  owner: { kind: "text", label: "Owner", useNames: useOwnerNames },
  tag: { kind: "text", label: "Tag", useNames: useTagNames },
  show: {
    kind: "select",
    label: "Show",
    unset: "All targets",
    choices: { stale: "Without a fresh scan", unowned: "Without an owner" },
  },
} satisfies FilterTable;

export function TargetsPage(): ReactNode {
  const query = useTargets();
  const now = useNow(60_000);
  const { values, isFiltered } = useFilters(filters);
  const { search = "", owner, tag, show } = values;
  const link = useHref();
  const matches = (target: TargetRecord): boolean =>
    [target.target_id, target.owner ?? "", ...target.tags].some((text) => fold(text).includes(fold(search))) &&
    (!owner || target.owner === owner) &&
    (!tag || target.tags.includes(tag)) &&
    (!show || (show === "stale" ? isStale(target, now) : target.owner === null));
  const columns: Column<TargetRecord>[] = [
    { name: "Target", kind: "main", cell: (target) => <TargetName target={target} /> },
    useTenantColumn(({ tenant }) => tenant),
    {
      name: "Owner",
      hidden: !query.data?.some((target) => target.owner !== null || target.tags.length > 0),
      cell: (target) => <Owner target={target} />,
    },
    ...severities.map((severity): Column<TargetRecord> => ({
      name: toLabel(severity),
      kind: "tally",
      cell: (target) => <OpenCount target={target} severity={severity} />,
    })),
    { name: "Last 7 days", kind: "tight", cell: (target) => <Trend target={target} /> },
    {
      name: "Last good scan",
      kind: "number",
      cell: ({ tenant, last_good_scan_at: at, last_good_job_id: id }) =>
        at && id ? (
          <JobLink tenant={tenant} id={id} label={<TimeAndDistance at={at} />} />
        ) : (
          <span className="muted">Never</span>
        ),
    },
  ];
  const empty = isFiltered ? (
    <Empty title="No target matches these filters" />
  ) : (
    <Empty title="No targets yet">A target appears once a scan of it has ended, or was due and did not run.</Empty>
  );
  return (
    <Page title="Targets" actions={<a href={link(["trends"], { owner, tag })}>Weekly trends</a>}>
      <Filtered table={filters}>
        <WholeTable
          label="Targets"
          query={query}
          choose={(targets) => worstFirst(targets.filter(matches))}
          columns={columns}
          keyOf={({ tenant, target_id }) => [tenant, target_id]}
          empty={empty}
        />
      </Filtered>
    </Page>
  );
}
