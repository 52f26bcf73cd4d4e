import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import type { Logger } from "../index.js";
import { cliEnvironment } from "./docker-cli.js";
import { type Family, killGraceSecs } from "./processes.js";

/** A command's processes with the link through which it starts, or its container. */
export type Watched = { family: Family; door: string } | { container: string; program: string };

/** Replaces any earlier order with its id. Times are those of `machineNow`. */
export interface Order {
  watched: Watched;
  /** When to begin ending it, with SIGTERM. */
  termAt: number;
  killAt: number;
}

/** What a runner tells its watchdog, as a line of JSON. With no order, it calls the earlier one off. */
export type Message = { id: number; order?: Order };

/** Milliseconds on a clock that all processes of the machine share, and that nobody sets. */
export function machineNow(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** By way of the package's root, so that it is also found from the sources. */
const program = fileURLToPath(new URL("../../../dist/runner/stock/watchdog-process.js", import.meta.url));

const killGraceMs = killGraceSecs * 1000;

/** A process beside the runner that ends its commands when the runner cannot, since it is dead, frozen or busy. */
export class Watchdog {
  /** After how long a silence the runner counts as frozen. Also the time between SIGTERM and SIGKILL in that case. */
  readonly patienceMs: number;
  readonly #logger: Logger;
  #child: ChildProcessByStdio<Writable, null, null> | undefined;
  #isClosed = false;

  constructor(leaseTtlSecs: number, logger: Logger) {
    this.patienceMs = Math.min(killGraceMs, (leaseTtlSecs * 1000) / 6);
    this.#logger = logger;
  }

  /** Starts the process if there is none. Guards repeat their orders, so one that has died is soon replaced. */
  send(message: Message): void {
    if (this.#isClosed) return;
    this.#child ??= this.#start();
    this.#child.stdin.write(`${JSON.stringify(message)}\n`);
  }

  /** The watchdog ends what it still watches, and then itself. */
  close(): void {
    this.#isClosed = true;
    this.#child?.stdin.end();
  }

  #start(): ChildProcessByStdio<Writable, null, null> {
    const env = { ...cliEnvironment(), NODE_OPTIONS: undefined };
    // In a group of its own, so that what stops the runner's group does not stop it.
    const child = spawn(process.execPath, [program], { env, detached: true, stdio: ["pipe", "ignore", "inherit"] });
    const forget = (reason: unknown): void => {
      if (this.#child !== child || this.#isClosed) return;
      this.#child = undefined;
      this.#logger.warn({ reason: String(reason) }, "the watchdog has ended, and is started again");
    };
    child.on("error", forget).on("exit", (code, signal) => forget(signal ?? code));
    child.stdin.on("error", forget);
    child.unref();
    return child;
  }
}

let lastId = 0;

/**
 * Holds one command to a deadline that may move, in the time of `performance.now()`. While the runner is well it puts
 * the watchdog off, and calls `onOverdue` itself. Once it is silent, the watchdog ends the command by the deadline.
 */
export class Guard {
  readonly #id = ++lastId;
  readonly #watchdog: Watchdog;
  readonly #deadline: () => number;
  readonly #onOverdue: () => void;
  readonly #timer: NodeJS.Timeout;
  #order: Order | undefined;
  #isEnding = false;
  #isOverdue = false;

  constructor(watchdog: Watchdog, deadline: () => number, onOverdue: () => void) {
    this.#watchdog = watchdog;
    this.#deadline = deadline;
    this.#onOverdue = onOverdue;
    this.#timer = setInterval(() => this.#renew(), Math.min(500, watchdog.patienceMs / 3));
  }

  /** The watchdog may have ended the command, so neither its exit code nor its reports can be trusted. */
  get isOverdue(): boolean {
    return this.#isOverdue;
  }

  /** Call it before the command can start, and again when more is known of it. Throws if it is too late to start. */
  watch(watched: Watched): void {
    this.#renew(watched);
    if (this.#isOverdue) throw new Error("the command's time has run out");
  }

  /** The runner is about to send SIGTERM. The watchdog sends SIGKILL when that is due, in case the runner cannot. */
  beginEnding(): void {
    this.#renew();
    this.#isEnding = true;
    if (!this.#order) return;
    const killAt = machineNow() + Math.min(0, this.#deadline() - performance.now()) + killGraceMs;
    this.#send({ ...this.#order, termAt: killAt, killAt });
  }

  dismiss(): void {
    clearInterval(this.#timer);
    if (this.#order) this.#send(undefined);
  }

  #send(order: Order | undefined): void {
    this.#order = order;
    this.#watchdog.send({ id: this.#id, order });
  }

  #renew(watched = this.#order?.watched): void {
    if (this.#isEnding || this.#isOverdue) return this.#order && this.#send(this.#order);
    const { patienceMs } = this.#watchdog;
    const earlier = this.#order;
    const now = machineNow();
    const deadline = now + this.#deadline() - performance.now();
    const termAt = Math.max(deadline - patienceMs, now + patienceMs);
    const killAt = Math.min(termAt + patienceMs, deadline + killGraceMs);
    if (watched) this.#send({ watched, termAt: Math.min(termAt, killAt), killAt });
    // Read after the sending: if the earlier order is not yet due now, the watchdog sees this one first.
    if (machineNow() < Math.min(deadline, earlier?.termAt ?? Infinity)) return;
    this.#isOverdue = true;
    this.#onOverdue();
  }
}
