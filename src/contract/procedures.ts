import type { z } from "zod";
import { adminProcedures } from "./procedures/admin.js";
import { blobProcedures } from "./procedures/blobs.js";
import { findingProcedures } from "./procedures/findings.js";
import { jobProcedures } from "./procedures/jobs.js";
import { scheduleProcedures } from "./procedures/schedules.js";

/** Every procedure, with who may call it. The client's types come from here, and the server's routers are held to them. */
export const procedures = {
  ...jobProcedures,
  ...findingProcedures,
  ...scheduleProcedures,
  ...blobProcedures,
  ...adminProcedures,
};

export type Procedures = typeof procedures;
export type ProcedureName = keyof Procedures;

/** What a caller sends. */
export type InputOf<Name extends ProcedureName> = z.input<Procedures[Name]["input"]>;
/** What the server acts on. */
export type ParsedInputOf<Name extends ProcedureName> = z.output<Procedures[Name]["input"]>;
export type OutputOf<Name extends ProcedureName> = z.output<Procedures[Name]["output"]>;

/** The same table, typed so that code which is generic in a name gets that procedure's parsed input. */
export const inputSchemas: { [Name in ProcedureName]: { input: z.ZodType<ParsedInputOf<Name>> } } = procedures;

export function isProcedureName(path: string): path is ProcedureName {
  return Object.hasOwn(procedures, path);
}
