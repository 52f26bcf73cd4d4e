import { setFlagsFromString } from "node:v8";
import { TRPCClientError } from "@trpc/client";
import type { Command } from "commander";
import { connect } from "../client/connect.js";
import type { Client, ClientOptions } from "../client/endpoint.js";
import { toWerkbankError } from "../client/errors.js";
import { WerkbankError } from "../contract/errors.js";
import { readSecret } from "../lib/secret.js";
import { type JsonOption, withExample, withJson, withTenant, withUrl } from "./options.js";
import { Failure, reasonOf } from "./terminal.js";

export interface RemoteOptions extends JsonOption {
  url?: string;
  tenant?: string;
}

export interface Remote {
  client: Client;
  /** For transfers of files, which do not go through the client. */
  connection: ClientOptions;
  tenant: string | undefined;
}

/** A subcommand that calls the server about no tenant in particular. */
export function adminCommand(parent: Command, usage: string, description: string, example: string): Command {
  return withExample(withJson(withUrl(parent.command(usage).description(description))), example);
}

/** A subcommand that calls the server about a tenant. */
export function tenantCommand(parent: Command, usage: string, description: string, example: string): Command {
  return withTenant(adminCommand(parent, usage, description, example));
}

function explained(thrown: TRPCClientError<never>, url: string): WerkbankError {
  const error = toWerkbankError(thrown);
  const advise = (advice: string): WerkbankError => new WerkbankError(error.code, `${error.message}${advice}`);
  if (error.code === "unavailable") {
    return advise(`${thrown.cause instanceof AggregateError ? reasonOf(thrown.cause) : ""} (${new URL(url).origin})`);
  }
  if (error.code === "unauthorized") return advise(" (check WERKBANK_TOKEN)");
  const needsTenant = error.code === "invalid" && /tenant: .*required/.test(error.message);
  return needsTenant ? advise(" (pass --tenant, or set WERKBANK_TENANT)") : error;
}

export async function callServer(options: RemoteOptions, work: (remote: Remote) => Promise<void>): Promise<void> {
  const { tenant, ...connection } = await findServer(options, "admin");
  // undici parses replies in WebAssembly. Optimising that takes 0.1 s, which a command would wait for as it exits.
  setFlagsFromString("--liftoff-only");
  const { client, close } = connect(connection);
  try {
    await work({ client, connection, tenant });
  } catch (error) {
    throw error instanceof TRPCClientError ? explained(error, connection.url) : error;
  } finally {
    close();
  }
}

/** A command's action that is given the server first, and then its arguments and options. */
export function onServer<Args extends unknown[]>(
  work: (remote: Remote, ...args: Args) => Promise<void>,
): (this: Command, ...args: Args) => Promise<void> {
  return function (...args) {
    return callServer(this.opts(), (remote) => work(remote, ...args));
  };
}

/** Which server to call, as whom, and about which tenant. */
type ServerAccess = ClientOptions & Pick<Remote, "tenant">;

const defaultUrl = "http://127.0.0.1:7420";

/** A token in a file is read again for each request, since whoever wrote it may renew it. */
function readToken(): ServerAccess["token"] | undefined {
  const first = readSecret(process.env, "WERKBANK_TOKEN");
  if (first === undefined || !process.env.WERKBANK_TOKEN_FILE) return first;
  let latest = first;
  return () => {
    try {
      latest = readSecret(process.env, "WERKBANK_TOKEN") ?? latest;
    } catch {
      // The file is missing or empty while it is being replaced. If it stays so, the server refuses the old token.
    }
    return latest;
  };
}

/** Flags come first, then the environment, then the `werkbank dev` that runs in this folder. */
export async function findServer(options: RemoteOptions, role: "admin" | "runner"): Promise<ServerAccess> {
  const url = options.url ?? (process.env.WERKBANK_URL?.trim() || undefined);
  const tenant = options.tenant ?? (process.env.WERKBANK_TENANT?.trim() || undefined);
  const token = readToken();
  if (url !== undefined && token) return { url, token, tenant };

  const { findDevServer } = await import("../dev/state.js");
  const dev = await findDevServer();
  if (token) return { url: dev?.url ?? defaultUrl, token, tenant };
  // The dev tokens go to the dev server and nowhere else.
  if (dev && (url === undefined || url.replace(/\/$/, "") === dev.url)) {
    return { url: dev.url, token: dev.tokens[role], tenant: tenant ?? dev.tenant };
  }
  if (url !== undefined) throw new Failure(2, "WERKBANK_TOKEN is not set: the server that you named needs a token");
  throw new Failure(
    2,
    "no server to talk to: start `werkbank dev` in this folder, or set WERKBANK_URL and WERKBANK_TOKEN",
  );
}
