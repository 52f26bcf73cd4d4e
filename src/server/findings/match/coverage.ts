// A scan closes only what it really covered.
import { readEvidence } from "../../../contract/evidence.js";
import type { ParsedResult } from "../../../contract/result.js";
import { packageOf } from "../../../lib/component-key.js";
import { scannerFamily } from "../../../lib/fingerprint.js";
import { installedPackages, packageKey } from "./package-list.js";
import { groupBy } from "./pairs.js";
import { baseName, foldersOf, isAbsolute } from "../../../lib/paths.js";
import { inSparedPlace, placesSparedBy, siteFinder, wasNotReached } from "./places.js";
import type { Described, Scan, Stored } from "./types.js";

type Part = NonNullable<Scan["partly_scanned"]>[number];
type Test = (row: Stored) => boolean;

/** Why a scanner that ran would not have reported a finding. */
interface Limit {
  reason: string;
  /** The scan failed to see the finding's place. Otherwise it never set out to cover it, and leaves it alone. */
  unconfirmed?: boolean;
}

/** Whether a scan would have reported a finding. */
export type Verdict = "covered" | "not scanned" | Limit;

const blind = (reason: string): Limit => ({ reason, unconfirmed: true });
const outside = (reason: string): Limit => ({ reason, unconfirmed: false });
const hasFailed = blind("of a scan that failed or did not show that it looked");

/** A path, each folder above it, and each of its ends after a `*`. */
function* namesOf(path: string): Generator<string> {
  yield* [path, `*${path}`, ...foldersOf(path).map((folder) => folder.slice(0, -1) || "/")];
  for (const { index } of path.slice(-1000).matchAll(/[/ ]/g)) yield `*${path.slice(-1000).slice(index + 1)}`;
}

function inSparedFile(parts: readonly Part[], stored: readonly Stored[], reported: readonly Described[]): Test {
  const files = parts.flatMap((part) => part.spared_files ?? []);
  const aliases = parts.flatMap((part) => part.spared_aliases ?? []);
  const bare = (path: string): string => path.replace(/(?<=.)\/$/, "");
  const spared = new Set([...files, ...aliases].map(bare));
  if (spared.size === 0) return () => false;
  // If the checkout folder may have changed, an unknown path could be that of a known file or folder, so its name has to do.
  const known = new Set(stored.map((row) => row.file_path));
  const sameFolder = reported.some(({ file_path }) => file_path && isAbsolute(file_path) && known.has(file_path));
  const unknown = sameFolder ? [] : files.map(bare).filter((path) => !known.has(path));
  const [allNames, absoluteNames] = [new Set(unknown.map(baseName)), new Set(unknown.filter(isAbsolute).map(baseName))];
  return ({ file_path: path }) => {
    if (!path) return false;
    // Two relative paths start from the same place, wherever the checkout is.
    const names = isAbsolute(path) ? allNames : absoluteNames;
    if (spared.has(".") || path.split("/").some((name) => names.has(name))) return true;
    return [...namesOf(path)].some((name) => spared.has(name));
  };
}

/** The package of a finding, if an SBOM would list it. The image or application that an SBOM describes is no entry. */
function listedPackageOf({ match, component }: Stored): string | undefined {
  const evidence = readEvidence(match);
  if (evidence)
    return evidence.kind === "package" && evidence.listed ? packageKey(evidence.name, evidence.version) : undefined;
  const { name, version, type } = packageOf(component ?? "");
  return type === undefined || type === "oci" ? undefined : packageKey(name, version);
}

export function coverageOf(
  scan: Scan & Pick<ParsedResult, "failed_scanners">,
  stored: readonly Stored[],
  reported: readonly Described[],
): (row: Stored) => Verdict {
  const whole = new Set(scan.scanned?.map(scannerFamily));
  const failed = new Set(scan.failed_scanners?.map(scannerFamily));
  const partial = groupBy(scan.partly_scanned ?? [], ({ scanner }) => scannerFamily(scanner));
  const storedBy = groupBy(partial.size > 0 ? stored : [], familyOf);
  const reportedBy = groupBy(partial.size > 0 ? reported : [], familyOf);
  let installed: Map<string, number> | undefined;
  const isInstalled: Test = (row) => {
    const key = listedPackageOf(row);
    return key === undefined || (installed ??= installedPackages(scan)).has(key);
  };
  const limits = new Map<string, [Test, Limit][]>();
  for (const [family, parts] of partial) {
    const [isSbomOnly, isDiff] = [parts.some((part) => part.sbom_only), parts.some((part) => part.diff_only)];
    const [places, findSite] = [parts.flatMap(placesSparedBy), siteFinder(parts)];
    const byKind = groupBy(places, (place) => "only" in place || "except" in place);
    limits.set(family, [
      [() => isDiff, outside("that may lie outside the diff that it scanned")],
      [
        inSparedFile(parts, storedBy.get(family) ?? [], reportedBy.get(family) ?? []),
        blind("in files that it could not read"),
      ],
      [inSparedPlace(byKind.get(false) ?? [], findSite), blind("on hosts or at endpoints where it had trouble")],
      [wasNotReached(parts, findSite), outside("on hosts or ports that it did not reach")],
      [
        inSparedPlace(byKind.get(true) ?? [], findSite),
        blind("from checks that failed, did not run or could not decide"),
      ],
      // A scanner that was given the wrong folder writes an empty SBOM, which does not show that any package has left.
      [() => isSbomOnly && !scan.sbom?.length, blind("of packages, because its SBOM is empty")],
      [(row) => isSbomOnly && isInstalled(row), blind("in packages that its SBOM still lists")],
    ]);
  }
  return (row) => {
    const family = familyOf(row);
    if (family !== undefined && failed.has(family)) return hasFailed;
    if (family === undefined || !(whole.has(family) || limits.has(family))) return "not scanned";
    return limits.get(family)?.find(([applies]) => applies(row))?.[1] ?? "covered";
  };
}

function familyOf({ scanner }: Described): string | undefined {
  return scanner ? scannerFamily(scanner) : undefined;
}
