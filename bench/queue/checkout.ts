import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const thisCheckout = fileURLToPath(new URL("../..", import.meta.url));

/** The path of a built file. `--against` measures another checkout with this one's benchmark. */
export function built(checkout: string, file: string): string {
  const path = resolve(checkout, "dist", file);
  if (!existsSync(path)) throw new Error(`${path} does not exist. Run \`npx tsc\` in ${checkout} first.`);
  return path;
}
