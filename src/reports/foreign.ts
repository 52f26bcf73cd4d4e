// Well-known reports that Werkbank does not read, and how to get one from the same tool that it does.
import type { JsonFile } from "./format.js";
import { fieldsOf, isFields, listOf } from "./values.js";

export function foreignJson({ document, values }: JsonFile): string | undefined {
  const has = (...keys: string[]): boolean => keys.every((key) => key in document);
  const [first, result] = [fieldsOf(listOf(values[0])[0]), fieldsOf(listOf(document.results)[0])];
  if (
    has("matches") &&
    (has("descriptor") || has("source") || "vulnerability" in fieldsOf(listOf(document.matches)[0]))
  ) {
    return "is Grype's own JSON; run grype with -o sarif or -o cyclonedx-json";
  }
  if (has("artifacts", "descriptor")) return "is Syft's own JSON; run syft with -o cyclonedx-json";
  if (has("results", "metrics") || "test_id" in result) return "is Bandit's own JSON; run bandit with -f sarif";
  if (has("results", "check_type") || "check_type" in first) return "is Checkov's own JSON; run checkov with -o sarif";
  if (has("results", "errors") || "check_id" in result) return "is Semgrep's own JSON; run semgrep with --sarif";
  if (has("results", "experimental_config") || "packages" in result)
    return "is osv-scanner's own JSON; run osv-scanner with --format sarif";
  if ("RuleID" in first) return "is gitleaks' own JSON; run gitleaks with --report-format sarif";
  if (has("auditReportVersion") || (has("metadata") && isFields(document.advisories))) {
    return "is from npm audit, which writes no format that Werkbank reads; scan the lock file with osv-scanner --format sarif, or list its packages with npm sbom --sbom-format cyclonedx";
  }
  if (has("vulnerabilities", "ok")) return "is Snyk's own JSON; run snyk with --sarif";
  if ("Target" in first)
    return "is Trivy's JSON of schema 1; use Trivy 0.20 or later, with --format json or --format sarif";
  return undefined;
}

/** By the name of the root element. */
export const foreignXml: ReadonlyMap<string, string> = new Map([
  ["OWASPZAPReport", "is ZAP's XML; use the report template traditional-json, or -J with ZAP's scan scripts"],
  ["bom", "is CycloneDX XML; have the tool write CycloneDX JSON, as with -o cyclonedx-json or --output-format json"],
  ["NessusClientData", "is version 1 of the Nessus format; export the scan as .nessus, which is version 2"],
  ["items", "is a list of Burp's requests; export the issues with Report issues, as XML"],
  ["html", "is an HTML page; have the scanner write JSON or XML"],
]);
