import type { ReactNode } from "react";
import type { AttemptRecord, FindingStatus, JobStatus, Severity } from "../../contract/index.js";
import { toLabel } from "./format.js";
import { Text } from "./text.js";

export type Tone = "neutral" | "good" | "busy" | "warn" | "bad";

// These tables also give the filters their choices. They repeat the contract's lists, which would bring zod
// into the page; the compiler keeps them complete.
export const jobTones: Record<JobStatus, Tone> = {
  queued: "neutral",
  leased: "busy",
  running: "busy",
  succeeded: "good",
  failed: "bad",
  expired: "warn",
  cancelled: "neutral",
};

export const outcomeTones: Record<AttemptRecord["outcome"], Tone> = {
  succeeded: "good",
  failed: "bad",
  cancelled: "neutral",
  timeout: "bad",
  lease_expired: "warn",
  released: "neutral",
};

export const findingTones: Record<FindingStatus, Tone> = {
  open: "busy",
  fixed: "good",
  suppressed: "neutral",
  false_positive: "neutral",
  accepted_risk: "warn",
};

export const severityTones: Record<Severity, string> = {
  critical: "critical",
  high: "bad",
  medium: "warn",
  low: "busy",
  info: "neutral",
};

/** Worst first. */
export const severities = ["critical", "high", "medium", "low", "info"] as const satisfies Severity[];

export function Status({ word, tone }: { word: string; tone: Tone }): ReactNode {
  return <span className={`status ${tone}`}>{toLabel(word)}</span>;
}

export function SeverityBadge({ severity }: { severity: Severity }): ReactNode {
  return <span className={`badge ${severityTones[severity]}`}>{toLabel(severity)}</span>;
}

export function Tags({ values }: { values: readonly string[] }): ReactNode {
  return (
    <span className="tags">
      {values.map((value, index) => (
        <code key={index}>
          <Text>{value}</Text>
        </code>
      ))}
    </span>
  );
}
