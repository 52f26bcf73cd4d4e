import { homedir } from "node:os";
import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { WerkbankError } from "../../contract/errors.js";
import { jobSchema } from "../../contract/job.js";
import { isPlainObject } from "../../contract/json.js";

/** A field that the command line sets in each job. */
export interface Override {
  /** How it was asked for, without its value, which may be a secret. */
  flag: string;
  path: string[];
  /** The new value, given the one that the file has. */
  value: (old: unknown) => unknown;
}

function split(text: string, form: string): [string, string] {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError(`It must have the form ${form}.`);
  return [name, value];
}

/** A copy of `table` with the field at `path` changed. */
function withField(table: unknown, [key, ...rest]: string[], value: Override["value"]): unknown {
  if (key === undefined) return value(table);
  if (table != null && !isPlainObject(table)) throw new WerkbankError("invalid", `${key} is not inside a table`);
  const old = table && Object.hasOwn(table, key) ? table[key] : undefined;
  return { ...table, [key]: withField(old, rest, value) };
}

/** The schema is asked whether it would refuse a number there for not being text. */
function isTextField(path: string[]): boolean {
  const { error } = jobSchema.safeParse(withField({}, path, () => 0));
  const issues = error?.issues.filter((issue) => issue.path.join(".") === path.join(".")) ?? [];
  return issues.some((issue) => issue.code === "invalid_type" && issue.expected === "string");
}

/** JSON, unless it is not JSON or is a number that would come out spelt otherwise, as the version 1.10 would. */
function readValue(text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === "number" && String(value) !== text ? text : value;
  } catch {
    if (/^\s*[[{]/.test(text)) throw new WerkbankError("invalid", "starts as JSON, but is not valid JSON");
    return text;
  }
}

/** `--set KEY=VALUE`. A field that takes text, or has text in the file, gets the value as it is. */
function setOption(text: string, earlier: Override[] = []): Override[] {
  const [key, given] = split(text, "KEY=VALUE");
  const path = key.trim().split(".");
  if (path.includes("")) throw new InvalidArgumentError("The key must be a field, such as priority or params.host.");
  const isText = isTextField(path);
  const value = (old: unknown): unknown => (isText || typeof old === "string" ? given : readValue(given));
  return [...earlier, { flag: `--set ${key}`, path, value }];
}

/** `--input NAME=PATH`. Unlike one in a file, the path is relative to the working directory. */
function inputOption(text: string, earlier: Override[] = []): Override[] {
  const [name, path] = split(text, "NAME=PATH");
  // An unset shell variable must not upload the whole working directory.
  if (path === "") throw new InvalidArgumentError("The path must not be empty.");
  if (/[/\\]|^\.\.?$/.test(name)) throw new InvalidArgumentError("The name must be a plain file name.");
  if (/^\w+:\/\//.test(path)) {
    throw new InvalidArgumentError("It takes a local path. Write a git or url input in the job file.");
  }
  // A shell does not expand ~ after NAME=.
  const absolute = resolve(path.replace(/^~(?=\/|$)/, homedir));
  return [...earlier, { flag: `--input ${name}`, path: ["inputs", name], value: () => ({ path: absolute }) }];
}

export interface OverrideOptions {
  set?: Override[];
  input?: Override[];
  preview?: boolean;
}

export function withOverrides(command: Command): Command {
  return command
    .option("--set <key=value>", "set a field in each job, as in priority=5 or params.host=db-1", setOption)
    .option("--input <name=path>", "give each job this local file or folder as an input", inputOption)
    .option("--preview", "compare the findings with the target's, and change none of them");
}

export function overridesOf({ set = [], input = [], preview }: OverrideOptions): Override[] {
  return [...set, ...input, ...(preview ? [{ flag: "--preview", path: ["preview"], value: () => true }] : [])];
}

export function applyOverrides(job: unknown, overrides: readonly Override[]): unknown {
  if (!isPlainObject(job)) return job;
  return overrides.reduce<unknown>((changed, { flag, path, value }) => {
    try {
      return withField(changed, path, value);
    } catch (error) {
      throw error instanceof WerkbankError ? new WerkbankError("invalid", `${flag}: ${error.message}`) : error;
    }
  }, job);
}
