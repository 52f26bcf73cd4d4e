import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export const subscribedTypes = ["job.ended", "job.cancelled", "job.failed", "findings.found"] as const;

/** A webhook's receiver on loopback. It refuses every fiftieth event once, so that deliveries are repeated too. */
export async function startReceiver() {
  const [seen, accepted] = [new Set<string>(), new Set<string>()];
  const server = createServer((request, response) => {
    json(request).then(
      (event) => {
        const { id } = event as { id: string };
        const isRefused = !seen.has(id) && seen.add(id).size % 50 === 0;
        if (!isRefused) accepted.add(id);
        response.writeHead(isRefused ? 500 : 204).end();
      },
      // Its sender was killed.
      () => response.destroy(),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    /** The ids of the events that it answered with a success. */
    accepted,
    close: () => server.close().closeAllConnections(),
  };
}
