// Scanners spell one package in several ways.
import type { PackageEvidence } from "../../contract/evidence.js";

/** Maven's `group:name` is `group/name` in a purl, and Python takes `-`, `_` and `.` for the same. */
export function fullName(name: string): string {
  return name.toLowerCase().replaceAll(":", "/").replaceAll(/[_.]/g, "-");
}

export function shortName(name: string): string {
  const full = fullName(name);
  return full.slice(full.lastIndexOf("/") + 1);
}

/** Without an epoch, which a purl keeps apart, and without the `v` or `go` of Go's versions. */
export function plainVersion(version: string): string {
  return version.replace(/^(?:\d+:|v(?=\d)|go(?=\d))/, "");
}

/** For packages whose short names are equal. Grype names a Java package without its group. */
export function isSamePackage(a: PackageEvidence, b: PackageEvidence): boolean {
  if (a.type && b.type && a.type !== b.type) return false;
  const lacksGroup = ({ type, name }: PackageEvidence): boolean => type === "maven" && !/[:/]/.test(name);
  return fullName(a.name) === fullName(b.name) || lacksGroup(a) || lacksGroup(b);
}
