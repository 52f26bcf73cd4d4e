// What a result looked at. A scan's survey is kept for each of its scanners, and a preview's is compared with those.
import { sql } from "drizzle-orm";
import { z } from "zod";
import type { Behind } from "../../contract/finding-queries.js";
import type { ScanOutcome } from "../../contract/finding-records.js";
import type { JobRecord } from "../../contract/records.js";
import { fewNotes, type ParsedResult } from "../../contract/result.js";
import { type Call, selectValue } from "../db/call.js";
import { groupBy } from "./match/pairs.js";
import { foldersOf } from "../../lib/paths.js";
import { type ScanSubject, sourceOf } from "./sightings.js";

/** A scanner that looked for flaws, or says that it failed to. */
interface Looked {
  source: string;
  outcome: Extract<ScanOutcome, "good" | "incomplete" | "diff_only">;
  unread_files: string[];
}

/** The last good scan by one scanner of the target. */
const baseline = z.object({
  scope: z.string(),
  source: z.string(),
  revision: z.string().nullable(),
  ran_with: z.array(z.string()),
  unread_files: z.array(z.string()),
});
type Baseline = z.infer<typeof baseline>;
const baselines = z.array(baseline);

interface Compared {
  scope: string;
  /** The files that the branch has not touched, each with whether the target has. */
  untouched: Record<string, boolean>;
}

/** The field `survey` of the SQL type `matched_scan`. */
export interface Survey {
  scanners: Looked[];
  revision?: string | null;
  sbom_file?: ParsedResult["sbom_file"];
  /** The job has seen only a part of its scope, so its packages replace none. */
  isPart?: boolean;
  /** What the job's record gains. */
  summary: Pick<NonNullable<JobRecord["result"]>, "scanners" | "preview">;
  /** For each source of a preview: what it is compared with. */
  compared?: Record<string, Compared>;
  /** The target lacks the preview's scope, so each scanner is compared with the one scope that has it. */
  borrowsScopes?: boolean;
  /** Why the preview cannot be compared. Nothing of it is stored then. */
  refusal?: string;
}

function scannersOf({ scanned, partly_scanned, failed_scanners, findings, dast_findings }: ParsedResult): Looked[] {
  const parts = (partly_scanned ?? []).filter((part) => !part.sbom_only);
  const names = new Set([...(scanned ?? []), ...(failed_scanners ?? [])]);
  for (const list of [parts, findings, dast_findings]) for (const { scanner } of list ?? []) names.add(scanner ?? "");
  const failed = new Set(failed_scanners?.map(sourceOf));
  const partsBySource = groupBy(parts, ({ scanner }) => sourceOf(scanner));
  return [...new Set([...names].map(sourceOf))].sort().map((source) => {
    const own = partsBySource.get(source) ?? [];
    return {
      source,
      outcome: failed.has(source) ? "incomplete" : own.some((part) => part.diff_only) ? "diff_only" : "good",
      unread_files: own.flatMap((part) => part.spared_files ?? []),
    };
  });
}

/** Whether a path is one of these files, or lies in one of these folders. */
function isAmong(paths: readonly string[]): (path: string) => boolean {
  const known = new Set(paths.flatMap((path) => [path, `${path}/`]));
  return (path) => known.has(".") || known.has(path) || foldersOf(path).some((folder) => known.has(folder));
}

function refusalOf(own: string, source: string, found: readonly Baseline[]): string {
  const scopes = found.slice(0, 10).map(({ scope }) => JSON.stringify(scope));
  return (
    `scope: the target has no scope ${JSON.stringify(own)}, and has ${source || "such findings"} in ${scopes.join(" and ")}; ` +
    "give the preview the scope that it is to be compared with"
  );
}

function compare(survey: Survey, own: string, all: Baseline[], behind: readonly Behind[]): Survey {
  const borrowsScopes = !all.some(({ scope }) => scope === own);
  const candidates = groupBy(
    all.filter(({ scope }) => borrowsScopes || scope === own),
    ({ source }) => source,
  );
  const ran = new Set(survey.scanners.map(({ source }) => source));
  const compared = new Map<string, Compared>();
  const [missing, unread] = [new Set<string>(), new Set<string>()];

  for (const { source, unread_files } of survey.scanners) {
    const found = candidates.get(source) ?? [];
    if (found.length > 1) return { ...survey, refusal: refusalOf(own, source, found) };
    const [last] = found;
    const { files = [], same = [] } = behind.find(({ revision }) => revision === last?.revision) ?? {};
    const isExcused = isAmong([...(last?.unread_files ?? []), ...files]);
    for (const path of unread_files) if (!isExcused(path)) unread.add(path);
    if (!last) continue;
    const untouched = [...same.map((path) => [path, false] as const), ...files.map((path) => [path, true] as const)];
    compared.set(source, { scope: last.scope, untouched: Object.fromEntries(untouched) });
    for (const other of last.ran_with) {
      // A scanner that has been forgotten since is missed by nobody.
      if (other && !ran.has(other) && candidates.get(other)?.some(({ scope }) => scope === last.scope))
        missing.add(other);
    }
  }
  const preview = {
    scopes: borrowsScopes ? [...new Set([...compared.values()].map(({ scope }) => scope))] : [own],
    new_scanners: [...ran].filter((source) => source && !compared.has(source)),
    missing_scanners: [...missing],
    unread_files: fewNotes(unread),
  };
  return { ...survey, summary: { ...survey.summary, preview }, compared: Object.fromEntries(compared), borrowsScopes };
}

export async function surveyOf(
  call: Call,
  { tenant, target_id, scope, preview }: ScanSubject,
  result: ParsedResult,
  behind: readonly Behind[] = [],
): Promise<Survey> {
  const scanners = scannersOf(result);
  const summary = { scanners: scanners.flatMap(({ source }) => source || []) };
  const survey = { scanners, revision: result.revision, sbom_file: result.sbom_file, summary };
  if (!preview) return survey;
  const all = await selectValue(call, baselines, sql`werkbank.read_baselines(${tenant}::text, ${target_id}::text)`);
  return compare(survey, scope, all, behind);
}
