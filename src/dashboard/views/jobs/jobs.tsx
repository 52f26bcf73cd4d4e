import type { ReactNode } from "react";
import type { Executor, JobRecord, JobType } from "../../../contract/index.js";
import { navigate, useHref } from "../../app/route.js";
import { jobTones } from "../../ui/badge.js";
import { type FilterTable, useFilters } from "../../ui/filter-values.js";
import { Filtered } from "../../ui/filters.js";
import { plural } from "../../ui/format.js";
import { Page } from "../../ui/layout.js";
import { PagedTable, usePage } from "../../ui/paged-table.js";
import { Empty } from "../../ui/states.js";
import { type Column, Note } from "../../ui/table.js";
import { typedIn } from "../../ui/text-field.js";
import { Time } from "../../ui/time.js";
import { JobLink, useTenant, useTenantColumn } from "../links.js";
import { useRunnerNames, useTargetNames } from "../whole-lists.js";
import { Standing } from "./family.js";
import { isByEnd, listJobs } from "./records.js";

const executors: Record<Executor, string> = { shell: "shell", docker: "docker", k8s: "k8s" };

const filters = {
  status: { kind: "chips", label: "Status", choices: jobTones },
  target_id: { kind: "text", label: "Target", useNames: useTargetNames },
  runner_id: { kind: "text", label: "Runner", useNames: useRunnerNames },
  type: { kind: "text", label: "Type", isRare: true },
  spawned_by: { kind: "text", label: "Spawned by", isRare: true },
  executor: { kind: "select", label: "Executor", choices: executors, isRare: true },
  finished_after: { kind: "time", label: "Ended after", isRare: true },
  finished_before: { kind: "time", label: "Ended before", isRare: true },
} satisfies FilterTable;

/** An id is unique only within a tenant, so this needs one. */
function OpenById({ tenant }: { tenant: string }): ReactNode {
  const link = useHref();
  return (
    <form className="actions" action={(form) => navigate(link(["jobs", tenant, typedIn(form, "id")]))}>
      <input name="id" aria-label="Job id" placeholder="Job id" autoComplete="off" required />
      <button>Open</button>
    </form>
  );
}

const keyOf = ({ job }: JobRecord): string[] => [job.tenant, job.id];

function Name({ record: { job, error, result, spawned, spawned_by } }: { record: JobRecord }): ReactNode {
  const warnings = result?.warnings.length ?? 0;
  const about = [
    job.step && `Step ${job.step}`,
    spawned_by && `${job.scope ?? job.type}, spawned by ${spawned_by}`,
    spawned && `Spawned ${plural(spawned.count, "job")}`,
  ];
  return (
    <>
      <JobLink tenant={job.tenant} id={job.id} />
      {job.preview && <span className="badge small busy">Preview</span>}
      {warnings > 0 && <span className="badge small warn">{plural(warnings, "warning")}</span>}
      <Note>{error ?? about.filter(Boolean).join(" · ")}</Note>
    </>
  );
}

export function JobsPage(): ReactNode {
  const tenant = useTenant();
  const { values, isFiltered } = useFilters(filters);
  const filter = {
    tenant,
    ...values,
    // Teams name their own types. The server checks this one, and its message says what a type looks like.
    type: values.type as JobType | undefined,
  };
  const byEnd = isByEnd(filter);
  const query = usePage("jobs", listJobs, filter);
  const columns: Column<JobRecord>[] = [
    { name: "Job", kind: "main", cell: (record) => <Name record={record} /> },
    { name: "Status", kind: "tight", cell: (record) => <Standing record={record} /> },
    useTenantColumn(({ job }) => job.tenant),
    { name: "Type", cell: ({ job }) => job.type },
    { name: "Target", cell: ({ job }) => job.target_id },
    {
      name: "Runner",
      cell: ({ leased_by }) => (
        <>
          {leased_by}
          <Note>{values.runner_id && values.runner_id !== leased_by && `Lost by ${values.runner_id}`}</Note>
        </>
      ),
    },
    { name: "Attempts", kind: "number", cell: ({ attempts }) => attempts },
    {
      name: byEnd ? "Ended" : "Created",
      kind: "number",
      cell: ({ created_at, finished_at }) =>
        byEnd ? finished_at && <Time at={finished_at} /> : <Time at={created_at} />,
    },
  ];
  const empty = isFiltered ? (
    <Empty title="No job matches these filters" />
  ) : (
    <Empty title="No jobs yet">
      Submit one with <code>werkbank submit job.toml</code>.
    </Empty>
  );
  return (
    <Page title="Jobs" actions={tenant && <OpenById tenant={tenant} />}>
      <Filtered table={filters}>
        <PagedTable label="Jobs" query={query} columns={columns} keyOf={keyOf} empty={empty} />
      </Filtered>
    </Page>
  );
}
