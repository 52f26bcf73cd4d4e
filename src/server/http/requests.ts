import { setMaxListeners } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { WerkbankError } from "../../contract/errors.js";
import { refusal } from "../api/faults.js";
import type { Incoming, Reply, Route } from "../api/routes.js";
import type { Services } from "../api/services.js";
import { createSender } from "./replies.js";

/** How long the requests under way get to finish. */
export const shutdownMs = 20_000;

export interface Requests {
  handle: (request: IncomingMessage, response: ServerResponse) => void;
  /** From now on each answer closes its connection. */
  stopKeepingAlive(): void;
  /**
   * Answers all further requests with 503, and resolves once those under way are answered or their time is up. Each
   * answer closes its connection, or a runner would stay on it and never reach a server that works.
   */
  finish(): Promise<void>;
}

/** `/tools/werkbank`, or the empty text for the root. */
export function toBasePath(given = ""): string {
  const basePath = given.replace(/\/$/, "");
  if (/^(\/[\w.~%@-]+)*$/.test(basePath)) return basePath;
  throw new WerkbankError("invalid", "basePath: must be a path that starts with a slash, such as /werkbank");
}

function splitTarget(target: string): [path: string, query: string] {
  const mark = target.indexOf("?");
  return mark < 0 ? [target, ""] : [target.slice(0, mark), target.slice(mark + 1)];
}

/** The address that the client asked for. Express takes its mount path out of `url`, and keeps the whole here. */
function originalTarget(request: IncomingMessage): string {
  return "originalUrl" in request && typeof request.originalUrl === "string"
    ? request.originalUrl
    : (request.url ?? "/");
}

/** Turns Node's requests into calls of `route`, and sends its replies. */
export function serveRequests(route: Route, basePath: string, { logger, faults }: Services): Requests {
  const send = createSender(faults);
  /** One signal for each connection, which costs less than one for each request. */
  const signals = new WeakMap<Socket, AbortSignal>();
  let keepsAlive = true;
  let isStopping = false;
  let underWay = 0;
  let onIdle: (() => void) | undefined;

  function signalOf(socket: Socket): AbortSignal {
    let signal = signals.get(socket);
    if (!signal) {
      const controller = new AbortController();
      // Each long poll of a batch listens.
      setMaxListeners(0, controller.signal);
      // The host's middleware may have taken so long that the caller has gone already.
      if (socket.destroyed) controller.abort();
      socket.once("close", () => controller.abort());
      signals.set(socket, (signal = controller.signal));
    }
    return signal;
  }

  function answer(incoming: Incoming, isOurs: boolean): Reply | Promise<Reply> {
    if (isStopping) throw new WerkbankError("unavailable", "the server is stopping; try again");
    if (!isOurs) throw new WerkbankError("not_found", `no such route; Werkbank's are under ${basePath}/`);
    if (incoming.path !== "" && incoming.path !== "/") return route(incoming);
    // The dashboard's links are relative, so its address must end in a slash.
    const [asked] = splitTarget(originalTarget(incoming.request));
    if (asked.endsWith("/")) return route(incoming);
    const location = `.${asked.slice(asked.lastIndexOf("/"))}/${incoming.query && `?${incoming.query}`}`;
    return { status: 308, body: "", headers: { location } };
  }

  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    underWay++;
    try {
      const [fullPath, query] = splitTarget(basePath ? originalTarget(request) : (request.url ?? "/"));
      const isOurs = basePath === "" || fullPath === basePath || fullPath.startsWith(`${basePath}/`);
      const path = isOurs ? fullPath.slice(basePath.length) : fullPath;
      const incoming = { request, path, query, signal: signalOf(request.socket) };
      let reply: Reply;
      try {
        reply = await answer(incoming, isOurs);
      } catch (error) {
        reply = refusal(error, faults, path);
      }
      logger.debug({ method: request.method, path, status: reply.status }, "request");
      if (!keepsAlive || isStopping) response.setHeader("connection", "close");
      const streaming = send(incoming, response, reply);
      // A stream is waited for, since it still reads from the database.
      if (streaming) await streaming;
    } catch (error) {
      // Such as when the host has answered already. It must not end the host's process.
      refusal(error, faults, "");
      response.destroy();
    } finally {
      if (--underWay === 0) onIdle?.();
    }
  }

  return {
    handle: (request, response) => void handle(request, response),
    stopKeepingAlive: () => void (keepsAlive = false),
    async finish() {
      isStopping = true;
      if (underWay === 0) return;
      const idle = new Promise<void>((resolve) => (onIdle = resolve));
      await Promise.race([idle, sleep(shutdownMs, undefined, { ref: false })]);
    },
  };
}
