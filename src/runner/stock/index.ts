import assert from "node:assert";
import { createFileClient } from "../../client/blobs/index.js";
import { connect } from "../../client/connect.js";
import { messageOf, WerkbankError } from "../../contract/errors.js";
import { MachineLock } from "../../lib/lock.js";
import { createRunner, type Handlers, type Logger, type RunnerOptions } from "../index.js";
import { toStderr } from "../options.js";
import { runAttempt } from "./attempt.js";
import type { Backend, SharedParts } from "./backend.js";
import { Collectors } from "./collectors.js";
import type { Config } from "./config-schema.js";
import { readConfig } from "./config.js";
import { dockerBackend } from "./docker.js";
import { stopSecs, windUpSecs } from "./hold.js";
import { InputCache } from "./inputs/cache.js";
import { s3Credentials } from "./inputs/locate.js";
import { lateMs } from "../late.js";
import { secretsProblem } from "./secrets.js";
import { servedTenant } from "./served-tenant.js";
import { shellBackend } from "./shell.js";
import { ShutdownWatch } from "./shutdown.js";
import { Watchdog } from "./watchdog.js";
import { openFolders, removeTree, type RunnerFolders, shortHash } from "./workspace.js";

export interface StockRunnerOptions extends Pick<RunnerOptions, "url" | "token" | "headers" | "tenant" | "logger"> {
  configPath: string;
  /** Aborting it stops the runner gracefully. */
  signal: AbortSignal;
}

/** Unlike the library, a program of its own says what it is doing. */
const stderrLogger: Logger = { info: toStderr, warn: toStderr, error: toStderr };

async function openBackend(config: Config, folders: RunnerFolders): Promise<Backend> {
  if (config.executor === "docker") return dockerBackend(config.runner_id);
  if (config.executor === "shell") return shellBackend;
  assert(config.k8s, "the schema requires [k8s] of this executor");
  const { k8sBackend } = await import("./k8s/backend.js");
  return k8sBackend(config.k8s, config.runner_id, folders.root);
}

function warnOfIgnoredSettings({ executor, profiles }: Config, logger: Logger): void {
  if (executor !== "shell") return;
  for (const [type, profile] of profiles) {
    const keys = (["image", "cpus", "memory_mb"] as const).filter((key) => profile[key] !== undefined);
    if (keys.length > 0) logger.warn({ profile: type, keys }, "the shell executor uses no image and enforces no limit");
  }
}

async function setUp(config: Config, options: StockRunnerOptions): Promise<SharedParts> {
  const { logger = stderrLogger, configPath, signal } = options;
  const unread = await secretsProblem(config);
  if (unread) throw new WerkbankError("invalid", `${configPath}: ${unread}`);
  warnOfIgnoredSettings(config, logger);
  if (config.blobs?.s3) s3Credentials();
  const folders = await openFolders(config);
  const backend = await openBackend(config, folders);
  await backend.removeOrphans();
  await removeTree(folders.attempts).catch((error: unknown) => {
    logger.warn({ error: messageOf(error) }, "old workspaces could not be removed");
  });
  const cache = new InputCache(folders.cache, config.cache_mb * 2 ** 20);
  return {
    config,
    backend,
    folders,
    logger,
    cache,
    collectors: new Collectors(),
    files: createFileClient(options),
    server: connect(options),
    shutdown: new ShutdownWatch(signal),
    watchdog: new Watchdog(config.lease_ttl_secs, logger),
  };
}

async function serve(shared: SharedParts, { url, token, headers, tenant, signal }: StockRunnerOptions): Promise<void> {
  const { config, backend, logger } = shared;
  const handlers: Handlers = {};
  for (const [type, profile] of config.profiles) {
    handlers[type] = (job, context) => runAttempt(job, context, profile, shared);
  }
  const runner = createRunner({
    url,
    token,
    headers,
    tenant,
    logger,
    handlers,
    executor: config.executor,
    labels: config.labels,
    concurrency: config.concurrency,
    runnerId: config.runner_id,
    leaseTtlSecs: config.lease_ttl_secs,
    stopSecs: stopSecs(config, backend),
    outlivesRunner: backend.outlivesRunner,
    continueOffline: config.continue_offline,
  });
  // A job that is stopped ends its command, cleans up, reads its reports and finishes an upload.
  const windDownMs = windUpSecs(config, backend) * 1000 + 2 * lateMs;
  const stop = (): void => void runner.stop({ graceMs: config.shutdown_grace_secs * 1000, windDownMs });
  if (signal.aborted) stop();
  signal.addEventListener("abort", stop);
  await runner.run().finally(() => signal.removeEventListener("abort", stop));
}

/** Runs jobs as the runner.toml at `configPath` says, until `signal` fires. A bad file throws an `invalid` error. */
export async function runStockRunner(options: StockRunnerOptions): Promise<void> {
  const config = await readConfig(options.configPath);
  if (process.platform === "win32") throw new WerkbankError("invalid", "the stock runner needs Linux or macOS");
  // A second runner with this id would take the first one's containers for orphans.
  const unlock = await new MachineLock(`werkbank-runner-${shortHash(config.runner_id)}`).take();
  if (!unlock) {
    const message = `a runner with the id "${config.runner_id}" is already running on this machine: stop it, or set another runner_id`;
    throw new WerkbankError("conflict", message);
  }
  try {
    const shared = await setUp(config, options);
    try {
      await serve(shared, { ...options, tenant: await servedTenant(shared, options) });
    } finally {
      shared.server.close();
      shared.shutdown.close();
      shared.collectors.close();
      shared.watchdog.close();
    }
  } catch (error) {
    // A runner that is stopped while it waits for its server has not failed.
    if (error !== options.signal.reason) throw error;
  } finally {
    unlock();
  }
}
