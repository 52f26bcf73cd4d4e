import { limits } from "./limits.js";
import { fitsBytes, isStorable } from "./text.js";

export interface JsonProblem {
  path: (string | number)[];
  message: string;
}

export const unstorableText = "must not hold a NUL or a lone surrogate";
const tooDeep = `is nested more than ${limits.jsonDepth} deep`;
const tooLarge = `is larger than ${limits.jsonBytes / 1024} KiB`;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

function findProblem(value: unknown, depth: number, isGoodText: (text: string) => boolean): JsonProblem | undefined {
  if (value == null || typeof value === "boolean") return undefined;
  if (typeof value === "string" && value.length > limits.jsonBytes) return { path: [], message: tooLarge };
  if (typeof value === "string") return isGoodText(value) ? undefined : { path: [], message: unstorableText };
  if (typeof value === "number" && Number.isFinite(value)) return undefined;
  if (!Array.isArray(value) && !isPlainObject(value)) return { path: [], message: "is not a JSON value" };
  if (depth >= limits.jsonDepth) return { path: [], message: tooDeep };
  const entries: Iterable<[string | number, unknown]> = Array.isArray(value) ? value.entries() : Object.entries(value);
  for (const [key, child] of entries) {
    if (typeof key === "string" && !isGoodText(key)) return { path: [], message: `a key ${unstorableText}` };
    const problem = findProblem(child, depth + 1, isGoodText);
    if (problem) return { path: [key, ...problem.path], message: problem.message };
  }
  return undefined;
}

/** The first reason why `value` cannot be stored as JSON. Depth is checked before anything recurses without a bound. */
export function jsonProblem(value: unknown, badText: "refuse" | "allow"): JsonProblem | undefined {
  const problem = findProblem(value, 0, badText === "refuse" ? isStorable : () => true);
  if (problem?.message === tooLarge) return { path: [], message: tooLarge };
  if (problem) return problem.message === tooDeep ? { path: problem.path.slice(0, 1), message: tooDeep } : problem;
  return fitsBytes(JSON.stringify(value) ?? "", limits.jsonBytes) ? undefined : { path: [], message: tooLarge };
}

/** A copy of JSON with each key and string changed. */
export function mapTexts<Value>(value: Value, change: (text: string) => string): Value;
export function mapTexts(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((item: unknown) => mapTexts(item, change));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, child]) => [change(key), mapTexts(child, change)]));
}

/** A field or item of a value whose shape has not been checked. Undefined if it has none. */
export function member(value: unknown, key: string | number): unknown {
  return typeof value === "object" && value !== null && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined;
}

function hasLargeInteger(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return typeof value === "object" && value !== null && Object.values(value).some(hasLargeInteger);
}

/** For JSON that a runner will act on. Once it has been parsed, such a number may be another than was written. */
export function roundingProblem(value: unknown): string | undefined {
  return hasLargeInteger(value) ? "an integer beyond 2^53 must be quoted, or it would be read rounded" : undefined;
}

/** JSON would refuse a BigInt, and a number would lose its digits. */
export function withBigIntsAsText(output: unknown): unknown {
  const json = JSON.stringify(output, (_, value: unknown) => (typeof value === "bigint" ? String(value) : value));
  return json === undefined ? undefined : JSON.parse(json);
}
