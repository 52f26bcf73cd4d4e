import { z } from "zod";
import { key, longList, repairedText } from "./fields.js";
import {
  dastFindingSchema,
  findingSchema,
  fingerprintSchema,
  sbomEntrySchema,
  scannerSchema,
  suppressedResultSchema,
} from "./findings.js";
import { jsonProblem, toStorableJson } from "./json.js";
import { limits } from "./limits.js";

const resultStatusSchema = z.enum(["succeeded", "failed", "cancelled"]);

const output = z.unknown().transform((value, context) => {
  const problem = jsonProblem(value, "allow");
  if (!problem) return toStorableJson(value);
  context.addIssue({ code: "custom", ...problem });
  return z.NEVER;
});

const maxNotes = 100;

/** The first hundred distinct texts, of which the last counts those left out. */
export function fewNotes(texts: Iterable<string>): string[] {
  const all = [...new Set(texts)];
  return all.length <= maxNotes ? all : [...all.slice(0, maxNotes - 1), `and ${all.length - maxNotes + 1} more`];
}

const notes = longList(repairedText(limits.titleBytes), limits.resultItems).transform(fewNotes);
const places = longList(repairedText(limits.textBytes), limits.resultItems);

/**
 * A scanner that covered only a part of its target. It is kept out of `scanned`, so that a handler or a server that
 * does not know this list closes nothing. A scanner may have several entries. What one of them spares stays open, and
 * if they name hosts, a finding closes only on a host and port that one of them reached.
 */
const partialScanSchema = z.object({
  scanner: scannerSchema,
  /** Files and folders that it could not read. */
  spared_files: places.nullish(),
  /** Endpoints at which it did not repeat every check. */
  spared_endpoints: places.nullish(),
  hosts: places.nullish(),
  /** The ports that it tried on those hosts, such as `22/tcp` or `1-1024/udp`. The default is all. */
  ports: places.nullish(),
  /** It may have listed packages without checking them, so it closes only findings whose package has left `sbom`. */
  sbom_only: z.boolean().nullish(),
});
export type PartialScan = z.input<typeof partialScanSchema>;

/** Unknown keys are dropped, so that a runner may be newer than its server. */
export const resultSchema = z
  .object({
    status: resultStatusSchema.nullish(),
    job_id: z.string().nullish(),
    error: repairedText(limits.textBytes).nullish(),
    exit_code: z.int().nullish(),
    output: output.optional(),
    /** For a failure. `false`: never try again. `true`: try again while attempts remain. */
    retry: z.boolean().nullish(),
    retry_after_secs: z.number().min(0).max(limits.timeoutSecs).overwrite(Math.ceil).nullish(),
    /** What was scanned, such as the commit that a git input resolved to. */
    revision: key.nullish(),
    warnings: notes.nullish(),
    findings: longList(findingSchema, limits.resultItems).nullish(),
    dast_findings: longList(dastFindingSchema, limits.resultItems).nullish(),
    sbom: longList(sbomEntrySchema, limits.resultItems).nullish(),
    scanned: longList(scannerSchema, limits.batchItems).nullish(),
    suppressed: longList(fingerprintSchema, limits.resultItems).nullish(),
    partly_scanned: longList(partialScanSchema, limits.batchItems).nullish(),
    suppressed_results: longList(suppressedResultSchema, limits.resultItems).nullish(),
    /** One reason for each report that says that its scan failed or covered nothing. Any of them fails a gate. */
    incomplete: notes.nullish(),
  })
  .refine(
    ({ findings, dast_findings, sbom }) =>
      (findings?.length ?? 0) + (dast_findings?.length ?? 0) + (sbom?.length ?? 0) <= limits.resultItems,
    `findings, dast_findings and sbom must have at most ${limits.resultItems} items together`,
  );

/** A result as a runner writes it. */
export type Result = z.input<typeof resultSchema>;
export type ParsedResult = z.output<typeof resultSchema>;
