import type { IncomingMessage } from "node:http";
import { setImmediate as nextLoop, setTimeout as sleep } from "node:timers/promises";
import { WerkbankError } from "../../contract/errors.js";
import { limits } from "../../contract/limits.js";
import { isProcedureName, type ProcedureName, procedures } from "../../contract/procedures.js";
import type { Authenticator } from "../access/authenticate.js";
import { authorise, holdsRole } from "../access/credential.js";
import { assertTokenValid } from "../access/still-valid.js";
import { answer, answerWithEvents, type ApiRequest, maxBatchSize } from "./answer.js";
import { BodyBudget, type BodyRule, bodyRuleOf, bodyRuleOfBatch } from "./body.js";
import { trpcRoot } from "./faults.js";
import { decodeBody } from "./json.js";
import type { LargeCalls } from "./large-calls.js";
import { requesterOf, type Services } from "./services.js";

export interface Incoming {
  request: IncomingMessage;
  /** Without the base path. */
  path: string;
  query: string;
  /** Fires when the caller has gone. */
  signal: AbortSignal;
}

export interface Reply {
  status: number;
  body?: string | Buffer;
  /** In place of `body`, for what is too large to hold. */
  stream?: AsyncIterable<Uint8Array>;
  /** Set for a query that came as a POST. Like the answer to any GET, its answer may be dropped and asked for again. */
  isQuery?: boolean;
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

/** From this size on, parsing and checking a body takes milliseconds. */
const slowBodyBytes = 64 * 1024;
const maxRestMs = 100;
/** The sender decides how long a body takes, and could hold one back until its token has been revoked. */
const recheckAfterMs = 500;
/** The last two ask proxies and compressing middleware not to hold events back. */
const eventStreamHeaders = {
  "content-type": "text/event-stream",
  "cache-control": "no-store, no-transform",
  "x-accel-buffering": "no",
};

/**
 * Lets slow bodies go one at a time, and after each leaves the event loop free for as long as that one held it.
 * A heartbeat needs several rounds of the loop, and would otherwise wait for a body in each.
 */
function createPacer(): () => Promise<void> {
  let rested = Promise.resolve();
  async function rest(): Promise<void> {
    const startedAt = performance.now();
    await nextLoop();
    await sleep(Math.min(performance.now() - startedAt, maxRestMs));
  }
  return () => {
    const mayGo = rested;
    rested = mayGo.then(rest);
    return mayGo;
  };
}

function isQuery(name: ProcedureName): boolean {
  return procedures[name].type === "query";
}

export function createApiRoutes(services: Services, auth: Authenticator, largeCalls?: LargeCalls): ApiRoutes {
  const budget = new BodyBudget();
  const paceSlowBody = createPacer();

  /** Reads the body and answers, in a way that leaves the event loop free for heartbeats. */
  function answerWithBody(call: ApiRequest, rule: BodyRule, { request, signal }: Incoming): Promise<Reply> {
    const startedAt = performance.now();
    return budget.withBody(request, rule, requesterOf(call.actor), async (pieces, bytes) => {
      if (performance.now() - startedAt > recheckAfterMs) await assertTokenValid({ ...services, actor: call.actor });
      if (largeCalls && bytes > limits.bodyBytes) return largeCalls.answer(call, pieces, rule.badText, signal);
      if (bytes > slowBodyBytes && rule.share !== "heartbeats") await paceSlowBody();
      return answer(services, call, decodeBody(pieces, rule.badText), signal);
    });
  }

  /** The credential and its role are checked before any of the body is read. */
  async function callOne(form: "single" | "plain", name: ProcedureName, incoming: Incoming): Promise<Reply> {
    const { request, path, query, signal } = incoming;
    const actor = await auth.authenticate(request.headers.authorization);
    authorise(actor, procedures[name].roles, name);
    const call = { form, name, actor, path };
    if (request.method === "GET") return answer(services, call, new URLSearchParams(query).get("input") ?? "", signal);
    const reply = await answerWithBody(call, bodyRuleOf(name), incoming);
    return isQuery(name) ? { ...reply, isQuery: true } : reply;
  }

  async function subscribe(name: ProcedureName, { request, path, query, signal }: Incoming): Promise<Reply> {
    const actor = await auth.authenticate(request.headers.authorization);
    authorise(actor, procedures[name].roles, name);
    const lastEventId = request.headers["last-event-id"];
    const headers = typeof lastEventId === "string" ? { "last-event-id": lastEventId } : undefined;
    const response = await answerWithEvents(
      services,
      actor,
      new Request(`http://werkbank${path}?${query}`, { headers, signal }),
    );
    if (!response.ok || !response.body) return { status: response.status, body: await response.text() };
    return { status: 200, stream: response.body, headers: eventStreamHeaders };
  }

  async function callMany(names: string[], isBatch: boolean, incoming: Incoming): Promise<Reply> {
    const { request, path, query } = incoming;
    const actor = await auth.authenticate(request.headers.authorization);
    const { method } = request;
    if (method !== "GET" && method !== "POST") throw new WerkbankError("invalid", "the method must be GET or POST");
    if (names.length > maxBatchSize)
      throw new WerkbankError("invalid", `a batch must have at most ${maxBatchSize} calls`);
    const allowed = names.filter(isProcedureName).filter((name) => holdsRole(actor, procedures[name].roles));
    // A client asks for a streamed answer in either of these.
    const accept = String(request.headers["trpc-accept"] ?? request.headers.accept ?? "");
    const call: ApiRequest = { form: "adapter", actor, path, method, query, isBatch, accept };
    return { ...(await answerWithBody(call, bodyRuleOfBatch(allowed), incoming)), isQuery: allowed.every(isQuery) };
  }

  return {
    trpc(incoming) {
      const { method } = incoming.request;
      const name = incoming.path.slice(trpcRoot.length);
      const isBatch = incoming.query !== "" && new URLSearchParams(incoming.query).get("batch") === "1";
      const isAlone = isProcedureName(name) && !isBatch;
      if (isAlone && procedures[name].type === "subscription") {
        return method === "GET" ? subscribe(name, incoming) : callMany([name], false, incoming);
      }
      // A query may come as a POST too, which is what tRPC's `methodOverride` sends.
      const isSingle = isAlone && (method === "POST" || (method === "GET" && isQuery(name)));
      return isSingle ? callOne("single", name, incoming) : callMany(name.split(/,|%2C/i), isBatch, incoming);
    },

    plain: (name) => async (incoming) => {
      if (!(await auth.runnersCanSignIn())) {
        throw new WerkbankError("not_found", "the runner routes are off until a runner token or an OIDC issuer exists");
      }
      return callOne("plain", name, incoming);
    },
  };
}
