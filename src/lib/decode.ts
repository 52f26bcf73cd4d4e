import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { WerkbankError } from "../contract/errors.js";

/** A byte-order mark says how these bytes are encoded. Without one, `declared` does. */
export function encodingOf(bytes: Uint8Array, declared = "utf-8"): string {
  // Such a file would decode without an error, into text that has a NUL beside each letter.
  if (bytes.subarray(0, 2).includes(0)) {
    throw new WerkbankError("invalid", "is not text, or is UTF-16 without a byte-order mark: save it as UTF-8");
  }
  return getBOMEncoding(bytes) ?? declared;
}

/** The text of a file, without its byte-order mark. */
export function decodeText(bytes: Uint8Array, badBytes: "refuse" | "replace"): string {
  const encoding = encodingOf(bytes);
  try {
    return new TextDecoder(encoding, { fatal: badBytes === "refuse" }).decode(bytes);
  } catch (cause) {
    throw new WerkbankError("invalid", "is not UTF-8 or UTF-16 text: save it as UTF-8", { cause });
  }
}

export function lineAt(text: string, position: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at !== -1 && at < position; at = text.indexOf("\n", at + 1)) line += 1;
  return line;
}
