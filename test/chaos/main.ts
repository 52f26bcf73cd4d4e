import { randomInt } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { type Claim, claims } from "./check.js";
import { mutants } from "./mutants.js";
import { runChaos } from "./run.js";

function wholeNumber(text: string) {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("It must be a whole number.");
  return Number(text);
}

const { seed, jobs, faults, without } = new Command("npm run chaos --")
  .option("--jobs <count>", "jobs to run", wholeNumber, 2000)
  .option("--faults <count>", "faults to cause", wholeNumber, 24)
  .option("--seed <number>", "fixes the jobs and the faults, though not their timing", wholeNumber, randomInt(1e9))
  .addOption(
    new Option("--without <safeguard>", "remove it, and succeed only if the checker notices").choices(
      Object.keys(mutants),
    ),
  )
  .parse()
  .opts<{ seed: number; jobs: number; faults: number; without?: string }>();

// Exit handlers end the processes and Postgres, and a signal would skip them.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, () => process.exit(1));

const mutant = without ? mutants[without] : undefined;
const folder = mkdtempSync(join(tmpdir(), "werkbank-chaos-"));
console.log(`Seed ${seed}: ${jobs} jobs, ${faults} faults${without ? `, without the ${without}` : ""}`);
console.log(`Journals and logs are in ${folder}, which is kept if the run fails.\n`);

const outcome = await runChaos({ seed, jobs, faults, folder, edits: mutant?.edits });
for (const table of [
  Object.entries(outcome.faults).sort(([a], [b]) => a.localeCompare(b)),
  Object.entries(outcome.counts),
]) {
  console.log(table.map(([name, value]) => `${name.padEnd(40)}${value}\n`).join(""));
}
for (const [claim, breaches] of Object.entries(outcome.broken)) {
  console.log(`${breaches.length > 0 ? `BROKEN ${breaches.length} times` : "holds"}: ${claims[claim as Claim]}`);
  for (const breach of breaches.slice(0, 5)) console.log(`    ${breach}`);
}

const passed = mutant ? outcome.broken[mutant.refutes].length > 0 : Object.values(outcome.broken).flat().length === 0;
const verdict = mutant
  ? `The missing ${without} was ${passed ? "caught" : "NOT CAUGHT"}`
  : passed
    ? "Passed"
    : "FAILED";
console.log(`\n${verdict}, in ${Math.round(process.uptime())} s with seed ${seed}.\n`);
if (passed) rmSync(folder, { recursive: true });
process.exitCode = passed ? 0 : 1;
