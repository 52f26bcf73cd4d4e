import { resultSchema } from "../../../../src/contract/result.js";
import { dastFingerprint } from "../../../../src/lib/fingerprint.js";
import { parseReports } from "../../../../src/reports/index.js";
import { scannerFamily } from "../../../../src/lib/fingerprint.js";
import { matchFindings } from "../../../../src/server/findings/match/index.js";

export function resultOf(documents, options = {}) {
  const contentOf = (document) => (typeof document === "string" ? document : JSON.stringify(document));
  return parseReports([documents].flat().map((document) => ({ content: contentOf(document), ...options })));
}

/** A result as a handler gives it, with no evidence. */
export function withoutEvidence({ findings, dast_findings, sbom, scanned, suppressed }) {
  const plain = (items) => items.map((item) => ({ ...item, match: undefined }));
  return { findings: plain(findings), dast_findings: plain(dast_findings), sbom, scanned, suppressed };
}

/** One target's findings in memory: just enough storage to follow the matcher from scan to scan. */
export class Ledger {
  findings = new Map();
  /** Of the last scan. */
  warnings = [];
  added = [];
  unconfirmed = new Set();

  scan(documents, { scope = "main", ...options } = {}) {
    return this.store(resultOf(documents, options), scope);
  }

  store(given, scope = "main") {
    const result = resultSchema.parse(given);
    this.warnings = result.warnings ?? [];
    this.added = [];
    this.unconfirmed = new Set();
    this.#storeKind("finding", result.findings ?? [], result, scope);
    const dast = (result.dast_findings ?? []).map((item) => ({ ...item, fingerprint: dastFingerprint(item) }));
    this.#storeKind("dast", dast, result, scope);
    return this;
  }

  #storeKind(kind, items, result, scope) {
    const rows = [...this.findings.values()]
      .filter((finding) => finding.kind === kind)
      .flatMap((finding) =>
        [...finding.sources.values()].map((source) => {
          return {
            ...finding.item,
            ...source,
            source,
            sameScope: source.scope === scope,
            triaged: finding.note !== undefined,
          };
        }),
      );
    const { pairings, gone, kept, suppressed, warnings } = matchFindings(rows, items, result);
    for (const { row, as } of kept) if (as === "unconfirmed") this.unconfirmed.add(row.fingerprint);
    for (const { source, fingerprint } of gone)
      Object.assign(source, { present: false, suppressed: suppressed.has(fingerprint) });
    for (const { row, held } of kept) row.source.held = held;
    for (const [index, { fingerprint, match, isNew, gainedLocation }] of pairings.entries()) {
      const { scanner, fingerprint: reported_as } = items[index];
      const finding = this.findings.get(kind + fingerprint) ?? { kind, sources: new Map() };
      finding.item = { ...items[index], fingerprint };
      if (gainedLocation) finding.note = undefined;
      finding.sources.set(`${scope} ${scannerFamily(scanner ?? "")}`, {
        scope,
        scanner,
        reported_as,
        match,
        present: true,
      });
      this.findings.set(kind + fingerprint, finding);
      if (isNew) this.added.push(finding.item);
    }
    this.warnings.push(...warnings);
  }

  /** Accepts each finding that has these field values, with a note that `noteOf` makes from it. */
  accept(where = {}, noteOf = (_finding) => "accepted") {
    for (const finding of this.findings.values()) {
      if (Object.entries(where).every(([key, value]) => finding.item[key] === value))
        finding.note = noteOf(finding.item);
    }
    return this;
  }

  list() {
    return [...this.findings.values()].map(({ item, sources, note }) => {
      const some = (field) => [...sources.values()].some((source) => source[field]);
      const closed = some("suppressed") ? "suppressed" : "fixed";
      return { ...item, note, status: some("present") ? (note === undefined ? "open" : "accepted") : closed };
    });
  }

  /** Such as `["accepted 10", "open 80"]`, sorted. */
  show(...fields) {
    return this.list()
      .map((finding) => [finding.status, ...fields.map((field) => finding[field])].join(" "))
      .sort();
  }
}
