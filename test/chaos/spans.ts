import { type Entry, groupBy } from "./evidence.js";
import { markOf } from "./result.mjs";

export type Lease = ReturnType<typeof leasesIn>[number];

/** The most spans that share one moment. */
export function peakOf(spans: { from: number; until: number }[]) {
  const steps = spans
    .filter(({ from, until }) => from < until)
    .flatMap(({ from, until }) => [[from, 1] as const, [until, -1] as const]);
  let [open, peak] = [0, 0];
  for (const [, step] of steps.sort((a, b) => a[0] - b[0] || a[1] - b[1])) peak = Math.max(peak, (open += step));
  return peak;
}

/**
 * A lease is surely held from its arrival until the sending of the last call that it was accepted for. It is surely
 * superseded once its end was acknowledged, or a later lease of its job arrived. So no delay can cause a false alarm.
 */
export function leasesIn(journal: Entry[]) {
  const withToken = groupBy(
    journal.filter(({ token }) => token),
    ({ token }) => token,
  );
  const leases = [...withToken.values()].map((entries) => {
    const { job, attempt, runner, got: from } = entries.find(({ op }) => op === "lease")!;
    const calls = entries.filter(({ op }) => op !== "lease");
    const accepted = calls.filter(({ answer }) => answer === "accepted");
    const endings = calls.filter(({ op, answer }) => (op === "complete" || op === "release") && answer !== "refused");
    const until = Math.max(from, ...accepted.map(({ sent }) => sent));
    const supersededAt = Math.min(...endings.map(({ got }) => got));
    return { job, attempt, runner, mark: markOf(job, attempt), calls, endings, from, until, supersededAt };
  });
  for (const ofJob of groupBy(leases, ({ job }) => job).values()) {
    for (const lease of ofJob) {
      const later = ofJob.filter(({ attempt }) => attempt > lease.attempt);
      lease.supersededAt = Math.min(lease.supersededAt, ...later.map(({ from }) => from));
    }
  }
  return leases;
}

/** From `from` until the last of these leases was surely held. It is empty if none was. */
export function spanOver(leases: Lease[], from = Math.min(...leases.map((lease) => lease.from))) {
  const ends = leases.filter((lease) => lease.from < lease.until).map(({ until }) => until);
  return { from, until: Math.max(from, ...ends) };
}
