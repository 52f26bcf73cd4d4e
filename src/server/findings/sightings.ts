import { hash } from "node:crypto";
import { sql } from "drizzle-orm";
import { z } from "zod";
import { type FindingKind, findingStatuses } from "../../contract/findings.js";
import { type Call, selectEach, textArrayParam } from "../db/call.js";
import { scannerFamily } from "../../lib/fingerprint.js";

/** What a scan is of, and the version that its target had before its findings were read. */
export const scanSubject = z.object({
  tenant: z.string(),
  target_id: z.string(),
  scope: z.string(),
  preview: z.boolean(),
  version: z.string().nullable(),
});
export type ScanSubject = z.infer<typeof scanSubject>;

const text = z.string().nullable();

/** One source's latest word on a stored finding. The matcher's `Stored` says what the fields mean. */
const sighting = z.compile(
  z.object({
    fingerprint: z.string(),
    triaged: z.boolean(),
    title: text,
    source: z.string(),
    sameScope: z.boolean(),
    present: z.boolean(),
    scanner: text,
    status: z.enum(findingStatuses).nullable(),
    reported_as: text,
    digest: text,
    match: text,
    rule_id: text,
    file_path: text,
    line_number: z.number().nullable(),
    component: text,
    endpoint: text,
    parameter: text,
    places: z.number().nullable(),
    unconfirmed: z.boolean(),
    held: z.boolean(),
    triagedAsFixed: z.boolean(),
  }),
);
export type Sighting = z.infer<typeof sighting>;

/** Names a scanner's source within a scope, briefly enough for an index. */
export function sourceOf(scanner: string | null | undefined): string {
  const family = scannerFamily(scanner ?? "");
  return family.length > 64 && Array.from(family).length > 64 ? hash("sha256", family) : family;
}

/** Every sighting of the named findings, or else of all of one kind that some source reports. */
export function readSightings(
  call: Call,
  subject: ScanSubject,
  kind: FindingKind,
  names: readonly string[] | undefined,
  wholeEndpoints: readonly string[],
): Promise<Sighting[]> {
  const scan = sql`${subject.tenant}::text, ${subject.target_id}::text, ${subject.scope}::text, ${kind}::text`;
  const rows = sql`werkbank.read_sightings(${scan}, ${textArrayParam(names)}, ${textArrayParam(wholeEndpoints)})`;
  return selectEach(call, sighting, sql`select * from ${rows}`);
}
