import { expect, test } from "vitest";
import { promisedRelations } from "../../../src/server/db/roles.js";
import { useServer } from "../events/harness.js";

const { server, newTenant, signIn, start, run } = useServer();

const flaw = { scanner: "web", title: "No CSP", severity: "high" } as const;
const scanning = (url: string) => ({ type: "dast", target_id: "shop", collect: { dast: { url } } }) as const;
const dastOf = async (tenant: string) => (await server.admin.findings.list.query({ tenant, kind: "dast" })).items;

test("only the runner gets the password and query of collect.dast.url", async () => {
  const tenant = await newTenant();
  const url = "https://me:login-secret@shop.example/app?key=query-secret#token=hash-secret";
  await server.admin.schedules.put.mutate({
    tenant,
    name: "yearly",
    cron: "0 0 1 1 *",
    job: { ...scanning(url), params: { proxy: "socks5://me:param-secret@proxy.example" } },
  });
  await server.admin.schedules.run.mutate({ tenant, name: "yearly" });
  const { job, lease_token } = (await server.admin.jobs.lease.mutate({ tenant, runner_id: "r", executor: "docker" }))!;
  expect(job.collect).toEqual({ dast: { url } });
  const dast_findings = [
    { ...flaw, endpoint: url, title: `No CSP at ${url}`, evidence: `GET /app?key=query-secret HTTP/1.1` },
  ];
  const held = { job_id: job.id, lease_token };
  await server.admin.jobs.appendLog.mutate({ ...held, seq: 0, text: `scanning '${url}'.` });
  const progress = { message: `at ${url}` };
  for (const report of [
    () => server.admin.jobs.heartbeat.mutate({ ...held, progress }),
    () => server.admin.jobs.appendLog.mutate({ ...held, seq: 1, text: "", heartbeat: { progress } }),
  ]) {
    await report();
    expect(JSON.stringify(await server.admin.jobs.get.query({ tenant, job_id: job.id }))).not.toContain("-secret");
  }
  const findings = [
    { ...flaw, fingerprint: "f", description: url, file_path: url, locations: [{ file_path: `${url}&` }] },
  ];
  await server.admin.jobs.complete.mutate({
    job_id: job.id,
    lease_token,
    progress: { message: `done with ${url}` },
    result: { status: "succeeded", dast_findings, findings, warnings: [url], output: { url } },
  });

  const { client } = await signIn({ role: "viewer", tenants: [tenant] });
  const record = await client.jobs.get.query({ job_id: job.id });
  expect(record.job.collect).toEqual({ dast: { url: "https://shop.example/app" } });
  const shown = await Promise.all([
    client.jobs.wait.query({ job_id: job.id }),
    client.jobs.logs.query({ job_id: job.id }),
    ...[client.jobs, client.schedules, client.findings, client.events, client.targets].map(({ list }) => list.query()),
    ...promisedRelations.map((name) => server.sql.unsafe(`select r::text from werkbank.${name} r`)),
  ]);
  expect(JSON.stringify(shown)).not.toContain("-secret");
  expect(await dastOf(tenant)).toMatchObject([{ endpoint: "https://***@shop.example/app?key=***#token=***" }]);
});

test.each([
  ["?key=a%20b&page=1", "/?page=12&key=a+b", "/?page=12&key=***"],
  ["?key=ä/b", "/x?key=%c3%a4%2Fb&q=<script>", "/x?key=***&q=<script>"],
  ["?a=1&sig=YQ==", "/?a=2&amp;sig=YQ%3D%3D", "/?a=2&amp;sig=***"],
  ["?key=abc", "/?key=abc'--&key=abcd&key=abc%00", "/?key=***'--&key=abcd&key=***%00"],
  ["?key=a+b", "/?key=a%2Bb", "/?key=***"],
  ["?a=1&key=abc", "/?a=2\\u0026key=abc", "/?a=2\\u0026key=***"],
  ["?signed", "/?signed", "/?***"],
  ["#/login", "/?mail=a@b.example#/login", "/?mail=a@b.example#/login"],
])("a scan of %s that reports %s stores %s", async (given, reported, stored) => {
  const tenant = await newTenant();
  const origin = "https://shop.example";
  await run(tenant, { dast_findings: [{ ...flaw, endpoint: origin + reported }] }, scanning(`${origin}/${given}`));
  expect(await dastOf(tenant)).toMatchObject([{ endpoint: origin + stored }]);
});

test("an import loses its passwords too, and its finding stays the one that a scan reported", async () => {
  const tenant = await newTenant();
  const result = { dast_findings: [{ ...flaw, endpoint: "https://me:p@ss@shop.example/?signed" }] };
  await run(tenant, result, scanning("https://shop.example/?signed"));
  await server.admin.findings.import.mutate({ tenant, target_id: "shop", scope: "dast", result });
  expect(await dastOf(tenant)).toMatchObject([{ endpoint: "https://***@shop.example/?signed" }]);
});

test("an error loses the secrets of its own job's URLs, also in a batch", async () => {
  const tenant = await newTenant();
  const error = "cannot get https://files.example/a?sig=one, nor /b?key=two: 403";
  const leases = [
    await start(tenant, { inputs: { firmware: { url: "https://files.example/a?sig=one" } } }),
    await start(tenant),
    await start(tenant, scanning("https://shop.example/b?key=two")),
  ];
  await server.admin.jobs.completeMany.mutate({ items: leases.map((held) => ({ ...held, result: { error } })) });
  const jobs = await Promise.all(leases.map(({ job_id }) => server.admin.jobs.get.query({ tenant, job_id })));
  expect(jobs.map((job) => job.error)).toEqual([error.replace("one", "***"), error, error.replace("two", "***")]);
});

test.each([[[]], [["web"]]])(
  "a login is hidden where JSON has escaped its slashes, with scanned %j",
  async (scanned) => {
    const tenant = await newTenant();
    const url = "https://me:own@shop.example/";
    const quoted = url.replaceAll("/", "\\/");
    const job_id = await run(tenant, { scanned, warnings: [quoted], output: { quoted } }, scanning(url));
    const hidden = quoted.replace("me:own", "***");
    const { result } = await server.admin.jobs.get.query({ tenant, job_id });
    expect(result).toMatchObject({ warnings: [hidden], output: { quoted: hidden } });
  },
);

test("what is no secret stays, and so does a login that an output hands on", async () => {
  const tenant = await newTenant();
  const warnings = ["ssh://git@git.example/shop", "docker://alpine:3@sha256:ab12", "https://shop.example/@me"];
  const output = { database: "postgres://test:fresh@db.example/shop" };
  const job_id = await run(tenant, { warnings, output }, scanning("https://me:own@shop.example/"));
  expect((await server.admin.jobs.get.query({ tenant, job_id })).result).toMatchObject({ warnings, output });
});

test("a finding whose endpoint is hidden does not close when a scan says that it missed that endpoint", async () => {
  const tenant = await newTenant();
  const endpoint = "https://me:pass@shop.example/?key=abc";
  await run(tenant, { scanned: ["web"], dast_findings: [{ ...flaw, endpoint }] }, scanning(endpoint));
  await run(tenant, { partly_scanned: [{ scanner: "web", spared_endpoints: [endpoint] }] }, scanning(endpoint));
  expect(await dastOf(tenant)).toMatchObject([{ status: "open" }]);
});
