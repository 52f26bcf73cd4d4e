import { once } from "node:events";
import { createServer } from "node:http";
import type { Socket } from "node:net";
import { messageOf, WerkbankError } from "../contract/errors.js";
import type { OpenHandler } from "./create-handler.js";
import { refuseMalformed } from "./replies.js";
import { shutdownMs } from "./requests.js";

export interface HttpServer {
  url: string;
  /** Takes no more connections, and resolves once the requests under way are answered. */
  close(): Promise<void>;
}

/** A server of Werkbank's own for the handler, with the timeouts that its limits count on. */
export async function listen(handler: OpenHandler, host: string, port: number): Promise<HttpServer> {
  const { handle, logger, faults } = handler;
  const sockets = new Set<Socket>();

  // Idle connections are kept longer than load balancers keep theirs. The largest body fits its time at 100 kB/s.
  const timeouts = { keepAliveTimeout: 65_000, headersTimeout: 20_000, requestTimeout: 720_000 };
  const server = createServer({ ...timeouts, connectionsCheckingInterval: 5000 }, handle);
  // A client that asks first is told to send its body only once the body is wanted.
  server.on("checkContinue", (request, response) => {
    request.once("resume", () => response.headersSent || response.writeContinue());
    handle(request, response);
  });
  server.on("clientError", (error, socket) => refuseMalformed(error, socket, faults));
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  server.listen({ host, port, backlog: 4096 });
  await once(server, "listening").catch((cause: unknown) => {
    throw new WerkbankError("unavailable", `cannot listen on ${host}:${port}: ${messageOf(cause)}`, { cause });
  });
  server.on("error", (error) => logger.error({ error: error.message }, "cannot accept a connection"));

  const address = server.address();
  const boundPort = typeof address === "object" && address ? address.port : port;
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${boundPort}`,
    async close() {
      const lastCall = setTimeout(() => server.closeAllConnections(), shutdownMs);
      // Node looks for idle connections only once, and does not count one that has yet to send anything.
      const closeIdle = setInterval(() => {
        server.closeIdleConnections();
        for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy();
      }, 100);
      await new Promise((resolve) => server.close(resolve));
      clearInterval(closeIdle);
      clearTimeout(lastCall);
    },
  };
}
