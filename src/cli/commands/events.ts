import { setTimeout as sleep } from "node:timers/promises";
import { type Command, Option } from "commander";
import { type EventRecord, type EventType, eventTypes } from "../../contract/events.js";
import type { InputOf } from "../../contract/procedures.js";
import { describeData } from "../../lib/event-text.js";
import { patiently } from "../follow.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { listOf, oneOf, timeAgo, withExample } from "../options.js";
import { onServer, type Remote, tenantCommand } from "../remote.js";
import { brief, type Columns, time } from "../table.js";
import { jsonText, safeLine, say, write } from "../terminal.js";

interface EventOptions extends ListOptions {
  type?: EventType[];
  subject?: string;
  about?: string;
  actor?: string;
  since?: string;
  follow?: boolean;
  cursor?: string;
}

const pollMs = 1000;

function filtersOf({ tenant }: Remote, options: EventOptions): NonNullable<InputOf<"events.list">> {
  const { type, subject, about, actor, since } = options;
  return { tenant, types: type, subject, about, actor, since };
}

function columnsOf({ tenant }: Remote): Columns<EventRecord> {
  return {
    AT: (event) => time(event.at),
    ...tenantColumn(tenant),
    TYPE: (event) => event.type,
    ACTOR: (event) => event.actor,
    SUBJECT: (event) => event.subject,
    DETAILS: (event) => brief(describeData(event).summary, 80),
  };
}

function list(remote: Remote, options: EventOptions): Promise<void> {
  return printList(options, {
    noun: "events",
    fetchPage: (page) => remote.client.events.list.query({ ...filtersOf(remote, options), ...page, order: "newest" }),
    columns: columnsOf(remote),
  });
}

/** Prints a line for each event until nobody reads them. Without a cursor or a time, it begins with what comes next. */
async function follow(remote: Remote, options: EventOptions): Promise<void> {
  const { events } = remote.client;
  let { cursor } = options;
  if (cursor === undefined && options.since === undefined) {
    cursor = (await events.list.query({ tenant: remote.tenant, order: "newest", limit: 1 })).items[0]?.cursor;
  }
  const cells = Object.values(columnsOf(remote));
  const lineOf = (event: EventRecord): string =>
    options.json ? jsonText(event) : `${safeLine(cells.map((cell) => cell(event) ?? "-").join("  "))}\n`;
  say("Following events. Press Ctrl-C to stop.");
  for (;;) {
    const page = await patiently(() => events.list.query({ ...filtersOf(remote, options), cursor }));
    if (page.next_cursor === null) await sleep(pollMs);
    else if (await write(page.items.map(lineOf).join(""))) cursor = page.next_cursor;
    else return;
  }
}

export function define(events: Command): void {
  const example = "werkbank events list --type job.cancelled,job.retried";
  withExample(events, example, "werkbank events list --follow --json");

  withPaging(tenantCommand(events, "list", "List events, newest first", example))
    .option("--type <types>", "only these, such as findings.found", listOf(oneOf(eventTypes)))
    .option("--subject <id>", "only those about this job, schedule, token or finding")
    .option("--about <name>", "only those that name this target, token, person or subject")
    .option("--actor <name>", "only those of this person or token")
    .option("--since <time>", "only those from this time on, such as 2027-01-04 or 7d", timeAgo)
    .addOption(new Option("--follow", "print events as they come, oldest first").conflicts(["limit", "all"]))
    .addOption(new Option("--cursor <cursor>", "follow from the event that had this cursor").implies({ follow: true }))
    .action(onServer((remote, options: EventOptions) => (options.follow ? follow : list)(remote, options)));
}
