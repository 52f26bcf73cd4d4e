import type { Verdict } from "./coverage.js";
import { scannerFamily } from "../../../lib/fingerprint.js";
import { type Current, type Earlier, groupBy, keyOf } from "./pairs.js";
import { doubtsOn } from "./repairs.js";
import type { Kept, Matching, Scan, Stored } from "./types.js";
import { alertOf, isSample } from "./web.js";

/** The alerts that the scan raises with only a sample of their endpoints. A result without evidence may be one. */
function sampleTest(news: readonly Current[]): (earlier: Earlier) => boolean {
  const alerts = (test: (one: Current) => unknown): Set<string> =>
    new Set(news.filter(test).map(({ item }) => alertOf(item)));
  const sampled = alerts(({ evidence }) => isSample(evidence));
  const unknown = alerts(({ item, evidence }) => item.endpoint && !evidence);
  return ({ item, evidence }) =>
    Boolean(item.endpoint) && (sampled.has(alertOf(item)) || (isSample(evidence) && unknown.has(alertOf(item))));
}

/** What a scan has said. */
interface Said {
  scan: Scan;
  news: readonly Current[];
  /** The results that the scanner suppressed, and the names of their findings. */
  hidden: readonly Current[];
  suppressed: ReadonlySet<string>;
}

/** This scope's rows that the scan leaves out, parted into those that have gone and those that stay, with the reasons. */
export function leftOut<Row extends Stored>(
  olds: readonly (Earlier & { item: Row })[],
  { scan, news, hidden, suppressed }: Said,
  verdictOn: (row: Stored) => Verdict,
): Pick<Matching<Row>, "gone" | "kept" | "warnings"> {
  const sourceOf = ({ item, identity }: Earlier | Current): string =>
    keyOf(identity?.name, scannerFamily(item.scanner ?? ""));
  const reported = new Set(news.map(sourceOf));
  const isSampled = sampleTest(news);
  const covered: (Earlier & { item: Row })[] = [];
  const gone: Row[] = [];
  const kept: Kept<Row>[] = [];
  const spared: string[] = [];
  const spare = (row: Row, reason: string | undefined): void => {
    if (reason !== undefined && !row.triagedAsFixed) spared.push(keyOf(row.scanner, reason));
  };
  for (const earlier of olds) {
    const { item } = earlier;
    if (!item.sameScope || reported.has(sourceOf(earlier))) continue;
    let verdict = verdictOn(item);
    if (verdict === "covered" && isSampled(earlier))
      verdict = { reason: "of alerts that it still raises and lists only a sample of" };
    if (verdict === "covered") covered.push(earlier);
    else if (verdict !== "not scanned" && item.present) {
      if (verdict.unconfirmed) kept.push({ row: item, as: "unconfirmed", held: item.held ?? false });
      spare(item, verdict.reason);
    }
  }
  const lost = covered.filter(
    ({ item }) => item.present && item.status !== "fixed" && !suppressed.has(item.fingerprint),
  );
  const doubts = doubtsOn(lost, [...news, ...hidden], scan);
  for (const earlier of covered) {
    const doubt = doubts.get(earlier);
    if (doubt) kept.push({ row: earlier.item, as: doubt.as, held: doubt.held || Boolean(earlier.item.held) });
    else gone.push(earlier.item);
    spare(earlier.item, doubt?.reason);
  }
  const warnings = [...groupBy(spared, (key) => key)].map(([key, { length }]) => {
    const [scanner, reason] = key.split("\0");
    return `${scanner} did not close ${length} ${length === 1 ? "finding" : "findings"} ${reason}`;
  });
  return { gone, kept, warnings };
}
