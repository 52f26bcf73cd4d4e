import fc from "fast-check";
import postgres from "postgres";
import { expect, onTestFinished, test } from "vitest";
import { runner, useJobs } from "../server/queue/harness.js";
import { expectSameState } from "./compare.js";
import { hasEnded, isFinal } from "./state.js";
import { sequences, type Step } from "./steps.js";
import { Trial } from "./trial.js";

const jobs = useJobs();

// `npm run test:model` is the long run, with a new seed each time. MODEL_SEED and MODEL_RUNS override either.
const isLong = process.env.npm_lifecycle_event === "test:model";
const seed = Number(process.env.MODEL_SEED ?? (isLong ? Date.now() % 2 ** 31 : 1));
const numRuns = Number(process.env.MODEL_RUNS ?? (isLong ? 1000 : 25));

/** Lifts every obstacle and finishes all jobs, which shows up any that the queue has lost track of. */
function* drain({ model }: Trial): Generator<Step> {
  const terms = { lease_ttl_secs: 10, stop_secs: null, outlives_runner: false };
  const request = { tenant: null, runner_id: "r3", request_id: null, labels: ["gpu"], types: null, ...terms };
  const result = { status: "succeeded" as const, withFinding: false, still_running: false, spawn: [] };
  for (const tenant of ["acme", "globex"] as const) {
    yield { name: "setTenant", replica: 0, tenant, paused: false, max_active: null };
  }
  yield { name: "wait", replica: 0, secs: 7200 };
  if (model.stopping().length > 0) {
    yield { name: "sweep", replica: 0, afterSecs: 0 };
    yield { name: "wait", replica: 0, secs: 3600 };
  }
  while (!model.jobs.every(isFinal)) {
    for (const executor of ["docker", "shell"] as const) {
      const results = model.live().map((_, n) => ({ pick: 5 * n, ...result }));
      yield { name: "exchange", replica: 0, results, request: { ...request, executor }, max: 8 };
    }
    yield { name: "wait", replica: 0, secs: 60 };
  }
}

/** Whether a job waits for a key that no active job has. */
const waitsForIdleKey = ({ model }: Trial) =>
  model.live().length === 0 &&
  model.jobs.some((job) => job.status === "queued" && model.obstacle(job) === "concurrency_key");

/** Whether a job waits for one that has itself ended. */
const waitsForFamily = ({ model }: Trial) =>
  model.jobs.some(
    (job) =>
      !isFinal(job) &&
      [...model.needsOf(job), ...model.aftersOf(job)].some((other) => isFinal(other) && !hasEnded(other)),
  );

test(`the queue does what the model does, in ${numRuns} sequences from seed ${seed}`, { timeout: 0 }, async () => {
  const { world } = jobs;
  const replicas = [world.queue, jobs.replica()];
  // A queue's first leases each check the isolation level, and so would not share a statement.
  for (const replica of replicas) await replica.lease(runner);
  const reader = postgres(world.url, { max: 1, connection: { jit: "off", plan_cache_mode: "force_generic_plan" } });
  onTestFinished(() => reader.end());
  const tables = await world.sql`
    select tablename from pg_tables where schemaname = 'werkbank' and tablename not in ('migrations', 'sweeper', 'tenants')`;
  const reset = tables.map(({ tablename }) => `delete from werkbank.${tablename};`).join("");
  const outcomes = new Set<unknown>();
  let steps = 0;
  let joins = 0;
  const keptOutBy = { chain: 0, attempt: 0, rate: 0 };

  const property = fc.asyncProperty(sequences, async (sequence) => {
    await world.sql.unsafe(`${reset} update werkbank.tenants set paused = false, max_active = null`);
    const trial = new Trial(jobs, replicas);
    for (const step of sequence) {
      await trial.take(step);
      await expectSameState(reader, trial);
      if (waitsForFamily(trial)) joins++;
      if (waitsForIdleKey(trial)) keptOutBy[trial.model.stopping().length > 0 ? "attempt" : "chain"]++;
      if (trial.model.jobs.some((job) => job.status === "queued" && trial.model.obstacle(job) === "rate_limit"))
        keptOutBy.rate++;
    }
    for (const step of drain(trial)) await trial.take(step);
    await expectSameState(reader, trial);
    for (const { outcome } of trial.model.attempts) outcomes.add(outcome);
    steps += sequence.length;
  });
  // Shrinking a failure takes many more runs, which the quick test has no time for.
  await fc.assert(property, { seed, numRuns, unbiased: true, endOnFailure: !isLong });

  if (isLong) console.log(`${steps} steps agreed`);
  if (numRuns < 25) return;
  expect(outcomes.size, "kinds of outcome that the sequences reached").toBe(6);
  expect(joins, "steps after which a job waited for a family").toBeGreaterThan(0);
  expect(keptOutBy.chain, "steps after which only a chain kept a job from its key").toBeGreaterThan(0);
  expect(keptOutBy.attempt, "steps after which an attempt that had ended still held one").toBeGreaterThan(0);
  expect(keptOutBy.rate, "steps after which a job waited for its rate").toBeGreaterThan(0);
});
