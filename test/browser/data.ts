import type { Client } from "../../src/client/index.js";
import type { JobInput, Result } from "../../src/contract/index.js";

type JobFields = Partial<JobInput> & { id: string };

let labelCount = 0;

/** Enqueues a job, in `acme` unless it says otherwise, with a label that only its own `lease` offers. */
export async function enqueue(admin: Client, fields: JobFields) {
  const labels = [`pool=${++labelCount}`];
  const job = { tenant: "acme", type: "pentest", target_id: "gateway", labels, ...fields } as const;
  await admin.jobs.enqueue.mutate(job);
  const lease = async (runner_id = "rig-1", lease_ttl_secs = 600) => {
    const { tenant, executor = "docker" } = job;
    const request = { tenant, runner_id, executor: executor!, labels: job.labels, lease_ttl_secs, wait_secs: 20 };
    const granted = await admin.jobs.lease.mutate(request);
    if (granted?.job.id !== job.id) throw new Error(`leased ${granted?.job.id} in place of ${job.id}`);
    const held = { tenant, job_id: job.id, lease_token: granted.lease_token };
    let seq = 0;
    return {
      held,
      log: (text: string) => admin.jobs.appendLog.mutate({ ...held, seq: seq++, text }),
      complete: (result: Result) => admin.jobs.complete.mutate({ ...held, result: { status: "succeeded", ...result } }),
    };
  };
  return { lease };
}

export async function runJob(admin: Client, fields: JobFields, result: Result = {}) {
  const attempt = await (await enqueue(admin, fields)).lease();
  await attempt.complete(result);
}

export function finding(title: string, fields: Partial<NonNullable<Result["findings"]>[number]> = {}) {
  return { fingerprint: title, scanner: "semgrep", title, severity: "high" as const, ...fields };
}
