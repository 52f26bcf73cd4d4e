// A client's own record of what it asked and what it was told. Each line is written before the client acts on the
// reply, so it survives SIGKILL. Times are microseconds on the machine's monotonic clock, which all processes share.
import { openSync, writeSync } from "node:fs";
import { Pool } from "undici";

export const now = () => Number(process.hrtime.bigint() / 1000n);

const held = (op, item, answer) => ({ op, job: item.job_id, token: item.lease_token, answer });

const granted = ({ job, attempt, lease_token, checkpoint }, { runner_id }) => {
  return { op: "lease", job: job.id, attempt, token: lease_token, runner: runner_id, checkpoint };
};

function completed(item, reply) {
  const answer = reply.recorded ? "accepted" : reply.reason === "duplicate" ? "duplicate" : "refused";
  return { ...held("complete", item, answer), status: item.result.status };
}

const each = (items, replies, entry) => items.map((item, index) => entry(item, replies[index]));
const verdict = (accepted) => (accepted ? "accepted" : "refused");
const renewed = (item, reply) => held("heartbeat", item, verdict(!reply.error));

/** From a procedure's input and output to entries. A refusal of the whole call arrives as `{ error }`. */
const readers = {
  "jobs.enqueueMany": ({ jobs }, replies) =>
    each(jobs, replies, (asked, { id, conflict }) => ({ op: "enqueue", job: id, asked: asked.id, conflict })),
  "jobs.cancel": ({ job_id }, { matched }) => [{ op: "cancel", job: job_id, answer: verdict(matched) }],
  "jobs.lease": (request, lease) => (lease ? [granted(lease, request)] : []),
  "jobs.heartbeat": (item, reply) => [renewed(item, reply)],
  "jobs.heartbeatMany": ({ items }, replies) => each(items, replies, renewed),
  "jobs.appendLog": (item, reply) => [
    held("log", item, verdict(!reply.error)),
    ...(item.heartbeat ? [renewed(item, reply)] : []),
  ],
  "jobs.checkpoint": (item, reply) => [held("checkpoint", item, verdict(!reply.error))],
  "jobs.release": (item, { released }) => [held("release", item, verdict(released))],
  "jobs.complete": (item, reply) => [completed(item, reply)],
  "jobs.completeMany": ({ items }, replies) => each(items, replies, completed),
  "jobs.exchange": ({ items, lease }, reply) => [
    ...each(items, reply.items, completed),
    ...reply.leases.map((given) => granted(given, lease)),
  ],
};

/**
 * Records every call that this process makes, from beneath the client library, and returns a function that adds entries.
 * It also stands in for a load balancer: calls go to one of `ports` until one fails, and then to the next.
 */
export function keepJournal(file, ports, turn = 0) {
  const fd = openSync(file, "a");
  const write = (entries) => writeSync(fd, entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));

  function note(name, body, sent, status, text) {
    const times = { sent, got: now() };
    if (status === 500) write([{ op: "internal_error", name, text, ...times }]);
    if (!readers[name] || (status !== 200 && status !== 409)) return;
    const reply = JSON.parse(text);
    write(readers[name](JSON.parse(body), reply.error ? reply : reply.result.data).map((it) => ({ ...it, ...times })));
  }

  const base = Object.getPrototypeOf(Pool.prototype);
  const pools = new Map();
  Pool.prototype.dispatch = function (options, handler) {
    const used = turn;
    const moveOn = () => void (turn = Math.max(turn, used + 1));
    const sent = now();
    const origin = Object.assign(new URL(options.origin), { port: ports[used % ports.length] }).origin;
    const chunks = [];
    let status;
    const noting = {
      onRequestStart: (...given) => handler.onRequestStart(...given),
      onResponseStart(controller, given, ...rest) {
        status = given;
        if (status >= 500) moveOn();
        handler.onResponseStart(controller, given, ...rest);
      },
      onResponseData(controller, chunk) {
        chunks.push(chunk);
        handler.onResponseData(controller, chunk);
      },
      onResponseEnd(...given) {
        const body = Buffer.concat([options.body ?? []].flat().map((piece) => Buffer.from(piece))).toString();
        note(options.path.split("/").at(-1), body, sent, status, Buffer.concat(chunks).toString());
        handler.onResponseEnd(...given);
      },
      onResponseError(...given) {
        moveOn();
        handler.onResponseError(...given);
      },
    };
    if (!pools.has(origin)) pools.set(origin, new Pool(origin));
    return base.dispatch.call(pools.get(origin), { ...options, origin }, noting);
  };
  return (entry) => write([{ ...entry, got: now() }]);
}
