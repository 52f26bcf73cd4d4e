import { type Command, Option } from "commander";
import { limits } from "../contract/limits.js";
import type { Page } from "../contract/lists.js";
import { wholeNumber } from "./options.js";
import type { RemoteOptions } from "./remote.js";
import { type Columns, printTable } from "./table.js";
import { printJson, say } from "./terminal.js";

export interface ListOptions extends RemoteOptions {
  limit: number;
  all?: boolean;
}

interface Listing<Item> {
  noun: string;
  columns: Columns<Item>;
  fetchPage: (paging: { limit: number; cursor: string | null }) => Promise<Page<Item>>;
  /** Says why the list may be empty. */
  whenEmpty?: () => Promise<void>;
}

export function withPaging(command: Command): Command {
  return command
    .option("--limit <count>", "show at most this many", wholeNumber(1), 100)
    .addOption(new Option("--all", "show every one").conflicts("limit"));
}

/** A column for the tenant, unless the command is about a single one. */
export function tenantColumn(tenant: string | undefined): Columns<{ tenant: string }> {
  return tenant === undefined ? { TENANT: (row) => row.tenant } : {};
}

export async function printList<Item>(
  options: ListOptions,
  { noun, columns, fetchPage, whenEmpty }: Listing<Item>,
): Promise<void> {
  const wanted = options.all ? Infinity : options.limit;
  const items: Item[] = [];
  let cursor: string | null = null;
  do {
    const page: Page<Item> = await fetchPage({ limit: Math.min(wanted - items.length, limits.pageItems), cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor !== null && items.length < wanted);

  if (items.length === 0) await whenEmpty?.();
  if (options.json) await printJson(items);
  else if (items.length > 0) await printTable(items, columns);
  else say(`No ${noun}.`);
  if (cursor !== null) say(`These are the first ${items.length}. Pass --all for the rest.`);
}
