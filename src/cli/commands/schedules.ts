import type { Command } from "commander";
import { overlaps } from "../../contract/schedules.js";
import { Failure } from "../failure.js";
import { readJobFiles, tenantOf } from "../job-files/index.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { oneOf, withExample } from "../options.js";
import { callServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { printOutcome, time } from "../table.js";

interface PutOptions extends RemoteOptions {
  cron: string;
  timezone?: string;
  overlap?: (typeof overlaps)[number];
  paused?: boolean;
}

async function put(name: string, file: string, options: PutOptions): Promise<void> {
  const [job, ...others] = await readJobFiles([file]);
  if (!job || others.length > 0) throw new Failure(2, `${file}: a schedule takes a file with one job`);
  await callServer(options, async (remote) => {
    const { cron, timezone, overlap, paused } = options;
    const tenant = tenantOf(job, options.tenant, remote.tenant);
    const schedule = await remote.client.schedules.put.mutate({ tenant, name, cron, timezone, overlap, paused, job });
    const next = schedule.paused ? "It is paused." : `It next runs at ${time(schedule.next_run_at)}.`;
    await printOutcome(options, schedule, `Saved the schedule ${name}. ${next}`);
  });
}

function list({ client, tenant }: Remote, options: ListOptions): Promise<void> {
  return printList(options, {
    noun: "schedules",
    fetchPage: (page) => client.schedules.list.query({ tenant, ...page }),
    columns: {
      ...tenantColumn(tenant),
      NAME: (schedule) => schedule.name,
      CRON: (schedule) => schedule.cron,
      TIMEZONE: (schedule) => schedule.timezone,
      TYPE: (schedule) => schedule.job.type,
      TARGET: (schedule) => schedule.job.target_id,
      NEXT: (schedule) => (schedule.paused ? "paused" : time(schedule.next_run_at)),
      "LAST JOB": (schedule) => schedule.last_job_id,
    },
  });
}

export function define(schedules: Command): void {
  const example = 'werkbank schedules put nightly job.toml --cron "0 2 * * *" --timezone Europe/Berlin';
  withExample(schedules, example);

  tenantCommand(schedules, "put <name> <file>", "Create or replace a schedule", example)
    .requiredOption("--cron <line>", "when to enqueue the job")
    .option("--timezone <zone>", "the IANA time zone of the cron line (default: UTC)")
    .option("--overlap <policy>", "skip (the default) or allow a job while the last one is not final", oneOf(overlaps))
    .option("--paused", "keep the schedule, but make no jobs")
    .action(put);

  withPaging(tenantCommand(schedules, "list", "List schedules", "werkbank schedules list")).action(
    (options: ListOptions) => callServer(options, (remote) => list(remote, options)),
  );

  const remove = tenantCommand(schedules, "delete <name>", "Delete a schedule", "werkbank schedules delete nightly");
  remove.action((name: string, options: RemoteOptions) =>
    callServer(options, async ({ client, tenant }) => {
      const reply = await client.schedules.delete.mutate({ tenant, name });
      if (!reply.deleted) throw new Failure(1, `there is no schedule named ${name}`);
      await printOutcome(options, reply, `Deleted the schedule ${name}.`);
    }),
  );
}
