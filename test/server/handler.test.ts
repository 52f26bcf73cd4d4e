import { once } from "node:events";
import { createServer as createHttpServer, request as httpRequest, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import express from "express";
import Fastify from "fastify";
import { pino } from "pino";
import { describe, expect, onTestFinished, test } from "vitest";
import { createClient } from "../../src/client/index.js";
import { createHandler, createServer, type Handler } from "../../src/server/index.js";
import { databaseForTest } from "../support/pg-tools.js";
import { apiOf, deadline, finding, job, KiB, plainRoot, times } from "./api/harness.js";

const token = "admin-token";
const settings = { adminToken: token, runnerToken: "runner-token", logger: pino({ level: "silent" }) };

async function open(basePath?: string) {
  const { url: databaseUrl, sql } = await databaseForTest();
  await sql`insert into werkbank.tenants (tenant) values ('acme')`;
  const handler = await createHandler({ ...settings, databaseUrl, basePath });
  onTestFinished(() => handler.close());
  return handler;
}

async function listen(listener: RequestListener) {
  const server = createHttpServer(listener).listen(0, "127.0.0.1");
  onTestFinished(() => (server.closeAllConnections(), void server.close()));
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const inExpress = (handler: Handler) =>
  listen(
    express()
      .use("/tools/werkbank", handler.handle)
      .use(express.json())
      .post("/own", (request, response) => void response.json(request.body)),
  );

async function inFastify(handler: Handler) {
  const app = Fastify({ forceCloseConnections: true });
  app.addHook("onRequest", async (request, reply) => {
    if (/^\/tools\/werkbank([/?]|$)/.test(request.url)) handler.handle(request.raw, reply.hijack().raw);
  });
  app.post("/own", async (request) => request.body);
  onTestFinished(() => app.close());
  return app.listen({ host: "127.0.0.1", port: 0 });
}

describe.each([
  ["Express", "/tools/werkbank", inExpress],
  ["Express, which alone knows the prefix", undefined, inExpress],
  ["Fastify", "/tools/werkbank/", inFastify],
])("in %s", (_, basePath, mount) => {
  test("a job runs from enqueue to a large result, beside the host's own routes", async () => {
    const host = await mount(await open(basePath));
    const url = `${host}/tools/werkbank`;
    const api = apiOf(url, token);
    const waiting = api.post(`${plainRoot}/lease`, { runner_id: "r", executor: "docker", wait_secs: 30 });
    const client = createClient({ url, token });
    const { id } = await client.jobs.enqueue.mutate(job);
    const { lease_token } = (await waiting).json;
    const findings = times(20, (i) => ({ ...finding, fingerprint: `${i}`, description: "x".repeat(60 * KiB) }));
    await client.jobs.complete.mutate({ job_id: id, lease_token, result: { status: "succeeded", findings } });
    const { json } = await api.send("/trpc/findings.list,jobs.list?batch=1&input={}");
    expect(json.map(({ result }) => result.data.items.length)).toEqual([20, 1]);

    const own = await apiOf(host, undefined).post(
      "/own",
      { a: 1 },
      { headers: { "content-type": "application/json" } },
    );
    expect(own.text).toBe('{"a":1}');
    // The dashboard's links are relative, and resolve only from behind the slash.
    expect((await fetch(url)).url).toBe(`${url}/`);
  });
});

test("closing ends long polls, and later requests get a 503", async () => {
  const handler = await open();
  const api = apiOf(await listen(handler.handle), token);
  const { id } = await api.ok("jobs.enqueue", { ...job, executor: "shell" });
  const watching = api.ok("jobs.wait", { tenant: "acme", job_id: id, wait_secs: 50 });
  const waiting = api.post(`${plainRoot}/lease`, { runner_id: "waiting", executor: "docker", wait_secs: 50 });
  await expect.poll(async () => (await api.call("runners.list")).text, deadline).toContain("waiting");
  await handler.close();
  expect([(await waiting).status, (await watching).job.id]).toEqual([204, id]);
  expect(await api.call("jobs.list")).toMatchObject({ status: 503, message: "the server is stopping; try again" });
});

test("after the documented shutdown in Express, a runner reaches the next server on that port", async () => {
  const { url: databaseUrl, sql } = await databaseForTest();
  await sql`insert into werkbank.tenants (tenant) values ('acme')`;
  const handler = await createHandler({ ...settings, databaseUrl });
  const host = express().use(handler.handle).listen(0, "127.0.0.1");
  onTestFinished(() => host.closeAllConnections());
  await once(host, "listening");
  const { port } = host.address() as AddressInfo;
  const { jobs, runners } = createClient({ url: `http://127.0.0.1:${port}`, token });
  const { id } = await jobs.enqueue.mutate(job);
  const { lease_token } = (await jobs.lease.mutate({ runner_id: "r", executor: "docker" }))!;
  const waiting = jobs.lease.mutate({ runner_id: "waiting", executor: "docker", wait_secs: 50 });
  await expect.poll(async () => (await runners.list.query()).items, deadline).toHaveLength(2);

  host.close();
  await Promise.all([handler.close(), waiting]);
  const next = await createServer({ ...settings, databaseUrl, port });
  onTestFinished(() => next.close());
  expect(await jobs.heartbeat.mutate({ job_id: id, lease_token })).toEqual({ cancelled: false });
});

test("while it closes, a handler finishes the request under way and starts no other", async () => {
  const handler = await open();
  let arrived = 0;
  const url = await listen((request, response) => (arrived++, handler.handle(request, response)));
  const headers = { authorization: `Bearer ${token}` };
  const slow = httpRequest(`${url}/trpc/jobs.enqueue`, { method: "POST", headers });
  slow.flushHeaders();
  await expect.poll(() => arrived, deadline).toBe(1);
  const closed = handler.close();
  const later = await apiOf(url, token).call("jobs.list");
  const [reply] = await once(slow.end(JSON.stringify(job)), "response");
  await closed;
  expect([reply.statusCode, later.status]).toEqual([200, 503]);
});

test("a body that has arrived in several pieces before it is read is read whole", async () => {
  const handler = await open();
  const arrived: Parameters<Handler["handle"]>[] = [];
  const url = await listen((...call) => void arrived.push(call));
  const body = JSON.stringify(job);
  const headers = { authorization: `Bearer ${token}`, "content-length": body.length };
  const sending = httpRequest(`${url}/trpc/jobs.enqueue`, { method: "POST", headers });
  sending.write(body.slice(0, 10));
  await expect.poll(() => arrived[0]?.[0].readableLength, deadline).toBe(10);
  sending.end(body.slice(10));
  await expect.poll(() => arrived[0]?.[0].complete, deadline).toBe(true);
  handler.handle(...arrived[0]!);
  const [reply] = await once(sending, "response");
  expect(reply.statusCode).toBe(200);
});

test.each([0, 1.5, "30"])("an event retention of %j is refused at the start", async (eventRetentionDays) => {
  const { url: databaseUrl } = await databaseForTest();
  await expect(createHandler({ ...settings, databaseUrl, eventRetentionDays })).rejects.toMatchObject({
    code: "invalid",
    message: expect.stringContaining("eventRetentionDays: must be a whole number"),
  });
});

test("a body parser in front is named as the cause", async () => {
  const { handle } = await open();
  const api = apiOf(await listen(express().use(express.json()).use(handle)), token);
  const reply = await api.call("jobs.enqueue", job, { headers: { "content-type": "application/json" } });
  expect(reply).toMatchObject({ status: 503, message: expect.stringContaining("before any body parser") });
});

test("a server with a base path answers nothing outside it, and refuses one that is no path", async () => {
  const { url: databaseUrl } = await databaseForTest();
  const server = await createServer({ ...settings, databaseUrl, port: 0, basePath: "/queue" });
  onTestFinished(() => server.close());
  const statusOf = async (path: string) => (await fetch(new URL(path, server.url))).status;
  expect((await fetch(`${server.url}/api/v1/ready`)).status).toBe(200);
  expect([await statusOf("/api/v1/ready"), await statusOf("/queues/api/v1/ready")]).toEqual([404, 404]);
  await expect(createHandler({ databaseUrl, basePath: "queue" })).rejects.toThrow("basePath: must be a path");
});
