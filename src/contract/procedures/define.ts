import type { z } from "zod";
import type { Role } from "../admin.js";

export const readers = ["viewer", "submitter", "operator", "admin"] as const;
/** Those who may submit work. */
export const submitters = ["submitter", "operator", "admin"] as const;
export const operators = ["operator", "admin"] as const;
export const runners = ["runner", "admin"] as const;
export const admins = ["admin"] as const;

export interface Procedure<Type = "query" | "mutation", Input = z.ZodType, Output = z.ZodType> {
  type: Type;
  roles: readonly Role[];
  input: Input;
  /** Gives the reply its type. Replies are not checked against it, so that either side may be newer. */
  output: Output;
}

function define<Type extends Procedure["type"]>(type: Type) {
  return <Input extends z.ZodType, Output extends z.ZodType>(
    roles: readonly Role[],
    input: Input,
    output: Output,
  ): Procedure<Type, Input, Output> => ({ type, roles, input, output });
}
export const query = define("query");
export const mutation = define("mutation");
