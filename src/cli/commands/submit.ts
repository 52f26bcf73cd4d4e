import type { Command } from "commander";
import { severities, type Severity } from "../../contract/findings.js";
import type { JobSpec } from "../../contract/job.js";
import { Failure } from "../failure.js";
import { judge } from "../gate.js";
import { readJobFiles, tenantOf } from "../job-files/index.js";
import { oneOf, withExample, withJson } from "../options.js";
import { callServer, type Remote, type RemoteOptions, withTenant, withUrl } from "../remote.js";
import { printJson, printLines, safeLine, say } from "../terminal.js";
import { waitForJobs } from "../wait.js";

interface SubmitOptions extends RemoteOptions {
  wait?: boolean;
  failOn?: Severity;
}

async function submit({ client, tenant }: Remote, written: JobSpec[], options: SubmitOptions): Promise<void> {
  const jobs = written.map((job) => ({ ...job, tenant: tenantOf(job, options.tenant, tenant) }));
  const replies = await client.jobs.enqueueMany.mutate({ jobs });
  const conflicts = replies.filter((reply) => reply.conflict);
  const accepted = replies.filter((reply) => !reply.conflict);
  const waits = (options.wait || options.failOn !== undefined) && conflicts.length === 0;

  if (!options.json) await printLines(accepted.map(({ id }) => safeLine(id)));
  else if (!waits) await printJson(replies);
  for (const { id, created } of accepted) if (!created) say(`${id} was submitted before, and will not run again.`);
  if (conflicts.length > 0) {
    const advice = "exists with different content, and was left as it is: give this job another id, or none";
    throw new Failure(1, ...conflicts.map(({ id }) => `job ${id} ${advice}`));
  }
  if (!waits) return;
  const names = replies.map(({ id }, index) => ({ job_id: id, tenant: jobs[index]?.tenant }));
  await judge(client, await waitForJobs(client, names), options);
}

export function define(command: Command): void {
  withExample(command, "werkbank submit job.toml", "werkbank submit scans/*.toml --wait --fail-on high");
  withTenant(withJson(withUrl(command)))
    .argument("<files...>", "job files, or - for stdin")
    .option("--wait", "show progress and logs until the jobs end, and exit 1 unless all succeed")
    .option("--fail-on <severity>", "wait, and exit 1 if they report an open finding this severe", oneOf(severities))
    .action(async (files: string[], options: SubmitOptions) => {
      const jobs = await readJobFiles(files);
      await callServer(options, (remote) => submit(remote, jobs, options));
    });
}
