import type { JobSpec } from "../../contract/job.js";
import type { Remote } from "../remote.js";
import { tenantOf } from "./index.js";
import { type FileJob, isLocal } from "./local-inputs.js";

/** The jobs as the server takes them: each with its tenant, and with a blob for each local file or folder. */
export async function readyToSend(remote: Remote, jobs: FileJob[], tenantFlag: string | undefined): Promise<JobSpec[]> {
  // Every tenant is checked before anything is uploaded.
  const placed = jobs.map((job) => ({ ...job, tenant: tenantOf(job, tenantFlag, remote.tenant) }));
  const uploaded = new Map<string, JobSpec["inputs"][string]>();
  async function upload(tenant: string | undefined, path: string): Promise<JobSpec["inputs"][string]> {
    const key = JSON.stringify([tenant, path]);
    const input =
      uploaded.get(key) ?? (await (await import("../upload.js")).uploadPath(remote.connection, tenant, path));
    uploaded.set(key, input);
    return input;
  }

  const ready: JobSpec[] = [];
  for (const job of placed) {
    const inputs: JobSpec["inputs"] = {};
    for (const [name, input] of Object.entries(job.inputs)) {
      inputs[name] = isLocal(input)
        ? { ...(await upload(job.tenant, input.path)), ...(input.unpack && { unpack: true }) }
        : input;
    }
    ready.push({ ...job, inputs });
  }
  return ready;
}
