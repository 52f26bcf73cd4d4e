import type { Command } from "commander";
import { type EventType, eventTypes } from "../../contract/events.js";
import { severities, type Severity } from "../../contract/verdicts.js";
import type { WebhookRecord } from "../../contract/webhooks.js";
import { type OwnerOptions, withOwner } from "../finding-filters.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { listOf, oneOf, withExample } from "../options.js";
import { adminCommand, onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { time } from "../table.js";
import { Failure, printJson, printLines, printOutcome, safeLine, say } from "../terminal.js";
import { noteUnknownNames } from "../unknown-names.js";

interface CreateOptions extends RemoteOptions, OwnerOptions {
  types: EventType[];
  minSeverity?: Severity;
}

async function create(remote: Remote, url: string, options: CreateOptions): Promise<void> {
  const { client, tenant } = remote;
  if (tenant === undefined) throw new Failure(2, "say whose events it gets: pass --tenant, or set WERKBANK_TENANT");
  const reply = await client.webhooks.create.mutate({
    tenant,
    url,
    types: options.types,
    min_severity: options.minSeverity,
    owner: options.owner,
    tag: options.tag,
  });
  // The secret must be shown whatever becomes of this hint.
  await noteUnknownNames(remote, options).catch(() => undefined);
  if (options.json) return printJson(reply);
  say(`Created the webhook ${reply.id} for ${tenant}. The secret that signs its requests is shown only this once:`);
  await printLines([safeLine(reply.secret)]);
}

function stateOf({ disabled_reason, throttled_until, failing_since }: WebhookRecord): string {
  if (disabled_reason !== null) return `disabled: ${disabled_reason}`;
  if (throttled_until !== null && Date.parse(throttled_until) > Date.now()) return "throttled";
  return failing_since === null ? "ok" : "failing";
}

function list({ client, tenant }: Remote, options: ListOptions): Promise<void> {
  return printList(options, {
    noun: "webhooks",
    fetchPage: (page) => client.webhooks.list.query({ ...page, tenant }),
    columns: {
      ID: (webhook) => webhook.id,
      ...tenantColumn(tenant),
      ORIGIN: (webhook) => webhook.origin,
      OWNER: (webhook) => webhook.owner,
      TAG: (webhook) => webhook.tag,
      TYPES: (webhook) => webhook.types.join(","),
      "MIN SEVERITY": (webhook) => webhook.min_severity,
      PENDING: (webhook) => webhook.pending,
      STATE: stateOf,
      "LAST ATTEMPT": (webhook) => time(webhook.last_attempt_at),
      OUTCOME: (webhook) => webhook.last_outcome,
    },
  });
}

async function sendTest({ client }: Remote, id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.webhooks.test.mutate({ id });
  if (reply.delivered || options.json) await printOutcome(options, reply, `Delivered: ${reply.outcome}.`);
  if (!reply.delivered) throw new Failure(1, `not delivered: ${reply.outcome}`);
}

async function enable({ client }: Remote, id: string, options: RemoteOptions & { address?: string }): Promise<void> {
  const reply = await client.webhooks.enable.mutate({ id, url: options.address });
  const state = reply.was_disabled ? "is enabled again" : "was not disabled";
  await printOutcome(options, reply, `The webhook ${id} ${state}. Its pending events are sent now.`);
}

async function remove({ client }: Remote, id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.webhooks.delete.mutate({ id });
  if (!reply.deleted) throw new Failure(1, "no webhook has that id: see `werkbank webhooks list`");
  await printOutcome(options, reply, `Deleted the webhook ${id}.`);
}

export function define(webhooks: Command): void {
  const example = "werkbank webhooks create https://chat.example/hooks/abc --types findings.found --min-severity high";
  withExample(webhooks, example);

  const description = "Send a tenant's events to an address, and print the secret once";
  withOwner(tenantCommand(webhooks, "create <address>", description, example))
    .requiredOption(
      "--types <types>",
      "the types of event, such as findings.found,job.failed",
      listOf(oneOf(eventTypes)),
    )
    .option("--min-severity <severity>", "leave out findings below this", oneOf(severities))
    .action(onServer(create));

  withPaging(
    tenantCommand(webhooks, "list", "List webhooks, with their last outcome", "werkbank webhooks list"),
  ).action(onServer(list));

  adminCommand(webhooks, "test <id>", "Send a test event now", "werkbank webhooks test ID_FROM_THE_LIST").action(
    onServer(sendTest),
  );

  adminCommand(
    webhooks,
    "enable <id>",
    "Enable a webhook again, and send its pending events",
    "werkbank webhooks enable ID_FROM_THE_LIST",
  )
    .option("--address <address>", "send them, and all later ones, to this address")
    .action(onServer(enable));

  adminCommand(webhooks, "delete <id>", "Delete a webhook", "werkbank webhooks delete ID_FROM_THE_LIST").action(
    onServer(remove),
  );
}
