import { type AnyTRPCProcedure, initTRPC, tracked, type TRPCBuiltRouter } from "@trpc/server";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import { member } from "../../contract/json.js";
import { describeIssues, parse } from "../../contract/parse.js";
import {
  type OutputOf,
  type ParsedInputOf,
  type ProcedureName,
  type Procedures,
  procedures,
} from "../../contract/procedures.js";
import type { JsonPath } from "../../lib/large-integers.js";
import { covers } from "../access/allowed.js";
import { authorise, type Credential } from "../access/credential.js";
import { assertWithinTargets } from "../access/targets.js";
import { type HoldConnection, shareOf, sharePool, withinShare } from "../db/pool-shares.js";
import type { QueueCall } from "../queue/state.js";
import { toFault, toTrpcShape, trpcRoot } from "./faults.js";
import type { ProcedureOf, RootTypes } from "./router-type.js";
import { requesterOf, type Services } from "./services.js";

export interface ApiCall extends QueueCall, Services {
  actor: Credential;
  holdConnection?: HoldConnection;
  /** Shared by the calls of one batch, whose answers are all held until the last is ready. */
  batch?: { replyChars: number };
  /** Where the request's body has `params` that parsing may have rounded. In a batch, a path starts with the call's index. */
  largeIntegers?: JsonPath[];
  /** The answer is sent as it comes, and not gathered first. */
  isStreamed?: boolean;
}

const maxBatchReplyMiB = 16;
const takeJobs = new Set<string>(["jobs.enqueue", "jobs.enqueueMany", "schedules.put"] satisfies ProcedureName[]);

const trpc = initTRPC.context<ApiCall>().create({
  errorFormatter: ({ error, path, ctx }) => toTrpcShape(toFault(error, ctx?.faults, path), path),
  // Pings keep proxies from dropping a quiet watch, and let its client tell that from a dead connection.
  sse: { ping: { enabled: true, intervalMs: 10_000 }, client: { reconnectAfterInactivityMs: 30_000 } },
});

/** A job with an integer that may have been rounded is refused, since its runner would act on another number. */
function refuseLargeIntegers({ largeIntegers = [], batch }: ApiCall, batchIndex: number): void {
  const path = batch
    ? largeIntegers.find(([index]) => String(index) === String(batchIndex))?.slice(1)
    : largeIntegers[0];
  if (path)
    throw new WerkbankError("invalid", describeIssues([{ path, message: "an integer this large must be quoted" }]));
}

/** A call counts against its tenant, as far as that is known before its input is checked. */
function requesterOfCall({ actor }: ApiCall, input: unknown): string {
  const named = member(input, "tenant") ?? member(member(member(input, "jobs"), 0), "tenant");
  return typeof named === "string" && covers(actor.allowedTenants, named) ? named : requesterOf(actor);
}

/** Runs a query that has got its connection, unless nobody would get the answer. */
async function readIfWanted({ signal, batch }: ApiCall, read: () => Promise<unknown>): Promise<unknown> {
  if (signal?.aborted) throw new WerkbankError("unavailable", "the caller has gone");
  if (batch && batch.replyChars > maxBatchReplyMiB * 2 ** 20) {
    throw new WerkbankError("too_large", `the batch's answers are larger than ${maxBatchReplyMiB} MiB; ask alone`);
  }
  const data = await read();
  if (batch) batch.replyChars += JSON.stringify(data).length;
  return data;
}

type Handler<Name extends ProcedureName> = (
  call: ApiCall,
  input: ParsedInputOf<Name>,
) => Procedures[Name]["type"] extends "subscription" ? AsyncIterable<OutputOf<Name>> : Promise<OutputOf<Name>>;

type Resolver = (ctx: ApiCall, input: unknown, batchIndex: number) => Promise<unknown>;

/** What answers each query and mutation that `routerOf` was given. tRPC's procedures only pass their calls on to these. */
export const resolvers = new Map<ProcedureName, Resolver>();

/** What a subscription's handler yields. */
type Events = AsyncIterable<{ id: string; data: unknown }>;

/**
 * Checks the role and the input as the contract gives them, and hands the handler a database whose statements wait for
 * a connection of their share, so that no operation has to ask for one.
 */
function procedureOf(
  name: ProcedureName,
  handler: (call: ApiCall, input: unknown) => Promise<unknown> & Events,
): AnyTRPCProcedure {
  const { type, roles } = procedures[name];
  const schema = z.compile(procedures[name].input);
  // tRPC passes the input on unchecked, since `parse` has errors that name each field and quote no value.
  const procedure = trpc.procedure.input(z.unknown());
  const share = shareOf(name);
  function callOf(ctx: ApiCall, input: unknown): ApiCall {
    authorise(ctx.actor, roles, name);
    const { db, holdConnection } = sharePool(
      { db: ctx.db.named(name), queue: ctx.queue },
      share,
      requesterOfCall(ctx, input),
    );
    return { ...ctx, db, holdConnection };
  }

  async function check(call: ApiCall, input: unknown): Promise<unknown> {
    const parsed = parse(schema, input ?? undefined);
    if (call.actor.targets) await assertWithinTargets(call, parsed);
    return parsed;
  }

  if (type === "subscription") {
    return procedure.subscription(async function* ({ ctx, input }) {
      if (!ctx.isStreamed)
        throw new WerkbankError("invalid", `a subscription is a GET of ${trpcRoot}${name}, in no batch`);
      const call = callOf(ctx, input);
      for await (const { id, data } of handler(call, await check(call, input))) yield tracked(id, data);
    });
  }
  const resolve: Resolver = (ctx, input, batchIndex) => {
    const call = callOf(ctx, input);
    if (takeJobs.has(name)) refuseLargeIntegers(ctx, batchIndex);
    const run = async (): Promise<unknown> => handler(call, await check(call, input));
    if (type === "mutation") return run();
    // A query holds one connection throughout, so that few large answers are built at once. One that sleeps holds none.
    return name === "jobs.wait" ? readIfWanted(call, run) : withinShare(call, "reads", () => readIfWanted(call, run));
  };
  resolvers.set(name, resolve);
  return procedure[type](({ ctx, input, batchIndex = 0 }) => resolve(ctx, input, batchIndex));
}

type GroupOf<Name> = Name extends `${infer Group}.${string}` ? Group : never;

/** `{ jobs: { lease: … } }` for the procedure `jobs.lease`. */
type Handlers = {
  [Group in GroupOf<ProcedureName>]: {
    [Name in ProcedureName as Name extends `${Group}.${infer Method}` ? Method : never]: Handler<Name>;
  };
};

/**
 * The router's type keeps the handlers' names, so that going to the definition of a client's call leads to its handler.
 * It leaves out their context, which would bring Drizzle and the driver into a client's declarations.
 */
export function routerOf<Given extends Handlers>(
  handlers: Given,
): TRPCBuiltRouter<
  RootTypes,
  { [Group in keyof Given]: { [Method in keyof Given[Group]]: ProcedureOf<`${Group & string}.${Method & string}`> } }
> {
  // Handlers has the contract's names and types, which the compiler cannot follow through a loop. Hence the casts.
  const record = Object.entries(handlers).flatMap(([group, methods]) =>
    Object.entries(methods).map(([method, handler]) => {
      const name = `${group}.${method}` as ProcedureName;
      return [name, procedureOf(name, handler as never)] as const;
    }),
  );
  return trpc.router(Object.fromEntries(record)) as never;
}
