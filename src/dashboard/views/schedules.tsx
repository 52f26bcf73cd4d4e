import { type ReactNode, useRef } from "react";
import type { ScheduleRecord } from "../../contract/index.js";
import { useHref } from "../app/route.js";
import { useReply, useSession } from "../app/session.js";
import { jobTones, Status } from "../ui/badge.js";
import { ConfirmButton } from "../ui/confirm.js";
import { type FilterTable, useFilters } from "../ui/filter-values.js";
import { Filtered } from "../ui/filters.js";
import { plural } from "../ui/format.js";
import { Page } from "../ui/layout.js";
import { useAction } from "../ui/notices.js";
import { WholeTable } from "../ui/paged-table.js";
import { Empty } from "../ui/states.js";
import { type Column, Note } from "../ui/table.js";
import { Strong, Text } from "../ui/text.js";
import { Time, TimeAndDistance } from "../ui/time.js";
import { JobLink, useTenantColumn } from "./links.js";
import { useSchedules } from "./whole-lists.js";

/** What is wrong with a schedule, if anything is. */
export function troubleOf(schedule: ScheduleRecord): string | undefined {
  const { paused, error, last_status, last_run_at, last_skipped_at, skipped_slots } = schedule;
  if (paused) return undefined;
  if (error) return `It cannot fire: ${error}`;
  if (last_status === "failed" || last_status === "expired") return `Its last run ${last_status}`;
  if (last_status === "succeeded" || last_status === "cancelled") return undefined;
  const isSkipping =
    last_skipped_at !== null && Date.parse(last_skipped_at) >= Date.parse(last_run_at ?? last_skipped_at);
  return isSkipping
    ? `It is skipping, since its last run has not ended (${plural(skipped_slots, "slot")} in all)`
    : undefined;
}

function Name({ schedule }: { schedule: ScheduleRecord }): ReactNode {
  const { name, job, jobs } = schedule;
  const trouble = troubleOf(schedule);
  return (
    <>
      <Strong>{name}</Strong>
      <Note>{`${jobs.length > 1 ? `A chain of ${jobs.length} jobs` : job.type} on ${job.target_id}`}</Note>
      {trouble && (
        <span className="note whole bad">
          <Text>{trouble}</Text>
        </span>
      )}
    </>
  );
}

const unsuccessful = ["failed", "expired", "cancelled"] as const;

function LastRun({ schedule }: { schedule: ScheduleRecord }): ReactNode {
  const { tenant, last_job_id, last_job_ids: ids, last_status, last_run_at } = schedule;
  // A chain's last step may be a clean-up that has succeeded, so its status leads to the first step that ended so.
  const status = unsuccessful.find((one) => one === last_status);
  const ended = { tenant, ids, status, order: "finished_at", limit: ids.length } as const;
  const options = { enabled: status !== undefined && ids.length > 1, refetchInterval: false } as const;
  const cause = useReply("steps", ({ jobs }) => jobs.list.query, ended, options).data?.items.at(-1)?.job.id;
  if (!last_job_id) return <span className="muted">None yet</span>;
  return (
    <>
      {last_status && (
        <JobLink
          tenant={tenant}
          id={cause ?? last_job_id}
          label={<Status word={last_status} tone={jobTones[last_status]} />}
        />
      )}
      <Note>{last_run_at && <Time at={last_run_at} />}</Note>
    </>
  );
}

/** The reply may come between the two clicks of a double or an impatient one. */
const sameClickMs = 3000;

// There is no button to pause: that takes the whole job, and a listed one lacks its secrets.
function Actions({ schedule: { tenant, name } }: { schedule: ScheduleRecord }): ReactNode {
  const { client } = useSession();
  const link = useHref();
  const ranAt = useRef(-Infinity);
  const run = useAction("Could not run it", async () => {
    const { job_ids } = await client.schedules.run.mutate({ tenant, name });
    ranAt.current = performance.now();
    const [first] = job_ids;
    const made = `${name} made ${plural(job_ids.length, "job")}.`;
    return { text: made, link: first === undefined ? undefined : { to: link(["jobs", tenant, first]), label: "Open" } };
  });
  const remove = useAction("Could not delete", async () => {
    await client.schedules.delete.mutate({ tenant, name });
    return { text: `Deleted the schedule ${name}.` };
  });
  return (
    <div className="actions unbroken">
      <button
        aria-disabled={run.isPending}
        onClick={() => performance.now() - ranAt.current > sameClickMs && run.run()}
      >
        Run now
      </button>
      <ConfirmButton
        label="Delete"
        question={`Delete the schedule ${name}? The jobs it has made stay.`}
        onConfirm={remove.run}
      />
    </div>
  );
}

const filters = {
  show: { kind: "select", label: "Show", unset: "All schedules", choices: { troubled: "Failing or skipping" } },
} satisfies FilterTable;

export function SchedulesPage(): ReactNode {
  const { canOperate } = useSession();
  const query = useSchedules();
  const { isFiltered } = useFilters(filters);
  const columns: Column<ScheduleRecord>[] = [
    { name: "Schedule", kind: "main", cell: (schedule) => <Name schedule={schedule} /> },
    useTenantColumn(({ tenant }) => tenant),
    {
      name: "When",
      cell: ({ cron, timezone }) => (
        <>
          <code>{cron}</code>
          <Note>{timezone}</Note>
        </>
      ),
    },
    {
      name: "Next run",
      kind: "tight",
      cell: ({ paused, next_run_at }) =>
        paused ? <Status word="paused" tone="warn" /> : next_run_at && <TimeAndDistance at={next_run_at} />,
    },
    { name: "Last run", kind: "tight", cell: (schedule) => <LastRun schedule={schedule} /> },
    {
      name: "Last success",
      kind: "tight",
      cell: ({ last_success_at: at }) => (at ? <TimeAndDistance at={at} /> : <span className="muted">Never</span>),
    },
    { name: "Actions", kind: "wide", hidden: !canOperate, cell: (schedule) => <Actions schedule={schedule} /> },
  ];
  const empty = isFiltered ? (
    <Empty title="No schedule is failing or skipping" />
  ) : (
    <Empty title="No schedules yet">
      Add one with <code>werkbank schedules put</code>.
    </Empty>
  );
  return (
    <Page title="Schedules">
      <Filtered table={filters}>
        <WholeTable
          label="Schedules"
          query={query}
          choose={(schedules) => (isFiltered ? schedules.filter(troubleOf) : schedules)}
          columns={columns}
          keyOf={({ tenant, name }) => [tenant, name]}
          empty={empty}
        />
      </Filtered>
    </Page>
  );
}
