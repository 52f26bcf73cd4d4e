import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { WerkbankError } from "../../contract/errors.js";
import { agentFor } from "../proxy.js";

const silenceMs = 60_000;
const continueMs = 3000;
const maxErrorBytes = 16 * 1024;

export interface StreamRequest {
  url: URL;
  method?: "GET" | "PUT" | "DELETE";
  headers?: Record<string, string>;
  /** What it throws is what the request rejects with. */
  body?: AsyncIterable<Uint8Array>;
  signal?: AbortSignal;
}

/**
 * One request on a connection of its own, which ends with the reply. It follows no redirect.
 * This is not fetch, which unpacks a gzip-encoded reply and so changes the bytes that a digest is about.
 */
export async function openStream({ url, method, headers, body, signal }: StreamRequest): Promise<IncomingMessage> {
  const agent = await agentFor(url);
  return new Promise((resolve, reject) => {
    let response: IncomingMessage | undefined;
    const options = { method, headers: { "user-agent": "werkbank", ...headers }, signal, agent, timeout: silenceMs };
    const request = (url.protocol === "https:" ? https : http).request(url, options, (reply) => {
      response = reply;
      // A refusal can arrive while the body is still being sent.
      reply.once("close", () => request.destroy());
      resolve(reply);
    });
    request.on("timeout", () => {
      (response ?? request).destroy(new WerkbankError("unavailable", `${url.host} stopped answering`));
    });
    request.on("error", (cause) => {
      reject(new WerkbankError("unavailable", `cannot reach ${url.host}: ${cause.message}`, { cause }));
    });
    request.once("close", () => agent.destroy());
    if (!body) return void request.end();
    const source = Readable.from(body, { objectMode: false }).on("error", (error) => {
      reject(error);
      request.destroy();
    });
    let timer: NodeJS.Timeout | undefined;
    function sendBody(): void {
      clearTimeout(timer);
      request.off("continue", sendBody);
      if (!response) source.pipe(request);
    }
    request.once("close", () => {
      clearTimeout(timer);
      source.destroy();
    });
    if (!headers?.expect) return sendBody();
    // Not every server or proxy answers the question.
    timer = setTimeout(sendBody, continueMs);
    request.once("continue", sendBody);
  });
}

/** The start of a small reply, such as an error's. One that breaks off gives what had arrived. */
export async function startOf(response: IncomingMessage): Promise<string> {
  let text = "";
  try {
    for await (const chunk of response.setEncoding("utf8")) {
      text += String(chunk);
      if (text.length > maxErrorBytes) break;
    }
  } catch {
    // The status still says what went wrong.
  }
  return text;
}

/** Names a reply that is no success. Only the host is named, since a URL's query may be a credential. */
export function statusError(url: URL, { statusCode: status = 0 }: IncomingMessage, detail?: string): WerkbankError {
  const code = status >= 500 || status === 429 ? "unavailable" : status === 404 ? "not_found" : "invalid";
  return new WerkbankError(code, `${url.host} answered ${status} ${detail ?? http.STATUS_CODES[status] ?? ""}`);
}
