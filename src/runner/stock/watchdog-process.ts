// The program that `Watchdog` starts. It ends a runner's commands when their time has come, or the runner has died.
import { rmSync, write } from "node:fs";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import { messageOf } from "../../contract/errors.js";
import { named, removeAll } from "./docker-cli.js";
import { endFamily, killGraceSecs } from "./processes.js";
import { machineNow, type Message, type Order } from "./watchdog.js";

const checkMs = 50;

// A signal to every process of a service must not leave its commands unwatched.
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => undefined);

async function carryOut({ watched, killAt }: Order): Promise<void> {
  const graceMs = (): number => Math.min(killAt - machineNow(), killGraceSecs * 1000);
  if ("family" in watched) {
    rmSync(watched.door, { force: true });
    const survivors = await endFamily(watched.family, graceMs());
    if (survivors.length > 0) throw new Error(`these processes are left: ${survivors.join(", ")}`);
  } else {
    const remove = (): Promise<void> =>
      removeAll(watched.program, named(watched.container), Math.floor(graceMs() / 1000));
    // A container can outlast a restart of its daemon.
    await pRetry(remove, { retries: 20, maxTimeout: 2000 });
  }
}

/** Not through `console`, which would stop the watch while nobody reads the runner's log. */
function report(error: unknown): void {
  write(2, `werkbank: the watchdog could not end a command: ${messageOf(error)}\n`, () => undefined);
}

const orders = new Map<number, Order>();
const runner = { isAlive: true };
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { id, order } = JSON.parse(line) as Message; // `Watchdog` wrote it.
    if (order) orders.set(id, order);
    else orders.delete(id);
  })
  // The pipe closes when the runner dies, even by SIGKILL.
  .on("close", () => (runner.isAlive = false));

while (runner.isAlive || orders.size > 0) {
  await sleep(checkMs);
  const now = machineNow();
  // Whatever the runner wrote before `now` is read first, also after a stall of this process.
  await setImmediate();
  for (const [id, order] of orders) {
    if (runner.isAlive && now < order.termAt) continue;
    orders.delete(id);
    carryOut(order).catch(report);
  }
}
