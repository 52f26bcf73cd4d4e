import type { Command } from "commander";
import { readJobFiles } from "../job-files/index.js";
import { type OverrideOptions, overridesOf, withOverrides } from "../job-files/overrides.js";
import { type JsonOption, withExample } from "../options.js";
import { printOutcome } from "../table.js";
import { counted, say } from "../terminal.js";

export function define(command: Command): void {
  withOverrides(withExample(command, "werkbank validate jobs/*.toml"))
    .argument("<files...>", "job files, or - for stdin")
    .option("--json", "print the jobs with their defaults filled in")
    .action(async (files: string[], options: JsonOption & OverrideOptions) => {
      const jobs = await readJobFiles(files, overridesOf(options));
      const known = new Set(jobs.flatMap(({ step, id }) => [step, id]));
      for (const name of new Set(jobs.flatMap(({ needs, after = [] }) => [...needs, ...after]))) {
        if (!known.has(name))
          say(`${JSON.stringify(name)} is no step or id in these files, so it must be the id of a stored job.`);
      }
      await printOutcome(options, jobs, `Valid: ${counted(jobs.length, "job")} in ${counted(files.length, "file")}.`);
    });
}
