// The claims about which jobs may run when. Each function lists the breaches that it finds.
import { type Entry, groupBy, type Stored } from "./evidence.js";
import { type Lease, peakOf, spanOver } from "./spans.js";
import type { Plan } from "./workload.js";

export function* breachesOfOrder(plan: Plan, leases: Lease[], stored: Stored) {
  const leasesOf = groupBy(leases, ({ job }) => job);
  for (const { id, needs = [], after = [], dedupe } of plan.jobs) {
    const job = stored.jobs.get(id);
    const needsMet = needs.every((need) => stored.jobs.get(need)?.status === "succeeded");
    if (!needsMet && job?.attempts) yield `${id} ran though a job that it needs did not succeed`;
    const mayBeCancelled = !needsMet || plan.cancels.has(id) || dedupe?.keep === "last";
    if (job?.status === "cancelled" && !mayBeCancelled) yield `${id} was cancelled for no reason`;

    const { from } = spanOver(leasesOf.get(id) ?? []);
    for (const earlier of [...needs, ...after]) {
      if (spanOver(leasesOf.get(earlier) ?? [], from).until > from) yield `${id} began before ${earlier} ended`;
    }
  }
}

/** A chain surely holds its key from the arrival of its first lease until its last is surely held. */
export function* breachesOfChains(plan: Plan, leases: Lease[]) {
  const keyOf = new Map(plan.jobs.map((job) => [job.id, `${job.tenant}/${job.concurrency_key}`]));
  const leasesOn = groupBy(leases, ({ job }) => keyOf.get(job));
  for (const chain of plan.chains) {
    const onKey = groupBy(leasesOn.get(keyOf.get(chain[0]!)) ?? [], ({ job }) => chain.includes(job));
    const span = spanOver(onKey.get(true) ?? []);
    for (const outsider of onKey.get(false) ?? []) {
      if (peakOf([span, outsider]) > 1) yield `${outsider.mark} ran inside the chain of ${chain[0]}`;
    }
  }
}

/** A job is surely under way from the reply to its enqueue until it is last surely held, unless it was asked to cancel. */
export function* breachesOfDedupe(plan: Plan, enqueues: Entry[], leases: Lease[], stored: Stored) {
  const [repliesOf, leasesOf] = [groupBy(enqueues, ({ job }) => job), groupBy(leases, ({ job }) => job)];
  const wanted = plan.jobs.filter(({ id, dedupe }) => dedupe && !stored.jobs.get(id)?.cancelled);
  for (const [key, jobs] of groupBy(wanted, ({ tenant, dedupe }) => `${tenant}/${dedupe!.key}`)) {
    const spans = jobs.map(({ id }) =>
      spanOver(leasesOf.get(id) ?? [], Math.min(...(repliesOf.get(id) ?? []).map(({ got }) => got))),
    );
    if (peakOf(spans) > 1) yield `${key} had ${peakOf(spans)} jobs under way`;
  }
}
