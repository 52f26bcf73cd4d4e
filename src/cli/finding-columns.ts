import type { FindingCounts } from "../contract/finding-records.js";
import { severities, type Severity } from "../contract/verdicts.js";
import { brief, type Columns } from "./table.js";
import { counted } from "./terminal.js";

interface Place {
  endpoint?: string;
  method?: string | null;
  file_path?: string | null;
  line_number?: number | null;
  component?: string | null;
}

/** What stored findings and those in a report have in common. */
interface Shown extends Place {
  severity: Severity;
  reported_severity?: Severity;
  title: string;
}

export function placeOf({ endpoint, method, file_path, line_number, component }: Place): string | null | undefined {
  if (endpoint) return method ? `${method} ${endpoint}` : endpoint;
  return file_path && line_number ? `${file_path}:${line_number}` : (component ?? file_path);
}

export const findingColumns: Columns<Shown> = {
  SEVERITY: (finding) => finding.reported_severity ?? finding.severity,
  TITLE: (finding) => brief(finding.title),
  WHERE: (finding) => brief(placeOf(finding)),
};

/** Such as "3 findings (1 critical, 2 low)". */
export function countsText(counts: FindingCounts, noun: string): string {
  const parts = severities
    .filter((word) => counts.severities[word] > 0)
    .map((word) => `${counts.severities[word]} ${word}`);
  return counted(counts.count, noun) + (parts.length > 0 ? ` (${parts.join(", ")})` : "");
}
