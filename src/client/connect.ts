import { createTRPCClientProxy, TRPCClientError, type TRPCRequestOptions, TRPCUntypedClient } from "@trpc/client";
import { isPlainObject } from "../contract/json.js";
import type { InputOf, OutputOf, ProcedureName } from "../contract/procedures.js";
import type { Deadline } from "../lib/backoff.js";
import { tracedEnqueue } from "../lib/tracing.js";
import { type Client, type ClientOptions, endpointOf, queryString } from "./endpoint.js";
import { errorOfReply } from "./errors.js";
import { createHttpClient, type TextReply, type BareRequest, unlessAborted, userAgent } from "./http.js";
import { proxyFor } from "./proxy.js";
import type { AppRouter } from "./router-type.js";
import { subscriptionLink } from "./subscription.js";

export interface Connection {
  client: Client;
  /** A mutation of `client`, by its name and with a deadline. It spares a runner tRPC's proxy, and a signal for each call. */
  mutate: <Name extends ProcedureName>(name: Name, input: InputOf<Name>, deadline: Deadline) => Promise<OutputOf<Name>>;
  /** Closes every socket, ending the calls under way. A later call opens new ones. */
  close: () => void;
}

/** Longer than the longest poll. */
const silenceMs = 120_000;
const itemsAtOnce = 100;

/** The depth reaches a result's findings in a batch of results. */
function holdsLongList(value: unknown, depth = 4): boolean {
  if (Array.isArray(value)) {
    return value.length > itemsAtOnce || (depth > 0 && value.some((part) => holdsLongList(part, depth - 1)));
  }
  if (depth > 0 && isPlainObject(value)) for (const key in value) if (holdsLongList(value[key], depth - 1)) return true;
  return false;
}

/**
 * JSON whose long lists are written a few items at a time. As one text it would be in memory twice more, at up to two
 * bytes a character. For a report of 50 MB, that is a peak of 330 MB instead of 540.
 */
function* jsonTexts(value: unknown): Generator<string> {
  if (Array.isArray(value) && holdsLongList(value)) {
    const isLong = value.length > itemsAtOnce;
    for (let at = 0; at < value.length; at += isLong ? itemsAtOnce : 1) {
      yield at === 0 ? "[" : ",";
      yield* isLong ? [JSON.stringify(value.slice(at, at + itemsAtOnce)).slice(1, -1)] : jsonTexts(value[at]);
    }
    yield "]";
  } else if (isPlainObject(value) && holdsLongList(value)) {
    const entries = Object.entries(value).filter(([, field]) => field !== undefined && typeof field !== "function");
    for (const [index, [key, field]] of entries.entries()) {
      yield `${index === 0 ? "{" : ","}${JSON.stringify(key)}:`;
      yield* jsonTexts(field);
    }
    yield "}";
  } else {
    yield JSON.stringify(value) ?? "null";
  }
}

/** The data of a tRPC reply. Anything else is thrown as `httpLink` would throw it. */
function dataOf({ status, text }: TextReply): unknown {
  try {
    const reply: unknown = JSON.parse(text);
    if (isPlainObject(reply) && isPlainObject(reply.result)) return reply.result.data;
  } catch {
    // The error below says so.
  }
  throw errorOfReply(status, text);
}

/** What a client's calls have in common. */
interface Target {
  origin: string;
  root: string;
  headers: Record<string, string>;
}

function requestOf({ origin, root, headers }: Target, { path, isQuery, input }: Operation): BareRequest {
  const query = isQuery ? queryString(input) : undefined;
  const request: BareRequest = {
    origin,
    path: `${root}/${path}${query ?? ""}`,
    method: "GET",
    headers,
    body: undefined,
  };
  if (query !== undefined) return request;
  request.method = "POST";
  if (holdsLongList(input)) {
    // An import may be tens of MB, which joining would copy once more.
    const pieces = Array.from(jsonTexts(input), (text) => Buffer.from(text));
    const bytes = pieces.reduce((sum, piece) => sum + piece.length, 0);
    request.headers = { ...headers, "content-length": String(bytes) };
    request.body = bytes > 2 ** 20 ? pieces : Buffer.concat(pieces);
  } else request.body = JSON.stringify(input) ?? "";
  return request;
}

interface Operation {
  path: string;
  isQuery: boolean;
  input: unknown;
  deadline: Deadline;
}

/** A client with sockets of its own. */
export function connect(options: ClientOptions): Connection {
  const endpoint = endpointOf(options);
  const url = new URL(endpoint.url);
  // A proxy setting that cannot be read is reported now, and not as an outage at each call.
  proxyFor(url);
  let http = createHttpClient({ silenceMs });
  let lasting: Target | undefined;

  async function currentTarget(deadline: Deadline): Promise<Target> {
    // A token function may hang, and must not hold up an abort.
    const given = await unlessAborted(endpoint.headers(), deadline);
    const headers = { ...userAgent, ...given, "content-type": "application/json" };
    const target = { origin: url.origin, root: url.pathname, headers };
    if (typeof options.token !== "function") lasting = target;
    return target;
  }

  /** One call in tRPC's wire format. Through `httpLink` and `fetch`, it would take several times the CPU. */
  async function call(operation: Operation): Promise<unknown> {
    const { deadline } = operation;
    const sockets = http;
    try {
      const target = lasting ?? (await currentTarget(deadline));
      const reply = await sockets.requestText(requestOf(target, operation), deadline);
      // The token may have expired on its way, and been renewed since.
      const renewed = reply.status === 401 ? await currentTarget(deadline) : target;
      if (renewed.headers.authorization === target.headers.authorization) return dataOf(reply);
      return dataOf(await sockets.requestText(requestOf(renewed, operation), deadline));
    } catch (cause) {
      throw TRPCClientError.from(cause as Error); // It takes anything, though its type says otherwise.
    }
  }

  const subscriptions = subscriptionLink({
    ...endpoint,
    closing: () => http.closing,
    async open(address, headers, signal) {
      const reply = await http.request({ url: address, headers, signal });
      return { status: reply.statusCode, contentType: reply.headers["content-type"], body: reply.body };
    },
  });
  const untyped = new TRPCUntypedClient<AppRouter>({ links: [subscriptions] });

  // Only subscriptions go through a link, whose observables cost a busy runner a tenth of its CPU.
  const sender =
    (isQuery: boolean) =>
    (path: string, given?: unknown, { signal }: TRPCRequestOptions = {}): Promise<unknown> => {
      const send = (input: unknown): Promise<unknown> =>
        call({ path, isQuery, input, deadline: { signals: [signal] } });
      return path === "jobs.enqueue" || path === "jobs.enqueueMany" ? tracedEnqueue(given, send) : send(given);
    };
  untyped.query = sender(true);
  untyped.mutation = sender(false);

  return {
    client: createTRPCClientProxy(untyped),
    // A server answers a procedure with that procedure's output.
    mutate: (path, input, deadline) => call({ path, isQuery: false, input, deadline }) as Promise<never>,
    close() {
      http.close();
      http = createHttpClient({ silenceMs });
    },
  };
}
