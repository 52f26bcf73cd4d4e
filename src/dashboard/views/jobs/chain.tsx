import type { ReactNode } from "react";
import type { JobRecord } from "../../../contract/index.js";
import { useReply } from "../../app/session.js";
import { Card } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { Note } from "../../ui/table.js";
import { Strong } from "../../ui/text.js";
import { JobLink } from "../links.js";
import { Standing } from "./family.js";
import type { JobRef } from "./records.js";

/** Each job after those that it waits for, and otherwise oldest first. */
function inOrder(newestFirst: JobRecord[], byId: Map<string, JobRecord>): JobRecord[] {
  const ordered = new Set<JobRecord>();
  const place = (record: JobRecord | undefined): void => {
    if (!record || ordered.has(record)) return;
    for (const id of [...record.job.needs, ...(record.job.after ?? [])]) place(byId.get(id));
    ordered.add(record);
  };
  for (const record of newestFirst.toReversed()) place(record);
  return [...ordered];
}

function Steps({ records, jobRef }: { records: JobRecord[]; jobRef: JobRef }): ReactNode {
  const byId = new Map(records.map((record) => [record.job.id, record]));
  const waits = (verb: string, ids: string[] = []): string =>
    ids.length > 0 ? `${verb} ${ids.map((id) => byId.get(id)?.job.step ?? id).join(", ")}` : "";
  return (
    <ol className="steps">
      {inOrder(records, byId).map((record) => {
        const { job } = record;
        const isThis = job.id === jobRef.job_id;
        const name = job.step ?? job.id;
        return (
          <li key={job.id} aria-current={isThis ? "step" : undefined}>
            {isThis ? <Strong>{name}</Strong> : <JobLink tenant={job.tenant} id={job.id} label={name} />}
            <Standing record={record} />
            <Note>{[waits("needs", job.needs), waits("after", job.after)].filter(Boolean).join("; ")}</Note>
          </li>
        );
      })}
    </ol>
  );
}

/** The jobs that this one waits for or that wait for it, however indirectly. A job on its own shows nothing. */
export function Chain({ jobRef }: { jobRef: JobRef }): ReactNode {
  const filter = { tenant: jobRef.tenant, chain_of: jobRef.job_id, limit: 100 };
  const query = useReply("chain", ({ jobs }) => jobs.list.query, filter);
  if (query.isPending || (query.data && query.data.items.length < 2)) return null;
  return (
    <Card title="Chain" actions={query.data?.next_cursor && <span className="muted">Its 100 newest jobs</span>}>
      <Loaded query={query}>{({ items }) => <Steps records={items} jobRef={jobRef} />}</Loaded>
    </Card>
  );
}
