import { createWriteStream } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { measured, verified } from "../../../client/blobs/content.js";
import { messageOf, WerkbankError } from "../../../contract/errors.js";
import type { Input } from "../../../contract/job-inputs.js";
import type { SharedParts, Task } from "../backend.js";
import { type Checkout, checkOut } from "./git.js";
import { assertFits, dropLeavingLinks } from "./limits.js";
import { type Save, locateInput } from "./locate.js";

async function fetchFile(name: string, input: Input, path: string, task: Task, parts: SharedParts): Promise<void> {
  const { config, cache } = parts;
  const { tenant } = task.plan.job;
  const { digest, cacheKey, fetch } = await locateInput(name, input, task, parts);
  const save: Save = (chunks) => {
    const withinLimit = measured(chunks, (size) => assertFits(size, config));
    return pipeline(verified(withinLimit, { sha256: digest }), createWriteStream(path), { signal: task.signal });
  };
  if (cacheKey === undefined) return fetch(save);
  try {
    const cached = await cache.read(tenant, cacheKey);
    return await save(cached).finally(() => cached.destroy());
  } catch {
    // Not cached, or damaged there, so it is fetched.
    await fetch(save);
  }
  await cache
    .keep(tenant, cacheKey, path, task.workspace.privateDir)
    .catch((error: unknown) => task.warn(`an input could not be cached: ${messageOf(error)}`));
}

async function fetchInput(name: string, input: Input, task: Task, parts: SharedParts): Promise<Checkout | undefined> {
  if (/[/\\]|^\.\.?$/.test(name)) {
    throw new Error("its name must be a plain file name, not a path that could leave the workspace");
  }
  const path = join(task.workspace.dir, "inputs", name);
  let checkout: Checkout | undefined;
  if (input.git !== undefined) {
    checkout = await checkOut(new URL(input.git), input.ref, path, task, parts.config);
  } else if (input.unpack) {
    const archive = join(task.workspace.privateDir, "archive");
    await fetchFile(name, input, archive, task, parts);
    const { unpack } = await import("./unpack.js");
    checkout = { missing: await unpack(archive, path, parts.config, task.signal) };
    await rm(archive);
  } else {
    await fetchFile(name, input, path, task, parts);
    return undefined;
  }
  const [first, ...more] = await dropLeavingLinks(path);
  const links = more.length > 0 ? `the link ${first} and ${more.length} more` : `the link ${first}`;
  if (first !== undefined) task.note(`input "${name}": left out for leading to nothing inside it: ${links}`);
  if (checkout?.missing.length) {
    const { missing } = checkout;
    const paths = missing.slice(0, 5).join(", ") + (missing.length > 5 ? ` and ${missing.length - 5} more` : "");
    task.note(
      `input "${name}": these submodules or Git LFS files were not fetched, so no finding in them closes: ${paths}`,
    );
  }
  return checkout;
}

/** Fills `inputs/`, or throws an error that names the input and the cause. Resolves to the checkouts, by name. */
export async function fetchInputs(task: Task, parts: SharedParts): Promise<Map<string, Checkout>> {
  const checkouts = new Map<string, Checkout>();
  // By name, since the database does not keep the order in which they were written.
  for (const [name, input] of Object.entries(task.plan.job.inputs).sort(([a], [b]) => (a < b ? -1 : 1))) {
    try {
      const checkout = await fetchInput(name, input, task, parts);
      if (checkout) checkouts.set(name, checkout);
    } catch (cause) {
      // Every viewer reads the error, and a whole digest would let a submitter take the file.
      const message = messageOf(cause).replace(/([0-9a-f]{12})[0-9a-f]{52}/gi, "$1…");
      throw new WerkbankError("invalid", `input "${name}": ${message}`, { cause });
    }
  }
  return checkouts;
}
