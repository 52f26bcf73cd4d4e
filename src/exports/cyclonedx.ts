import type { SbomRecord } from "../contract/finding-records.js";
import { jsonArray, withoutNulls } from "./json.js";

type KnownVulnerability = SbomRecord["known_vulnerabilities"][number];

interface Vulnerability {
  known: KnownVulnerability;
  refs: Set<string>;
}

const ratingWords = ["critical", "high", "medium", "low", "info", "none"];

function licensesOf(license: string | null): object[] | null {
  if (!license) return null;
  // A licence's `id` must be on SPDX's list, whereas `name` takes any text.
  return /\s(?:AND|OR|WITH)\s/.test(license) && !license.includes(",")
    ? [{ expression: license }]
    : [{ license: { name: license } }];
}

function toComponent(entry: SbomRecord, ref: string): object {
  const { name, version, group, purl, tenant, target_id, scope, package_manager, last_job_id } = entry;
  const properties = Object.entries(withoutNulls({ tenant, target_id, scope, package_manager, last_job_id }));
  return withoutNulls({
    type: "library",
    "bom-ref": ref,
    group,
    name,
    version,
    purl,
    licenses: licensesOf(entry.license),
    properties: properties.map(([key, value]) => ({ name: `werkbank:${key}`, value })),
  });
}

function toVulnerability({ known, refs }: Vulnerability, index: number): object {
  const severity = ratingWords.find((word) => word === known.severity?.trim().toLowerCase()) ?? "unknown";
  return withoutNulls({
    "bom-ref": `vulnerability-${index}`,
    id: known.id,
    source: known.source || known.url ? withoutNulls({ name: known.source, url: known.url }) : null,
    ratings: [{ severity }],
    affects: [...refs].map((ref) => ({ ref })),
  });
}

/** CycloneDX 1.6. Components stream; their known vulnerabilities are held until the end, where the format has them. */
export async function* writeCycloneDx(entries: AsyncIterable<SbomRecord>): AsyncGenerator<string> {
  const metadata = {
    timestamp: new Date().toISOString(),
    tools: { components: [{ type: "application", name: "Werkbank" }] },
  };
  const vulnerabilities = new Map<string, Vulnerability>();
  let count = 0;
  yield `{"bomFormat":"CycloneDX","specVersion":"1.6","version":1,"metadata":${JSON.stringify(metadata)},"components":`;
  yield* jsonArray(entries, (entry) => {
    const ref = `component-${count++}`;
    for (const known of entry.known_vulnerabilities) {
      const key = JSON.stringify([known.id, known.source, known.severity, known.url]);
      const vulnerability = vulnerabilities.get(key) ?? { known, refs: new Set() };
      vulnerability.refs.add(ref);
      vulnerabilities.set(key, vulnerability);
    }
    return toComponent(entry, ref);
  });
  // An empty list would claim that a scan found none.
  if (vulnerabilities.size > 0) {
    yield ',"vulnerabilities":';
    yield* jsonArray([...vulnerabilities.values()].entries(), ([index, entry]) => toVulnerability(entry, index));
  }
  yield "}\n";
}
