// A result at an address is what was found and where. ZAP lists only a sample of the endpoints of a frequent alert.
import { type Evidence, readEvidence, type WebEvidence } from "../../../contract/evidence.js";
import {
  type Current,
  type Earlier,
  groupBy,
  isFree,
  keyOf,
  lastReported,
  oneRowEach,
  pair,
  sharedGroups,
  zip,
} from "./pairs.js";
import type { Described } from "./types.js";

export const isSample = (evidence: Evidence | undefined): boolean => evidence?.kind === "web" && evidence.sample !== "";

export function maskedSiteOf({ endpoint, match }: Described): string | undefined {
  const evidence = endpoint?.includes("***") ? readEvidence(match) : undefined;
  return evidence?.kind === "web" ? evidence.site : undefined;
}

/** The alert on its site that a finding is an instance of. */
export function alertOf(item: Described): string {
  return keyOf(item.scanner, item.rule_id, item.title, maskedSiteOf(item) ?? URL.parse(item.endpoint ?? "")?.origin);
}

function pairInOrder(groups: Iterable<[Earlier[], Current[]]>): void {
  for (const [olds, news] of groups) {
    for (const [earlier, current] of zip(oneRowEach(olds.filter(isFree)), news)) pair(earlier, current);
  }
}

/** `olds` may hold findings without evidence, which count towards their alert's sample. */
export function matchWeb(olds: readonly Earlier[], news: readonly Current<WebEvidence>[]): void {
  const pass = (rows: readonly Earlier[], key: (one: Earlier | Current) => string | undefined): void =>
    pairInOrder(sharedGroups(rows.filter(isFree), news.filter(isFree), key));
  const keyIn = ({ item, evidence }: Earlier | Current): string | undefined =>
    evidence?.kind === "web" ? keyOf(item.scanner, evidence.key) : undefined;
  const exactly = (one: Earlier | Current): string | undefined => {
    const key = keyIn(one);
    return key && keyOf(key, lastReported(one.item));
  };
  pass(olds, exactly);
  // What is left differs in a build hash. Endpoints that are listed together each take a finding of their own.
  pass(olds, keyIn);

  // An endpoint that is new in a sample takes the place of one that the sample left out, an untriaged one first.
  const sampled = news.filter((current) => isFree(current) && current.evidence.sample === "capped");
  const unlisted = groupBy(olds.filter(isFree), ({ item }) => Number(!item.present) * 2 + Number(item.triaged));
  const inTurn = [0, 1, 2, 3].flatMap((rank) => unlisted.get(rank) ?? []);
  pairInOrder(sharedGroups(inTurn, sampled, ({ item }) => alertOf(item)));
}
