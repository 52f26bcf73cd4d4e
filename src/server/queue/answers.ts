// How a call answers for each of its jobs: a bad item fails no other, and one whose row is locked is asked for again.

import type { z } from "zod";
import { isServerErrorCode, WerkbankError } from "../../contract/errors.js";
import type { HeldLease, ItemError } from "../../contract/leases.js";
import { parse } from "../../contract/parse.js";
import { backoffMs, pause } from "../../lib/backoff.js";
import { assertCovered } from "../access/allowed.js";
import type { AllowedTenants } from "../db/call.js";
import { withinShare } from "../db/pool-shares.js";
import type { QueueCall } from "./state.js";

const busyMessage = "the job is locked by another transaction; try again";
export const busyItem: ItemError = { error: { code: "busy", message: busyMessage } };
const lostMessage = "the lease is lost: the job has ended, was queued again or has another token";
export const lostItem: ItemError = { error: { code: "lease_lost", message: lostMessage } };

/** What a call about one job throws in place of `lostItem`. */
export function lostLease(): WerkbankError {
  return new WerkbankError("conflict", lostMessage);
}

function isItemError(value: object): value is ItemError {
  return "error" in value;
}

function toItemError(error: unknown): ItemError {
  if (!(error instanceof WerkbankError) || !isServerErrorCode(error.code)) throw error;
  return { error: { code: error.code, message: error.message } };
}

/** The items of a batch that are well-formed, and how to answer for all of them. */
interface CheckedItems<Item> {
  good: Item[];
  /** Takes a reply for each good item. A bad item answers with its error in its own place. */
  inPlaces: <Reply>(replies: Reply[]) => (Reply | ItemError)[];
}

export function checkItems<Item extends HeldLease>(
  allowedTenants: AllowedTenants,
  batch: { tenant?: string | null; items: unknown[] },
  schema: z.ZodType<Item>,
): CheckedItems<Item> {
  if (batch.tenant != null) assertCovered(allowedTenants, batch.tenant);
  const good: Item[] = [];
  const errors = batch.items.map((given) => {
    try {
      const item = parse(schema, given);
      if (batch.tenant != null) item.tenant ??= batch.tenant;
      if (item.tenant != null) assertCovered(allowedTenants, item.tenant);
      good.push(item);
      return undefined;
    } catch (error) {
      return toItemError(error);
    }
  });
  let next = 0;
  return { good, inPlaces: (replies) => errors.map((error) => error ?? replies[next++] ?? busyItem) };
}

/** A single call is a batch of one, whose item error is thrown. */
export function onlyReply<Reply extends object>([reply = busyItem]: (Reply | ItemError)[]): Reply {
  if (!isItemError(reply)) return reply;
  const { code, message } = reply.error;
  throw new WerkbankError(code === "lease_lost" ? "conflict" : code, message);
}

/**
 * Asks until the answer is not `busy` or the time is up, and returns the last answer.
 * No connection is held in between, so a row that stays locked costs the pool nothing.
 */
export async function askUntilFree<Answer>(
  ask: () => Promise<Answer>,
  isBusy: (answer: Answer) => boolean,
  patienceMs = 1000,
): Promise<Answer> {
  const deadline = performance.now() + patienceMs;
  for (let failures = 0; ; failures++) {
    const answer = await ask();
    if (!isBusy(answer) || performance.now() >= deadline) return answer;
    await pause(backoffMs(failures, { firstMs: 2, maxMs: patienceMs / 10 }));
  }
}

export function unlessBusy<Answer>(answer: Answer | "busy"): Answer {
  if (answer === "busy") throw new WerkbankError("busy", busyMessage);
  return answer;
}

/** For one job. Throws `busy` if it stays locked. */
export async function answerOne<Answer extends string | object>(ask: () => Promise<Answer | "busy">): Promise<Answer> {
  return unlessBusy(await askUntilFree(ask, (given) => given === "busy"));
}

/** For a batch. Only the items that were busy are sent again. */
export function answerEach<Item, Answer>(
  items: readonly Item[],
  ask: (items: readonly Item[]) => Promise<(Answer | "busy")[]>,
): Promise<(Answer | "busy")[]> {
  let answers = items.map((): Answer | "busy" => "busy");
  async function askForBusy(): Promise<typeof answers> {
    const later = (await ask(items.filter((_, index) => answers[index] === "busy"))).values();
    return (answers = answers.map((answer) => (answer === "busy" ? (later.next().value ?? answer) : answer)));
  }
  return askUntilFree(askForBusy, (given) => given.includes("busy"));
}

/** Another result for the same target may take seconds to store. */
const targetPatienceMs = 10_000;

/** Repeats a change to a target's findings until it has the target to itself, or the time is up. */
export function askForTarget<Answer>(
  call: QueueCall,
  change: () => Promise<Answer | "target_busy">,
): Promise<Answer | "target_busy"> {
  const ask = (): Promise<Answer | "target_busy"> => withinShare(call, "findings", change);
  return askUntilFree(ask, (given) => given === "target_busy", targetPatienceMs);
}
