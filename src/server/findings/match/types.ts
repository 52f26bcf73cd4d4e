import type { ParsedResult } from "../../../contract/result.js";

/** What matching reads of a finding of either kind. */
export interface Described {
  /** As it would be stored: a long one hashed, and a DAST finding's missing one made. */
  fingerprint: string;
  scanner?: string | null;
  rule_id?: string | null;
  file_path?: string | null;
  line_number?: number | null;
  component?: string | null;
  /** These three are read only of DAST findings. */
  endpoint?: string | null;
  title?: string | null;
  parameter?: string | null;
  match?: string | null;
}

/** One source's last word on a stored finding. A finding with several sources comes once for each. */
export interface Stored extends Described {
  /** The fingerprint that this source last reported, if it differs from the finding's own. */
  reported_as?: string | null;
  /** Whether the source has the scope of the job whose result is being matched. */
  sameScope: boolean;
  /** Whether the source's latest word includes the finding. */
  present: boolean;
  /** Whether the finding has a triage. */
  triaged: boolean;
  triagedAsFixed?: boolean;
  /** The status that the source last gave it. */
  status?: string | null;
  /** Whether the scanned files have shown that an earlier scan left it out unrepaired. */
  held?: boolean;
}

/** What a result says beside its findings. */
export type Scan = Pick<
  ParsedResult,
  | "scanned"
  | "partly_scanned"
  | "suppressed"
  | "suppressed_results"
  | "sbom"
  | "partial_sbom"
  | "source_hashes"
  | "vulnerability_scan"
>;

/** The finding that one reported result is. */
export interface Pairing {
  /** The stored finding's name, or a free name for a new one. Copies, and two scanners' words on one flaw, share it. */
  fingerprint: string;
  isNew: boolean;
  /** The evidence to store for this source. It is the same text again when nothing has changed. */
  match: string | null;
  /** The result has a location that the stored finding lacked, so a triage no longer covers it. */
  gainedLocation: boolean;
  /** For a package, in how many files this source has it. See `package-places.ts`. */
  places?: number;
  /** The id of a verdict that was given on a preview, and covers this result. */
  previewTriage?: string;
}

/** A finding that a scan left out, and does not close. */
export interface Kept<Row extends Stored> {
  row: Row;
  as: "unconfirmed" | "suppressed";
  /** From now on only a change to its flagged code closes it. */
  held: boolean;
}

export interface Matching<Row extends Stored> {
  /** One for each reported result, in the same order. */
  pairings: Pairing[];
  /** The rows of this scope, present or not, that the scan covered and did not report, but for those in `kept`. */
  gone: Row[];
  kept: Kept<Row>[];
  /** The names of the stored findings that the scan suppresses. */
  suppressed: Set<string>;
  warnings: string[];
}
