import type { IncomingMessage } from "node:http";
import { callTRPCProcedure } from "@trpc/server";
import { fetchRequestHandler } from "@trpc/server/adapters/fetch";
import type { Logger } from "pino";
import type { Authenticator } from "../auth/authenticate.js";
import { authorise, type Credential, holdsRole } from "../auth/credential.js";
import { WerkbankError } from "../contract/errors.js";
import { isProcedureName, type ProcedureName, procedures } from "../contract/procedures.js";
import type { Database } from "../db/connection.js";
import type { QueueState } from "../queue/context.js";
import { bodyRuleOf, bodyRuleOfBatch } from "./body-rules.js";
import { BodyBudget } from "./body.js";
import { trpcRoot } from "./faults.js";
import { parseJson } from "./json.js";
import { appRouter as router } from "./router.js";
import type { ApiCall } from "./trpc.js";

export interface Incoming {
  request: IncomingMessage;
  path: string;
  query: string;
  /** Fires when the caller has gone. */
  signal: AbortSignal;
}

export interface Reply {
  status: number;
  body?: string | Buffer;
  /** The body is JSON unless these say otherwise. */
  headers?: Record<string, string>;
}

export type Route = (incoming: Incoming) => Promise<Reply>;

export interface ApiRoutes {
  /** Everything under `/trpc/`. */
  trpc: Route;
  /** A runner's procedure with no tRPC envelope. */
  plain(name: ProcedureName): Route;
}

/** Calls in one request of tRPC's `httpBatchLink`. */
const maxBatchSize = 100;

export function createApiRoutes(parts: {
  db: Database;
  queue: QueueState;
  auth: Authenticator;
  logger: Logger;
}): ApiRoutes {
  const { db, queue, auth, logger } = parts;
  const budget = new BodyBudget();

  const callAs = (actor: Credential, signal: AbortSignal): ApiCall => ({
    db,
    queue,
    reach: actor.reach,
    actor,
    signal,
    logger,
  });

  /** The credential and its role are checked before any of the body is read. */
  async function callOne(name: ProcedureName, { request, query, signal }: Incoming): Promise<unknown> {
    const credential = await auth.authenticate(request.headers.authorization);
    const { type, roles } = procedures[name];
    authorise(credential, roles, name);
    const call = (text: string): Promise<unknown> => {
      const input = parseJson(text);
      const ctx = callAs(credential, signal);
      return callTRPCProcedure({
        router,
        path: name,
        type,
        ctx,
        signal,
        batchIndex: 0,
        getRawInput: async () => input,
      });
    };
    if (request.method === "GET") return call(new URLSearchParams(query).get("input") ?? "");
    return budget.withBody(request, bodyRuleOf(name), call);
  }

  /** Batches and mistakes. tRPC's adapter takes several times the CPU of `callOne`, so single calls go around it. */
  async function callThroughAdapter(names: string[], { request, path, query, signal }: Incoming): Promise<Reply> {
    const credential = await auth.authenticate(request.headers.authorization);
    const { method } = request;
    if (method !== "GET" && method !== "POST") throw new WerkbankError("invalid", "the method must be GET or POST");
    if (names.length > maxBatchSize)
      throw new WerkbankError("invalid", `a batch must have at most ${maxBatchSize} calls`);
    const allowed = names.filter(isProcedureName).filter((name) => holdsRole(credential, procedures[name].roles));
    return budget.withBody(request, bodyRuleOfBatch(allowed), async (text) => {
      const headers = {
        "content-type": "application/json",
        "trpc-accept": String(request.headers["trpc-accept"] ?? ""),
      };
      const body = method === "POST" ? text : undefined;
      const response = await fetchRequestHandler({
        endpoint: "/trpc",
        req: new Request(`http://werkbank${path}?${query}`, { method, headers, body, signal }),
        router,
        maxBatchSize,
        createContext: () => ({ ...callAs(credential, signal), batch: { replyChars: 0 } }),
      });
      return { status: response.status, body: await response.text() };
    });
  }

  return {
    async trpc(incoming) {
      const name = incoming.path.slice(trpcRoot.length);
      const isSingle = isProcedureName(name) && !/(^|&)batch=1(&|$)/.test(incoming.query);
      if (!isSingle || incoming.request.method !== (procedures[name].type === "query" ? "GET" : "POST")) {
        return callThroughAdapter(name.split(/,|%2C/i), incoming);
      }
      return { status: 200, body: JSON.stringify({ result: { data: await callOne(name, incoming) } }) };
    },

    plain: (name) => async (incoming) => {
      if (!(await auth.runnersCanSignIn())) {
        throw new WerkbankError("not_found", "the runner routes are off until a runner token or an OIDC issuer exists");
      }
      const output = await callOne(name, incoming);
      return output === null ? { status: 204 } : { status: 200, body: JSON.stringify(output) };
    },
  };
}
