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

/**
 * Reads one reply. As an object literal, V8 would learn that these live long and put them in the old heap, where each
 * kept its whole request alive: that cost a fleet's runners a tenth more CPU.
 */
class TextReader implements undici.Dispatcher.DispatchHandler {
  readonly #resolve: (reply: TextReply) => void;
  readonly #reject: (error: Error) => void;
  readonly #cancel: () => void;
  #chunks: Buffer[] | undefined;
  #status = 0;
  #underWay: undici.Dispatcher.DispatchController | undefined;
  isAborted = false;

  constructor(resolve: (reply: TextReply) => void, reject: (error: Error) => void, deadline: Deadline) {
    this.#resolve = resolve;
    this.#reject = reject;
    this.#cancel = atDeadline(deadline, () => this.#abort());
  }

  #abort(): void {
    this.isAborted = true;
    this.#reject(aborted());
    this.#underWay?.abort(aborted());
  }

  onRequestStart(controller: undici.Dispatcher.DispatchController): void {
    this.#underWay = controller;
    if (this.isAborted) this.#abort();
  }

  onResponseStart(_: unknown, status: number): void {
    this.#status = status;
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    (this.#chunks ??= []).push(chunk);
  }

  onResponseEnd(): void {
    const chunks = this.#chunks ?? [];
    this.#cancel();
    this.#resolve({ status: this.#status, text: String(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)) });
  }

  onResponseError(_: unknown, error: Error): void {
    this.#cancel();
    this.#reject(error);
  }
}

function readText(
  pool: undici.Dispatcher,
  request: undici.Dispatcher.DispatchOptions,
  deadline: Deadline,
): Promise<TextReply> {
  return new Promise((resolve, reject) => {
    const reader = new TextReader(resolve, reject, deadline);
    if (!reader.isAborted) pool.dispatch(request, reader);
  });
}

/** What sends every request to a server, a file store, a webhook's receiver, a key server or Kubernetes. */
export function createHttpClient(options: HttpOptions): HttpClient {
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  /** By origin. undici's `Agent` would keep these too, but adds a third to the CPU time of a bare request. */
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
