import type { Command } from "commander";
import { type Client, endpointOf } from "../client/endpoint.js";
import { familyStatus } from "../contract/family.js";
import type { FindingRecord } from "../contract/finding-records.js";
import { bySeverity, severities, type Severity } from "../contract/verdicts.js";
import type { JobRecord } from "../contract/records.js";
import { gateDoubts, type GateReason, lookedForFlaws } from "../lib/gate.js";
import { countsText, findingColumns } from "./finding-columns.js";
import { allItems, mapAtOnce, patiently } from "./follow.js";
import { oneOf } from "./options.js";
import type { Remote } from "./remote.js";
import { printTable } from "./table.js";
import { counted, Failure, printJson, say } from "./terminal.js";

export interface GateOptions {
  failOn?: Severity;
  allowIncomplete?: boolean;
  json?: boolean;
}

// A CI log should stay short.
const previewRows = 50;
const linksShown = 10;
/** Each job takes calls of its own, and a family may have thousands. */
const judgedAtOnce = 8;

export function withGate(command: Command): Command {
  return command
    .option("--fail-on <severity>", "exit 1 if a finding this severe is reported and not excused", oneOf(severities))
    .option(
      "--allow-incomplete",
      "with --fail-on: judge only what was reported, even if the scan may have missed flaws",
    );
}

/** One word of a command that people copy. */
export function word(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** The options by which a command names a job. */
function jobFlags({ id, tenant }: JobRecord["job"]): string {
  return `--job ${word(id)} --tenant ${word(tenant)}`;
}

/** A finding at the severity that a job gave it. */
type Blocking = FindingRecord & { job: JobRecord["job"] };

/** A record counts the findings of its last attempt, and a gate judges those of every attempt. */
function reportedNothing({ status, attempts, result }: JobRecord): boolean {
  return status === "succeeded" && attempts <= 1 && result?.findings === 0 && result.dast_findings === 0;
}

/** What these jobs reported that fails the gate, the worst first. */
async function blockingFindings(client: Client, records: JobRecord[], failOn: Severity): Promise<Blocking[]> {
  const reporting = records.filter((record) => !reportedNothing(record));
  const ofEachJob = await mapAtOnce(reporting, judgedAtOnce, async ({ job }) => {
    const filter = { tenant: job.tenant, job_id: job.id, fail_on: failOn };
    const items = await allItems((page) => patiently(() => client.findings.list.query({ ...filter, ...page })));
    return items.map((item) => ({ ...item, severity: item.reported_severity ?? item.severity, job }));
  });
  const found = new Map<string, Blocking>();
  for (const finding of ofEachJob.flat()) {
    const key = JSON.stringify([finding.tenant, finding.target_id, finding.kind, finding.fingerprint]);
    if (bySeverity(finding, found.get(key) ?? finding) <= 0) found.set(key, finding);
  }
  return [...found.values()].sort(bySeverity);
}

/** Prints the findings that fail the gate, and gives the reason that they make. */
async function judgeFindings(blocking: Blocking[], failOn: Severity, json?: boolean): Promise<GateReason[]> {
  const [worst] = blocking;
  if (!worst) return [];
  const areNew = blocking.every(({ job }) => job.preview);
  const shown = areNew ? blocking.slice(0, previewRows) : blocking;
  if (!json) {
    await printTable(shown, {
      ...findingColumns,
      RULE: (finding) => finding.rule_id,
      FINGERPRINT: (finding) => finding.fingerprint,
    });
    if (shown.length < blocking.length) say(`These are the worst ${previewRows}.`);
  }
  const { target_id, fingerprint, job } = worst;
  const triage = `werkbank findings triage ${word(target_id)} ${word(fingerprint)} ${job.preview ? jobFlags(job) : `--tenant ${word(job.tenant)}`}`;
  const wasOnTarget = blocking.some((finding) => finding.job.preview && finding.first_job_id !== finding.job.id);
  return [
    {
      problem: `${counted(blocking.length, areNew ? "new finding" : "open finding")} of severity ${failOn} or above`,
      advice: [
        `Repair ${blocking.length > 1 ? "them" : "it"}. If it is a false alarm, have an operator triage it, and run the gate again:`,
        `${triage} --status false_positive --note WHY`,
        ...(wasOnTarget
          ? [
              "If the branch is only behind its target, rebase it, or fetch the whole history of both before the import.",
            ]
          : []),
      ],
    },
  ];
}

async function judgeUnconfirmed(client: Client, records: JobRecord[], failOn: Severity): Promise<GateReason[]> {
  const scans = records.filter(({ result }) => result?.scanners);
  const reasons = await mapAtOnce(scans, judgedAtOnce, async ({ job }): Promise<GateReason | []> => {
    const filter = { tenant: job.tenant, job_id: job.id, unconfirmed: true, fail_on: failOn };
    const { count } = await patiently(() => client.findings.count.query(filter));
    if (count === 0) return [];
    return {
      problem: `job ${job.id} leaves out ${counted(count, "open finding")} of severity ${failOn} or above, with no sign of a repair`,
      advice: [
        "Undo what silences the scanner, or rebase if the target has changed its settings. If the repair lies where the scan",
        "cannot show it, have an operator triage them on the target with --status fixed. To list them:",
        `werkbank findings list ${jobFlags(job)} --unconfirmed`,
      ],
    };
  });
  return reasons.flat();
}

async function summarisePreview(client: Client, { job, result }: JobRecord, isOneOfMany: boolean): Promise<void> {
  const reported = { tenant: job.tenant, job_id: job.id };
  const all = await patiently(() => client.findings.count.query(reported));
  const fresh = await patiently(() => client.findings.count.query({ ...reported, is_new: true, status: "open" }));
  const others = all.count > fresh.count ? `, and ${all.count - fresh.count} already known or excused` : "";
  const by = isOneOfMany && result?.scanners?.length ? `${result.scanners.join(", ")}: ` : "";
  say(
    `${by}Preview of ${job.target_id}${job.revision ? ` at ${job.revision}` : ""}: ${countsText(fresh, "new finding")}${others}.`,
  );
  const { scopes = [], new_scanners = [] } = result?.preview ?? {};
  if (scopes.some((scope) => scope !== job.scope))
    say(`The target has no scope ${job.scope}, so this was compared with ${scopes.join(" and ")}.`);
  if (fresh.count === 0) return;
  if (new_scanners.length > 0) {
    const where = scopes.includes(job.scope) ? ` in the scope ${job.scope}` : "";
    say(
      `No scan of target ${job.target_id} is known${where} by ${new_scanners.join(" or ")}, so all that it reports is new.`,
    );
  }
  say(`To list the new ones: werkbank findings list ${jobFlags(job)} --new`);
}

/** Links the jobs that the verdict rests on. A step that only prepared for them is of no interest. */
function linkJobs(
  { connection }: Remote,
  records: JobRecord[],
  blocking: Blocking[],
  { failOn, allowIncomplete }: GateOptions,
): void {
  const telling = records.filter((record) => record.status !== "succeeded" || record.result?.scanners);
  // A family may have thousands, and those that fail the gate come first.
  const blocked = new Set(blocking.map(({ job }) => job));
  const passes = ({ job, status }: JobRecord): number => Number(status === "succeeded" && !blocked.has(job));
  const linked = (telling.length > 0 ? telling : records).toSorted((a, b) => passes(a) - passes(b));
  const { root } = endpointOf(connection);
  const gate = `fail_on=${failOn}${allowIncomplete ? "&allow_incomplete=1" : ""}`;
  for (const { job } of linked.slice(0, linksShown))
    say(`The job's page: ${root}/#/jobs/${job.tenant}/${encodeURIComponent(job.id)}?${gate}`);
  if (linked.length > linksShown) say(`The other ${linked.length - linksShown} are at ${root}/#/jobs`);
}

function judgeStatuses(records: JobRecord[]): GateReason[] {
  const failed = records
    // A family that has members fails through them.
    .map((record) => ({ ...record, status: record.spawned?.count ? record.status : familyStatus(record) }))
    .filter(({ status }) => status !== "succeeded");
  const unnamed = new Set(failed.filter(({ spawned_by }) => spawned_by).slice(linksShown));
  const reasons = failed
    .filter((record) => !unnamed.has(record))
    .map(({ job, status }) => ({
      problem: `job ${job.id} ended as ${status}`,
      advice: [`To see why: werkbank jobs show ${word(job.id)} --tenant ${word(job.tenant)}`],
    }));
  if (unnamed.size === 0) return reasons;
  const advice = ["To list them: werkbank jobs list --spawned-by ID --status failed,expired,cancelled"];
  return [...reasons, { problem: `${counted(unnamed.size, "more spawned job")} did not succeed`, advice }];
}

/** Fails unless the jobs succeeded and pass the gate. `lacking` is what the caller knows that they left out. */
export async function judge(
  remote: Remote,
  records: JobRecord[],
  options: GateOptions,
  lacking: GateReason[] = [],
): Promise<void> {
  const { client } = remote;
  const { failOn, allowIncomplete, json } = options;
  if (json) await printJson(records);
  const previews = records.filter((one) => one.job.preview && one.status === "succeeded" && lookedForFlaws(one));
  for (const record of previews) await summarisePreview(client, record, previews.length > 1);
  const reasons = judgeStatuses(records);
  if (failOn) {
    const doubts = allowIncomplete
      ? []
      : [...lacking, ...gateDoubts(records), ...(await judgeUnconfirmed(client, records, failOn))];
    doubts.at(-1)?.advice.push("To judge only what was reported, pass --allow-incomplete.");
    const blocking = await blockingFindings(client, records, failOn);
    reasons.push(...doubts, ...(await judgeFindings(blocking, failOn, json)));
    linkJobs(remote, records, blocking, options);
  }
  for (const { problem, advice } of reasons) {
    say(`error: ${problem}`);
    for (const line of advice) say(`  ${line}`);
  }
  if (reasons.length > 0) throw new Failure(1);
}
