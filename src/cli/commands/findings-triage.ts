import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline/promises";
import type { Command } from "commander";
import {
  type FindingKind,
  type FindingStatus,
  findingStatuses,
  type Justification,
  justifications,
} from "../../contract/verdicts.js";
import { countsText, findingColumns } from "../finding-columns.js";
import { filterOf, type Filters, findingRef, statusList, withFilters, withKind } from "../finding-filters.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { oneOf, timeAhead, wholeNumber } from "../options.js";
import { onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { counted, Failure, printOutcome, say } from "../terminal.js";
import { noteUnknownNames } from "../unknown-names.js";

interface Verdict {
  status: FindingStatus;
  note?: string;
  until?: string;
  justification?: Justification;
}

interface Undoable {
  undoId?: string;
}

interface OneFinding extends RemoteOptions, Undoable {
  kind?: FindingKind;
  job?: string;
  triageVersion?: number;
}

interface ManyOptions extends Filters, Verdict, Undoable {
  currentStatus?: FindingStatus[];
  yes?: boolean;
}

function withVerdict(command: Command): Command {
  return command
    .requiredOption("--status <status>", `the verdict: ${findingStatuses.join(", ")}`, oneOf(findingStatuses))
    .option("--note <text>", "why")
    .option("--justification <word>", `why the flaw does no harm: ${justifications.join(", ")}`, oneOf(justifications))
    .option("--until <time>", "when the triage ends: a date, a time, or a span such as 90d", timeAhead);
}

function withUndo(command: Command): Command {
  return command.option(
    "--undo-id <id>",
    "the name by which findings undo undoes this (default: at a terminal, a random one)",
  );
}

/** The id of a change. A person at a terminal is given one, and told of it by `hint`. */
function undoOf({ undoId }: Undoable): { undo_id?: string; hint: string } {
  if (undoId !== undefined || !process.stderr.isTTY) return { undo_id: undoId, hint: "" };
  const undo_id = randomBytes(4).toString("hex");
  return { undo_id, hint: ` (to undo: werkbank findings undo ${undo_id})` };
}

/** The options of a change to one finding. */
function withOneFinding(command: Command): Command {
  const description = "change nothing unless the finding is still at this triage version";
  return withUndo(withKind(command))
    .option("--job <id>", "the preview that reported it, for a finding that the target does not have yet")
    .option("--triage-version <number>", description, wholeNumber(0, 2 ** 31 - 1));
}

async function confirm(): Promise<void> {
  if (!process.stdin.isTTY) throw new Failure(2, "nothing was changed: pass --yes to go ahead");
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question("Go ahead? [y/N] ").catch(() => "");
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Failure(1, "nothing was changed");
}

async function triageMany(remote: Remote, options: ManyOptions): Promise<void> {
  const { client, tenant } = remote;
  const { status, note, until, justification } = options;
  // An unset shell variable must not put the verdict on every finding.
  for (const filter of ["search", "scanner"] as const) {
    if (options[filter]?.trim() === "") throw new Failure(2, `--${filter} must not be empty`);
  }
  const where = filterOf(tenant, options, options.currentStatus ?? ["open"]);
  const counts = await client.findings.count.query(where);
  if (counts.count === 0) await noteUnknownNames(remote, options);
  if (counts.count === 0) return printOutcome(options, { count: 0 }, "No findings match.");
  say(`This marks ${countsText(counts, "finding")} as ${status}.`);
  const triaged = options.untriaged ? 0 : (await client.findings.count.query({ ...where, triaged: true })).count;
  if (triaged > 0) say(`It replaces the verdict or note of ${triaged}, which --untriaged would leave alone.`);
  if (!options.yes) await confirm();
  const { undo_id, hint } = undoOf(options);
  // With the count, a scan that ends meanwhile cannot put the verdict on findings that nobody saw.
  const reply = await client.findings.triageMany.mutate({
    where,
    status,
    note,
    until,
    justification,
    expected_count: counts.count,
    undo_id,
  });
  await printOutcome(options, reply, `Marked ${counted(reply.count, "finding")} as ${status}${hint}.`);
}

async function triage(remote: Remote, target_id: string, given: string, options: OneFinding & Verdict): Promise<void> {
  const ref = await findingRef(remote, target_id, given, options);
  const { status, note, until, justification, triageVersion: triage_version, job: job_id } = options;
  const { undo_id, hint } = undoOf(options);
  const finding = await remote.client.findings.triage.mutate({
    ...ref,
    undo_id,
    job_id,
    triage_version,
    status,
    note,
    until,
    justification,
  });
  const still = finding.status === status ? "" : `, though scans keep it ${finding.status}`;
  await printOutcome(options, finding, `Marked as ${status}${still}: ${finding.title}${hint}`);
}

async function untriage(remote: Remote, target_id: string, given: string, options: OneFinding): Promise<void> {
  const ref = await findingRef(remote, target_id, given, options);
  const { undo_id, hint } = undoOf(options);
  const finding = await remote.client.findings.untriage.mutate({
    ...ref,
    undo_id,
    job_id: options.job,
    triage_version: options.triageVersion,
  });
  await printOutcome(options, finding, `Now ${finding.status}, with no triage: ${finding.title}${hint}`);
}

async function undo({ client, tenant }: Remote, undo_id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.findings.undoTriage.mutate({ tenant, undo_id });
  const rest = reply.skipped > 0 ? ` Skipped ${reply.skipped}, which had changed since.` : "";
  await printOutcome(options, reply, `Undone for ${counted(reply.count, "finding")}.${rest}`);
}

async function comment(
  remote: Remote,
  target_id: string,
  given: string,
  text: string,
  options: OneFinding,
): Promise<void> {
  const ref = await findingRef(remote, target_id, given, options);
  const finding = await remote.client.findings.comment.mutate({ ...ref, text });
  await printOutcome(options, finding, `Commented, and it stays ${finding.status}: ${finding.title}`);
}

async function copyTriage(
  { client, tenant }: Remote,
  options: RemoteOptions & { from: string; to: string },
): Promise<void> {
  const { from, to } = options;
  const reply = await client.findings.copyTriage.mutate({ tenant, from, to });
  const why = "rated higher, in a further place, or with a verdict that was taken back";
  const rest = reply.skipped > 0 ? ` Skipped ${counted(reply.skipped, "finding")}: ${why}.` : "";
  await printOutcome(options, reply, `Copied ${counted(reply.count, "verdict")} to ${to}.${rest}`);
}

function listWaiting({ client, tenant }: Remote, options: ListOptions & Pick<Filters, "target">): Promise<void> {
  return printList(options, {
    noun: "verdicts wait for a merge",
    fetchPage: (page) => client.findings.previewTriages.query({ tenant, target_id: options.target, ...page }),
    columns: {
      ...tenantColumn(tenant),
      TARGET: (finding) => finding.target_id,
      VERDICT: (finding) => finding.triage_status,
      BY: (finding) => finding.triaged_by,
      ...findingColumns,
      JOB: (finding) => finding.last_job_id,
      FINGERPRINT: (finding) => finding.fingerprint,
    },
  });
}

export function defineTriage(findings: Command): void {
  const example = 'werkbank findings triage plc-7 3f9a1c --status accepted_risk --until 90d --note "Not reachable"';
  withOneFinding(
    withVerdict(tenantCommand(findings, "triage <target> <fingerprint>", "Give a verdict on a finding", example)),
  ).action(onServer(triage));

  const undoExample = "werkbank findings untriage plc-7 3f9a1c";
  withOneFinding(
    tenantCommand(findings, "untriage <target> <fingerprint>", "Take back a finding's triage", undoExample),
  ).action(onServer(untriage));

  const restores = "Put back what your own triage replaced, within an hour";
  tenantCommand(findings, "undo <undo-id>", restores, "werkbank findings undo 5e1c09ab").action(onServer(undo));

  const waitingExample = "werkbank findings preview-triages --target shop";
  withPaging(tenantCommand(findings, "preview-triages", "List the verdicts on what only previews have", waitingExample))
    .option("--target <id>", "only those about this target")
    .action(onServer(listWaiting));

  const commentExample = 'werkbank findings comment plc-7 3f9a1c "The vendor has promised a patch"';
  withKind(
    tenantCommand(
      findings,
      "comment <target> <fingerprint> <text>",
      "Add a comment, which changes no verdict",
      commentExample,
    ),
  ).action(onServer(comment));

  const copyExample = "werkbank findings copy-triage --from gateway@1.0 --to gateway@1.1";
  tenantCommand(findings, "copy-triage", "Give one target's verdicts to the same findings of another", copyExample)
    .requiredOption("--from <target>", "the target that has the verdicts")
    .requiredOption("--to <target>", "the target whose untriaged findings get them")
    .action(onServer(copyTriage));

  const manyExample = "werkbank findings triage-many --search CVE-2021-44228 --status accepted_risk --until 30d";
  withFilters(
    withUndo(
      withVerdict(tenantCommand(findings, "triage-many", "Give one verdict on all findings that match", manyExample)),
    ),
  )
    .option(
      "--current-status <statuses>",
      "only findings that now have one of these statuses (default: open)",
      statusList,
    )
    .option("--yes", "do not ask")
    .action(onServer(triageMany));
}
