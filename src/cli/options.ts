import { type Command, InvalidArgumentError } from "commander";

export interface JsonOption {
  json?: boolean;
}

export function withExample(command: Command, ...examples: string[]): Command {
  return command.addHelpText("after", `\nExample:\n${examples.map((example) => `  ${example}`).join("\n")}`);
}

export function withJson(command: Command): Command {
  return command.option("--json", "print JSON");
}

export function withUrl(command: Command): Command {
  return command.option("--url <url>", "the server (default: $WERKBANK_URL, or the dev server of this folder)");
}

export function withTenant(command: Command): Command {
  return command.option("--tenant <name>", "the tenant (default: $WERKBANK_TENANT)");
}

export function wholeNumber(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number ${range}.`);
  };
}

export const portNumber = wholeNumber(0, 65_535);

export function oneOf<Word extends string>(words: readonly Word[]): (text: string) => Word {
  return (text) => {
    const word = words.find((known) => known === text.trim().toLowerCase());
    if (word === undefined) throw new InvalidArgumentError(`It must be one of ${words.join(", ")}.`);
    return word;
  };
}

/** An option that may be repeated, or hold several values between commas. */
export function listOf<Value>(parse: (text: string) => Value): (text: string, earlier?: Value[]) => Value[] {
  return (text, earlier = []) => [...earlier, ...text.split(",").map((part) => parse(part.trim()))];
}

const unitMs: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };

/** The server sees to it that a date is on the calendar. */
function readTime(given: string, direction: 1 | -1): string {
  const text = given.trim();
  const [, count, unit = ""] = /^(\d{1,5})([smhdw])$/.exec(text) ?? [];
  if (count) return new Date(Date.now() + direction * Number(count) * (unitMs[unit] ?? 0)).toISOString();
  if (/^\d{4}-\d\d-\d\d$/.test(text)) return `${text}T00:00:00Z`;
  if (/^\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+)$/.test(text)) return text;
  throw new InvalidArgumentError(
    "It must be a date such as 2027-01-04, a time such as 2027-01-04T02:00:00Z, or a span such as 12h, 7d or 2w.",
  );
}

/** A time, a date at midnight UTC, or a span before now. */
export const timeAgo = (text: string): string => readTime(text, -1);

/** A time, a date at midnight UTC, or a span after now. */
export const timeAhead = (text: string): string => readTime(text, 1);
