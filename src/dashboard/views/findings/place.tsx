import type { ReactNode } from "react";
import type { FindingRecord } from "../../../contract/index.js";
import { percentDecoded } from "../../../lib/values.js";
import { Path, shorten } from "../../ui/text.js";

export function fileAndLine(place: { file_path?: string | null; line_number?: number | null }): string {
  return [place.file_path, place.line_number].filter((part) => part != null).join(":");
}

/** `pkg:npm/%40acme/ui@1.2.0?arch=x` as `@acme/ui@1.2.0`. */
function packageName(component: string): string {
  const [, name] = /^pkg:[^/]+\/([^?#]+)/.exec(component) ?? [];
  return name ? percentDecoded(name) : component;
}

/** Where a finding is, in brief. A long path loses its middle, so the file and the line stay. */
export function Place({ finding }: { finding: FindingRecord }): ReactNode {
  const name = finding.kind === "dast" ? "" : packageName(finding.component ?? "");
  const parts =
    finding.kind === "dast"
      ? [`${finding.method ?? ""} ${shorten(finding.endpoint, 120, 30)}`.trim(), shorten(finding.parameter ?? "", 40)]
      : [finding.title.includes(name) ? "" : shorten(name, 80, 30), shorten(fileAndLine(finding), 90, 65)];
  const cve = finding.cve && !finding.title.includes(finding.cve) ? finding.cve : "";
  const text = [cve, ...parts].filter(Boolean).join(" · ");
  return (
    text && (
      <span className="note whole">
        <Path>{text}</Path>
      </span>
    )
  );
}

/** The last part of a finding's path, which is enough to tell it from its look-alikes. */
export function briefPlace(finding: FindingRecord): string | undefined {
  const path = finding.kind === "dast" ? finding.endpoint.replace(/[?#].*/s, "") : fileAndLine(finding);
  return path.split("/").findLast(Boolean);
}
