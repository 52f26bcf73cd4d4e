import { expect } from "vitest";
import { at, idsOf, iso, range, type useJobs } from "../server/queue/harness.js";
import { Model } from "./model.js";
import { type Attempt, hasEnded, isFinal, type Job, type Request, type Spec } from "./state.js";
import type { Step } from "./steps.js";

type Results = Extract<Step, { name: "complete" }>["results"];
type Jobs = ReturnType<typeof useJobs>;

const answerOf = (call: Promise<unknown>) => call.catch((error) => error.code);
const isoOrNull = (secs: number | null | undefined) => (secs == null ? null : iso(secs));
const toInput = (spec: Spec) => ({ ...spec, target_id: "shop", run_at: isoOrNull(spec.run_at) });

/** Mostly one of `likely`, and now and then any. */
function choose<Item>(pick: number, likely: Item[], all: Item[]) {
  const from = pick % 5 < 4 && likely.length > 0 ? likely : all;
  return from[Math.floor(pick / 5) % from.length];
}

/** Takes steps on the real queue and on a new model, and expects the same answers. */
export class Trial {
  readonly model = new Model();
  /** The attempts whose findings were recorded. */
  readonly reported: Attempt[] = [];
  readonly #tokens = new Map<Attempt, string>();
  readonly #lastServed = new Map<string, string>();
  #named = 0;

  constructor(
    readonly jobs: Jobs,
    readonly replicas: Jobs["world"]["queue"][],
  ) {}

  #job = (pick: number, isLikely = (job: Job) => !hasEnded(job)) =>
    choose(pick, this.model.jobs.filter(isLikely), this.model.jobs);
  /** Old attempts of jobs that go on, and those that still hold a key, are the likeliest to do harm. */
  #attempt = (pick: number) => {
    const open = this.model.attempts.filter(({ job, heldUntil }) => !isFinal(job) || heldUntil);
    return choose(pick, pick % 5 < 2 ? this.model.live() : open, this.model.attempts);
  };
  #held = (attempt: Attempt) => ({ job_id: attempt.job.spec.id, lease_token: this.#tokens.get(attempt) });

  async take(step: Step) {
    const { model } = this;
    const call = (method: string, input) =>
      answerOf(this.replicas[step.replica][method](input, { now: at(model.now) }));
    /** With `apart`, each item is a call of its own. They share a statement, and must do what the one call would. */
    const callWith = async (method: string, items: object[], apart: boolean) =>
      apart
        ? (await Promise.all(items.map((item) => call(method, { items: [item] })))).flat()
        : call(method, { items });
    const ref = ({ spec }: Job) => ({ tenant: spec.tenant, job_id: spec.id });

    switch (step.name) {
      case "enqueue":
      case "enqueueChain": {
        const specs = step.name === "enqueue" ? this.#specsOf(step) : this.#chainOf(step);
        return expect(await call("enqueueMany", { jobs: specs.map(toInput) })).toEqual(model.enqueue(specs));
      }
      case "enqueueAgain": {
        const job = this.#job(step.pick);
        if (job?.parent) return;
        return job && expect([await call("enqueue", toInput(job.spec))]).toEqual(model.enqueue([job.spec]));
      }
      case "lease": {
        // A call that names its tenant may look it up first, and would then race the others in a statement of its own.
        const apart = step.apart && !step.request.request_id && !step.request.tenant;
        const sizes = apart ? range(step.max).map(() => 1) : [step.max];
        const leases = await Promise.all(sizes.map((max) => call("leaseMany", { ...step.request, max })));
        return this.#expectLeases(step, leases.flat());
      }
      case "heartbeat": {
        if (model.attempts.length === 0) return;
        const beats = step.items.map(({ pick, ttl }) => ({ attempt: this.#attempt(pick)!, ttl }));
        const items = beats.map(({ attempt, ttl }) => ({ ...this.#held(attempt), lease_ttl_secs: ttl }));
        const answers = (await callWith("heartbeatMany", items, step.apart)).map(
          (answer) => answer.error?.code ?? answer,
        );
        return expect(answers).toEqual(beats.map(({ attempt, ttl }) => model.heartbeat(attempt, ttl)));
      }
      case "complete": {
        const { items, expected } = this.#complete(step.results);
        // A result with more than its status, or a token's second use, would race in a statement of its own.
        const tokens = new Set(items.map(({ lease_token }) => lease_token));
        const apart =
          step.apart && tokens.size === items.length && items.every(({ result }) => Object.keys(result).length === 1);
        return expect(await callWith("completeMany", items, apart)).toEqual(expected);
      }
      case "exchange": {
        const { items, expected } = this.#complete(step.results);
        const answer = await call("exchange", { items, lease: { ...step.request, max: step.max } });
        expect(answer.items).toEqual(expected);
        return this.#expectLeases(step, answer.leases);
      }
      case "release": {
        const attempt = this.#attempt(step.pick);
        if (!attempt) return;
        const answer = await call("release", { ...this.#held(attempt), still_running: step.still_running });
        return expect(answer).toEqual(model.release(attempt, step.still_running));
      }
      case "appendLog": {
        const attempt = this.#attempt(step.pick);
        if (!attempt) return;
        const answer = await call("appendLog", { ...this.#held(attempt), seq: step.seq, text: `${step.pick}` });
        expect(answer).toEqual(model.appendLog(attempt, step.seq, `${step.pick}`));
        const entries = attempt.job.attempts.flatMap(({ number, log }) =>
          [...log].sort(([a], [b]) => a - b).map(([seq, text]) => ({ attempt: number, seq, text })),
        );
        return expect((await call("logs", ref(attempt.job))).items).toEqual(entries);
      }
      case "checkpoint": {
        const attempt = this.#attempt(step.pick);
        if (!attempt) return;
        const answer = await call("checkpoint", { ...this.#held(attempt), state: step.pick });
        return expect(answer).toEqual(model.checkpoint(attempt, step.pick));
      }
      case "cancel": {
        const job = this.#job(
          step.pick,
          (each) => (step.pick % 2 ? each.attempts.length > 0 : true) && !hasEnded(each),
        );
        return job && expect(await call("cancel", ref(job))).toEqual(model.cancel(job));
      }
      case "retry": {
        const job = this.#job(step.pick, isFinal);
        // The model does not open a family again. test/server/queue/families.test.ts does.
        if (!job || (job.parent && (hasEnded(job.parent) || job.parent.familyCancelled))) return;
        const answer = await call("retry", ref(job));
        const copies = await this.jobs.world
          .sql`select tenant, id from werkbank.jobs where retry_of is not null order by seq`;
        const ids = copies.filter(({ tenant, id }) => !model.find(tenant, id)).map(({ id }) => id);
        return expect(answer).toEqual(model.retry(job, ids));
      }
      case "sweep":
        model.now += step.afterSecs;
        return expect(await this.replicas[step.replica].sweep({ now: at(model.now) })).toEqual(model.sweep());
      case "wait":
        model.now += step.secs;
        return;
      case "setTenant":
        model.tenants[step.tenant] = { paused: step.paused, max_active: step.max_active };
        await this.jobs.setTenant(step.tenant, model.tenants[step.tenant]);
    }
  }

  #specsOf(step: Extract<Step, { name: "enqueue" }>): Spec[] {
    const { model } = this;
    // An id of its own, or most jobs with a dedupe key would be taken for repeats.
    const jobs = step.jobs.map((job) => (job.dedupe ? { ...job, id: `d${this.#named++}` } : job));
    return jobs.map((job) => {
      const open = model.jobs.filter((other) => other.spec.tenant === job.tenant && !hasEnded(other));
      const likely = open.map(({ spec }) => spec.id);
      const all = [...model.jobs.map(({ spec }) => spec.id), ...jobs.map(({ id }) => id)];
      const [needs, after] = [job.needs, job.after].map((picks) => picks.map((pick) => choose(pick, likely, all)!));
      return { ...job, needs: needs!, after: after!, run_at: job.run_at && model.now + job.run_at };
    });
  }

  /** Each job needs the one before it, comes after it, or neither. */
  #chainOf({ jobs, key, links, dedupe }: Extract<Step, { name: "enqueueChain" }>): Spec[] {
    return jobs.map((job, index) => {
      const linked = (how: string) => (links[index - 1] === how ? [`c${this.#named - 1}`] : []);
      const [needs, after] = [linked("needs"), linked("after")];
      const own = {
        tenant: jobs[0]!.tenant,
        id: `c${this.#named++}`,
        step: `s${index}`,
        concurrency_key: key,
        keep_key: key !== null,
        dedupe: job.dedupe ?? (index === 0 ? dedupe : null),
      };
      return { ...job, ...own, needs, after, run_at: job.run_at && this.model.now + job.run_at };
    });
  }

  /** A member of a chain's family can have only that chain's key. */
  #spawnOf({ spec, chain }: Job, members: Results[number]["spawn"]): Spec[] {
    const key = chain[0]?.spec.concurrency_key ?? "k1";
    return members.map(({ needsPrevious, hasKey, may_spawn }, index) => {
      const needs = needsPrevious && index > 0 ? [`s${this.#named - 1}`] : [];
      const own = { id: `s${this.#named++}`, type: "dast", needs, may_spawn, concurrency_key: hasKey ? key : null };
      return { ...spec, ...own, step: undefined, after: [], run_at: null, keep_key: false, dedupe: null };
    });
  }

  #complete(results: Results) {
    const findings = [{ fingerprint: "f1", scanner: "s", title: "t", severity: "low" }];
    const chosen = results.flatMap((result) => {
      const attempt = this.#attempt(result.pick);
      return attempt ? [{ ...result, attempt, spawn: this.#spawnOf(attempt.job, result.spawn) }] : [];
    });
    return {
      items: chosen.map(({ attempt, status, withFinding, still_running, spawn }) => ({
        ...this.#held(attempt),
        still_running,
        result: { status, ...(withFinding && { findings }), ...(spawn.length > 0 && { spawn: spawn.map(toInput) }) },
      })),
      expected: chosen.map(({ attempt, status, withFinding, still_running, spawn }) => {
        const answer = this.model.complete(attempt, status, still_running, spawn);
        if (answer.recorded && withFinding) this.reported.push(attempt);
        return answer;
      }),
    };
  }

  #expectLeases({ request, max, replica }: { request: Request; max: number; replica: number }, leases) {
    const { model } = this;
    const granted = model.repeat(request);
    const offer = JSON.stringify([replica, request.tenant, request.executor, request.labels, request.types]);
    const before = this.#lastServed.get(offer);
    if (leases.length > 0) this.#lastServed.set(offer, leases.at(-1).job.tenant);

    if (granted.length === 0) {
      for (const { job, lease_token, checkpoint } of leases) {
        const candidates = model.candidates(request);
        const best = candidates
          .filter(({ spec }) => spec.tenant === job.tenant)
          .find((other) => other.spec.id === job.id || max === 1 || !model.mayBePassedOver(other));
        expect(job.id, `the best job of ${job.tenant}`).toBe(best?.spec.id);
        if (max === 1 && candidates.some(({ spec }) => spec.tenant !== before)) {
          expect(job.tenant, "the tenant whose turn it is").not.toBe(before);
        }
        expect(checkpoint, `the checkpoint of ${job.id}`).toBe(best!.checkpoint);
        granted.push(model.lease(best!, request));
        this.#tokens.set(granted.at(-1)!, lease_token);
      }
      const left = model.candidates(request).map(({ spec }) => spec.id);
      if (leases.length !== max) expect(left, `what a lease of [${idsOf(leases)}] left behind`).toEqual([]);
      expect(leases.length).toBeLessThanOrEqual(max);
    }
    // One request id that named two tenants in turn has two sets of leases, which come in no set order.
    expect(new Set(leases.map(({ lease_token, attempt }) => `${lease_token} ${attempt}`))).toEqual(
      new Set(granted.map((attempt) => `${this.#tokens.get(attempt)} ${attempt.number}`)),
    );
  }
}
