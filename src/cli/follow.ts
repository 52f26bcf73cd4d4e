import pRetry, { type RetryContext } from "p-retry";
import { allPages, type Client } from "../client/endpoint.js";
import { isRetryable, toWerkbankError } from "../client/errors.js";
import { longestOutageMs } from "../client/subscription.js";
import type { InputOf, OutputOf } from "../contract/procedures.js";
import type { LogRecord } from "../contract/records.js";
import type { WatchEvent } from "../contract/watch.js";
import { say } from "./terminal.js";

export interface JobName {
  tenant: string | undefined;
  job_id: string;
}

export type JobDetails = OutputOf<"jobs.get">;

const sayTryingAgain = ({ message }: Error): void => say(`Trying again: ${message}`);

/** Repeats a read until the server is back, since the job goes on without it. */
export function patiently<Reply>(read: () => Promise<Reply>): Promise<Reply> {
  function shouldRetry({ error: thrown, attemptNumber }: RetryContext): boolean {
    const error = toWerkbankError(thrown);
    if (isRetryable(error) && attemptNumber === 1) sayTryingAgain(error);
    return isRetryable(error);
  }
  return pRetry(read, {
    retries: Infinity,
    maxRetryTime: longestOutageMs,
    minTimeout: 125,
    maxTimeout: 3000,
    randomize: true,
    shouldRetry,
  });
}

/** All of a list, in memory. */
export async function allItems<Item>(fetchPage: Parameters<typeof allPages<Item>>[0]): Promise<Item[]> {
  const items: Item[] = [];
  for await (const item of allPages(fetchPage)) items.push(item);
  return items;
}

/** Maps several items at a time, and keeps their order. After a failure it begins no more. */
export async function mapAtOnce<Item, Value>(
  items: readonly Item[],
  atOnce: number,
  map: (item: Item) => Promise<Value>,
): Promise<Value[]> {
  const values: Value[] = [];
  const pending = [...items.entries()].reverse();
  async function work(): Promise<void> {
    try {
      for (let next = pending.pop(); next; next = pending.pop()) values[next[0]] = await map(next[1]);
    } finally {
      pending.length = 0;
    }
  }
  await Promise.all(Array.from({ length: atOnce }, work));
  return values;
}

/**
 * Hands each event of a job's watch to `onEvent`, and resolves when the watch is over or `signal` fires. The watch waits
 * out an outage by itself, but not one that keeps it from beginning.
 */
export function followJob(
  client: Client,
  input: InputOf<"jobs.watch">,
  onEvent: (event: WatchEvent) => void,
  signal?: AbortSignal,
): Promise<void> {
  let isDown = false;
  return patiently(
    () =>
      new Promise((onComplete, onError) => {
        client.jobs.watch.subscribe(input, {
          signal,
          onData: ({ data }) => onEvent(data),
          onConnectionStateChange({ error }) {
            if (error && !isDown) sayTryingAgain(toWerkbankError(error));
            isDown = error !== null;
          },
          onComplete,
          onError,
        });
      }),
  );
}

/** Prints each piece of a job's log in order, until the watch is over or `print` says that nobody reads. */
export async function followLog(
  client: Client,
  input: InputOf<"jobs.watch">,
  print: (entry: LogRecord) => Promise<boolean>,
): Promise<void> {
  const unread = new AbortController();
  let printed = Promise.resolve(true);
  function onEvent(event: WatchEvent): void {
    if (event.type !== "log") return;
    const { attempt, seq, text } = event;
    printed = printed.then((isRead) => isRead && print({ attempt, seq, text }));
    printed.then(
      (isRead) => isRead || unread.abort(),
      () => unread.abort(),
    );
  }
  await followJob(client, input, onEvent, unread.signal).finally(() => printed);
}
