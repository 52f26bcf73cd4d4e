import { isDeepStrictEqual } from "node:util";
import { mapTexts } from "../../contract/json.js";
import type { ParsedResult } from "../../contract/result.js";
import { dastFingerprint } from "../../lib/fingerprint.js";
import { type Hide, hiderOf, hiderOfLogins, hiderOfParameters } from "../access/url-secrets.js";

const texts = ["title", "description", "remediation"] as const;
const dastTexts = [...texts, "endpoint", "evidence"] as const;
/** In SARIF, a web scanner gives its endpoint as the path. */
const codeTexts = [...texts, "file_path", "locations"] as const;

/** The same object if none of these fields has anything to hide. */
function hideFields<Item extends object>(item: Item, fields: readonly (keyof Item)[], hide: Hide): Item {
  let shown = item;
  for (const field of fields) {
    const value = mapTexts(item[field], hide);
    if (value !== item[field]) shown = { ...shown, [field]: value };
  }
  return shown;
}

/** What a job's record keeps of the result, without the login of any URL and the parameters of the job's `urls`. */
export function hideInSummary(result: ParsedResult, urls: readonly URL[] = []): ParsedResult {
  const [hideLogins, hideParameters] = [hiderOfLogins(urls), hiderOfParameters(urls)];
  return {
    ...hideFields(result, ["error", "warnings", "incomplete"], hiderOf(urls)),
    // Any other login may be meant for the next step.
    output: mapTexts(result.output, (text) => hideParameters(hideLogins(text))),
  };
}

/** As `hideInSummary`, for all that matching reads. */
export function hideInFindings(result: ParsedResult, urls: readonly URL[] = []): ParsedResult {
  const hide = hiderOf(urls);
  return {
    ...result,
    findings: result.findings?.map((finding) => hideFields(finding, codeTexts, hide)),
    suppressed_results: result.suppressed_results?.map((suppressed) => hideFields(suppressed, ["file_path"], hide)),
    dast_findings: result.dast_findings?.map((finding) => {
      const shown = hideFields(finding, dastTexts, hide);
      // What a finding is called does not depend on what is hidden.
      return shown === finding ? finding : { ...shown, fingerprint: dastFingerprint(finding) };
    }),
    // A place that the scan missed must be spared under the name by which its findings are stored, or they would close.
    partly_scanned: result.partly_scanned?.flatMap((part) => {
      const shown = mapTexts(part, hide);
      return isDeepStrictEqual(shown, part) ? [part] : [part, shown];
    }),
  };
}
