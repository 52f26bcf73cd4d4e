import type { UseQueryResult } from "@tanstack/react-query";
import { type ReactNode, useRef } from "react";
import type { Page } from "../../contract/lists.js";
import { useKeys } from "../app/keyboard.js";
import { tabMemory } from "../app/memory.js";
import { href, hrefWith, navigate, parse, useRoute } from "../app/route.js";
import { type CallOf, refreshMs, useReply } from "../app/session.js";
import { Empty, Loaded } from "./states.js";
import { Table, type TableProps } from "./table.js";

export const pageSize = 50;

/** Cursors only lead forward, so each page's address is remembered under that of the page after it. */
const pageBefore = tabMemory<string>("pages", 200);

/** The address of the next page, which begins at `cursor`. */
export function pageAfter(address: string, cursor: string): string {
  const { path, params } = parse(address);
  const next = href(path, { ...params, cursor, page: String((Number(params.page) || 1) + 1) });
  pageBefore.set(next, address);
  return next;
}

interface Paging {
  limit: number;
  cursor: string | undefined;
}

/** The page of a list procedure that the address names. It costs the same however long the list is. */
export function usePage<Row, Filter extends object>(
  name: string,
  listOf: CallOf<Filter & Paging, Page<Row>>,
  filter: Filter,
  refresh: keyof typeof refreshMs = "normal",
): UseQueryResult<Page<Row>> {
  const { cursor } = useRoute().params;
  return useReply(name, listOf, { ...filter, limit: pageSize, cursor }, { refetchInterval: refreshMs[refresh] });
}

/** The frame of a list: its buttons for pages, and the keys that move between its rows. */
function Paged({ next, children }: { next: string | null | undefined; children: ReactNode }): ReactNode {
  const { cursor, page = "1" } = useRoute().params;
  const frame = useRef<HTMLDivElement>(null);
  const number = Number(page) || 1;
  const turnTo = (address: string): void => {
    navigate(address);
    frame.current?.focus({ preventScroll: true });
    frame.current?.scrollIntoView();
  };
  const move = (step: number): void => {
    const rows = [...(frame.current?.querySelectorAll("tbody tr") ?? [])];
    const index = rows.findIndex((row) => row.contains(document.activeElement));
    rows[Math.max(0, index + step)]?.querySelector<HTMLElement>(".main a")?.focus();
  };
  useKeys({
    j: () => move(1),
    k: () => move(-1),
    x: () => document.activeElement?.closest("tr")?.querySelector<HTMLElement>(".check input")?.click(),
  });
  const previous = number === 2 ? hrefWith({}) : pageBefore.get(location.hash);
  return (
    <div className="paged" ref={frame} tabIndex={-1}>
      {children}
      {(cursor || next) && (
        <nav className="pager" aria-label="Pages">
          <span className="muted">Page {number}</span>
          {cursor && number !== 2 && <button onClick={() => turnTo(hrefWith({}))}>First</button>}
          {cursor && previous && <button onClick={() => turnTo(previous)}>Previous</button>}
          {next && <button onClick={() => turnTo(pageAfter(location.hash, next))}>Next</button>}
        </nav>
      )}
    </div>
  );
}

/** A later page may run empty, as after a triage of its last rows. That says nothing of the pages before it. */
function PageOfRows<Row>({ empty, ...table }: TableProps<Row> & { rows: Row[] }): ReactNode {
  const { cursor } = useRoute().params;
  return <Table {...table} empty={cursor ? <Empty title="Nothing is left on this page" /> : empty} />;
}

export function PagedTable<Row>({
  query,
  ...table
}: TableProps<Row> & { query: UseQueryResult<Page<Row>> }): ReactNode {
  return (
    <Paged next={query.data?.next_cursor}>
      <Loaded query={query}>{({ items }) => <PageOfRows {...table} rows={items} />}</Loaded>
    </Paged>
  );
}

interface WholeProps<Row> extends TableProps<Row> {
  query: UseQueryResult<Row[]>;
  /** The rows to show, in their order. */
  choose: (all: Row[]) => Row[];
}

/** Pages through a list that was fetched whole, so that it could be sorted or searched here. */
export function WholeTable<Row>({ query, choose, ...table }: WholeProps<Row>): ReactNode {
  const all = choose(query.data ?? []);
  const start = Number(useRoute().params.cursor) || 0;
  const end = start + pageSize;
  return (
    <Paged next={end < all.length ? String(end) : null}>
      <Loaded query={query}>{() => <PageOfRows {...table} rows={all.slice(start, end)} />}</Loaded>
    </Paged>
  );
}
