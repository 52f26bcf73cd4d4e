// What the router's type is made of. Clients read this file's declaration, so it imports nothing of the server's.
import type {
  TRPCDefaultErrorShape,
  TRPCMutationProcedure,
  TRPCQueryProcedure,
  TRPCSubscriptionProcedure,
} from "@trpc/server";
import type { ServerErrorCode } from "../../contract/errors.js";
import type { InputOf, OutputOf, ProcedureName, Procedures } from "../../contract/procedures.js";

/** tRPC's error, plus Werkbank's own code, a 500's id in the server's log, and the issuer that a 503 is for want of. */
export interface ErrorShape extends TRPCDefaultErrorShape {
  data: TRPCDefaultErrorShape["data"] & { reason: ServerErrorCode; request_id?: string; issuer?: string };
}

export interface Signature<Name extends ProcedureName, Output = OutputOf<Name>> {
  meta: object;
  input: undefined extends InputOf<Name> ? InputOf<Name> | void : InputOf<Name>;
  output: Output;
}

export type ProcedureOf<Name> = Name extends ProcedureName
  ? Procedures[Name]["type"] extends "query"
    ? TRPCQueryProcedure<Signature<Name>>
    : Procedures[Name]["type"] extends "mutation"
      ? TRPCMutationProcedure<Signature<Name>>
      : TRPCSubscriptionProcedure<Signature<Name, AsyncIterable<OutputOf<Name>, void, unknown>>>
  : never;

export interface RootTypes {
  ctx: object;
  meta: object;
  errorShape: ErrorShape;
  transformer: false;
}
