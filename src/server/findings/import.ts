import { sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { ParsedInputOf } from "../../contract/procedures.js";
import { fewNotes, type ParsedResult } from "../../contract/result.js";
import { oneTenant } from "../access/allowed.js";
import { assertPreviewIfRequired, isSubmitter } from "../access/credential.js";
import { type Call, jsonParam, nowParam, selectValue } from "../db/call.js";
import { asActor } from "../events/record.js";
import { matchScan } from "./match-scan.js";
import type { Reported } from "./merge.js";
import { lastScan, lastScanParams } from "./repeated-scan.js";
import { keptOf } from "./store.js";
import { surveyOf } from "./survey.js";
import { hideInFindings, hideInSummary } from "./url-secrets.js";

const describedTarget = z.object({ version: z.string().nullable(), last_scan: lastScan });
const importAnswer = z.object({ id: z.string() }).or(z.literal("target_busy"));

/** A status in a report dismisses a finding as a triage does, and a submitter may not triage. */
function withoutStatuses(result: ParsedResult, preview: boolean): ParsedResult {
  const opened = <Item extends Reported>(item: Item): Item => {
    // A preview that agrees with the target's own report brings nothing new.
    const dismissed = (preview && (item.status ?? "open") !== "open") || undefined;
    return { ...item, status: "open", dismissed };
  };
  return { ...result, findings: result.findings?.map(opened), dast_findings: result.dast_findings?.map(opened) };
}

/**
 * Stores a result as a job that has already ended. After `target_busy` the call should be repeated with the same
 * `claimant`, a random text that keeps its place in line.
 */
export async function importFindings(
  call: Call,
  input: ParsedInputOf<"findings.import">,
  claimant: string,
): Promise<{ id: string } | "target_busy"> {
  const { target_id, revision } = input;
  const preview = input.preview ?? false;
  assertPreviewIfRequired(call, preview);
  const tenant = await oneTenant(call, input.tenant);
  const type = input.type ?? "x-import";
  const scope = input.scope ?? type;
  const status = input.result.status ?? "succeeded";
  const shown = hideInFindings(hideInSummary(input.result));
  const result = { ...(isSubmitter(call) ? withoutStatuses(shown, preview) : shown), status };

  const target = sql`${tenant}::text, ${target_id}::text`;
  const { version, last_scan } = await selectValue(
    call,
    describedTarget,
    sql`json_build_object('version', werkbank.target_version(${target}),
      'last_scan', case when not ${preview}::boolean then werkbank.last_scan(${target}, ${scope}::text, ${lastScanParams(result)}) end)`,
  );
  const subject = { tenant, target_id, scope, preview, version, last_scan };
  const survey = await surveyOf(call, subject, result, input.behind ?? []);
  if (survey.refusal) throw new WerkbankError("invalid", survey.refusal);
  const matched = await matchScan(call, subject, result, survey);
  const job = { target_id, scope, type, preview, revision, submitted_by: call.actor.id };
  const summary = {
    ...keptOf(result),
    warnings: fewNotes([...(result.warnings ?? []), ...matched.warnings]),
    incomplete: result.incomplete ?? [],
    ...survey.summary,
  };
  const artifacts = [...new Map(input.artifacts?.map((artifact) => [artifact.path, artifact])).values()];
  const store = sql`werkbank.import_scan(${tenant}::text, ${jsonParam(job)}::jsonb, ${status}::text, ${result.error ?? null}::text,
    ${jsonParam(summary)}::jsonb, ${jsonParam(artifacts)}, ${version}::text::uuid, ${claimant}::text,
    ${matched.value}, ${nowParam(call)})`;
  return selectValue(call, importAnswer, asActor(call, store));
}
