import http from "node:http";
import https from "node:https";
import { BlockList, isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { WerkbankError } from "../contract/errors.js";

type Environment = Record<string, string | undefined>;

/** A proxy's loopback is another machine, so these would never reach `werkbank dev`. */
const neverProxied = new Set(["localhost", "127.0.0.1", "::1"]);

/** The lower-case name comes first, as in curl. */
function setting(env: Environment, name: string): string | undefined {
  return env[name.toLowerCase()]?.trim() || env[name]?.trim() || undefined;
}

function bareHost(host: string): string {
  return host.replace(/^\[(.*)\]$/, "$1").replace(/\.$/, "");
}

function inNetwork(host: string, address: string, prefix: string | undefined): boolean {
  if (isIP(host) !== isIP(address)) return false;
  const [family, bits] = isIP(host) === 6 ? (["ipv6", 128] as const) : (["ipv4", 32] as const);
  if (Number(prefix) > bits) return false;
  const network = new BlockList();
  network.addSubnet(address, Number(prefix ?? bits), family);
  return network.check(host, family);
}

/** Whether one entry of `NO_PROXY` covers a host: `*`, a domain with its subdomains, an address or a network. */
function exempts(entry: string, host: string, port: string): boolean {
  if (entry === "*") return true;
  const [, name = entry, onlyPort = port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (onlyPort !== port) return false;
  const [, address = name, prefix] = /^(.*)\/(\d+)$/.exec(name) ?? [];
  if (isIP(bareHost(address))) return inNetwork(host, bareHost(address), prefix);
  const domain = bareHost(name).replace(/^\*?\./, "");
  return !isIP(host) && (host === domain || host.endsWith(`.${domain}`));
}

/** The proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` choose for this address, if any. */
export function proxyFor(url: URL, env: Environment = process.env): URL | undefined {
  const isSecure = url.protocol === "https:";
  const name = isSecure ? "HTTPS_PROXY" : "HTTP_PROXY";
  const written = setting(env, name);
  const host = bareHost(url.hostname);
  if (!written || neverProxied.has(host)) return undefined;
  const exemptions = (setting(env, "NO_PROXY") ?? "").toLowerCase().split(/[\s,]+/);
  if (exemptions.some((entry) => exempts(entry, host, url.port || (isSecure ? "443" : "80")))) return undefined;

  const proxy = URL.parse(written.includes("://") ? written : `http://${written}`);
  if (proxy?.protocol === "http:" || proxy?.protocol === "https:") return proxy;
  // The value is not quoted, since it may hold a password.
  throw new WerkbankError("invalid", `${name}: must be an http or https URL, such as http://proxy.example:3128`);
}

/** An agent for `node:http` or `node:https` that reaches this address, through its proxy if it has one. */
export async function agentFor(url: URL, options: http.AgentOptions = {}): Promise<http.Agent> {
  const proxy = proxyFor(url);
  if (!proxy) return url.protocol === "https:" ? new https.Agent(options) : new http.Agent(options);
  // Most programs have no proxy, and should not wait for these to load.
  if (url.protocol !== "https:") return new (await import("http-proxy-agent")).HttpProxyAgent(proxy, options);
  const agent = new (await import("https-proxy-agent")).HttpsProxyAgent(proxy, options);
  // For a server that is named by its address, the agent would check the certificate against the proxy's name.
  agent.options.checkServerIdentity = (_, certificate) => checkServerIdentity(bareHost(url.hostname), certificate);
  return agent;
}
