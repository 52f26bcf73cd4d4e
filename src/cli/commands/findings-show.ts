import type { Command } from "commander";
import type { FindingRecord, HistoryRecord } from "../../contract/finding-records.js";
import type { FindingKind } from "../../contract/verdicts.js";
import { epssText } from "../../lib/exploits.js";
import { placeOf } from "../finding-columns.js";
import { findingRef, withKind } from "../finding-filters.js";
import { allItems } from "../follow.js";
import { onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { printFields, printTable, time } from "../table.js";
import { Failure, printJson, printLines, safeText } from "../terminal.js";

interface ShowOptions extends RemoteOptions {
  kind?: FindingKind;
}

const endings = {
  taken_back: "taken back",
  expired: "its end date came",
  reported_again: "a later scan reported it",
  new_location: "it gained a location",
  rated_higher: "it was rated higher",
  undone: "undone",
};

function verdictText({
  status,
  justification,
  until,
  note,
}: Pick<HistoryRecord, "status" | "justification" | "until" | "note">): string {
  return `${status}${justification ? ` (${justification})` : ""}${until ? ` until ${time(until)}` : ""}${note ? `: ${note}` : ""}`;
}

function detailOf(record: HistoryRecord): string | null {
  const { change, status, severity, previous_severity, note, reason } = record;
  if (change === "triaged") return `${reason ? "undone, back to " : ""}${verdictText(record)}`;
  if (change === "commented") return note;
  if (change === "rerated")
    return previous_severity === severity ? `now ${status}` : `${previous_severity} to ${severity}`;
  if (change === "fixed") return null;
  return reason ? endings[reason] : severity;
}

function printFacts(finding: FindingRecord): Promise<void> {
  const { triage_status, triage_until, triaged_by, triaged_at, fixed_at } = finding;
  const byJob = (at: string | null, job: string | null): string | undefined =>
    at ? `${time(at)}${job ? ` by job ${job}` : ""}` : undefined;
  return printFields({
    Title: finding.title,
    Severity: finding.severity,
    Exploited: finding.known_exploited ? "yes, by CISA's catalogue" : null,
    EPSS: finding.epss === null ? null : epssText(finding.epss),
    Status: finding.status,
    Triage: triage_status && verdictText({ ...finding, status: triage_status, until: triage_until }),
    Triaged: triaged_at && `${time(triaged_at)} by ${triaged_by}`,
    "Triage version": finding.triage_version,
    Target: finding.target_id,
    Owner: finding.owner,
    Due: finding.status === "open" ? time(finding.due_at) : undefined,
    Where: placeOf(finding),
    ...(finding.kind === "dast"
      ? { Parameter: finding.parameter }
      : { "Also at": finding.locations.map(placeOf).join(", "), Package: finding.component, CVSS: finding.cvss_score }),
    Rule: finding.rule_id,
    Ids: [finding.cve, ...finding.aliases, finding.cwe].filter(Boolean).join(", "),
    "First seen": byJob(finding.first_seen_at, finding.first_job_id),
    "Last seen": byJob(finding.last_seen_at, finding.last_job_id),
    Unconfirmed: finding.unconfirmed_at && `since ${time(finding.unconfirmed_at)}`,
    Fixed: byJob(fixed_at, finding.fixed_by_job_id),
    Fingerprint: finding.fingerprint,
  });
}

async function printProse(heading: string, text: string | null): Promise<void> {
  if (!text) return;
  const lines = safeText(text).trimEnd().split("\n");
  // Indented, so that a scanner's text cannot pose as a part of the page.
  await printLines(["", heading, ...lines.map((line) => `  ${line}`.trimEnd())]);
}

async function show(remote: Remote, target_id: string, given: string, options: ShowOptions): Promise<void> {
  const { client } = remote;
  const ref = await findingRef(remote, target_id, given, options);
  const history = await allItems((page) => client.findings.history.query({ ...ref, ...page }));
  const [finding] = (await client.findings.list.query({ ...ref, kind: history[0]?.kind })).items;
  if (!finding) throw new Failure(1, `target ${target_id} has no such finding`);
  if (options.json) return printJson({ ...finding, history });

  await printFacts(finding);
  await printProse("Description", finding.description);
  await printProse("Evidence", finding.kind === "dast" ? finding.evidence : null);
  await printProse("Remediation", finding.remediation);
  await printLines(finding.sources.length > 0 ? [""] : ["", "No source reports it any more."]);
  if (finding.sources.length > 0) {
    await printTable(finding.sources, {
      SCANNER: (source) => source.scanner,
      SCOPE: (source) => source.scope,
      SEVERITY: (source) => source.severity,
      STATUS: (source) => source.status,
    });
  }
  await printLines([""]);
  await printTable(history, {
    WHEN: (change) => time(change.at),
    CHANGE: (change) => change.change,
    BY: (change) => change.actor ?? (change.job_id && `job ${change.job_id}`),
    DETAIL: detailOf,
  });
}

export function defineShow(findings: Command): void {
  const description = "Show a finding, with its sources and its history";
  const example = "werkbank findings show plc-7 3f9a1c";
  withKind(tenantCommand(findings, "show <target> <fingerprint>", description, example)).action(onServer(show));
}
