import { type Command, InvalidArgumentError } from "commander";
import type { Deadlines } from "../../contract/admin.js";
import { severities } from "../../contract/verdicts.js";
import type { InputOf } from "../../contract/procedures.js";
import { type ListOptions, printList, withPaging } from "../listing.js";
import { oneOf, wholeNumber, withExample } from "../options.js";
import { adminCommand, callServer, onServer, type Remote, type RemoteOptions } from "../remote.js";
import { time } from "../table.js";
import { Failure, printOutcome } from "../terminal.js";

type Limit = number | "none";

interface TenantOptions extends RemoteOptions {
  paused?: boolean;
  maxActive?: Limit;
  maxQueued?: Limit;
  maxStorageMb?: Limit;
  retentionDays?: Limit;
  deadlines?: Deadlines | "none";
}

function parseDeadlines(text: string, earlier?: Deadlines | "none"): Deadlines | "none" {
  if (text === "none") return text;
  const deadlines = earlier === "none" ? {} : { ...earlier };
  for (const part of text.split(",")) {
    const [, severity = "", days] = /^([^=]+)=\s*(\d+)d?\s*$/.exec(part) ?? [];
    if (!days)
      throw new InvalidArgumentError('It must be "none", or days for each severity, such as critical=7,high=30.');
    deadlines[oneOf(severities)(severity)] = Number(days);
  }
  return deadlines;
}

function withSettings(command: Command): Command {
  const limit = (text: string): Limit => (text === "none" ? text : wholeNumber(0)(text));
  return command
    .option("--paused", "lease none of its jobs")
    .option("--no-paused", "lease its jobs")
    .option("--max-active <count>", 'run at most this many of its jobs at once, or "none"', limit)
    .option("--max-queued <count>", 'refuse new jobs while this many are queued, or "none"', limit)
    .option(
      "--max-storage-mb <MiB>",
      'room for its files, logs and previews, or "none" (a new tenant has 10240)',
      limit,
    )
    .option("--retention-days <days>", 'delete its ended jobs and their logs after this long, or "none"', limit)
    .option("--deadlines <days>", 'days to mend a finding, such as critical=7,high=30, or "none"', parseDeadlines);
}

function inputOf(tenant: string, options: TenantOptions): InputOf<"tenants.update"> {
  const { paused, maxActive, maxQueued, maxStorageMb, retentionDays, deadlines } = options;
  const lifted = (limit: Limit | undefined): number | null | undefined => (limit === "none" ? null : limit);
  return {
    tenant,
    paused,
    max_active: lifted(maxActive),
    max_queued: lifted(maxQueued),
    max_storage_mb: lifted(maxStorageMb),
    retention_days: lifted(retentionDays),
    deadlines: deadlines === "none" ? null : deadlines,
  };
}

function list({ client }: Remote, options: ListOptions): Promise<void> {
  return printList(options, {
    noun: "tenants",
    fetchPage: (page) => client.tenants.list.query(page),
    columns: {
      TENANT: (record) => record.tenant,
      PAUSED: (record) => record.paused,
      "MAX ACTIVE": (record) => record.max_active,
      "MAX QUEUED": (record) => record.max_queued,
      "USED MB": (record) => record.used_storage_mb,
      "MAX STORAGE MB": (record) => record.max_storage_mb,
      "RETENTION DAYS": (record) => record.retention_days,
      DEADLINES: ({ deadlines }) =>
        severities.flatMap((severity) => (deadlines?.[severity] ? `${severity}=${deadlines[severity]}` : [])).join(","),
      CREATED: (record) => time(record.created_at),
    },
  });
}

async function create({ client }: Remote, name: string, options: TenantOptions): Promise<void> {
  const reply = await client.tenants.create.mutate(inputOf(name, options));
  await printOutcome(options, reply, `Created tenant ${name}.`);
}

function update(name: string, options: TenantOptions): Promise<void> {
  const { tenant: _, ...changes } = inputOf(name, options);
  if (Object.values(changes).every((value) => value === undefined)) {
    const flags =
      "--paused, --no-paused, --max-active, --max-queued, --max-storage-mb, --retention-days or --deadlines";
    throw new Failure(2, `nothing to change: pass ${flags}`);
  }
  return callServer(options, async ({ client }) => {
    const reply = await client.tenants.update.mutate(inputOf(name, options));
    await printOutcome(options, reply, `Updated tenant ${name}.`);
  });
}

function remove(name: string, options: RemoteOptions & { yes?: boolean }): Promise<void> {
  if (!options.yes) throw new Failure(2, `this deletes all data of ${name} and cannot be undone: pass --yes`);
  return callServer(options, async ({ client }) => {
    const reply = await client.tenants.delete.mutate({ tenant: name });
    await printOutcome(options, reply, `Deleted tenant ${name}. Servers remove the rest of its data in batches.`);
  });
}

export function define(tenants: Command): void {
  withExample(tenants, "werkbank tenants create acme", "werkbank tenants update acme --paused");

  const createExample = "werkbank tenants create acme --max-active 8";
  withSettings(adminCommand(tenants, "create <name>", "Create a tenant", createExample)).action(onServer(create));

  const updateExample = "werkbank tenants update acme --no-paused";
  withSettings(adminCommand(tenants, "update <name>", "Change a tenant", updateExample)).action(update);

  adminCommand(tenants, "delete <name>", "Delete a tenant with all its data", "werkbank tenants delete acme --yes")
    .option("--yes", "confirm that its jobs, findings, files, schedules and events are to go for good")
    .action(remove);

  withPaging(adminCommand(tenants, "list", "List tenants", "werkbank tenants list")).action(onServer(list));
}
