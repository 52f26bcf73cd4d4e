import type { Command } from "commander";
import { allPages } from "../../client/endpoint.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import { findingOrders, type FindingStatus, findingStatuses } from "../../contract/verdicts.js";
import { isFinal } from "../../contract/statuses.js";
import { catalogueAges, epssText } from "../../lib/exploits.js";
import { lookedForFlaws } from "../../lib/gate.js";
import { exportFindings, type ExportFormat, exportFormats } from "../../reports/exports/index.js";
import { countsText, findingColumns } from "../finding-columns.js";
import { filterOf, type Filters, statusList, withFilters, withOwner } from "../finding-filters.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { oneOf, withExample, withTenant, withUrl } from "../options.js";
import { onServer, type Remote, tenantCommand } from "../remote.js";
import { printTable, time } from "../table.js";
import { Failure, printJson, printLines, say, writeWhole } from "../terminal.js";
import { noteUnknownNames, refuseUnknownNames } from "../unknown-names.js";
import { defineImport } from "./findings-import.js";
import { defineShow } from "./findings-show.js";
import { defineTriage } from "./findings-triage.js";

interface Selection extends Filters {
  status?: FindingStatus[];
}

interface ListFlags extends Selection, ListOptions {
  order?: (typeof findingOrders)[number];
  count?: boolean;
}

interface ExportFlags extends Selection {
  format: ExportFormat;
  root?: string;
}

function withSelection(command: Command): Command {
  return withFilters(command).option("--status <statuses>", findingStatuses.join(", "), statusList);
}

async function list(remote: Remote, options: ListFlags): Promise<void> {
  const { client, tenant } = remote;
  const filter = filterOf(tenant, options, options.status);
  const isByRisk = options.order === "risk" || options.exploited;
  if (isByRisk) say(catalogueAges(await client.exploits.status.query()));
  if (options.count) {
    const counts = await client.findings.count.query(filter);
    if (counts.count === 0) await noteUnknownNames(remote, options);
    return options.json ? printJson(counts) : printLines([countsText(counts, "finding")]);
  }
  return printList<FindingRecord>(options, {
    noun: "findings",
    fetchPage: (page) => client.findings.list.query({ ...filter, order: options.order, ...page }),
    whenEmpty: () => noteUnknownNames(remote, options),
    columns: {
      ...tenantColumn(tenant),
      TARGET: (finding) => finding.target_id,
      STATUS: ({ status, unconfirmed_at }) => (unconfirmed_at === null ? status : `${status} (unconfirmed)`),
      ...(isByRisk && {
        EXPLOITED: (finding) => finding.known_exploited,
        EPSS: ({ epss }) => (epss === null ? null : epssText(epss)),
      }),
      ...findingColumns,
      ...(options.overdue && { OWNER: (finding) => finding.owner, DUE: (finding) => time(finding.due_at) }),
      FINGERPRINT: (finding) => finding.fingerprint,
    },
  });
}

/** A job that has not scanned has reported nothing, which a code host would take for a repair of everything. */
async function refuseUnfinishedScan({ client, tenant }: Remote, id: string, isForHost: boolean): Promise<void> {
  for (const record of (await client.jobs.list.query({ tenant, ids: [id] })).items) {
    const { status } = record;
    if (!isFinal(status)) throw new Failure(1, `job ${id} has not ended, so its findings are not known`);
    if (!isForHost || (status === "succeeded" && lookedForFlaws(record))) continue;
    const fault = status === "succeeded" ? "did not look for flaws" : `ended as ${status}`;
    throw new Failure(1, `job ${id} ${fault}, and its file would close a code host's alerts`);
  }
}

async function exportAll(remote: Remote, options: ExportFlags): Promise<void> {
  const { client, tenant } = remote;
  const { format, root } = options;
  const isForHost = format === "code-scanning";
  await refuseUnknownNames(remote, options);
  if (options.job !== undefined) await refuseUnfinishedScan(remote, options.job, isForHost);
  const filter = filterOf(tenant, options, options.status ?? (isForHost ? ["open"] : undefined));
  // Code hosts show only so many results, so the worst go first.
  const order = isForHost ? "severity" : undefined;
  const items = allPages((page) => client.findings.list.query({ ...filter, order, ...page }));
  return writeWhole(exportFindings(format, items, { root, filter, warn: say }));
}

async function weekly(remote: Remote, options: Filters): Promise<void> {
  const { target, owner, tag } = options;
  const weeks = await remote.client.findings.weekly.query({ tenant: remote.tenant, target_id: target, owner, tag });
  const first = weeks.findIndex(({ open, found, fixed }) => open + found + fixed > 0);
  if (first < 0) await noteUnknownNames(remote, options);
  if (options.json) return printJson(weeks);
  // With no findings at all, this leaves the current week.
  return printTable(weeks.slice(first), {
    WEEK: (row) => row.week,
    OPEN: (row) => row.open,
    FOUND: (row) => row.found,
    FIXED: (row) => row.fixed,
  });
}

export function define(findings: Command): void {
  withExample(findings, "werkbank findings list --status open", "werkbank findings export --format csv > findings.csv");

  const listExample = "werkbank findings list --status open --search CVE-2021-44228";
  withSelection(withPaging(tenantCommand(findings, "list", "List findings, newest first", listExample)))
    .option(
      "--order <order>",
      "newest, severity for the worst first, or risk for the exploited first",
      oneOf(findingOrders),
    )
    .option("--count", "print only how many there are of each severity")
    .action(onServer(list));

  const counting = "Count open, found and fixed findings for each week of the last year";
  withOwner(tenantCommand(findings, "weekly", counting, "werkbank findings weekly --owner web"))
    .option("--target <id>", "only for this target")
    .action(onServer(weekly));

  defineShow(findings);
  defineTriage(findings);
  defineImport(findings);

  const exporter = findings.command("export").description("Write every matching finding to stdout");
  withExample(exporter, "werkbank findings export --format sarif --target plc-7 > plc-7.sarif");
  withSelection(withTenant(withUrl(exporter)))
    .option("--format <format>", exportFormats.join(", "), oneOf(exportFormats), "json")
    .option("--root <dir>", "for code-scanning: the folder in the findings' paths that is the repository's root")
    .action(onServer(exportAll));
}
