// Most rescans report exactly what the last one did. If the target has not changed since, matching would pair every
// result as it did then, so the list of that job is used again and no finding is read.
import { createHash } from "node:crypto";
import { type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import type { FindingKind } from "../../contract/findings.js";
import type { ParsedResult } from "../../contract/result.js";
import { textArrayParam } from "../db/call.js";
import { type Listed, type ListTexts, noList } from "./matched-list.js";
import { sourceOf } from "./sightings.js";

interface Digests {
  /** Is enough after a scan that closed all that it left out. */
  reported: string;
  /** Also covers what can show the repair of a finding that the scan left out and kept. */
  withFiles: string;
}

/** Hashes of all that matching reads of a result whose scanners covered everything. */
export function digestsOf(listed: Record<FindingKind, Listed[]>, result: ParsedResult): Digests {
  const hash = createHash("sha256");
  const all = [...listed.finding, ...listed.dast];
  for (let at = 0; at < all.length; at += 100) hash.update(JSON.stringify(all.slice(at, at + 100)));
  const rest = [listed.finding.length, result.scanned, result.suppressed, result.suppressed_results];
  const reported = hash.update(JSON.stringify(rest)).copy().digest("base64");
  const packages = result.sbom?.map(({ name, version, purl }) => [name, version, purl]);
  const files = result.source_hashes?.map((folder) => [
    // A changed file shows a repair only with its lines.
    folder.files.map(({ path, hash, lines }) => [path, hash, lines != null]),
    folder.left_out,
    folder.gone,
    folder.subfolder,
  ]);
  return {
    reported,
    withFiles: hash
      .update(JSON.stringify([packages, result.partial_sbom, result.vulnerability_scan, files]))
      .digest("base64"),
  };
}

/** The three long lists are Postgres's own text for an array, and go back to it unread. */
const reportedList = z.object({
  fingerprints: z.string(),
  severities: z.string(),
  statuses: z.string(),
  warnings: z.array(z.string()),
});

/** What the SQL function `last_scan` gives: what a result may be the repeat of. */
export const lastScan = z
  .object({ digest: z.string(), lists: z.partialRecord(z.enum(["finding", "dast"]), reportedList) })
  .nullable();
export type LastScan = z.infer<typeof lastScan>;

/** The arguments that tell `last_scan` of a result. */
export function lastScanParams({ scanned, findings, dast_findings }: ParsedResult): SQL {
  const size = (findings?.length ?? 0) + (dast_findings?.length ?? 0);
  return sql`${textArrayParam([...new Set(scanned?.map(sourceOf))])}, ${size}::integer`;
}

/** What the last scan reported, if it had one of these digests. */
export function repeatedLists(
  last: LastScan,
  { reported, withFiles }: Digests,
): (Record<FindingKind, ListTexts> & { digest: string }) | undefined {
  if (last?.digest !== reported && last?.digest !== withFiles) return undefined;
  const { digest, lists } = last;
  return { digest, finding: { ...noList, ...lists.finding }, dast: { ...noList, ...lists.dast } };
}
