import { WerkbankError } from "../contract/errors.js";
import { member } from "../contract/json.js";

/** For a call that cannot be made or checked without the issuer. It names the issuer, since Werkbank itself is up. */
export function issuerOutage(issuer: string, cause?: unknown): WerkbankError {
  const error = new WerkbankError("unavailable", `the issuer ${issuer} is not answering; try again`, { cause });
  return Object.assign(error, { issuer });
}

/** The issuer of such an error, whether it was raised in this program or came in the `data` of a server's reply. */
export function silentIssuerOf(error: WerkbankError): string | undefined {
  const issuer = member(error, "issuer") ?? member(member(error.cause, "data"), "issuer");
  return typeof issuer === "string" ? issuer : undefined;
}
