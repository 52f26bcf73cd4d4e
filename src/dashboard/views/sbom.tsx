import { type ReactNode, useState } from "react";
import { allPages } from "../../client/endpoint.js";
import type { FindingRecord, SbomRecord } from "../../contract/index.js";
import { flawsOf, isTriaged, type PackageFlaw } from "../../lib/package-flaws.js";
import { exportSbom, exportStoredSbom, fileToExport } from "../../reports/exports/index.js";
import { useHref } from "../app/route.js";
import { useSession } from "../app/session.js";
import { findingTones, SeverityBadge, severities, Status } from "../ui/badge.js";
import { Download, fetchFile } from "../ui/download.js";
import { type FilterTable, fold, useFilters } from "../ui/filter-values.js";
import { Filtered } from "../ui/filters.js";
import { formatCount } from "../ui/format.js";
import { Page } from "../ui/layout.js";
import { PagedTable, usePage } from "../ui/paged-table.js";
import { Empty } from "../ui/states.js";
import { type Column, Note } from "../ui/table.js";
import { shorten, Strong } from "../ui/text.js";
import { ExploitedBadge } from "./findings/risk.js";
import { findingHref, Link, TargetLink, useTenant, useTenantColumn } from "./links.js";
import { useScopeNames, useTargetNames } from "./whole-lists.js";

const shownAtFirst = 3;

const nameOf = ({ group, name }: SbomRecord): string => (group ? `${group}/${name}` : name);

/** A report may give any word as a severity. One that is unknown sorts last. */
function rankOf(severity: string | null | undefined): number {
  const rank = severities.findIndex((known) => known === fold(severity ?? ""));
  return rank < 0 ? severities.length : rank;
}

function Flaw({ entry, flaw }: { entry: SbomRecord; flaw: PackageFlaw }): ReactNode {
  const link = useHref();
  const { tenant, target_id } = entry;
  const { id, fingerprint, status } = flaw;
  const word = severities[rankOf(flaw.severity)];
  const to = fingerprint
    ? findingHref(link, { tenant, target_id, kind: "finding", fingerprint })
    : link(["findings"], { tenant, target_id, search: id });
  return (
    <li>
      {word ? <SeverityBadge severity={word} /> : <span className="badge neutral">Unrated</span>}
      <Link to={to}>{shorten(id, 60)}</Link>
      <ExploitedBadge finding={flaw} />
      {status && status !== "open" && <Status word={status} tone={findingTones[status]} />}
    </li>
  );
}

function Vulnerabilities({ entry }: { entry: SbomRecord }): ReactNode {
  const [showsAll, setShowsAll] = useState(false);
  const isUrgent = (flaw: PackageFlaw): boolean =>
    !isTriaged(flaw) && (flaw.known_exploited || rankOf(flaw.severity) === 0);
  const known = flawsOf(entry).sort(
    (a, b) =>
      Number(isUrgent(b)) - Number(isUrgent(a)) ||
      Number(isTriaged(a)) - Number(isTriaged(b)) ||
      rankOf(a.severity) - rankOf(b.severity),
  );
  const shown = showsAll ? known : known.slice(0, Math.max(shownAtFirst, known.filter(isUrgent).length));
  return (
    <ul className="vulnerabilities">
      {shown.map((flaw, index) => (
        <Flaw key={index} entry={entry} flaw={flaw} />
      ))}
      {shown.length < known.length && (
        <li>
          <button className="plain" onClick={() => setShowsAll(true)}>
            Show {formatCount(known.length - shown.length)} more
          </button>
        </li>
      )}
    </ul>
  );
}

const filters = {
  name: { kind: "search", label: "Package", placeholder: "Part of a name" },
  version: { kind: "text", label: "Version" },
  target_id: { kind: "text", label: "Target", useNames: useTargetNames },
  scope: { kind: "text", label: "Scope", useNames: useScopeNames },
} satisfies FilterTable;

export function SbomPage(): ReactNode {
  const { client, endpoint } = useSession();
  const { values, isFiltered } = useFilters(filters);
  const filter = { tenant: useTenant(), ...values };
  const query = usePage("sbom", ({ sbom }) => sbom.list.query, { ...filter, with_findings: true }, "slow");
  const columns: Column<SbomRecord>[] = [
    {
      name: "Package",
      kind: "main",
      cell: (entry) => (
        <>
          <Strong>{nameOf(entry)}</Strong>
          <Note>{entry.purl}</Note>
        </>
      ),
    },
    { name: "Version", cell: ({ version }) => version },
    {
      name: "Vulnerabilities",
      kind: "wide",
      cell: (entry) => flawsOf(entry).length > 0 && <Vulnerabilities entry={entry} />,
    },
    { name: "Licence", cell: ({ license }) => license },
    useTenantColumn(({ tenant }) => tenant),
    {
      name: "Target and scope",
      cell: (entry) => (
        <>
          <TargetLink tenant={entry.tenant} target_id={entry.target_id} />
          <Note>{entry.scope}</Note>
        </>
      ),
    },
  ];
  const empty = isFiltered ? (
    <Empty title="No package matches these filters" />
  ) : (
    <Empty title="No packages yet">They appear when a job reports an SBOM.</Empty>
  );
  async function* write(entries: AsyncIterable<SbomRecord>): AsyncIterable<string> {
    const { tenant, target_id, scope, name, version } = filter;
    const findingsOf = (scope?: string): AsyncIterable<FindingRecord> =>
      allPages((paging) => client.findings.list.query({ tenant, target_id, scope, kind: "finding", ...paging }));
    const isWhole = target_id && !name && !version;
    const file =
      isWhole && fileToExport((await client.sbom.files.query({ tenant, target_id, scope, limit: 1000 })).items);
    if (file) {
      const named = { tenant: file.tenant, target_id, scope: file.scope };
      const stored = await fetchFile(endpoint, "/api/v1/werkbank/sboms", named);
      yield* exportStoredSbom({ ...file, content: new Uint8Array(await stored.arrayBuffer()) }, entries, findingsOf());
    } else yield* exportSbom(entries, { target: target_id, findings: findingsOf(scope) });
  }
  const download = (
    <Download
      verb="Export"
      formats={[{ label: "CycloneDX", fileName: "sbom.cdx.json", write }]}
      list={(paging, options) => client.sbom.list.query({ ...filter, ...paging }, options)}
    />
  );
  return (
    <Page title="SBOM" actions={download}>
      <Filtered table={filters}>
        <PagedTable
          label="Packages"
          query={query}
          columns={columns}
          keyOf={(row) => [
            row.tenant,
            row.target_id,
            row.scope,
            row.purl,
            row.package_manager,
            nameOf(row),
            row.version,
          ]}
          empty={empty}
        />
      </Filtered>
    </Page>
  );
}
