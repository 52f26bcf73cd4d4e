/** The last `maxBytes` of a text that arrives in pieces, and how much came before them. */
export class LogEnd {
  readonly #maxBytes: number;
  #text = "";
  #droppedBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(text: string): void {
    this.#text += text;
    // Trimming copies what is kept, so it waits until there is as much again to drop.
    if (this.#text.length > 2 * this.#maxBytes) this.#trim();
  }

  /** What was kept, behind a line that says how much was not. */
  toString(): string {
    this.#trim();
    if (this.#droppedBytes === 0) return this.#text;
    return `\n… [cut: ${this.#droppedBytes} bytes from the middle of the log]\n${this.#text}`;
  }

  #trim(): void {
    const bytes = Buffer.from(this.#text);
    let start = Math.max(0, bytes.length - this.#maxBytes);
    // A byte of the form 10xxxxxx continues a character.
    while ((bytes[start] ?? 0) >> 6 === 0b10) start++;
    this.#droppedBytes += start;
    this.#text = bytes.toString("utf8", start);
  }
}
