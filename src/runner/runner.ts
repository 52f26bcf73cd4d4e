import { createFileClient } from "../client/blobs/index.js";
import { connect } from "../client/connect.js";
import { WerkbankError } from "../contract/errors.js";
import type { CheckedHandlers, Handlers } from "../contract/handler.js";
import { parse } from "../contract/parse.js";
import { defaultWindDownMs, JobLoop } from "./job-loop.js";
import { type RunnerOptions, settingsSchema } from "./options.js";

export interface Runner {
  /** Takes jobs until `stop`. Rejects if the server refuses the token or the lease request, or a result is left undelivered. */
  run(): Promise<void>;
  /** Runs at most one job, without waiting for one, and resolves to whether there was one. */
  runOnce(): Promise<boolean>;
  /**
   * Leases no more, lets handlers run for `graceMs` (default 20,000), then aborts them and waits for at most
   * `windDownMs` (default 10,000). A stopped runner stays stopped.
   */
  stop(options?: { graceMs?: number; windDownMs?: number }): Promise<void>;
}

export function createRunner<Given extends Handlers>(options: RunnerOptions<Given & CheckedHandlers<Given>>): Runner {
  const settings = parse(settingsSchema, options);
  const connection = connect(options);
  const clients = { mutate: connection.mutate, files: createFileClient(options) };
  const loops = new Map<JobLoop, Promise<boolean>>();
  let running = false;
  let stopped = false;

  function begin(mode: "continuous" | "once"): Promise<boolean> {
    if (stopped) return Promise.resolve(false);
    if (running) return Promise.reject(new WerkbankError("conflict", "the runner is already running"));
    running = mode === "continuous";
    if (running) settings.logger.info(settings.leaseRequest, "waiting for jobs");
    const loop = new JobLoop(clients, settings, mode);
    const ended = loop.done.finally(() => {
      if (mode === "continuous") running = false;
      loops.delete(loop);
      if (loops.size === 0) connection.close();
    });
    loops.set(loop, ended);
    return ended;
  }

  return {
    async run() {
      await begin("continuous");
    },
    runOnce: () => begin("once"),
    async stop({ graceMs = 20_000, windDownMs = defaultWindDownMs } = {}) {
      for (const [name, ms] of Object.entries({ graceMs, windDownMs })) {
        if (!(ms >= 0)) throw new WerkbankError("invalid", `${name}: must be a number, 0 or more`);
      }
      stopped = true;
      for (const loop of loops.keys()) loop.stop(graceMs, windDownMs);
      await Promise.allSettled(loops.values());
    },
  };
}
