import { setTimeout as sleep } from "node:timers/promises";

/** Milliseconds on a monotonic clock that all processes of a machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

export async function timed(work) {
  const startedAt = now();
  await work();
  return now() - startedAt;
}

export function percentile(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  const place = (sorted.length - 1) * share;
  const [below, above] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return below + (above - below) * (place % 1);
}

export const median = (values) => percentile(values, 0.5);

/** Polls, and gives the time at which the check that passed began. */
export async function until(what, check, everyMs = 1) {
  for (const deadline = now() + 120_000; now() < deadline; await sleep(everyMs)) {
    const askedAt = now();
    if (await check()) return askedAt;
  }
  throw new Error(`gave up waiting until ${what}`);
}

/** Calls `send(offset, size)` over `count` items, from `callers` loops at once. */
export async function inBatches(count, { batch, callers }, send) {
  let next = 0;
  async function loop() {
    while (next < count) {
      const offset = next;
      next += batch;
      await send(offset, Math.min(batch, count - offset));
    }
  }
  await Promise.all(Array.from({ length: callers }, loop));
}

/** @returns {import("../../src/contract/findings.js").Finding[]} */
export function sampleFindings(count) {
  return Array.from({ length: count }, (_, index) => ({
    // Spread like real hashes, so that they do not arrive in index order.
    fingerprint: (Math.imul(index + 1, 0x9e3779b1) >>> 0).toString(16).padStart(8, "0").repeat(8),
    scanner: "bench",
    title: `Unchecked input reaches a query in handler ${index}`,
    severity: ["high", "medium", "low"][index % 3],
    description: "A value from the request is joined to SQL text. Pass it as a parameter instead.",
    rule_id: `rule-${index % 200}`,
    file_path: `src/module-${index % 500}/handler-${index}.ts`,
    line_number: (index % 900) + 1,
  }));
}
