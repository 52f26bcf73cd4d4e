import { type SQL, sql } from "drizzle-orm";
import type { ParsedResult } from "../contract/result.js";
import { type Call, jsonParam, nowParam, selectJson, textArrayParam } from "../db/call.js";
import type { CompletionAnswer, CompletionRow } from "../db/completion.js";
import { mergeDastFindings, mergeFindings, mergeSbom, storedFingerprint } from "./merge.js";

/** Whether storing this result adds, changes or closes a finding or an SBOM entry. */
export function concernsFindings({ findings, dast_findings, sbom, scanned }: ParsedResult): boolean {
  return Boolean(findings?.length || dast_findings?.length || sbom?.length || scanned?.length);
}

function listParam<Item>(items: Item[] | null | undefined, merge: (items: Item[]) => Item[]): SQL {
  return items?.length ? jsonParam(merge(items)) : sql`null::json`;
}

/** The arguments of `complete_with_findings` that come from the result's lists. */
function findingsParams({ findings, dast_findings, sbom, scanned, suppressed }: ParsedResult): SQL {
  return sql`${listParam(findings, mergeFindings)}, ${listParam(dast_findings, mergeDastFindings)},
    ${listParam(sbom, mergeSbom)}, ${textArrayParam(scanned)}, ${textArrayParam(suppressed?.map(storedFingerprint) ?? [])}`;
}

/** Ends the attempt and stores its findings in one transaction. `target_busy` means that another result has the target. */
export function completeWithFindings(
  call: Call,
  row: CompletionRow,
  result: ParsedResult,
): Promise<CompletionAnswer | "target_busy"> {
  return selectJson(
    call,
    sql`to_json(werkbank.complete_with_findings(${row.tenant}::text, ${row.id}::text, ${row.token}::text::bytea,
    ${row.status}::text, ${row.error ?? null}::text, ${row.result ?? null}::text::jsonb, ${findingsParams(result)}, ${nowParam(call)}))`,
  );
}
