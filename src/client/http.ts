import { setMaxListeners } from "node:events";
import type { ConnectionOptions } from "node:tls";
import type * as undici from "undici";
import { errorCode } from "../contract/errors.js";
import { atDeadline, type Deadline } from "../lib/backoff.js";
import { proxyFor } from "./proxy.js";

export interface HttpRequest {
  url: URL;
  method?: "GET" | "POST" | "PUT" | "DELETE";
  headers?: Record<string, string>;
  body?: string | Buffer | Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
  signal?: AbortSignal;
}

export type HttpReply = undici.Dispatcher.ResponseData;

/** A request as it is sent, with nothing added. */
export interface BareRequest extends Pick<HttpRequest, "body"> {
  origin: string;
  path: string;
  method: NonNullable<HttpRequest["method"]>;
  headers: Record<string, string | undefined>;
}

export interface TextReply {
  status: number;
  text: string;
}

export interface HttpClient {
  /** Follows no redirect. Unlike `fetch`, it leaves a gzip-encoded reply as it is, and takes a fifth of the CPU. */
  request(request: HttpRequest): Promise<HttpReply>;
  /** As `request`, for a reply that is read whole. It builds no stream, which saves a busy runner a fifth of its CPU. */
  requestText(request: BareRequest, deadline: Deadline): Promise<TextReply>;
  /** Closes every socket for good, ending the requests under way. Idle sockets do not keep the process alive. */
  close(): void;
  /** Fires at `close`. */
  closing: AbortSignal;
}

interface HttpOptions {
  /** A connection that is silent for this long is dead. */
  silenceMs: number;
  /** Reaches the host directly, with these TLS settings, whatever proxy the environment names. */
  direct?: ConnectionOptions;
}

export const userAgent = { "user-agent": "werkbank" };

const aborted = (): Error => new DOMException("the call was aborted", "AbortError");

/** Rejects at the deadline, even if `work` takes no notice of it. */
export function unlessAborted<Value>(work: Promise<Value>, deadline: Deadline): Promise<Value> {
  return new Promise((resolve, reject) => {
    const cancel = atDeadline(deadline, () => reject(aborted()));
    void work.then(resolve, reject).then(cancel);
  });
}

/** Whether the other side hung up, or fell silent, in the middle of a request or a reply. */
export function isBrokenConnection(error: unknown): boolean {
  const code = errorCode(error) ?? (error instanceof Error ? error.name : "");
  return /^(ECONNRESET|EPIPE|UND_ERR_(SOCKET|BODY_TIMEOUT|RES_CONTENT_LENGTH)|HPE_|HTTPParserError)/.test(code);
}

function basicAuthorization({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64")}`;
}

/** Loading it takes a tenth of a second, which a program that sends nothing should not spend. */
let library: typeof undici | undefined;

/** undici cannot close a socket that is still connecting, so each socket gets `signal`. */
function openPool(
  { Pool, ProxyAgent }: typeof undici,
  origin: string,
  options: HttpOptions,
  signal: AbortSignal,
): undici.Dispatcher {
  const connect = { ...options.direct, signal };
  const proxy = options.direct ? undefined : proxyFor(new URL(origin));
  if (!proxy) return new Pool(origin, { connect });
  // Many proxies allow a tunnel only to port 443, so plain HTTP is forwarded instead.
  const token = basicAuthorization(proxy);
  return new ProxyAgent({ uri: proxy.origin, token, proxyTunnel: false, proxyTls: connect });
}

function readText(
  pool: undici.Dispatcher,
  request: undici.Dispatcher.DispatchOptions,
  deadline: Deadline,
): Promise<TextReply> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let status = 0;
    let isAborted = false;
    let underWay: undici.Dispatcher.DispatchController | undefined;
    const abort = (): void => {
      isAborted = true;
      reject(aborted());
      underWay?.abort(aborted());
    };
    const cancel = atDeadline(deadline, abort);
    if (isAborted) return;
    pool.dispatch(request, {
      onRequestStart(controller) {
        underWay = controller;
        if (isAborted) abort();
      },
      onResponseStart: (_, given) => void (status = given),
      onResponseData: (_, chunk) => void chunks.push(chunk),
      onResponseEnd() {
        cancel();
        resolve({ status, text: String(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)) });
      },
      onResponseError(_, error) {
        cancel();
        reject(error);
      },
    });
  });
}

/** What sends every request to a server, a file store, a webhook's receiver, a key server or Kubernetes. */
export function createHttpClient(options: HttpOptions): HttpClient {
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  /** By origin. undici's `Agent` would keep these too, and cost a busy runner a fifth more CPU. */
  const pools = new Map<string, undici.Dispatcher>();

  async function poolFor(origin: string): Promise<undici.Dispatcher> {
    library ??= await import("undici");
    closing.signal.throwIfAborted();
    const pool = pools.get(origin) ?? openPool(library, origin, options, closing.signal);
    pools.set(origin, pool);
    return pool;
  }

  function dispatchOptions({ origin, path, method, headers, body }: BareRequest): undici.Dispatcher.DispatchOptions {
    const { silenceMs } = options;
    // undici documents iterables as bodies, and its types leave them out.
    const given = body as undici.Dispatcher.DispatchOptions["body"];
    return { origin, path, method, headers, body: given, headersTimeout: silenceMs, bodyTimeout: silenceMs };
  }

  async function send({ url, method = "GET", body, signal, ...request }: HttpRequest): Promise<HttpReply> {
    const headers = { ...userAgent, authorization: basicAuthorization(url), ...request.headers };
    const bare = { origin: url.origin, path: url.pathname + url.search, method, headers, body };
    const reply = await (await poolFor(url.origin)).request({ ...dispatchOptions(bare), signal });
    // A body that is dropped unread raises an error, which would end the process. Its reader still gets every error.
    reply.body.on("error", () => {});
    return reply;
  }

  return {
    // undici heeds a signal only once it has a connection.
    request: (request) => unlessAborted(send(request), { signals: [request.signal] }),
    requestText(request, deadline) {
      const pool = pools.get(request.origin);
      if (pool) return readText(pool, dispatchOptions(request), deadline);
      return poolFor(request.origin).then((opened) => readText(opened, dispatchOptions(request), deadline));
    },
    closing: closing.signal,
    close() {
      closing.abort();
      for (const pool of pools.values()) pool.destroy(closing.signal.reason, () => {});
      pools.clear();
    },
  };
}
