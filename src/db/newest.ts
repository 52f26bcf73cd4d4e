import { and, desc, type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { z } from "zod";
import type { Page, PageInput } from "../contract/lists.js";
import { cursorText, cursorTime, fromCursorTime, pageSize, readCursor, toCursorTime } from "./paging.js";

interface Clauses {
  /** To be selected as `key`. */
  key: SQL<string>;
  where: SQL | undefined;
  order: SQL[];
  limit: number;
}

/** A page of small rows from Drizzle's builder, newest first. `name` breaks the ties of `time`. */
export async function newestPage<Item>(
  input: PageInput,
  { time, name, where }: { time: PgColumn; name: PgColumn; where?: SQL },
  select: (clauses: Clauses) => PromiseLike<{ item: Item; key: string }[]>,
): Promise<Page<Item>> {
  const after = readCursor(input, z.tuple([cursorTime, cursorText]));
  const size = pageSize(input);
  const rows = await select({
    key: sql`json_build_array(${toCursorTime(time)}, ${name})::text`,
    where: and(where, after && sql`(${time}, ${name}) < (${fromCursorTime(after[0])}, ${after[1]}::text)`),
    order: [desc(time), desc(name)],
    // The extra row only shows that more follow.
    limit: size + 1,
  });
  const last = rows.length > size ? rows[size - 1] : undefined;
  return {
    items: rows.slice(0, size).map((row) => row.item),
    next_cursor: last ? Buffer.from(last.key).toString("base64url") : null,
  };
}
