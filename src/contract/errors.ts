/** The HTTP status of each fault that a server reports. */
export const httpStatusOf = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  too_large: 413,
  too_many_requests: 429,
  internal: 500,
  busy: 503,
  unavailable: 503,
} as const;

export type ServerErrorCode = keyof typeof httpStatusOf;

/** Why a handler's `signal` fired. */
export type AbortCode = "cancelled" | "timeout" | "lease_lost" | "shutdown";

export type ErrorCode = ServerErrorCode | AbortCode;

/** Every fault that Werkbank names. The message is safe to show: it holds no secret, SQL or stack. */
export class WerkbankError extends Error {
  override readonly name = "WerkbankError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

export function isServerErrorCode(code: unknown): code is ServerErrorCode {
  return typeof code === "string" && Object.hasOwn(httpStatusOf, code);
}

/** Whether a call that failed with this code may succeed later. */
export function isRetryableCode(code: unknown): boolean {
  return code === "unavailable" || code === "busy" || code === "too_many_requests" || code === "internal";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `ENOENT` of an error from Node, the SQLSTATE of one from Postgres, or a `WerkbankError`'s code. */
export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}
