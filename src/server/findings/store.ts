import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { fewNotes, type ParsedResult } from "../../contract/result.js";
import { type Call, nowParam, selectValue } from "../db/call.js";
import {
  completionAnswer,
  type CompletionRow,
  jobUrls,
  type LeaseRefusal,
  leaseRefusal,
  type Spawn,
} from "../db/completion.js";
import { asActor } from "../events/record.js";
import { matchScan } from "./match-scan.js";
import { lastScan, lastScanParams } from "./repeated-scan.js";
import { scanSubject } from "./sightings.js";
import { type Survey, surveyOf } from "./survey.js";
import { hideInFindings } from "./url-secrets.js";

/** `target_busy` means that another result has the target, or changed it during the matching, and that all should be repeated. */
export const scanAnswer = z.compile(completionAnswer.or(z.literal("target_busy")));
export type ScanAnswer = z.infer<typeof scanAnswer>;

const describedScan = z.compile(
  scanSubject
    .extend({
      urls: jobUrls,
      last_scan: lastScan,
      overtaken: z.array(z.string()),
      shares_scope: z.boolean(),
      resumes: z.boolean(),
      sbom_scopes: z.array(z.string()),
    })
    .or(leaseRefusal),
);

const sharedScopeWarning =
  "it closes no findings, since another job of its family has the same target and scope: give each a scope of its own";

const resumedGap =
  "it closes no findings, since it went on from a checkpoint: report again what earlier attempts found, and set includes_earlier";

/** `{ sbom = true }` is only the last of a target's files, and the flaws of the others would seem to have gone. */
function severalSboms(scopes: string[]): string[] {
  if (scopes.length < 2) return [];
  const names = scopes.map((scope) => JSON.stringify(scope)).join(", ");
  return [
    `it closes no findings, since it read only one of the target's SBOM files, which are in the scopes ${names}: ` +
      "name the scope in its input, or list them as `sboms` for apply, or forget the one that is not needed",
  ];
}

/** Whether this result is that of a scan, which may add, change or close a finding or an SBOM entry. */
export function concernsFindings(result: ParsedResult): boolean {
  const { findings, dast_findings, sbom, scanned, partly_scanned, failed_scanners, incomplete } = result;
  const lists = [findings, dast_findings, sbom, scanned, partly_scanned, failed_scanners, incomplete];
  return lists.some((list) => list?.length) || result.sbom_file != null;
}

/** What a job's record keeps of any result, whether a runner or an import brought it. */
export function keptOf({ exit_code, output, findings, dast_findings, sbom }: ParsedResult): object {
  return { exit_code, output, findings: findings?.length, dast_findings: dast_findings?.length, sbom: sbom?.length };
}

function summaryOf(row: CompletionRow, result: ParsedResult, survey: Survey, added: string[]): string {
  const summary: unknown = JSON.parse(row.result ?? "{}");
  const warnings = added.length > 0 && { warnings: fewNotes([...(result.warnings ?? []), ...added]) };
  const incomplete = result.incomplete?.length && { incomplete: result.incomplete };
  return JSON.stringify(Object.assign({}, summary, survey.summary, warnings, incomplete));
}

/**
 * Matches a result, and gives the expression that ends the attempt and stores its findings. Its value is `scanAnswer`,
 * or with `spawn` perhaps a `spawnRefusal`.
 */
export async function scanStatement(
  call: Call,
  row: CompletionRow,
  given: ParsedResult,
  spawn?: Spawn,
): Promise<SQL | LeaseRefusal> {
  const lease = sql`${row.tenant}::text, ${row.id}::text, ${row.token}::text::bytea`;
  const described = await selectValue(
    call,
    describedScan,
    sql`werkbank.describe_scan(${lease}, ${lastScanParams(given)})`,
  );
  if (typeof described === "string") return described;
  const { urls, ...subject } = described;
  const result = hideInFindings(given, urls);

  const survey = await surveyOf(call, subject, result);
  if (survey.refusal) {
    // Another attempt would be refused too.
    const refused = { ...row, status: "failed", error: survey.refusal, result: '{"retry":false}' } as const;
    return scanStatement(call, refused, { status: "failed" });
  }
  const succeeded = result.status === "succeeded";
  const sharesScope = succeeded && (subject.shares_scope || Boolean(spawn?.sharesScope));
  const lacksEarlier = succeeded && subject.resumes && !result.includes_earlier;
  const isPart = sharesScope || lacksEarlier;
  const gaps = [...(succeeded ? severalSboms(subject.sbom_scopes) : []), ...(lacksEarlier ? [resumedGap] : [])];
  const incomplete = fewNotes([...(result.incomplete ?? []), ...gaps]);
  // Such a job says nothing of what it has not seen.
  const judged = isPart || gaps.length > 0 ? { ...result, scanned: [], partly_scanned: [], incomplete } : result;
  const { value, sources, warnings } = await matchScan(call, subject, judged, { ...survey, isPart });
  warnings.push(...gaps);
  if (sharesScope) warnings.push(sharedScopeWarning);
  for (const source of subject.preview ? [] : subject.overtaken.filter((name) => sources.has(name))) {
    warnings.push(`a newer scan${source && ` by ${source}`} has already reported, and this one overrides none of it`);
  }
  const scan = sql`werkbank.complete_scan(${lease}, ${row.status}::text, ${row.error ?? null}::text,
    ${summaryOf(row, judged, survey, warnings)}::text::jsonb, ${subject.version}::text::uuid, ${value}, ${nowParam(call)})`;
  const completion = spawn
    ? sql`coalesce(werkbank.spawn_before_scan(${lease}, ${subject.version}::text::uuid, ${spawn.groups}, ${nowParam(call)}), ${scan})`
    : scan;
  return asActor(call, completion);
}
