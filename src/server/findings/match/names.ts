// Scanners spell one thing in several ways: a rule, a package, or a flaw.
import { isCve, type PackageEvidence } from "../../../contract/evidence.js";
import { fullName } from "../../../lib/component-key.js";
import type { Described } from "./types.js";

/** A rule's id whatever its letter case, separators and leading zeros: Trivy's `DS002`, `AVD-DS-0002` and `DS-0002` are one. */
export function ruleOf({ rule_id }: Pick<Described, "rule_id">): string {
  const lower = (rule_id ?? "").toLowerCase();
  return lower.replaceAll(/^avd-|(?<!\d)0+(?=\d)|(?<!\d)[-_ ]|[-_ ](?!\d)/g, "");
}

export function shortName(name: string): string {
  const full = fullName(name);
  return full.slice(full.lastIndexOf("/") + 1);
}

/** For packages whose short names are equal. Grype names a Java package without its group. */
export function isSamePackage(a: PackageEvidence, b: PackageEvidence): boolean {
  if (a.type && b.type && a.type !== b.type) return false;
  const lacksGroup = ({ type, name }: PackageEvidence): boolean => type === "maven" && !/[:/]/.test(name);
  return fullName(a.name) === fullName(b.name) || lacksGroup(a) || lacksGroup(b);
}

/**
 * Gives one name to lists of ids that mean the same flaw. A CVE and its aliases are one, and two CVEs never are, so an
 * advisory that is an alias of two CVEs stands for neither.
 */
export function flawNamer(lists: readonly (readonly string[])[]): (ids: readonly string[]) => string {
  const parents = new Map<string, string>();
  const rootOf = (id: string): string => {
    let root = id;
    for (let parent = parents.get(root); parent !== undefined; parent = parents.get(root)) {
      // Skipping a level on each visit keeps long chains of aliases from being walked again and again.
      parents.set(root, parents.get(parent) ?? parent);
      root = parent;
    }
    return root;
  };
  for (const ids of lists) {
    const [first, ...aliases] = ids;
    if (first === undefined || ids.some(isCve)) continue;
    for (const alias of aliases) if (rootOf(alias) !== rootOf(first)) parents.set(rootOf(alias), rootOf(first));
  }
  const cves = new Map<string, string | null>();
  for (const ids of lists) {
    const cve = ids.find(isCve);
    if (cve === undefined) continue;
    for (const root of ids.map(rootOf)) cves.set(root, cves.has(root) && cves.get(root) !== cve ? null : cve);
  }
  return (ids) => {
    const root = rootOf(ids[0] ?? "");
    return ids.find(isCve) ?? cves.get(root) ?? root;
  };
}
