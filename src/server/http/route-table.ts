import { WerkbankError } from "../../contract/errors.js";
import type { Authenticator } from "../access/authenticate.js";
import { authorise } from "../access/credential.js";
import { createBlobRoutes } from "../api/blob-routes.js";
import { trpcRoot } from "../api/faults.js";
import type { LargeCalls } from "../api/large-calls.js";
import { createApiRoutes, type Route } from "../api/routes.js";
import type { Services } from "../api/services.js";
import type { Maintenance } from "../maintenance.js";
import type { Dashboard } from "./dashboard.js";
import { createProbes } from "./health.js";
import type { Metrics } from "./metrics.js";

interface Parts {
  services: Services;
  auth: Authenticator;
  metrics: Metrics;
  dashboard: Dashboard;
  maintenance: Maintenance;
  largeCalls?: LargeCalls;
}

/** Every address that a server answers. */
export function routeTable({ services, auth, metrics, dashboard, maintenance, largeCalls }: Parts): Route {
  const { db, queue } = services;
  const api = createApiRoutes(services, auth, largeCalls);
  const probes = createProbes(db, maintenance);
  const metricsRoute: Route = async ({ request }) => {
    const credential = await auth.authenticate(request.headers.authorization);
    authorise(credential, ["viewer", "operator", "admin"], "/metrics");
    if (credential.allowedTenants !== null)
      throw new WerkbankError("forbidden", "/metrics needs a credential for all tenants");
    const body = await metrics.render({ poolShare: queue.poolShare, maintenance });
    return { status: 200, body, headers: { "content-type": metrics.contentType } };
  };
  const routes = new Map([
    ["POST /api/v1/werkbank/jobs/lease", api.plain("jobs.lease")],
    ["POST /api/v1/werkbank/jobs/heartbeat", api.plain("jobs.heartbeat")],
    ["POST /api/v1/werkbank/jobs/complete", api.plain("jobs.complete")],
    ["GET /api/v1/live", probes.live],
    ["GET /api/v1/ready", probes.ready],
    ["GET /api/v1/health", probes.health],
    ["GET /metrics", metricsRoute],
    ["GET /sign-in.json", dashboard.signIn],
    ...createBlobRoutes(services, auth),
  ]);

  const plainRoute: Route = async (incoming) => {
    const method = incoming.request.method === "HEAD" ? "GET" : incoming.request.method;
    const route = routes.get(`${method} ${incoming.path}`);
    const reply = route ? await route(incoming) : method === "GET" && dashboard.file(incoming.path);
    if (!reply) throw new WerkbankError("not_found", "no such route");
    return reply;
  };
  return (incoming) => (incoming.path.startsWith(trpcRoot) ? api.trpc : plainRoute)(incoming);
}
