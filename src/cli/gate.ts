import type { Command } from "commander";
import type { Client } from "../client/endpoint.js";
import { allPages } from "../client/pages.js";
import type { FindingRecord } from "../contract/finding-records.js";
import { bySeverity, severities, type Severity } from "../contract/findings.js";
import { Failure } from "./failure.js";
import { findingColumns } from "./finding-columns.js";
import { type JobDetails, patiently } from "./follow.js";
import { oneOf } from "./options.js";
import { printTable } from "./table.js";
import { counted, printJson } from "./terminal.js";

export interface GateOptions {
  failOn?: Severity;
  allowIncomplete?: boolean;
  json?: boolean;
}

export function withGate(command: Command): Command {
  return command.option("--fail-on <severity>", "exit 1 if an open finding this severe is reported", oneOf(severities));
}

/** The findings that these jobs reported, that are open now, and that are at least this severe. */
async function blockingFindings(client: Client, records: JobDetails[], failOn: Severity): Promise<FindingRecord[]> {
  const severity = severities.slice(0, severities.indexOf(failOn) + 1);
  const found = new Map<string, FindingRecord>();
  for (const { job } of records) {
    const filter = { tenant: job.tenant, job_id: job.id, status: "open", severity } as const;
    for await (const item of allPages((page) => patiently(() => client.findings.list.query({ ...filter, ...page })))) {
      found.set(JSON.stringify([item.tenant, item.target_id, item.kind, item.fingerprint]), item);
    }
  }
  return [...found.values()].sort(bySeverity);
}

/** Fails unless the jobs succeeded and pass the gate. */
export async function judge(client: Client, records: JobDetails[], { failOn, json }: GateOptions): Promise<void> {
  if (json) await printJson(records);
  const problems = records
    .filter(({ status }) => status !== "succeeded")
    .map(({ job, status }) => `job ${job.id} ended as ${status}`);
  const blocking = failOn ? await blockingFindings(client, records, failOn) : [];
  if (blocking.length > 0) {
    if (!json) await printTable(blocking, { ...findingColumns, FINGERPRINT: (finding) => finding.fingerprint });
    problems.push(`${counted(blocking.length, "open finding")} of severity ${failOn} or above`);
  }
  if (problems.length > 0) throw new Failure(1, ...problems);
}
