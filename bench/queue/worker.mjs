// The process in which a system's handlers run. It answers each message from `world.mjs` with one message.
import { startBystander } from "./bystander.ts";
import { built } from "./checkout.ts";
import { runScans } from "./scanners.ts";
import { now, sampleFindings } from "./tools.mjs";

const system = await import(`./systems/${process.argv[2]}.mjs`);

let stop;
let ids = [];
let firstAt;
let lastAt;
let awaited;

function onJob(id) {
  const count = ids.push(id);
  if (count === 1) firstAt = now();
  if (count === awaited?.count) awaited.resolve((lastAt = now()));
}

const commands = {
  async start({ target, options }) {
    ids = [];
    stop = await system.work(target, options, onJob);
  },

  /** Answers once `count` handlers have been called, or at the time `by`. */
  async reach({ count, by }) {
    let timer;
    await new Promise((resolve) => {
      awaited = { count, resolve };
      if (ids.length >= count) resolve((lastAt = now()));
      timer = setTimeout(resolve, by - now());
    });
    clearTimeout(timer);
    return { reached: ids.length >= count, firstAt, lastAt };
  },

  async stop() {
    await stop();
    return { calls: ids.length, distinct: new Set(ids).size };
  },

  runScans,

  async startBystander({ target, readerToken }) {
    stop = await startBystander(target, readerToken);
  },

  stopBystander: () => stop(),

  /** Milliseconds from a Werkbank handler's return with `count` findings until the server has acknowledged them. */
  async completeWithFindings({ target: { checkout, ...target }, count }) {
    const { createRunner } = await import(built(checkout, "runner/index.js"));
    const findings = sampleFindings(count);
    let returnedAt;
    const handler = () => ((returnedAt = now()), { findings, scanned: ["bench"] });
    await createRunner({ ...target, handlers: { [system.job.type]: handler } }).runOnce();
    return { ms: now() - returnedAt };
  },
};

process.on("message", async ({ id, command, input }) => process.send({ id, output: await commands[command](input) }));
process.on("disconnect", () => process.exit());
process.send({ id: 0 });
