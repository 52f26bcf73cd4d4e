import { toStorable } from "../contract/text.js";

/** The last `maxBytes` of a text that arrives in pieces, and how much came before them. */
export class LogEnd {
  readonly #maxBytes: number;
  /** One buffer for all pieces, since strings that are kept for a while pile up as garbage. */
  readonly #kept: Buffer;
  #length = 0;
  #droppedBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
    this.#kept = Buffer.alloc(2 * maxBytes);
  }

  add(text: string): void {
    const bytes = Buffer.from(text);
    for (let at = 0; at < bytes.length;) {
      if (this.#length === this.#kept.length) this.#trim();
      const copied = bytes.copy(this.#kept, this.#length, at);
      this.#length += copied;
      at += copied;
    }
  }

  /** What was kept, behind a line that says how much was not. */
  toString(): string {
    // Only what is kept is made storable, since replacing each NUL of a binary stream takes minutes for a gigabyte.
    const text = toStorable(this.#kept.toString("utf8", 0, this.#length));
    this.#length = 0;
    this.add(text);
    this.#trim();
    const end = this.#kept.toString("utf8", 0, this.#length);
    if (this.#droppedBytes === 0) return end;
    return `\n… [cut: ${this.#droppedBytes} bytes from the middle of the log]\n${end}`;
  }

  #trim(): void {
    let start = Math.max(0, this.#length - this.#maxBytes);
    // A byte of the form 10xxxxxx continues a character.
    while (start < this.#length && (this.#kept[start] ?? 0) >> 6 === 0b10) start++;
    // The count is of bytes as they would have been stored, where a NUL takes three.
    for (let at = this.#kept.indexOf(0); at >= 0 && at < start; at++) if (this.#kept[at] === 0) this.#droppedBytes += 2;
    this.#kept.copyWithin(0, start, this.#length);
    this.#length -= start;
    this.#droppedBytes += start;
  }
}
