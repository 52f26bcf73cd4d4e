import { packageOf, plainVersion } from "../../../lib/component-key.js";
import { scannerFamily } from "../../../lib/fingerprint.js";
import { shortName } from "./names.js";
import { type Current, type Earlier, groupBy, keyOf } from "./pairs.js";
import type { Scan } from "./types.js";

export function packageKey(name: string, version: string | null | undefined): string {
  return keyOf(shortName(name), plainVersion(version ?? ""));
}

/** How often a scan lists each package, by `packageKey`. */
export function installedPackages({ sbom }: Scan): Map<string, number> {
  const counts = new Map<string, number>();
  for (const { name, version, purl } of sbom ?? []) {
    const named = packageOf(purl ?? name);
    for (const key of new Set([packageKey(name, version), packageKey(named.name, named.version ?? version)])) {
      counts.set(key, (counts.get(key) ?? 0) + 1);
    }
  }
  return counts;
}

/**
 * What a scan's list of packages says of a lost vulnerability's version. Undefined if there is no list, or the finding is
 * in no package. A list does not say which lock file an entry is from, so entries for which the scan still reports the
 * flaw do not count, and further ones may be of yet another place.
 */
export function listedTest(
  scan: Scan,
  news: readonly Current[],
): (lost: Earlier) => "listed" | "listed for another place" | "not listed" | undefined {
  const flawOf = ({ item, evidence }: Earlier | Current): string | undefined =>
    evidence?.kind === "package"
      ? keyOf(scannerFamily(item.scanner ?? ""), evidence.ids[0], packageKey(evidence.name, evidence.version))
      : undefined;
  let installed: Map<string, number> | undefined;
  let reported: Map<string | undefined, Current[]> | undefined;
  return (lost) => {
    if (lost.evidence?.kind !== "package" || !scan.sbom?.length) return undefined;
    const entries = (installed ??= installedPackages(scan)).get(packageKey(lost.evidence.name, lost.evidence.version));
    const explained = (reported ??= groupBy(news, flawOf)).get(flawOf(lost))?.length ?? 0;
    if ((entries ?? 0) <= explained) return "not listed";
    return explained > 0 ? "listed for another place" : "listed";
  };
}
