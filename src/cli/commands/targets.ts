import type { Command } from "commander";
import type { TargetRecord } from "../../contract/finding-records.js";
import { severities } from "../../contract/verdicts.js";
import { stalenessOf } from "../../lib/freshness.js";
import { type OwnerOptions, withOwner } from "../finding-filters.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { listOf, timeAgo, withExample } from "../options.js";
import { onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { brief, type Columns, printTable, time } from "../table.js";
import { counted, Failure, printJson, printOutcome, say } from "../terminal.js";

interface ListFlags extends ListOptions, OwnerOptions {
  target?: string;
  stale?: string;
}

interface PutFlags extends RemoteOptions {
  owner?: string;
  tags?: string[];
}

interface ForgetFlags extends RemoteOptions {
  scope?: string;
  scanner?: string;
  yes?: boolean;
}

const openColumns: Columns<TargetRecord> = Object.fromEntries(
  severities.map((severity) => [severity.toUpperCase(), (target: TargetRecord) => target.open[severity]]),
);

function list({ client, tenant }: Remote, options: ListFlags): Promise<void> {
  const { target, stale, owner, tag } = options;
  const troubleOf = (row: TargetRecord): string | undefined => {
    const [first, ...others] = stalenessOf(row, Date.now(), stale ? Date.parse(stale) : undefined);
    return first && first.text + (others.length > 0 ? `, and ${others.length} more` : "");
  };
  return printList(options, {
    noun: "targets",
    fetchPage: (page) =>
      client.targets.list.query({ tenant, target_id: target, owner, tag, stale_since: stale, ...page }),
    columns: {
      ...tenantColumn(tenant),
      TARGET: (row) => row.target_id,
      ...openColumns,
      UNCONFIRMED: (row) => row.unconfirmed,
      "LAST SCAN": (row) => time(row.last_scan_at),
      "LAST GOOD SCAN": (row) => time(row.last_good_scan_at) ?? "never",
      SCOPES: (row) => brief(row.scopes.map(({ scope }) => scope).join(", ")),
      OWNER: (row) => row.owner,
      TAGS: (row) => brief(row.tags.join(",")),
      TROUBLE: troubleOf,
    },
  });
}

async function show({ client, tenant }: Remote, target_id: string, options: RemoteOptions): Promise<void> {
  const { items } = await client.targets.list.query({ tenant, target_id });
  const [target] = items;
  if (!target) throw new Failure(1, `no scan of target ${target_id} is known`);
  if (items.length > 1) throw new Failure(2, `several tenants have a target ${target_id}: pass --tenant`);
  if (options.json) return printJson(target);
  if (target.scopes.length === 0) return say(`Target ${target_id} has never been scanned.`);
  return printTable(
    target.scopes.flatMap(({ scope, scanners }) => scanners.map((scanner) => ({ scope, ...scanner }))),
    {
      SCOPE: (row) => row.scope,
      SCANNER: (row) => row.scanner,
      "LAST SCAN": (row) => time(row.last_scan_at),
      OUTCOME: (row) => row.last_outcome,
      JOB: (row) => row.last_job_id,
      "LAST GOOD SCAN": (row) => time(row.last_good_scan_at) ?? "never",
      REVISION: (row) => row.revision,
    },
  );
}

async function put({ client, tenant }: Remote, target_id: string, options: PutFlags): Promise<void> {
  const owner = options.owner === "" ? null : options.owner;
  const target = await client.targets.put.mutate({ tenant, target_id, owner, tags: options.tags?.filter(Boolean) });
  const tags = target.tags.length > 0 ? `the tags ${target.tags.join(", ")}` : "no tags";
  const owned = target.owner === null ? "no owner" : `the owner ${target.owner}`;
  await printOutcome(options, target, `Target ${target_id} has ${owned} and ${tags}.`);
}

async function forget({ client, tenant }: Remote, target_id: string, options: ForgetFlags): Promise<void> {
  const { scope, scanner, yes } = options;
  const what = [scanner && `scanner ${scanner}`, scope && `scope ${scope}`, `target ${target_id}`]
    .filter(Boolean)
    .join(" of ");
  if (!yes)
    throw new Failure(2, `this removes the findings of ${what} for good, with their triage and history: pass --yes`);
  const reply = await client.targets.forget.mutate({ tenant, target_id, scope, scanner });
  if (!reply.forgotten) throw new Failure(1, `no scan of ${what} is known`);
  const removed = `${counted(reply.findings, "finding")} and ${counted(reply.packages, "package")}`;
  await printOutcome(options, reply, `Forgot ${what}, and removed ${removed}.`);
}

export function define(targets: Command): void {
  withExample(targets, "werkbank targets list --stale 7d");

  const description = "List targets, with their open findings and last scans";
  withOwner(withPaging(tenantCommand(targets, "list", description, "werkbank targets list --stale 7d")))
    .option("--target <id>", "only this target")
    .option("--stale <time>", "only targets with a scanner that has had no good scan since then, such as 7d", timeAgo)
    .action(onServer(list));

  const showing = "Show how fresh each scanner of a target is";
  tenantCommand(targets, "show <target>", showing, "werkbank targets show shop").action(onServer(show));

  tenantCommand(targets, "put <target>", "Set a target's owner and tags", "werkbank targets put shop --owner web")
    .option("--owner <owner>", 'who mends its findings, or "" for nobody')
    .option("--tags <tags>", 'all of its tags, such as python,public, or "" for none', listOf(String))
    .action(onServer(put));

  const example = "werkbank targets forget shop --scanner Bandit --yes";
  tenantCommand(targets, "forget <target>", "Remove a retired target, scope or scanner", example)
    .option("--scope <scope>", "only this scope; findings that another scope has reported stay")
    .option("--scanner <name>", "only this scanner; findings that another has reported stay")
    .option("--yes", "confirm that the findings are to go for good")
    .action(onServer(forget));
}
