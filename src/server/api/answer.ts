import { fetchRequestHandler } from "@trpc/server/adapters/fetch";
import { WerkbankError } from "../../contract/errors.js";
import type { ProcedureName } from "../../contract/procedures.js";
import { type JsonPath, quoteLargeIntegers } from "../../lib/large-integers.js";
import type { Credential } from "../access/credential.js";
import { parseJson } from "./json.js";
import { appRouter as router } from "./router.js";
import type { Services } from "./services.js";
import { type ApiCall, resolvers } from "./trpc.js";

/** Calls in one request of tRPC's `httpBatchLink`. */
export const maxBatchSize = 100;

/** A request whose credential has been checked. It is plain data, so that another thread can answer it. */
export type ApiRequest = { actor: Credential; path: string } & (
  | { form: "single" | "plain"; name: ProcedureName }
  | { form: "adapter"; method: "GET" | "POST"; query: string; isBatch: boolean; accept: string }
);

export interface Answer {
  status: number;
  body?: string;
}

function callOne(ctx: ApiCall, name: ProcedureName, input: unknown): Promise<unknown> {
  const resolve = resolvers.get(name);
  if (!resolve) throw new WerkbankError("invalid", `${name} is a subscription`);
  return resolve(ctx, input, 0);
}

function toAnswer(form: "single" | "plain", data: unknown): Answer {
  if (form === "single") return { status: 200, body: JSON.stringify({ result: { data } }) };
  return data === null ? { status: 204 } : { status: 200, body: JSON.stringify(data) };
}

async function callThroughAdapter(ctx: ApiCall, req: Request): Promise<Answer> {
  const options = { endpoint: "/trpc", router, maxBatchSize, allowMethodOverride: true };
  const response = await fetchRequestHandler({ ...options, req, createContext: () => ctx });
  return { status: response.status, body: await response.text() };
}

function contextOf(services: Services, actor: Credential, signal?: AbortSignal, largeIntegers?: JsonPath[]): ApiCall {
  return { ...services, actor, allowedTenants: actor.allowedTenants, signal, largeIntegers };
}

/** A subscription's server-sent events. An error is its last event, since that is where tRPC's clients look for one. */
export function answerWithEvents(services: Services, actor: Credential, req: Request): Promise<Response> {
  const ctx = { ...contextOf(services, actor, req.signal), isStreamed: true };
  return fetchRequestHandler({ endpoint: "/trpc", router, req, createContext: () => ctx });
}

/**
 * Runs the request's procedures. Batches and mistakes go through tRPC's adapter, and single calls go straight to their
 * resolver: through tRPC's Node adapter the server took over a fifth more CPU for each job of the benchmark's `slots` row.
 * It is not `async`, so that the text does not outlive its parsing.
 */
export function answer(services: Services, request: ApiRequest, text: string, signal?: AbortSignal): Promise<Answer> {
  const { json, inParams } = quoteLargeIntegers(text);
  const ctx = contextOf(services, request.actor, signal, inParams);
  if (request.form !== "adapter") {
    const { form, name } = request;
    return callOne(ctx, name, parseJson(json)).then((data) => toAnswer(form, data));
  }
  const { method, path, query, isBatch, accept } = request;
  const headers = { accept, "content-type": "application/json" };
  const body = method === "POST" ? json : undefined;
  if (isBatch) ctx.batch = { replyChars: 0 };
  return callThroughAdapter(ctx, new Request(`http://werkbank${path}?${query}`, { method, headers, body, signal }));
}
