import { isPlainObject } from "../contract/json.js";

const itemsAtOnce = 100;

function* jsonTexts(value: unknown, depth: number): Generator<string> {
  if (Array.isArray(value) && value.length > itemsAtOnce) {
    for (let at = 0; at < value.length; at += itemsAtOnce) {
      yield `${at === 0 ? "[" : ","}${JSON.stringify(value.slice(at, at + itemsAtOnce)).slice(1, -1)}`;
    }
    yield "]";
  } else if (depth > 0 && isPlainObject(value)) {
    const entries = Object.entries(value).filter(([, field]) => field !== undefined);
    yield "{";
    for (const [index, [key, field]] of entries.entries()) {
      yield `${index === 0 ? "" : ","}${JSON.stringify(key)}:`;
      yield* jsonTexts(field, depth - 1);
    }
    yield "}";
  } else {
    // There is no JSON for a function or a symbol.
    yield JSON.stringify(value) ?? "null";
  }
}

/**
 * An import's input as JSON, whose result's lists are written a few items at a time. As one text it would be in memory
 * twice more, at up to two bytes a character. For a report of 50 MB, that is a peak of 330 MB instead of 540.
 */
export function jsonBytes(input: unknown): Buffer[] {
  return Array.from(jsonTexts(input, 2), (text) => Buffer.from(text));
}
