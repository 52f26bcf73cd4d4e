import { type Command, Option } from "commander";
import { callServer, onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { counted, Failure, printJson, printLines, printOutcome, safeLine, say } from "../terminal.js";
import { type FilterOptions, filtersOf, withFilters } from "./jobs-filters.js";

interface ChangeOptions extends RemoteOptions, FilterOptions {
  all?: boolean;
  withNeeds?: boolean;
  ignoreNeeds?: boolean;
}

/** A forgotten id must not mean every job, and an id with filters could be read in two ways. */
function checkChoice(id: string | undefined, options: ChangeOptions, choices: string): void {
  const filtered = Object.values(filtersOf(options)).some((value) => value !== undefined);
  if ([id !== undefined, filtered, options.all === true].filter(Boolean).length === 1) return;
  throw new Failure(2, `give either a job's id, or ${choices}`);
}

async function cancelOne({ client, tenant }: Remote, job_id: string, options: ChangeOptions): Promise<void> {
  const reply = await client.jobs.cancel.mutate({ tenant, job_id });
  const { status, spawned } = await client.jobs.get.query({ tenant, job_id });
  if (!reply.matched) {
    if (options.json) await printJson(reply);
    throw new Failure(1, `job ${job_id} has already ended as ${status}`);
  }
  if (spawned) return printOutcome(options, reply, `Cancelled the unfinished jobs that ${job_id} spawned.`);
  const message = status === "cancelled" ? `Cancelled ${job_id}.` : `Asked the runner of ${job_id} to stop.`;
  await printOutcome(options, reply, message);
}

async function cancelMany({ client, tenant }: Remote, options: ChangeOptions): Promise<void> {
  const reply = await client.jobs.cancelMany.mutate({ tenant, where: filtersOf(options) });
  await printOutcome(options, reply, `Cancelled ${counted(reply.count, "job")}.`);
}

async function retry({ client, tenant }: Remote, job_id: string | undefined, options: ChangeOptions): Promise<void> {
  const common = { tenant, with_needs: options.withNeeds, ignore_needs: options.ignoreNeeds };
  if (job_id !== undefined) {
    const reply = await client.jobs.retry.mutate({ ...common, job_id });
    if (options.json) return printJson(reply);
    if (reply.count) {
      say(
        `Retried it with its chain, as ${reply.count} new jobs. List them: werkbank jobs list --chain-of ${reply.id}`,
      );
    }
    return printLines([safeLine(reply.id)]);
  }
  const reply = await client.jobs.retryMany.mutate({ ...common, where: filtersOf(options) });
  await printOutcome(options, reply, `Retried ${counted(reply.count, "job")}.`);
  if (!reply.skipped) return;
  const advice = "pass --with-needs to retry that too, or --ignore-needs";
  throw new Failure(1, `left out ${counted(reply.skipped, "job")} with a need that did not succeed: ${advice}`);
}

async function confirmStopped({ client, tenant }: Remote, job_id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.jobs.confirmStopped.mutate({ tenant, job_id });
  if (reply.freed) return printOutcome(options, reply, `Freed the key that ${job_id} held.`);
  if (options.json) await printJson(reply);
  throw new Failure(1, `no ended attempt of job ${job_id} holds a key: ask jobs explain about the job that waits`);
}

export function addChangeCommands(jobs: Command): void {
  const cancelExample = "werkbank jobs cancel scan-7\n  werkbank jobs cancel --target plc-7 --status queued";
  withFilters(tenantCommand(jobs, "cancel [id]", "Cancel a job, or all that match", cancelExample))
    .option("--all", "every job that has not ended")
    .action((id: string | undefined, options: ChangeOptions) => {
      checkChoice(id, options, "filters such as --status and --target, or --all");
      return callServer(options, (remote) =>
        id === undefined ? cancelMany(remote, options) : cancelOne(remote, id, options),
      );
    });

  const retryExample = "werkbank jobs retry scan-7 --with-needs\n  werkbank jobs retry --status failed --runner lab-2";
  withFilters(
    tenantCommand(jobs, "retry [id]", "Run an ended job again, or all that match, under new ids", retryExample),
  )
    .option("--with-needs", "also retry the jobs that it needs and that did not succeed")
    .addOption(new Option("--ignore-needs", "run it although they did not succeed").conflicts("withNeeds"))
    .action((id: string | undefined, options: ChangeOptions) => {
      checkChoice(id, options, "filters such as --status failed");
      return callServer(options, (remote) => retry(remote, id, options));
    });

  const summary = "Free the key of an ended attempt, once you are sure that its work has stopped";
  tenantCommand(jobs, "confirm-stopped <id>", summary, "werkbank jobs confirm-stopped scan-7").action(
    onServer(confirmStopped),
  );
}
