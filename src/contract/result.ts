import { z } from "zod";
import { boundedList, key, type List, longList, repairedText } from "./fields.js";
import {
  type DastFinding,
  dastFindingSchema,
  type Finding,
  findingLimits,
  findingSchema,
  fingerprintSchema,
  knownVulnerabilitySchema,
  locationFields,
  type SbomEntry,
  sbomEntrySchema,
  scannerSchema,
  suppressedResultSchema,
} from "./findings.js";
import type { JobInput } from "./job.js";
import { jsonProblem, mapTexts } from "./json.js";
import { limits } from "./limits.js";
import { sbomFileSchema } from "./sbom-files.js";
import { sourceHashes } from "./source-hashes.js";
import { cutText, toStorable } from "./text.js";

const resultStatusSchema = z.enum(["succeeded", "failed", "cancelled"]);

const output = z.unknown().transform((value, context) => {
  const problem = jsonProblem(value, "allow");
  if (!problem) return mapTexts(value, toStorable);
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

/** Hosts, endpoints and files at which a scanner had trouble. With `only` or `except`, the trouble concerns some kinds of check. */
export const sparedPlacesSchema = z.object({
  hosts: places.nullish(),
  endpoints: places.nullish(),
  /** Each stands for all files of its name, since the checkout folder may have changed. `.` stands for any place. */
  files: places.nullish(),
  /** The kinds that failed there. In both lists, one that ends in `*` stands for all that begin so. */
  only: places.nullish(),
  /** The kinds that are shown to have run there. */
  except: places.nullish(),
});
export type SparedPlaces = z.input<typeof sparedPlacesSchema>;

/**
 * A scanner that covered only a part of its target. It is kept out of `scanned`, so that a handler or a server that
 * does not know this list closes nothing. A scanner may have several entries. What one of them spares is what the scan
 * failed to see, and is unconfirmed. What it never set out to cover, by `hosts`, `ports` or `diff_only`, is left alone.
 */
export const partialScanSchema = z.object({
  scanner: scannerSchema,
  /** Files and folders that it could not read. */
  spared_files: places.nullish(),
  /** Other paths under which their findings may be stored. One that begins with `*` is the end of a path. */
  spared_aliases: places.nullish(),
  /** Endpoints at which it did not repeat every check. */
  spared_endpoints: places.nullish(),
  spared_places: longList(sparedPlacesSchema, limits.resultItems).nullish(),
  /** If any entry names hosts, a finding closes only where one of them reached. `db:22/tcp` is only that port of `db`. */
  hosts: places.nullish(),
  /** The ports that it tried on those hosts, such as `22/tcp` or `1-1024/udp`. The default is all. */
  ports: places.nullish(),
  /** It may have listed packages without checking them, so it closes only findings whose package has left `sbom`. */
  sbom_only: z.boolean().nullish(),
  /** It looked only at what a change touched, and so closes nothing. */
  diff_only: z.boolean().nullish(),
});
export type PartialScan = z.input<typeof partialScanSchema>;

export const knownResult = z.object({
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
  sbom_file: sbomFileSchema.nullish(),
  /** `sbom` may lack packages, so it replaces none, and does not show that any has left. */
  partial_sbom: z.boolean().nullish(),
  scanned: longList(scannerSchema, limits.batchItems).nullish(),
  suppressed: longList(fingerprintSchema, limits.resultItems).nullish(),
  partly_scanned: longList(partialScanSchema, limits.batchItems).nullish(),
  /** Scanners that failed, or did not show that they looked. What they no longer report is unconfirmed. */
  failed_scanners: longList(scannerSchema, limits.resultItems).nullish(),
  suppressed_results: longList(suppressedResultSchema, limits.resultItems).nullish(),
  /** Hashes of the scanned files, one entry for each source folder. They are compared and not stored. */
  source_hashes: longList(sourceHashes, limits.batchItems).nullish(),
  /** The packages in `sbom` were checked, so a vulnerability that is no longer reported for one of them has gone. */
  vulnerability_scan: z.boolean().nullish(),
  /** One reason for each report that says that its scan failed or covered nothing. Any of them fails a gate. */
  incomplete: notes.nullish(),
  /** It also has all that earlier attempts found. Without this, a scan that went on from a checkpoint is incomplete. */
  includes_earlier: z.boolean().nullish(),
  /** Jobs to add if this one succeeds. `readSpawn` checks them, so that a bad list fails the job and costs no findings. */
  spawn: z.custom<readonly JobInput[]>().nullish(),
});

type ResultFields = z.input<typeof knownResult>;
type Items = { findings: Finding; dast_findings: DastFinding; sbom: SbomEntry };

/** A result as a runner writes it. It and its lists' items have names, which keeps a compiler's errors short. */
export type Result = {
  [Field in keyof ResultFields]: Field extends keyof Items ? readonly Items[Field][] | null : ResultFields[Field];
};
export type ParsedResult = z.output<typeof knownResult>;

type ScannerLists = Pick<Result, "scanned" | "partly_scanned" | "failed_scanners">;

/** Lists in which each of these scanners has failed. */
export function closingNothing({ scanned, partly_scanned, failed_scanners }: ScannerLists): {
  scanned: [];
  partly_scanned: [];
  failed_scanners: string[];
} {
  const all = [...(scanned ?? []), ...(partly_scanned ?? []).map(({ scanner }) => scanner), ...(failed_scanners ?? [])];
  return { scanned: [], partly_scanned: [], failed_scanners: [...new Set(all)] };
}

function looseList<Shape extends z.ZodRawShape>(
  shape: Shape,
  max: number = limits.resultItems,
): z.ZodOptional<z.ZodNullable<List<z.ZodObject<Shape, z.core.$loose>>>> {
  return longList(z.looseObject(shape), max).nullish();
}

export function fitsOneResult({ findings, dast_findings, sbom }: Result): boolean {
  return (findings?.length ?? 0) + (dast_findings?.length ?? 0) + (sbom?.length ?? 0) <= limits.resultItems;
}
export const tooManyItems = `findings, dast_findings and sbom must have at most ${limits.resultItems} items together`;

/** Most results are, and need no further look. */
export function isOnlyStatus(result: object): boolean {
  for (const field in result) if (field !== "status") return false;
  return true;
}

/** Removes from each item the keys that `shape` lacks, and adds them to `names`. */
function takeUnknownKeys(
  names: Set<string>,
  items: readonly Record<string, unknown>[] | null | undefined,
  shape: object,
): void {
  for (const item of items ?? []) {
    for (const name of Object.keys(item)) {
      if (Object.hasOwn(shape, name)) continue;
      if (item[name] !== undefined) names.add(name);
      delete item[name];
    }
  }
}

/**
 * An unknown key is no error, since a runner may be newer than its server and its work may not be repeatable. But the
 * key may be a misspelt `findings`, or limit what was covered, so the result must not pass for a clean scan.
 */
export const resultSchema: z.ZodType<ParsedResult, Result> = knownResult
  .extend({
    findings: looseList({
      ...findingSchema.shape,
      locations: boundedList(z.looseObject(locationFields), findingLimits.locations).nullish(),
    }),
    dast_findings: looseList(dastFindingSchema.shape),
    sbom: looseList({ ...sbomEntrySchema.shape, known_vulnerabilities: looseList(knownVulnerabilitySchema.shape) }),
    suppressed_results: looseList(suppressedResultSchema.shape),
    partly_scanned: looseList(
      { ...partialScanSchema.shape, spared_places: looseList(sparedPlacesSchema.shape) },
      limits.batchItems,
    ),
  })
  .loose()
  .refine(fitsOneResult, tooManyItems)
  .transform((result): ParsedResult => {
    if (isOnlyStatus(result)) return result;
    const unknown = new Set<string>();
    takeUnknownKeys(unknown, [result], knownResult.shape);
    // `parseReport` gives it beside its lists.
    unknown.delete("format");
    takeUnknownKeys(unknown, result.findings, findingSchema.shape);
    for (const { locations } of result.findings ?? []) takeUnknownKeys(unknown, locations, locationFields);
    takeUnknownKeys(unknown, result.dast_findings, dastFindingSchema.shape);
    takeUnknownKeys(unknown, result.sbom, sbomEntrySchema.shape);
    for (const entry of result.sbom ?? []) {
      takeUnknownKeys(unknown, entry.known_vulnerabilities, knownVulnerabilitySchema.shape);
    }
    takeUnknownKeys(unknown, result.suppressed_results, suppressedResultSchema.shape);
    takeUnknownKeys(unknown, result.partly_scanned, partialScanSchema.shape);
    for (const part of result.partly_scanned ?? [])
      takeUnknownKeys(unknown, part.spared_places, sparedPlacesSchema.shape);
    if (unknown.size === 0) return result;
    const names = [...unknown].slice(0, 5).map((name) => JSON.stringify(cutText(name, 100)));
    const reason = cutText(`${unknownKeyReason} ${names.join(", ")}`, limits.titleBytes);
    return {
      ...result,
      ...closingNothing(result),
      warnings: fewNotes([reason, ...(result.warnings ?? [])]),
      incomplete: fewNotes([reason, ...(result.incomplete ?? [])]),
    };
  });

const unknownKeyReason = "the result closes no findings, because it has the unknown key";

export function hadUnknownKey({ incomplete }: Result): boolean {
  return incomplete?.[0]?.startsWith(unknownKeyReason) ?? false;
}
