import { SignJWT, UnsecuredJWT } from "jose";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { toWerkbankError } from "../../../src/client/errors.js";
import { createClient } from "../../../src/client/index.js";
import { silentIssuerOf } from "../../../src/lib/issuer-outage.js";
import { createJwtVerifier } from "../../../src/server/access/oidc.js";
import { startServer } from "../../support/server.js";
import { type Issuer, newKey, startIssuer } from "./issuer.js";

const now = () => Math.floor(Date.now() / 1000);
const refusal = (code: string, text: string) => ({ code, message: expect.stringContaining(text) });

describe("claims", () => {
  let issuer: Issuer;
  let verify: ReturnType<typeof createJwtVerifier>;
  const signIn = async (claims = {}) => verify(await issuer.sign(claims));

  beforeAll(async () => {
    issuer = await startIssuer();
    verify = createJwtVerifier(issuer.options);
  });
  afterAll(() => issuer.close());

  test("an access token gives one tenant, its roles and its user's name", async () => {
    expect(await signIn()).toMatchObject({
      name: "service-account-scanner-fleet",
      roles: ["viewer"],
      allowedTenants: ["acme"],
    });
    expect((await signIn({ tenant_id: ["globex"], aud: "werkbank" })).allowedTenants).toEqual(["globex"]);
  });

  test("a renewed token is the same credential, and another user or tenant is not", async () => {
    const { id } = await signIn();
    expect((await signIn({ exp: now() + 900, preferred_username: "renamed" })).id).toBe(id);
    expect((await signIn({ sub: "other" })).id).not.toBe(id);
    expect((await signIn({ tenant_id: "globex" })).id).not.toBe(id);
  });

  test("a token without sub, or with a name that cannot be stored, still has a name", async () => {
    expect((await signIn({ sub: undefined, preferred_username: "nul\0" })).name).toBe("scanner-fleet");
  });

  test("roles add up from the realm, the audience's client and the plain claim", async () => {
    const claims = { resource_access: { werkbank: { roles: ["werkbank-runner"] } }, roles: ["werkbank-operator"] };
    expect((await signIn(claims)).roles).toEqual(["operator", "viewer", "runner"]);
  });

  test.each([
    { realm_access: { roles: ["werkbank-admin", "admin", "operator"] } },
    { realm_access: null, resource_access: { billing: { roles: ["werkbank-operator"] } } },
    { realm_access: { roles: "not-werkbank-operator" } },
  ])("%j grants no role", async (claims) => {
    await expect(signIn(claims)).rejects.toMatchObject(refusal("forbidden", "werkbank-operator"));
  });

  test.each([[undefined], [null], ["*"], [["*"]], [""], ["acme,globex"], [["acme", "globex"]], [[]], [7], ["acme\n"]])(
    "a tenant_id of %j reaches no tenant",
    async (tenant_id) => {
      await expect(signIn({ tenant_id })).rejects.toMatchObject(refusal("forbidden", "tenant_id"));
    },
  );

  test.each([
    [{ iss: "https://sso.example/realms/other" }, "iss claim"],
    [{ iss: undefined }, "iss claim is missing"],
    [{ aud: "account" }, "aud claim"],
    [{ aud: undefined }, "aud claim is missing"],
    [{ exp: undefined }, "exp claim is missing"],
    [{ exp: now() - 10 }, "expired"],
    [{ nbf: now() + 3600 }, "nbf claim"],
    [{ typ: "Logout" }, "not an access token"],
    [{ typ: "ID" }, "not an access token"],
    [{ typ: "DPoP", cnf: { jkt: "thumbprint" } }, "bound to a key"],
  ])("%j is refused: %s", async (claims, text) => {
    await expect(signIn(claims)).rejects.toMatchObject(refusal("unauthorized", text));
  });

  test("only an asymmetric signature by one of the issuer's keys counts", async () => {
    const secret = Buffer.from(JSON.stringify(issuer.state.keys[0]!.jwk));
    const cases = [
      [new UnsecuredJWT(issuer.claims()).encode(), "asymmetric"],
      [
        await new SignJWT(issuer.claims()).setProtectedHeader({ alg: "HS256", kid: "first" }).sign(secret),
        "asymmetric",
      ],
      [await issuer.sign({}, await newKey("first", "RS256")), "signature is wrong"],
      ["a.b.c", "not a valid JWT"],
    ] as const;
    for (const [token, text] of cases) await expect(verify(token)).rejects.toMatchObject(refusal("unauthorized", text));
  });

  test("an issuer without an audience is refused at the start", () => {
    expect(() => createJwtVerifier({ ...issuer.options, audience: "" })).toThrow(/audience/);
  });
});

// Most of these wait out the second between two fetches, so they overlap.
describe.concurrent("keys", () => {
  const keyTest = test.extend<{ issuer: Issuer }>({
    // oxlint-disable-next-line no-empty-pattern -- vitest reads a fixture's needs from this pattern.
    async issuer({}, use) {
      const issuer = await startIssuer();
      await use(issuer);
      issuer.close();
    },
  });

  keyTest("the first token after a rotation is accepted, and the withdrawn key no longer is", async ({ issuer }) => {
    const verify = createJwtVerifier(issuer.options);
    const old = await issuer.sign();
    await verify(old);
    const next = await newKey("next");
    issuer.state.keys = [next];
    expect((await verify(await issuer.sign({}, next))).allowedTenants).toEqual(["acme"]);
    await expect(verify(old)).rejects.toMatchObject(refusal("unauthorized", "does not list"));
  });

  keyTest("known keys cost no fetch, and many unknown ones share one", async ({ issuer }) => {
    const verify = createJwtVerifier(issuer.options);
    for (let round = 0; round < 3; round++) await verify(await issuer.sign());
    expect(issuer.state.keyFetches).toBe(1);
    const key = await newKey("unknown");
    const tokens = await Promise.all(Array.from({ length: 30 }, (_, n) => issuer.sign({}, { ...key, kid: `k${n}` })));
    const codes = await Promise.all(tokens.map((token) => verify(token).catch((error) => error.code)));
    expect([new Set(codes), issuer.state.keyFetches]).toEqual([new Set(["unauthorized"]), 2]);
  });

  for (const fault of ["reset", "html", 503, 404] as const) {
    keyTest(`a key server that fails (${fault}) is an outage, which ends unaided`, async ({ issuer }) => {
      const discovering = createJwtVerifier(issuer.options);
      const direct = createJwtVerifier({ ...issuer.options, jwksUrl: issuer.jwksUrl });
      const token = await issuer.sign();
      const outcomes = () => Promise.all([discovering, direct].map((verify) => verify(token).catch((error) => error)));
      issuer.state.fault = fault;
      const outage = { code: "unavailable", message: expect.stringContaining(`issuer ${issuer.options.issuer} `) };
      expect(await outcomes()).toMatchObject([outage, outage]);
      issuer.state.fault = undefined;
      expect(await outcomes()).toMatchObject([{ allowedTenants: ["acme"] }, { allowedTenants: ["acme"] }]);
    });
  }

  keyTest("discovery must name the configured issuer", async ({ issuer }) => {
    const verify = createJwtVerifier({ ...issuer.options, issuer: `${issuer.options.issuer}/` });
    const cause = { message: expect.stringContaining("another issuer") };
    const token = await issuer.sign({ iss: `${issuer.options.issuer}/` });
    await expect(verify(token)).rejects.toMatchObject({ code: "unavailable", cause });
  });
});

test("fetched keys outlast an outage for ten minutes, and no longer", async () => {
  const issuer = await startIssuer();
  onTestFinished(() => (vi.useRealTimers(), issuer.close()));
  const verify = createJwtVerifier(issuer.options);
  await verify(await issuer.sign());
  issuer.state.fault = "reset";
  vi.setSystemTime(Date.now() + 9 * 60_000);
  expect((await verify(await issuer.sign())).allowedTenants).toEqual(["acme"]);
  vi.setSystemTime(Date.now() + 2 * 60_000);
  await expect(verify(await issuer.sign())).rejects.toMatchObject({ code: "unavailable" });
});

test("a server starts while its key server is down, answers 503, and then lets a runner lease", async () => {
  const issuer = await startIssuer();
  onTestFinished(() => issuer.close());
  issuer.state.fault = "reset";
  const server = await startServer({ oidc: issuer.options });
  onTestFinished(server.close);
  for (const tenant of ["globex", "acme"])
    await server.admin.jobs.enqueue.mutate({ tenant, type: "dast", target_id: "t" });
  const lease = async () =>
    fetch(`${server.url}/api/v1/werkbank/jobs/lease`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${await issuer.sign({ roles: ["werkbank-runner"] })}`,
        "content-type": "application/json",
      },
      body: JSON.stringify({ runner_id: "r", executor: "docker" }),
    });
  expect((await lease()).status).toBe(503);
  const whoami = createClient({ url: server.url, token: await issuer.sign() }).tokens.whoami.query();
  expect(await whoami.catch((error) => silentIssuerOf(toWerkbankError(error)))).toBe(issuer.options.issuer);
  issuer.state.fault = undefined;
  expect(await (await lease()).json()).toMatchObject({ job: { tenant: "acme" } });
  expect((await lease()).status).toBe(204);
});
