import { createTRPCClient, TRPCClientError, type TRPCLink } from "@trpc/client";
import { observable } from "@trpc/server/observable";
import type { Client, ClientOptions } from "./endpoint.js";
import type { AppRouter } from "./router-type.js";
import { openTransport, type Transport } from "./transport.js";

export interface Connection {
  client: Client;
  /** Closes every socket, ending the calls under way. */
  close: () => void;
}

function linkOver({ send }: Transport): TRPCLink<AppRouter> {
  return () =>
    ({ op: { path, type, input, signal } }) =>
      observable((observer) => {
        const fail = (cause: Error): void => observer.error(TRPCClientError.from(cause));
        if (signal?.aborted) return fail(new DOMException("the call was aborted", "AbortError"));
        const { reply, abort } = send(path, type === "query", input);
        signal?.addEventListener("abort", abort);
        // The client takes the first value and needs no `complete`, on which it would build an error for nothing.
        void reply
          .then((data) => observer.next({ result: { type: "data", data } }), fail)
          .finally(() => signal?.removeEventListener("abort", abort));
        return undefined;
      });
}

/** A client with sockets of its own. */
export function connect(options: ClientOptions): Connection {
  const transport = openTransport(options);
  return { client: createTRPCClient<AppRouter>({ links: [linkOver(transport)] }), close: transport.close };
}
