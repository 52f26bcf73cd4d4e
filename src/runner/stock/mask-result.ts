import { isDeepStrictEqual } from "node:util";
import { readEvidence, writeEvidence } from "../../contract/evidence.js";
import type { DastFinding } from "../../contract/findings.js";
import { isPlainObject, member } from "../../contract/json.js";
import type { Result } from "../../contract/result.js";
import { dastFingerprint, hashOfHost, siteOf } from "../../lib/fingerprint.js";
import { webEvidence } from "../../reports/evidence/web.js";
import { Masker } from "./mask.js";

const findingTexts = ["title", "description", "remediation"] as const;
const dastTexts = [...findingTexts, "endpoint", "parameter", "evidence"] as const;

function maskJson(value: unknown, masker: Masker): unknown {
  if (typeof value === "string") return masker.end(value);
  if (typeof value === "number") return masker.end(String(value)) === "***" ? "***" : value;
  if (Array.isArray(value)) return value.map((item: unknown) => maskJson(item, masker));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [masker.end(key), maskJson(inner, masker)]));
}

/**
 * A spawned job is never masked, since it would then scan something else. So a secret in its free text fails the parent.
 * Its names, such as its target and scope, stay as those of a finding do.
 */
export function secretInSpawn({ spawn }: Result, secrets: readonly string[]): string | undefined {
  if (secrets.length === 0 || !Array.isArray(spawn)) return undefined;
  const masker = new Masker(secrets);
  for (const [index, job] of spawn.entries()) {
    const field = ["params", "collect"].find((name) => {
      const value = member(job, name);
      return !isDeepStrictEqual(maskJson(value, masker), value);
    });
    if (field)
      return `spawn[${index}].${field}: holds a secret of env, which every viewer would see. If it is none, move it to settings`;
  }
  return undefined;
}

/**
 * Masks the free text of a result. What says which flaw a finding is and how bad it is stays as it is: otherwise a new
 * password would close findings and open others, and a value such as "high" would make the result invalid.
 */
export function maskResult(result: Result, secrets: readonly string[]): Result {
  if (secrets.length === 0) return result;
  const masker = new Masker(secrets);
  const mask = (text: string): string => masker.end(text);

  function maskFields<Item extends object>(item: Item, fields: readonly (keyof Item)[]): Item {
    const masked = fields.flatMap((field) =>
      typeof item[field] === "string" ? [[field, mask(item[field])] as const] : [],
    );
    return { ...item, ...Object.fromEntries(masked) };
  }

  /** Findings are stored under their masked endpoints, and would close unless those were spared too. */
  const withMasked = (endpoints?: readonly string[] | null): string[] | null | undefined =>
    endpoints && [...new Set([...endpoints, ...endpoints.map(mask)])];

  /** Masked sites all look alike, so the evidence tells the server which one a later scan must reach. */
  function matchOf(finding: DastFinding): DastFinding["match"] {
    const { endpoint, match } = finding;
    if (siteOf(mask(endpoint)) === siteOf(endpoint)) return match;
    const evidence = readEvidence(match ?? webEvidence([dastFingerprint(finding)]));
    // In `shop:80/token`, a path passes for the protocol.
    const site = siteOf(endpoint, hashOfHost).replace(/\/.*/, mask);
    return evidence?.kind === "web" ? writeEvidence({ ...evidence, site }) : match;
  }

  return {
    ...maskFields(result, ["error"]),
    output: maskJson(result.output, masker),
    warnings: result.warnings?.map(mask),
    incomplete: result.incomplete?.map(mask),
    partly_scanned: result.partly_scanned?.map((part) => ({
      ...part,
      spared_endpoints: withMasked(part.spared_endpoints),
      spared_places: part.spared_places?.map((place) => ({ ...place, endpoints: withMasked(place.endpoints) })),
    })),
    findings: result.findings?.map((finding) => maskFields(finding, findingTexts)),
    dast_findings: result.dast_findings?.map((finding) => ({
      ...maskFields(finding, dastTexts),
      // The server would compute a missing one from the masked text.
      fingerprint: dastFingerprint(finding),
      match: matchOf(finding),
    })),
  };
}
