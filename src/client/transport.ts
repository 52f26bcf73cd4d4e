import { setMaxListeners } from "node:events";
import http from "node:http";
import https from "node:https";
import { urlToHttpOptions } from "node:url";
import { TRPCClientError } from "@trpc/client";
import { isPlainObject } from "../contract/json.js";
import { type ClientOptions, endpointOf } from "./endpoint.js";
import { jsonBytes } from "./json-bytes.js";
import { agentFor, proxyFor } from "./proxy.js";

/** tRPC's wire format on node:http. Through `httpLink` and `fetch`, a call takes several times the CPU. */
export interface Transport {
  send: (procedure: string, isQuery: boolean, input: unknown, signal?: AbortSignal | null) => Promise<unknown>;
  /** Closes every socket, ending the calls under way. */
  close: () => void;
}

interface Reply {
  status?: number;
  text: string;
}

/** Longer than the longest poll. A connection that is silent for this long is dead. */
const silenceMs = 120_000;

/** The data of a tRPC reply. Anything else is thrown as `httpLink` would throw it. */
function dataOf({ status, text }: Reply): unknown {
  const meta = { response: { status } };
  let reply: unknown;
  try {
    reply = JSON.parse(text);
  } catch (cause) {
    throw new TRPCClientError("the reply is not JSON", { cause: cause instanceof Error ? cause : undefined, meta });
  }
  if (isPlainObject(reply) && isPlainObject(reply.result)) return reply.result.data;
  throw TRPCClientError.from(isPlainObject(reply) && reply.error ? reply : new Error("the reply is not tRPC's"), {
    meta,
  });
}

function readReply(outgoing: http.ClientRequest): Promise<Reply> {
  return new Promise((resolve, reject) => {
    outgoing.on("response", (response) => {
      const chunks: Buffer[] = [];
      response.on("data", (chunk: Buffer) => chunks.push(chunk));
      response.on("end", () => resolve({ status: response.statusCode, text: Buffer.concat(chunks).toString() }));
      response.on("error", reject);
    });
    outgoing.on("timeout", () => outgoing.destroy(new Error("the server stopped answering")));
    outgoing.on("error", reject);
  });
}

/** An import may be tens of MB, and Node would copy a long text once more to join it to the headers. */
function bodyOf(procedure: string, input: unknown): (string | Buffer)[] {
  if (procedure === "findings.import") return jsonBytes(input);
  const json = JSON.stringify(input) ?? "";
  return [json.length > 2 ** 20 ? Buffer.from(json) : json];
}

function endWith(outgoing: http.ClientRequest, pieces: (string | Buffer)[]): http.ClientRequest {
  const length = pieces.reduce((sum, piece) => sum + Buffer.byteLength(piece), 0);
  outgoing.setHeader("content-length", length);
  for (const piece of pieces.slice(0, -1)) outgoing.write(piece);
  return outgoing.end(pieces.at(-1));
}

/** The sockets to one server. Idle ones do not keep the process alive. */
function openSockets(url: URL): { agent: Promise<http.Agent>; close: () => void } {
  // An agent does not know of a socket until its proxy has answered, so such a socket is closed through a signal.
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const agent = agentFor(url, {
    keepAlive: true,
    timeout: silenceMs,
    ...(proxyFor(url) && { signal: closing.signal }),
  });
  function close(): void {
    closing.abort();
    // If the agent could not be made, the calls that needed it have said so.
    agent.then((made) => made.destroy()).catch(() => {});
  }
  return { agent, close };
}

/** A closed transport opens new sockets when it is used again. */
export function openTransport(options: ClientOptions): Transport {
  const endpoint = endpointOf(options);
  const url = new URL(endpoint.url);
  const { hostname, port, path: root } = urlToHttpOptions(url);
  const { request } = url.protocol === "https:" ? https : http;
  // A proxy setting that cannot be read is reported now, and not as an outage at each call.
  proxyFor(url);
  let sockets: ReturnType<typeof openSockets> | undefined;
  const underWay = new Set<() => void>();

  function send(procedure: string, isQuery: boolean, input: unknown, signal?: AbortSignal | null): Promise<unknown> {
    let outgoing: http.ClientRequest | undefined;
    let aborted: Error | undefined;

    function ask(agent: http.Agent, given: Record<string, string>): Promise<Reply> {
      if (aborted) throw aborted;
      const query = isQuery && input !== undefined ? `?input=${encodeURIComponent(JSON.stringify(input))}` : "";
      const path = `${root}/${procedure}${query}`;
      const body = isQuery ? undefined : bodyOf(procedure, input);
      const headers = { ...given, "content-type": "application/json" };
      const method = isQuery ? "GET" : "POST";
      outgoing = request({ agent, protocol: url.protocol, hostname, port, path, headers, method });
      // A reused socket would keep the shorter timeout that a Keep-Alive header asked for while it was idle.
      outgoing.setTimeout(silenceMs);
      return readReply(body ? endWith(outgoing, body) : outgoing.end());
    }

    async function call(): Promise<unknown> {
      const agent = await (sockets ??= openSockets(url)).agent;
      const headers = await endpoint.headers();
      const reply = await ask(agent, headers);
      if (reply.status !== 401) return dataOf(reply);
      // The token may have expired on its way, and been renewed since.
      const renewed = await endpoint.headers();
      return dataOf(renewed.authorization === headers.authorization ? reply : await ask(agent, renewed));
    }

    return new Promise((resolve, reject) => {
      // It rejects at once, since the call may be waiting for a token function or a proxy that hangs.
      function abort(): void {
        aborted = new DOMException("the call was aborted", "AbortError");
        outgoing?.destroy(aborted);
        reject(aborted);
        forget();
      }
      function forget(): void {
        underWay.delete(abort);
        signal?.removeEventListener("abort", abort);
      }
      if (signal?.aborted) return abort();
      underWay.add(abort);
      signal?.addEventListener("abort", abort);
      void call().then(resolve, reject).then(forget);
    });
  }

  function close(): void {
    for (const abort of underWay) abort();
    sockets?.close();
    sockets = undefined;
  }
  return { send, close };
}
