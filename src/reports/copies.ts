import type { Finding } from "../contract/findings.js";

/** Trivy's SARIF puts a result about a whole file on line 1, and its JSON gives it no line. */
function keyOf({ scanner, rule_id, file_path, line_number, severity }: Finding): string {
  return JSON.stringify([scanner, rule_id, file_path, line_number ?? 1, severity]);
}

/**
 * A job may hold one scan both as SARIF and in the scanner's own format. The two give a result in code different
 * fingerprints, so the server would store it twice. This drops one copy for each result in `fromSarif`. Packages are
 * left to the server, which recognises them in any format.
 */
export function withoutCopies(findings: Finding[], fromSarif: ReadonlySet<Finding>): Finding[] {
  if (fromSarif.size === 0 || fromSarif.size === findings.length) return findings;
  const counts = new Map<string, number>();
  for (const finding of fromSarif) {
    if (finding.component || !finding.file_path) continue;
    const key = keyOf(finding);
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return findings.filter((finding) => {
    if (fromSarif.has(finding) || finding.component) return true;
    const key = keyOf(finding);
    const count = counts.get(key) ?? 0;
    if (count > 0) counts.set(key, count - 1);
    return count === 0;
  });
}
