import { createHash } from "node:crypto";
import { resolve } from "node:path";
import type { JobSpec } from "../../contract/job.js";
import { isPlainObject } from "../../contract/json.js";
import { mapValues } from "../../lib/values.js";
import type { Remote } from "../remote.js";
import { Failure } from "../terminal.js";

type Input = JobSpec["inputs"][string];

/** A file or folder of this machine, by its absolute path. */
export interface LocalInput {
  path: string;
  unpack?: boolean;
}

/** A job from a file, whose inputs may have yet to be uploaded. */
export type FileJob = Omit<JobSpec, "inputs"> & { inputs: Record<string, Input | LocalInput> };

function isLocal(input: unknown): input is LocalInput {
  return isPlainObject(input) && typeof input.path === "string" && input.path !== "" && !("blob" in input);
}

/** The job's schema knows no paths, so a made-up blob stands in for each while the file is checked. */
export class LocalInputs {
  readonly #folder: string;
  readonly #paths = new Map<string | undefined, string>();

  /** Paths are relative to `folder`. */
  constructor(folder: string) {
    this.#folder = folder;
  }

  hide(job: unknown): unknown {
    if (!isPlainObject(job) || !isPlainObject(job.inputs)) return job;
    const inputs = mapValues(job.inputs, (input) => {
      if (!isLocal(input)) return input;
      const { path: written, ...rest } = input;
      const path = resolve(this.#folder, written);
      const blob = `sha256:${createHash("sha256").update(path).digest("hex")}`;
      this.#paths.set(blob, path);
      return { ...rest, blob };
    });
    return { ...job, inputs };
  }

  restore(job: JobSpec): FileJob {
    const inputs = mapValues(job.inputs, (input) => {
      const { blob, ...rest } = input;
      const path = this.#paths.get(blob);
      return path === undefined ? input : { ...rest, path };
    });
    return { ...job, inputs };
  }
}

/** A job's own tenant beats the default from the environment, but must not contradict `--tenant`. */
function tenantOf(job: FileJob, flag: string | undefined, fallback: string | undefined): string | undefined {
  if (job.tenant === undefined || flag === undefined || job.tenant === flag) return job.tenant ?? fallback;
  throw new Failure(2, `a job names the tenant ${job.tenant}, but --tenant is ${flag}`);
}

/** The jobs as the server takes them: each with its tenant, and with a blob for each local file or folder. */
export async function readyToSend(remote: Remote, jobs: FileJob[], tenantFlag: string | undefined): Promise<JobSpec[]> {
  // Every tenant is checked before anything is uploaded.
  const placed = jobs.map((job) => ({ ...job, tenant: tenantOf(job, tenantFlag, remote.tenant) }));
  const uploaded = new Map<string, Input>();
  async function upload({ tenant, preview }: FileJob, path: string): Promise<Input> {
    const key = JSON.stringify([tenant, preview, path]);
    const { uploadPath } = await import("../upload.js");
    const input = uploaded.get(key) ?? (await uploadPath(remote.connection, { tenant, preview }, path));
    uploaded.set(key, input);
    return input;
  }

  const ready: JobSpec[] = [];
  for (const job of placed) {
    const inputs: JobSpec["inputs"] = {};
    for (const [name, input] of Object.entries(job.inputs)) {
      inputs[name] = isLocal(input)
        ? { ...(await upload(job, input.path)), ...(input.unpack && { unpack: true }) }
        : input;
    }
    ready.push({ ...job, inputs });
  }
  return ready;
}
