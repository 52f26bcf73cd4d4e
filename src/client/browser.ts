import { createTRPCClient, httpLink } from "@trpc/client";
import { type Client, type ClientOptions, endpointOf } from "./endpoint.js";
import type { AppRouter } from "./router-type.js";

/** The typed tRPC client, over the browser's `fetch`. */
export function createClient(options: ClientOptions): Client {
  const { url, headers } = endpointOf(options);
  // Not httpBatchLink, which would hold quick calls behind a long poll.
  return createTRPCClient<AppRouter>({ links: [httpLink({ url, headers })] });
}
