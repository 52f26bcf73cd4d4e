import { scannerFamily } from "./scanner.js";
import type { Described, Matching, Scan, Stored } from "./types.js";

export { scannerFamily } from "./scanner.js";
export type { Described, Matching, Pairing, Scan, Stored } from "./types.js";

/** Says which finding each reported result is. `stored` holds all of the target's findings of one kind, fixed or not. */
export function matchFindings<Row extends Stored>(
  stored: readonly Row[],
  reported: readonly Described[],
  scan: Scan,
): Matching<Row> {
  const names = new Set(stored.map((row) => row.fingerprint));
  const seen = new Set(reported.map((result) => JSON.stringify([result.fingerprint, result.scanner])));
  const scanned = new Set(scan.scanned?.map(scannerFamily));
  return {
    pairings: reported.map(({ fingerprint, match }) => {
      return { fingerprint, isNew: !names.has(fingerprint), match: match ?? null, gainedLocation: false };
    }),
    gone: stored.filter(({ fingerprint, scanner, sameScope }) => {
      return (
        sameScope && scanner && scanned.has(scannerFamily(scanner)) && !seen.has(JSON.stringify([fingerprint, scanner]))
      );
    }),
    suppressed: new Set(scan.suppressed?.filter((name) => names.has(name))),
    warnings: [],
  };
}
