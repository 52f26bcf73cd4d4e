import type { StandardSchemaV1 } from "@standard-schema/spec";
import { initTRPC } from "@trpc/server";
import type { Logger } from "pino";
import { z } from "zod";
import { authorise, type Credential } from "../auth/credential.js";
import { WerkbankError } from "../contract/errors.js";
import { parse } from "../contract/parse.js";
import {
  type InputOf,
  isProcedureName,
  type ParsedInputOf,
  type ProcedureName,
  inputSchemas,
  procedures,
} from "../contract/procedures.js";
import type { QueueCall } from "../queue/context.js";
import { withinShare } from "../queue/pool-shares.js";
import { toFault, toTrpcShape } from "./faults.js";

export interface ApiCall extends QueueCall {
  actor: Credential;
  logger: Logger;
  /** Shared by the calls of one batch, whose answers are all held until the last is ready. */
  batch?: { replyChars: number };
}

const maxWaitingQueries = 1000;
const maxBatchReplyMiB = 16;

const trpc = initTRPC.context<ApiCall>().create({
  errorFormatter: ({ error, path, ctx }) => toTrpcShape(toFault(error, ctx?.logger, path), path),
});

/** Admits the roles that the contract lists for the procedure. One that the contract lacks admits nobody. */
const checkRole = trpc.middleware(({ ctx, path, next }) => {
  authorise(ctx.actor, isProcedureName(path) ? procedures[path].roles : [], path);
  return next();
});

/** Queries take turns on their share of the pool. A line that is too long is not joined. */
const shareReads = trpc.middleware(({ ctx, type, next }) => {
  if (type !== "query") return next();
  if (ctx.queue.poolShare.reads.pendingCount >= maxWaitingQueries) {
    throw new WerkbankError("too_many_requests", "too many queries are waiting; try again");
  }
  return withinShare(ctx, "reads", async () => {
    const { batch, signal } = ctx;
    if (signal?.aborted) throw new WerkbankError("unavailable", "the caller has gone");
    if (batch && batch.replyChars > maxBatchReplyMiB * 2 ** 20) {
      throw new WerkbankError("too_large", `the batch's answers are larger than ${maxBatchReplyMiB} MiB; ask alone`);
    }
    const result = await next();
    if (batch && result.ok) batch.replyChars += JSON.stringify(result.data).length;
    return result;
  });
});

export const router = trpc.router;

/** The base of every procedure. */
export const guarded = trpc.procedure.use(checkRole).use(shareReads);

/** The procedure's zod schema, wrapped so that its errors name each field and quote no value. */
export function inputOf<Name extends ProcedureName>(name: Name): StandardSchemaV1<InputOf<Name>, ParsedInputOf<Name>> {
  const schema: z.ZodType<ParsedInputOf<Name>> = z.compile(inputSchemas[name].input);
  return {
    "~standard": { version: 1, vendor: "zod", validate: (given) => ({ value: parse(schema, given ?? undefined) }) },
  };
}
