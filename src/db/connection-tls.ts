import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import net from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import tls from "node:tls";
import { WerkbankError } from "../contract/errors.js";
import type { ClientOptions } from "./connection-url.js";

/** psql also reads most of these from the environment: `sslrootcert` from PGSSLROOTCERT, and so on. */
export const tlsParameters = [
  "ssl",
  "sslmode",
  "requiressl",
  "sslrootcert",
  "sslcrl",
  "sslcrldir",
  "sslsni",
  "sslcert",
  "sslkey",
  "sslpassword",
  "sslcertmode",
  "ssl_min_protocol_version",
  "ssl_max_protocol_version",
];

const modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] as const;
type Mode = (typeof modes)[number];

/** The driver's own `ssl=true` and `ssl=false`. */
const otherModeNames: Record<string, Mode> = { true: "verify-full", false: "disable" };
const versions = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;

const sslRequest = Buffer.from([0, 0, 0, 8, 4, 210, 22, 47]);

type UrlParameters = Map<string, string>;
type DriverSocket = Awaited<ReturnType<NonNullable<ClientOptions["socket"]>>>;

function setting(parameters: UrlParameters, name: string): string | undefined {
  return parameters.get(name) || process.env[`PG${name.replaceAll("_", "").toUpperCase()}`] || undefined;
}

function modeOf(parameters: UrlParameters): Mode {
  if (setting(parameters, "sslrootcert") === "system") return "verify-full";
  const namesFiles = ["sslrootcert", "sslcert", "sslkey"].some((name) => parameters.get(name));
  const given =
    parameters.get("sslmode") ||
    parameters.get("ssl") ||
    process.env.PGSSLMODE ||
    process.env.PGSSL ||
    (namesFiles || setting(parameters, "requiressl") === "1" ? "require" : "prefer");
  const mode = modes.find((known) => known === (otherModeNames[given] ?? given));
  if (mode) return mode;
  const advice =
    given === "no-verify" ? "For TLS that checks no certificate, write sslmode=require" : "Use one of those";
  throw new WerkbankError("invalid", `the database's sslmode is none of ${modes.join(", ")}. ${advice}`);
}

function tlsOptionsOf(parameters: UrlParameters, mode: Mode): tls.ConnectionOptions {
  const isOptional = mode === "allow" || mode === "prefer";
  const read = (name: string, usualFile?: string): Buffer | undefined => {
    const usual = usualFile && join(homedir(), ".postgresql", usualFile);
    const file = setting(parameters, name) ?? (usual && existsSync(usual) ? usual : undefined);
    return file && file !== "system" ? readFileSync(file) : undefined;
  };
  const version = (name: string): tls.SecureVersion | undefined => {
    const given = setting(parameters, name);
    const known = versions.find((one) => one.toLowerCase() === given?.toLowerCase());
    if (given && !known) throw new WerkbankError("invalid", `the database's ${name} is none of ${versions.join(", ")}`);
    return known;
  };

  // An authority that merely lies in the home folder must not refuse a server that psql would reach without TLS.
  const ca = read("sslrootcert", isOptional ? undefined : "root.crt");
  const crlFolder = setting(parameters, "sslcrldir");
  const inCrlFolder = crlFolder ? readdirSync(crlFolder).filter((file) => /\.r\d+$/.test(file)) : [];
  const crl = [read("sslcrl", "root.crl") ?? [], inCrlFolder.map((file) => readFileSync(join(crlFolder ?? "", file)))];
  const cert = setting(parameters, "sslcertmode") === "disable" ? undefined : read("sslcert", "postgresql.crt");
  const options: tls.ConnectionOptions = {
    ca,
    crl: ca && crl.flat(),
    cert,
    key: cert && read("sslkey", "postgresql.key"),
    passphrase: parameters.get("sslpassword"),
    minVersion: version("ssl_min_protocol_version"),
    maxVersion: version("ssl_max_protocol_version"),
    servername: setting(parameters, "sslsni") === "0" ? "" : undefined,
    // With no authority named, both `verify` modes check the certificate and the host against Node's own authorities.
    rejectUnauthorized: ca !== undefined || mode.startsWith("verify"),
    checkServerIdentity: ca && mode !== "verify-full" ? () => undefined : undefined,
  };
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

/** Connects, and with `optionalTls` asks for TLS and goes on without it if Postgres has none. */
async function openSocket(
  target: { host: string; address?: string; port: number; timeoutSecs: number },
  optionalTls?: tls.ConnectionOptions,
): Promise<net.Socket> {
  const { host, address = host, port, timeoutSecs } = target;
  const socket = net.connect({ host: address, port, noDelay: true });
  const signal = timeoutSecs ? AbortSignal.timeout(timeoutSecs * 1000) : undefined;
  try {
    await once(socket, "connect", { signal });
    if (!optionalTls) return socket;
    socket.write(sslRequest);
    const heard: unknown[] = await Promise.race([once(socket, "data", { signal }), once(socket, "end")]);
    const [answer] = heard;
    if (!Buffer.isBuffer(answer))
      throw Object.assign(new Error("the server closed the connection"), { code: "CONNECTION_CLOSED" });
    if (answer.toString() !== "S") return socket;
    const secure = tls.connect({ socket, host, servername: net.isIP(host) ? undefined : host, ...optionalTls });
    await once(secure, "secureConnect", { signal });
    return secure;
  } catch (error) {
    socket.destroy();
    throw signal?.aborted ? Object.assign(new Error("the connection timed out"), { code: "CONNECT_TIMEOUT" }) : error;
  }
}

/** The driver's options for reaching Postgres as psql would: with TLS where it is offered, unless told otherwise. */
export function transportOptions(parameters: UrlParameters, isUnixSocket: boolean): ClientOptions {
  const mode = modeOf(parameters);
  // Postgres has no TLS on a Unix socket.
  if (isUnixSocket) return { ssl: false };
  const options = mode === "disable" ? undefined : tlsOptionsOf(parameters, mode);
  const isOptional = mode === "allow" || mode === "prefer";
  // The driver's own `prefer` takes no certificates or other options.
  const optionalTls =
    isOptional && Object.keys(options ?? {}).some((name) => name !== "rejectUnauthorized") ? options : undefined;
  const address = setting(parameters, "hostaddr");
  const ssl = !options || optionalTls ? false : isOptional ? "prefer" : options;
  if (!address && !optionalTls) return { ssl };
  return {
    ssl,
    // The driver's type for a socket wants `end(undefined)`, which Node allows but does not declare.
    socket: async ({ connect_timeout }, host, port) =>
      (await openSocket({ host, address, port, timeoutSecs: connect_timeout }, optionalTls)) as DriverSocket,
  };
}
