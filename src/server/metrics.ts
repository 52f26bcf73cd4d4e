import { sql } from "drizzle-orm";
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { outcomes } from "../contract/records.js";
import { selectJson } from "../db/call.js";
import type { Database } from "../db/connection.js";
import type { QueueObserver } from "../queue/context.js";
import type { PoolShares } from "../queue/pool-shares.js";
import type { Maintenance } from "./maintenance.js";

export interface Metrics {
  observer: QueueObserver;
  contentType: string;
  render(server?: ServerState): Promise<string>;
}

/** The parts of a server that are made after its metrics, since they report to the observer. */
interface ServerState {
  poolShare: PoolShares;
  maintenance: Maintenance;
}

const states = ["ready", "delayed", "blocked", "active"] as const;
const buckets = [0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600];
const namedTenants = 100;

interface Depth extends Record<(typeof states)[number], number> {
  tenant: string;
  executor: string;
  oldest_wait: number;
}

interface Snapshot {
  sweep_age: number | null;
  depths: Depth[];
}

/** The oldest tenants keep their names and the rest share one that no tenant can have, so labels are bounded and stable. */
const snapshotQuery = sql`
  select json_build_object(
    'sweep_age', (select extract(epoch from clock_timestamp() - swept_at) from werkbank.sweeper),
    'depths', coalesce(json_agg(depth), '[]'))
  from (
    select coalesce(named.tenant, '(other)') as tenant, d.executor, sum(d.ready) as ready, sum(d.delayed) as delayed,
      sum(d.blocked) as blocked, sum(d.active) as active,
      greatest(extract(epoch from clock_timestamp() - min(d.oldest_ready_at)), 0) as oldest_wait
    from werkbank.queue_depth d
    left join (select tenant from werkbank.tenants order by created_at, tenant limit ${namedTenants}) named using (tenant)
    group by 1, 2
  ) depth`;

/** What this process did. Sum these over replicas. */
function createObserver(registry: Registry): QueueObserver {
  const registers = [registry];
  const waited = new Histogram({
    name: "werkbank_job_wait_seconds",
    help: "How long a job was due before it was leased.",
    buckets,
    registers,
  });
  const ran = new Histogram({
    name: "werkbank_job_run_seconds",
    help: "Time from lease to completion.",
    buckets,
    registers,
  });
  // Labels are hashed at a scrape and not for each job. Every outcome starts at 0, so that rate() sees its first rise.
  const unreported = new Map(outcomes.map((outcome) => [outcome, 0]));
  new Counter({
    name: "werkbank_attempts_total",
    help: "Attempts that ended, by outcome.",
    labelNames: ["outcome"],
    registers,
    collect() {
      for (const [outcome, count] of unreported) {
        this.inc({ outcome }, count);
        unreported.set(outcome, 0);
      }
    },
  });
  const lost = new Counter({
    name: "werkbank_lost_lease_calls_total",
    help: "Calls from a runner whose token no longer held its job.",
    registers,
  });
  return {
    leased: (waitedSecs) => waited.observe(Math.max(waitedSecs, 0)),
    attemptEnded(outcome, ranSecs) {
      unreported.set(outcome, (unreported.get(outcome) ?? 0) + 1);
      if (ranSecs !== undefined) ran.observe(Math.max(ranSecs, 0));
    },
    leaseLost: () => lost.inc(),
  };
}

export function createMetrics(db: Database, maxConnections: number = db.poolSize): Metrics {
  const registry = new Registry();
  const gauge = (name: string, help: string, labelNames: string[] = []): Gauge =>
    new Gauge({ name: `werkbank_${name}`, help, labelNames, registers: [registry] });
  const up = gauge("database_up", "1 if this scrape could read the database.");
  const depth = gauge("queue_depth", "Unfinished jobs. The same on every replica.", ["tenant", "executor", "state"]);
  const oldest = gauge("oldest_wait_seconds", "How long the oldest ready job has been due.", ["tenant", "executor"]);
  const sweepAge = gauge("sweep_age_seconds", "Time since any server last swept.");
  const poolSize = gauge("pool_size", "The most database connections that this server opens.");
  const pool = gauge("pool_connections", "This server's open database connections.", ["state"]);
  const poolWaiting = gauge("pool_waiting", "Queries that wait for a connection.");
  const upkeepAge = gauge("upkeep_age_seconds", "Time since this task last succeeded on this server.", ["task"]);

  async function scrape(server?: ServerState): Promise<string> {
    // Read first, so that the scrape does not count its own connection.
    const { connections, idle, waiting } = db.client.stats;
    poolSize.set(maxConnections);
    pool.set({ state: "idle" }, idle);
    pool.set({ state: "busy" }, connections - idle);
    poolWaiting.set(waiting + (server?.poolShare.waiting ?? 0));
    for (const [task, secs] of server?.maintenance.secsSinceSuccess() ?? []) upkeepAge.set({ task }, secs);

    // During an outage the counters still matter. The database's gauges are left out rather than left stale.
    const read = (): Promise<Snapshot> => selectJson({ db }, snapshotQuery);
    const snapshot = await (server ? server.poolShare.run("reads", "/metrics", read) : read()).catch(() => undefined);
    up.set(snapshot ? 1 : 0);
    depth.reset();
    oldest.reset();
    if (snapshot?.sweep_age == null) sweepAge.remove();
    else sweepAge.set(snapshot.sweep_age);
    for (const row of snapshot?.depths ?? []) {
      const { tenant, executor } = row;
      for (const state of states) depth.set({ tenant, executor, state }, row[state]);
      oldest.set({ tenant, executor }, row.oldest_wait);
    }
    return registry.metrics();
  }

  let scraping: Promise<string> | undefined;
  return {
    observer: createObserver(registry),
    contentType: registry.contentType,
    // Scrapes that overlap share one query, so they never take more than one connection.
    render: (server) => (scraping ??= scrape(server).finally(() => (scraping = undefined))),
  };
}
