// The words for judging a finding, apart from the schemas for the same reasons as those in statuses.ts.

/** Highest first. */
export const severities = ["critical", "high", "medium", "low", "info"] as const;
export type Severity = (typeof severities)[number];

/** Sorts the most severe first. */
export function bySeverity(a: { severity: Severity }, b: { severity: Severity }): number {
  return severities.indexOf(a.severity) - severities.indexOf(b.severity);
}

export const findingStatuses = ["open", "fixed", "suppressed", "false_positive", "accepted_risk"] as const;
export type FindingStatus = (typeof findingStatuses)[number];

export const findingKinds = ["finding", "dast"] as const;
export type FindingKind = (typeof findingKinds)[number];

export const findingOrders = ["newest", "severity", "risk"] as const;

/** Why a flaw does no harm, as CycloneDX 1.6 words it. */
export const justifications = [
  "code_not_present",
  "code_not_reachable",
  "requires_configuration",
  "requires_dependency",
  "requires_environment",
  "protected_by_compiler",
  "protected_at_runtime",
  "protected_at_perimeter",
  "protected_by_mitigating_control",
] as const;
export type Justification = (typeof justifications)[number];

/** Whether a verdict lets a finding stay as it is, which `open` and `fixed` do not. */
export const excuses = (status: string): boolean => status !== "open" && status !== "fixed";
