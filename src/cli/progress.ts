import { safeLine } from "./terminal.js";

const redrawMs = 100;

export function byteSize(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMG".charAt(power - 1)}iB`;
}

/** Runs a transfer, and shows how far it is on one line of stderr, if that is a terminal. */
export async function withProgress<Value>(
  doing: string,
  transfer: (onProgress: (done: number, size: number) => void) => Promise<Value>,
): Promise<Value> {
  const { stderr } = process;
  if (!stderr.isTTY || process.env.TERM === "dumb") return transfer(() => undefined);
  // A line that wraps could not be drawn over.
  const draw = (text: string): void => void stderr.write(`\r\u001b[K${text.slice(0, (stderr.columns || 80) - 1)}`);
  let drawnAt = -Infinity;
  try {
    return await transfer((done, size) => {
      if (performance.now() - drawnAt < redrawMs) return;
      drawnAt = performance.now();
      draw(`${Math.floor((100 * done) / Math.max(1, size))}% of ${byteSize(size)}: ${safeLine(doing)}`);
    });
  } finally {
    draw("");
  }
}
