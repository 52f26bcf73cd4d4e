import type { Command } from "commander";
import { z } from "zod";
import { inputSchema } from "../../contract/job-inputs.js";
import { jobSchema } from "../../contract/job.js";
import { withExample } from "../options.js";
import { printJson } from "../terminal.js";

const path = {
  type: "string",
  minLength: 1,
  description: "A file or folder to upload, relative to the job file",
} as const;

/** The schema is for job files, whose inputs may also be local. */
function jobFileSchema(): object {
  const schema = z.toJSONSchema(jobSchema, {
    io: "input",
    override({ zodSchema, jsonSchema }) {
      if (zodSchema === inputSchema) jsonSchema.properties = { ...jsonSchema.properties, path };
    },
  });
  return { ...schema, title: "Werkbank job" };
}

export function define(command: Command): void {
  withExample(command, "werkbank schema > job.schema.json").action(() => printJson(jobFileSchema()));
}
