import { TRPCClientError } from "@trpc/client";
import type { Command } from "commander";
import type { Client, ClientOptions } from "../client/endpoint.js";
import { connect } from "../client/connect.js";
import { toWerkbankError } from "../client/errors.js";
import { WerkbankError } from "../contract/errors.js";
import { reasonOf } from "./failure.js";
import { type JsonOption, withExample, withJson } from "./options.js";
import { findTarget, type TargetOptions } from "./target.js";

export interface RemoteOptions extends TargetOptions, JsonOption {}

export interface Remote {
  client: Client;
  /** For transfers of files, which do not go through the client. */
  connection: ClientOptions;
  tenant: string | undefined;
}

export function withUrl(command: Command): Command {
  return command.option("--url <url>", "the server (default: $WERKBANK_URL, or the dev server of this folder)");
}

export function withTenant(command: Command): Command {
  return command.option("--tenant <name>", "the tenant (default: $WERKBANK_TENANT)");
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

export async function callServer(options: TargetOptions, work: (remote: Remote) => Promise<void>): Promise<void> {
  const { url, token, tenant } = await findTarget(options, "admin");
  const connection = { url, token };
  const { client, close } = connect(connection);
  try {
    await work({ client, connection, tenant });
  } catch (error) {
    throw error instanceof TRPCClientError ? explained(error, url) : error;
  } finally {
    close();
  }
}
