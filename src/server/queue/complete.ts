import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { mapTexts } from "../../contract/json.js";
import { completeInput, type ItemError } from "../../contract/leases.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { isOnlyStatus, type ParsedResult } from "../../contract/result.js";
import { spawns } from "../../contract/spawn.js";
import { hiderOf, mayHoldSecret } from "../access/url-secrets.js";
import { arrayText, type Call, nowParam, selectValue } from "../db/call.js";
import { type CompletionAnswer, type CompletionRow, leaseRefusal } from "../db/completion.js";
import { concernsFindings, keptOf, type ScanAnswer, scanAnswer, scanStatement } from "../findings/store.js";
import { hideInSummary } from "../findings/url-secrets.js";
import { answerEach, askForTarget, askUntilFree, busyItem, checkItems, onlyReply } from "./answers.js";
import { hideJobUrls } from "./job-urls.js";
import { readLeaseRef, tokensText } from "./lease-token.js";
import { shared, splitAnswers, weightOfText } from "./sharing.js";
import { completeWithSpawn } from "./spawn.js";
import type { QueueCall } from "./state.js";

type Completion = ParsedInputOf<"jobs.complete">;
type Reply = OutputOf<"jobs.complete"> | ItemError;

export const completionSchema = z.compile(completeInput);

const completedBatch = z.object({
  refusals: z.array(leaseRefusal.nullable()),
  ran_ms: z.array(z.number().nullable()),
  types: z.array(z.string().nullable()),
});
export const completionAnswers = z.compile(
  completedBatch.transform(({ refusals, ran_ms, types }) =>
    refusals.map(
      (refusal, index): CompletionAnswer => refusal ?? { ran_ms: ran_ms[index] ?? 0, type: types[index] ?? "" },
    ),
  ),
);

/**
 * An expression that records one or more results. Its value is `completionAnswers`. The short cuts here and in `summaryOf`
 * together save a tenth of the server's CPU time for large batches.
 */
export function completeStatement(call: Call, rows: readonly CompletionRow[], mayRetry = true): SQL {
  // Postgres fills a short list with nulls, so a column that no result uses costs nothing.
  const column = (field: keyof CompletionRow): string =>
    rows.some((row) => row[field] != null) ? arrayText(rows.map((row) => row[field])) : "{}";
  return sql`werkbank.complete_batch(${column("tenant")}::text::text[], ${column("id")}::text::text[],
    ${tokensText(rows)}::text::bytea[], ${column("status")}::text::text[], ${column("error")}::text::text[],
    ${column("result")}::text::jsonb[], ${mayRetry}::boolean, ${nowParam(call)})`;
}

/** What is kept of a result beside its status and error, as JSON. Most results have nothing else. */
function summaryOf({ result, still_running, progress }: Completion): string | undefined {
  if (!still_running && !progress && isOnlyStatus(result)) return undefined;
  const summary = JSON.stringify({
    // `complete_batch` acts on these two, and does not keep them in the result.
    still_running: still_running || undefined,
    progress: progress ?? undefined,
    ...keptOf(result),
    warnings: result.warnings?.length ? result.warnings : undefined,
    incomplete: result.incomplete?.length ? result.incomplete : undefined,
    revision: result.revision ?? undefined,
    retry: result.retry ?? undefined,
    retry_after_secs: result.retry_after_secs ?? undefined,
  });
  return summary === "{}" ? undefined : summary;
}

function toRow(call: Call, completion: Completion): CompletionRow {
  const { tenant, id, token } = readLeaseRef(call.allowedTenants, completion);
  const { result } = completion;
  return {
    tenant,
    id,
    token,
    status: result.status ?? "failed",
    error: result.error ?? undefined,
    result: summaryOf(completion),
  };
}

export function weightOfResults(rows: readonly CompletionRow[]): number {
  return rows.reduce((sum, { result, error }) => sum + 1 + weightOfText(result) + weightOfText(error), 0);
}

const sharedResults = shared<readonly CompletionRow[], CompletionAnswer[]>({
  share: "results",
  weigh: weightOfResults,
  claims: (rows) => rows.map(({ token }) => token),
  run: async (call, parts) =>
    splitAnswers(parts, await selectValue(call, completionAnswers, completeStatement(call, parts.flat()))),
});

function sendWithoutFindings(call: QueueCall, rows: readonly CompletionRow[]): Promise<CompletionAnswer[]> {
  return sharedResults(call, call.allowedTenants, rows);
}

/** Runs what `scanStatement` gave. */
export type SendScan = (statement: SQL) => Promise<ScanAnswer>;

/** In a transaction of its own, so that a large result holds no lock on the other jobs of its batch. */
async function sendWithFindings(
  call: QueueCall,
  { row, result }: Pending,
  sendScan?: SendScan,
): Promise<CompletionAnswer> {
  async function send(): Promise<ScanAnswer> {
    if (spawns(result)) return completeWithSpawn(call, row, result);
    const statement = await scanStatement(call, row, result);
    if (typeof statement === "string") return statement;
    return sendScan ? sendScan(statement) : selectValue(call, scanAnswer, statement);
  }
  const answer = await askUntilFree(
    () => askForTarget(call, send),
    (given) => given === "busy",
  );
  if (answer !== "lease_lost" && answer !== "duplicate") return answer === "target_busy" ? "busy" : answer;
  // It may have been refused before anything was written. It still says that the work has ended, which can free a key.
  const [refusal = "busy"] = await answerEach([row], (rows) => sendWithoutFindings(call, rows));
  return refusal;
}

export function toReply(call: QueueCall, { row, answer }: Pending): Reply {
  if (answer === "busy") return busyItem;
  if (answer === "lease_lost") call.queue.observer?.leaseLost();
  if (answer === "lease_lost" || answer === "duplicate") return { recorded: false, reason: answer };
  call.queue.observer?.attemptEnded(row.status, answer.ran_ms / 1000, answer.type);
  return { recorded: true };
}

/** A result on its way to the database. */
export interface Pending {
  row: CompletionRow;
  result: ParsedResult;
  /** It has findings or jobs, or is a token's second use, which must come after its first: a statement ends a job once. */
  goesAlone: boolean;
  /** `busy` until it is stored or refused. */
  answer: CompletionAnswer;
}

/** Findings are left to `scanStatement`, which reads their job anyway. */
function mayRepeatUrl({ result: { error, output, warnings, incomplete }, progress }: Completion): boolean {
  return (
    (error ?? output ?? warnings ?? incomplete ?? progress) != null &&
    mayHoldSecret(JSON.stringify([error, output, warnings, incomplete, progress]))
  );
}

function withoutUrls(item: Completion, urls: URL[]): Completion {
  return { ...item, result: hideInSummary(item.result, urls), progress: mapTexts(item.progress, hiderOf(urls)) };
}

export async function toPending(call: QueueCall, given: Completion[]): Promise<Pending[]> {
  const completions = given.some(mayRepeatUrl) ? await hideJobUrls(call, given, mayRepeatUrl, withoutUrls) : given;
  const tokens = given.length > 1 ? new Set<string | null>() : undefined;
  return completions.map((item) => {
    const { result } = item;
    const row = toRow(call, item);
    const isRepeat = row.token !== null && tokens?.has(row.token) === true;
    tokens?.add(row.token);
    return { row, result, goesAlone: isRepeat || concernsFindings(result) || spawns(result), answer: "busy" };
  });
}

export function noteAnswers(all: Pending[], answers: CompletionAnswer[]): void {
  all.forEach((pending, index) => (pending.answer = answers[index] ?? "busy"));
}

export async function record(call: QueueCall, all: Pending[], sendScan?: SendScan): Promise<void> {
  const together = all.filter(({ goesAlone }) => !goesAlone);
  const rows = together.map(({ row }) => row);
  if (rows.length > 0) noteAnswers(together, await answerEach(rows, (asked) => sendWithoutFindings(call, asked)));
  const locked = new Set(together.filter(({ answer }) => answer === "busy").map(({ row }) => row.token));
  for (const pending of all.filter(({ goesAlone }) => goesAlone)) {
    if (!locked.has(pending.row.token)) pending.answer = await sendWithFindings(call, pending, sendScan);
    if (pending.answer === "busy") locked.add(pending.row.token);
  }
}

async function complete(call: QueueCall, completions: Completion[]): Promise<Reply[]> {
  const all = await toPending(call, completions);
  await record(call, all);
  return all.map((pending) => toReply(call, pending));
}

export async function completeJobs(call: QueueCall, batch: ParsedInputOf<"jobs.completeMany">): Promise<Reply[]> {
  const { good, inPlaces } = checkItems(call.allowedTenants, batch, completionSchema);
  return inPlaces(await complete(call, good));
}

export async function completeJob(call: QueueCall, completion: Completion): Promise<OutputOf<"jobs.complete">> {
  return onlyReply<OutputOf<"jobs.complete">>(await complete(call, [completion]));
}
