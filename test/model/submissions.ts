// The part of the model that stores and cancels jobs.
import { stepsWith, withEarlier, withLater } from "./chain-steps.js";
import { hasEnded, isFinal, type Job, type Spec } from "./state.js";

const workOf = (spec: Spec) => JSON.stringify({ ...spec, id: undefined, step: undefined });
const specsOf = (jobs: Job[]) => jobs.map(({ spec }) => spec);
const idsOf = (jobs: Job[]) => jobs.map(({ spec }) => spec.id);
const hasNoKey = (jobs: Job[]) => jobs.every(({ spec }) => spec.concurrency_key === null);
const mayStartRun = ({ keep_key, needs, after }: Spec, ids: string[]) =>
  keep_key || ![...needs, ...after].some((id) => ids.includes(id));
const dueCleanUps = (steps: Job[]) =>
  steps
    .flatMap((step) => (hasEnded(step) ? [] : [step, ...(step.follows ?? [])]))
    .filter(({ spec }) => spec.after.length > 0 && !spec.keep_key);

export class Submissions {
  now = 0;
  /** In the order in which they came. */
  readonly jobs: Job[] = [];
  /** By tenant and dedupe key, the id of the newest job. */
  #newest = new Map<string, string>();

  find = (tenant: string, id: string) => this.jobs.find(({ spec }) => spec.tenant === tenant && spec.id === id);
  needsOf = ({ spec }: Job) => spec.needs.map((id) => this.find(spec.tenant, id)!);
  aftersOf = ({ spec }: Job) => spec.after.map((id) => this.find(spec.tenant, id)!);
  stepsOf = ({ spec, submission }: Job) =>
    stepsWith(specsOf(submission.filter((other) => other.spec.tenant === spec.tenant)), spec.id).map((id) =>
      this.find(spec.tenant, id)!,
    );

  /** The status of a job together with its family, in which each member counts by its newest retry. */
  standingOf(job: Job): string {
    if (!job.members) return job.status;
    if (!hasEnded(job)) return "running";
    if (job.members.length === 0) return "cancelled";
    const all = job.members
      .filter(({ retryOf }) => !retryOf)
      .map((member) => this.standingOf(this.#newestRetry(member)));
    return ["failed", "expired", "cancelled"].find((status) => all.includes(status)) ?? "succeeded";
  }

  #hasFailed = (job: Job) => hasEnded(job) && this.standingOf(job) !== "succeeded";

  #adopt(parent: Job, member: Job) {
    Object.assign(member, { parent, chain: parent.chain });
    parent.members!.push(member);
    if (parent.chain.length > 0) parent.chain.push(member);
  }

  /** False if the list is refused. */
  protected spawn(parent: Job, specs: Spec[]) {
    const depthOf = (job: Job): number => (job.parent ? depthOf(job.parent) + 1 : 0);
    if (parent.spec.may_spawn.length === 0 || depthOf(parent) === 8) return false;
    parent.members = [];
    if (parent.cancelRequested) return true;
    this.enqueue(specs);
    for (const member of this.jobs.slice(-specs.length)) this.#adopt(parent, member);
    return true;
  }

  enqueue(given: Spec[]) {
    // A refused batch is undone by assigning these, so they name the one field that it may add.
    const before = {
      jobs: this.jobs.map((job) => ({ familyCancelled: false, ...job })),
      newest: new Map(this.#newest),
    };
    const { standIns, replaced, follows } = this.#dedupe(given);
    const answers: object[] = [];
    const [chain, submission]: Job[][] = [[], []];
    for (const written of given) {
      const nameOf = (id: string) => standIns.get(`${written.tenant}/${id}`) ?? id;
      const spec = { ...written, needs: written.needs.map(nameOf), after: written.after.map(nameOf) };
      if (standIns.has(`${written.tenant}/${written.id}`)) {
        const id = nameOf(written.id);
        const standIn = this.find(spec.tenant, id)?.spec ?? given.find((other) => other.id === id)!;
        const theirs = { ...standIn, needs: standIn.needs.map(nameOf), after: standIn.after.map(nameOf) };
        answers.push({ id, created: false, ...(workOf(theirs) !== workOf(spec) && { differs: true }) });
        continue;
      }
      const stored = this.find(spec.tenant, spec.id);
      const differs = stored && JSON.stringify(stored.spec) !== JSON.stringify(spec);
      answers.push({ id: spec.id, created: !stored, ...(differs && { conflict: true }) });
      if (stored) continue;
      if ([...spec.needs, ...spec.after].some((id) => !this.find(spec.tenant, id))) {
        this.jobs.length = before.jobs.length;
        for (const [index, job] of this.jobs.entries()) Object.assign(job, before.jobs[index]);
        this.#newest = before.newest;
        return "invalid";
      }
      const due = Math.max(this.now, spec.run_at ?? 0);
      const state = { status: "queued", due, cancelRequested: false, attempts: [] };
      const job = {
        spec,
        ...state,
        chain: spec.keep_key ? chain : [],
        submission,
        follows: follows.get(`${spec.tenant}/${spec.id}`),
      };
      this.jobs.push(job);
      submission.push(job);
      // No submission here has more than one chain that holds a key.
      if (spec.keep_key) chain.push(job);
    }
    this.settleNeeds();
    for (const { tenant, ids } of replaced) this.#cancelChain(ids.map((id) => this.find(tenant, id)!));
    return answers;
  }

  /** Holds each new chain against the newest jobs with its dedupe keys. */
  #dedupe(given: Spec[]) {
    const [standIns, replaced] = [new Map<string, string>(), [] as { tenant: string; ids: string[] }[]];
    const follows = new Map<string, Job[]>();
    const keyOf = ({ tenant, dedupe }: Spec) => `${tenant}/${dedupe!.key}`;
    const open = new Set(given.filter(({ tenant, id, dedupe }) => dedupe && !this.find(tenant, id)));
    for (const { tenant, id } of open) {
      const ofTenant = given.filter((spec) => spec.tenant === tenant);
      const steps = stepsWith(ofTenant, id);
      const own = ofTenant.filter((spec) => steps.includes(spec.id) && open.delete(spec));
      const claims = own
        .filter((spec) => own.find((other) => keyOf(other) === keyOf(spec)) === spec)
        .map((spec) => {
          const earlier = this.#newest.get(keyOf(spec));
          const found = earlier && !steps.includes(earlier) ? earlier : undefined;
          const job = found ? this.find(tenant, found) : undefined;
          const stored = job && this.stepsOf(job);
          return { spec, found, stored, ids: stored ? idsOf(stored) : found ? stepsWith(ofTenant, found) : [] };
        });
      const nameOf = (step: string) =>
        (this.find(tenant, step)?.spec ?? ofTenant.find((spec) => spec.id === step))!.step;
      const namesOf = (ids: string[]) => JSON.stringify(ids.map(nameOf));
      const repeats = claims.every(
        ({ spec, found, stored, ids }) =>
          found &&
          spec.dedupe!.keep === "first" &&
          (!stored || this.#isUnderWay(stored)) &&
          (steps.length === 1 || namesOf(steps) === namesOf(ids)),
      );
      if (repeats) {
        const { found, ids } = claims[0]!;
        for (const [place, step] of steps.entries())
          standIns.set(`${tenant}/${step}`, steps.length > 1 ? ids[place]! : found!);
        continue;
      }
      for (const { spec, found, stored, ids } of claims) {
        this.#newest.set(keyOf(spec), spec.id);
        if (stored && stored.length > 1 && steps.length > 1) {
          const unstored = steps.filter((step) => !this.find(tenant, step));
          const starts = unstored.filter((step) =>
            mayStartRun(
              ofTenant.find((other) => other.id === step)!,
              unstored,
            ),
          );
          for (const name of starts.map((step) => `${tenant}/${step}`))
            follows.set(name, [...(follows.get(name) ?? []), ...dueCleanUps(stored)]);
        }
        if (!found || spec.dedupe!.keep === "first") continue;
        if (stored) this.#cancelChain(steps.length === 1 && hasNoKey(stored) ? [this.find(tenant, found)!] : stored);
        else replaced.push({ tenant, ids });
      }
    }
    return { standIns, replaced, follows };
  }

  #isUnderWay(steps: Job[]) {
    const isLost = (job: Job): boolean =>
      hasEnded(job)
        ? this.#hasFailed(job)
        : job.members
          ? Boolean(job.familyCancelled) || job.members.some(this.#hasFailed)
          : job.cancelRequested || this.needsOf(job).some(isLost);
    return !steps.every(hasEnded) && !steps.some(isLost);
  }

  #cancelChain(steps: Job[]) {
    const withAfter = steps.filter((job) => this.aftersOf(job).some((other) => steps.includes(other)));
    const cleanUps = withLater(specsOf(steps), idsOf(withAfter));
    const isCleanUp = ({ spec }: Job) => cleanUps.includes(spec.id);
    for (const job of steps.toReversed()) if (!isCleanUp(job)) this.cancel(job);
    if (steps.some(({ attempts }) => attempts.length > 0)) return;
    for (const job of steps.toReversed()) if (isCleanUp(job)) this.cancel(job);
  }

  /** The newest of a job, its retries, their retries and so on. */
  #newestRetry(job: Job) {
    const descends = (other?: Job): boolean => other === job || (other !== undefined && descends(other.retryOf));
    return this.jobs.findLast(descends)!;
  }

  /** The job alone, or with its chain if its clean-up has run or will. */
  #toRepeat(job: Job) {
    const steps = this.stepsOf(job);
    const runs = (step: Job) => !isFinal(step) || step.attempts.length > 0 || this.#newestRetry(step) !== step;
    const awaited = steps.filter(runs).flatMap((step) => this.aftersOf(step).filter((other) => steps.includes(other)));
    const specs = specsOf(steps);
    if (!withEarlier(specs, idsOf(awaited)).includes(job.spec.id)) return [job];
    const later = specs.filter(({ id }) => withLater(specs, [job.spec.id]).includes(id));
    if (!hasNoKey(steps) || specs.some((spec) => spec.after.length > 0 && !later.includes(spec))) return steps;
    const earlier = withEarlier(specs, [job.spec.id, ...later.flatMap(({ needs }) => needs)]);
    return steps.filter(({ spec }) => later.includes(spec) || earlier.includes(spec.id));
  }

  /** `ids` are those that the real queue gave its copies, in their order. */
  retry(job: Job, ids: string[]) {
    if (!hasEnded(job)) return "conflict";
    if (!hasEnded(this.#newestRetry(job))) return { id: this.#newestRetry(job).spec.id };
    const originals = this.#toRepeat(job);
    const placeOf = (other: Job) => originals.map((each) => this.#newestRetry(each)).indexOf(this.#newestRetry(other));
    const successorOf = (other: Job) => (this.standingOf(other) === "succeeded" ? other : this.#newestRetry(other));
    if (originals.flatMap(this.needsOf).some((need) => placeOf(need) < 0 && this.#hasFailed(successorOf(need))))
      return "conflict";

    const newIdOf = (other: Job) => (placeOf(other) < 0 ? successorOf(other).spec.id : ids[placeOf(other)]!);
    const copies = originals.map((each) => {
      const [needs, after] = [this.needsOf(each).map(newIdOf), this.aftersOf(each).map(newIdOf)];
      return { ...each.spec, id: newIdOf(each), needs, after, run_at: null, dedupe: null };
    });
    const earlierRuns = copies.length > 1 ? this.stepsOf(job).flatMap((step) => [step, this.#newestRetry(step)]) : [];
    const follows = dueCleanUps(earlierRuns);
    this.enqueue(copies);
    for (const [place, copy] of this.jobs.slice(-copies.length).entries())
      Object.assign(copy, { retryOf: originals[place], follows: mayStartRun(copy.spec, ids) ? follows : [] });
    if (job.parent) for (const copy of this.jobs.slice(-copies.length)) this.#adopt(job.parent, copy);
    return { id: this.#newestRetry(job).spec.id, ...(copies.length > 1 && { count: copies.length }) };
  }

  cancel(job: Job) {
    if (hasEnded(job)) return { matched: false };
    this.#askToStop(job);
    this.settleNeeds();
    return { matched: true };
  }

  #askToStop(job: Job) {
    if (job.members) job.familyCancelled = true;
    else job.cancelRequested = true;
    if (job.status === "queued") job.status = "cancelled";
    for (const member of job.members ?? []) if (!hasEnded(member)) this.#askToStop(member);
  }

  protected settleNeeds() {
    const isDoomed = (job: Job) => !isFinal(job) && this.needsOf(job).some(this.#hasFailed);
    for (let job; (job = this.jobs.find(isDoomed));) job.status = "cancelled";
  }
}
