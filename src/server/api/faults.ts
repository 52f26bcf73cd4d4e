import { randomUUID } from "node:crypto";
import { type TRPC_ERROR_CODE_KEY, TRPCError } from "@trpc/server";
import { TRPC_ERROR_CODES_BY_KEY } from "@trpc/server/rpc";
import type { Logger } from "pino";
import { httpStatusOf, isServerErrorCode, type ServerErrorCode, WerkbankError } from "../../contract/errors.js";
import { silentIssuerOf } from "../../lib/issuer-outage.js";
import { describeFault, lacksRight, toNamedError } from "../db/errors.js";
import type { ErrorShape } from "./router-type.js";

export const trpcRoot = "/trpc/";

const trpcCodeOf: Record<ServerErrorCode, TRPC_ERROR_CODE_KEY> = {
  invalid: "BAD_REQUEST",
  unauthorized: "UNAUTHORIZED",
  forbidden: "FORBIDDEN",
  not_found: "NOT_FOUND",
  conflict: "CONFLICT",
  too_large: "PAYLOAD_TOO_LARGE",
  too_many_requests: "TOO_MANY_REQUESTS",
  internal: "INTERNAL_SERVER_ERROR",
  busy: "SERVICE_UNAVAILABLE",
  unavailable: "SERVICE_UNAVAILABLE",
};

/** All that a caller is told of an error. */
export interface Fault {
  code: ServerErrorCode;
  message: string;
  request_id?: string;
  issuer?: string;
}

function name(error: unknown): WerkbankError {
  if (!(error instanceof TRPCError)) return toNamedError(error);
  if (error.code === "INTERNAL_SERVER_ERROR" || error.cause instanceof WerkbankError) return toNamedError(error.cause);
  // One of tRPC's own refusals. What the JSON parser says may quote the request.
  const isSyntax = error.cause instanceof SyntaxError;
  const message = error.cause ? `the request is not ${isSyntax ? "valid JSON" : "a valid tRPC call"}` : error.message;
  return new WerkbankError(error.code === "NOT_FOUND" ? "not_found" : "invalid", message);
}

/** Logs the faults of one server's requests. */
export class FaultLog {
  readonly #logger: Logger;
  #outageLoggedAt = -Infinity;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** In an outage every request fails alike, so the cause is logged only now and then. */
  outage(error: WerkbankError): void {
    if (performance.now() - this.#outageLoggedAt < 10_000) return;
    this.#outageLoggedAt = performance.now();
    this.#logger.warn({ error: describeFault(error) }, error.message);
  }

  unexpected(error: WerkbankError, request_id: string, path: string | undefined): void {
    this.#logger.error({ request_id, path, error: describeFault(error) }, "request failed");
  }
}

/** An unexpected error goes to the log, and the caller gets only an id to find it by. */
export function toFault(error: unknown, log: FaultLog | undefined, path: string | undefined): Fault {
  const named = name(error);
  const { code, message } = named;
  if (code === "unavailable" && named.cause) log?.outage(named);
  // A right that the server's own user lacks is not the caller's fault, and a 403 would make a runner drop its result.
  if (isServerErrorCode(code) && code !== "internal" && !lacksRight(named)) {
    return { code, message, issuer: silentIssuerOf(named) };
  }
  const request_id = randomUUID();
  log?.unexpected(named, request_id, path);
  return {
    code: "internal",
    message: `internal error; the server's log has more under request id ${request_id}`,
    request_id,
  };
}

export function toTrpcShape({ code: reason, message, ...details }: Fault, path: string | undefined): ErrorShape {
  const code = trpcCodeOf[reason];
  return {
    message,
    code: TRPC_ERROR_CODES_BY_KEY[code],
    data: { code, httpStatus: httpStatusOf[reason], path, reason, ...details },
  };
}

/** The answer to a request that failed as a whole, in the shape that the callers of its path can read. */
export function refusal(error: unknown, log: FaultLog, path: string): { status: number; body: string } {
  const procedure = path.startsWith(trpcRoot) ? path.slice(trpcRoot.length) : undefined;
  const fault = toFault(error, log, procedure ?? path);
  const shaped = procedure === undefined ? fault : toTrpcShape(fault, procedure || undefined);
  return { status: httpStatusOf[fault.code], body: JSON.stringify({ error: shaped }) };
}
