// Reads the stored findings that a scan's results could be: all that some source reports, and those closed ones that an
// unfamiliar result leads to. sql/findings/candidates.sql files the closed ones by the same clues.
import { sql } from "drizzle-orm";
import { z } from "zod";
import { readEvidence } from "../../contract/evidence.js";
import type { FindingKind } from "../../contract/findings.js";
import { toStorable } from "../../contract/text.js";
import { type Call, jsonParam, selectValue } from "../db/call.js";
import { type Described, type Matching, matchFindings, type Scan } from "./match/index.js";
import { lastReported } from "./match/pairs.js";
import { placesSparedBy } from "./match/places.js";
import { type Room, smallBytes } from "./room.js";
import { readSightings, type ScanSubject, type Sighting } from "./sightings.js";

const weight = z.object({ bytes: z.number(), has_any: z.boolean() });
const weights = z.compile(z.object({ finding: weight, dast: weight }));
export type Weight = z.infer<typeof weight>;
const weightless: Weight = { bytes: 0, has_any: false };

export async function weighTarget(
  call: Call,
  { tenant, target_id, version }: ScanSubject,
): Promise<Record<FindingKind, Weight>> {
  // A target gets its version with its first finding.
  if (version === null) return { finding: weightless, dast: weightless };
  return selectValue(
    call,
    weights,
    sql`werkbank.weigh_target(${tenant}::text, ${target_id}::text, ${smallBytes}::integer)`,
  );
}

type Clues = Partial<Record<"name" | "file" | "near" | "package" | "address" | "rule", string[]>>;
const maxPathEnds = 16;

/** What the results that no source last reported in just this way could have been stored under. */
function cluesOf(results: readonly Described[], stored: readonly Sighting[]): Clues {
  const familiar = new Map(stored.flatMap((row) => (row.present && row.sameScope ? [[lastReported(row), row]] : [])));
  const set = (): Set<string> => new Set();
  const clues = { name: set(), file: set(), near: set(), package: set(), address: set(), rule: set() };
  for (const { fingerprint, match, file_path, rule_id } of results) {
    const row = familiar.get(fingerprint);
    if (row && row.match === (match ?? row.match) && row.file_path === (file_path ?? null)) continue;
    clues.name.add(fingerprint);
    const evidence = readEvidence(match);
    if (evidence?.kind === "code") clues.near.add(file_path ?? "");
    if (evidence?.kind === "package") clues.package.add(evidence.name);
    if (evidence?.kind === "web") clues.address.add(evidence.key);
    if (evidence?.kind === "web" && evidence.sample === "capped") clues.rule.add(rule_id ?? "");
  }
  for (const path of clues.near) {
    const names = path.split("/").slice(-maxPathEnds);
    clues.file.add(path);
    for (const index of names.keys()) clues.file.add(names.slice(index).join("/"));
  }
  return Object.fromEntries(
    Object.entries(clues).flatMap(([sort, all]) => (all.size > 0 ? [[sort, Array.from(all, toStorable)]] : [])),
  );
}

const candidates = z.array(z.tuple([z.string(), z.number()]));

interface Search {
  subject: ScanSubject;
  kind: FindingKind;
  weight: Weight;
  room: Room;
  /** Whether the scan stands for the sightings of this source in another scope too. */
  borrows: (source: string) => boolean;
}

/** Matches the results of one kind, and gives the sightings that it read for that. */
export async function matchStored(
  call: Call,
  { subject, kind, weight, room, borrows }: Search,
  reported: readonly Described[],
  scan: Scan,
): Promise<{ stored: Sighting[]; matching: Matching<Sighting> }> {
  const stored: Sighting[] = [];
  if (!weight.has_any) return { stored, matching: matchFindings(stored, reported, scan) };
  // Of any other endpoint, matching looks only at the host and port.
  const spared = (scan.partly_scanned ?? []).flatMap(placesSparedBy).flatMap(({ endpoints }) => endpoints ?? []);

  async function read(bytes: number, names?: string[]): Promise<void> {
    await room.take(bytes);
    for (const row of await readSightings(call, subject, kind, names, spared)) {
      row.sameScope ||= borrows(row.source);
      stored.push(row);
    }
  }

  /** Whether the clues led to any further finding. */
  async function follow(clues: Clues): Promise<boolean> {
    if (!clues.name?.length) return false;
    const target = sql`${subject.tenant}::text, ${subject.target_id}::text, ${kind}::text`;
    const found = await selectValue(call, candidates, sql`werkbank.closed_candidates(${target}, ${jsonParam(clues)})`);
    const known = new Set(found.length > 0 ? stored.map(({ fingerprint }) => fingerprint) : []);
    const further = found.filter(([name]) => !known.has(name));
    const bytes = further.reduce((sum, [, each]) => sum + each, 0);
    if (further.length > 0) await read(bytes, further.map(([name]) => name).sort());
    return further.length > 0;
  }

  if (weight.bytes > 0) await read(weight.bytes);
  const clues = cluesOf([...reported, ...(scan.suppressed_results ?? [])], stored);
  await follow(clues);
  const asked = new Set(clues.name);
  for (;;) {
    const matching = matchFindings(stored, reported, scan);
    // A closed finding that nothing led to may own the name that a new one was given.
    const name = matching.pairings.flatMap(({ isNew, fingerprint }) =>
      isNew && !asked.has(fingerprint) ? fingerprint : [],
    );
    for (const each of name) asked.add(each);
    if (!(await follow({ name }))) return { stored, matching };
  }
}
