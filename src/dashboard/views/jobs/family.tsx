import type { ReactNode } from "react";
import { familyStatus } from "../../../contract/family.js";
import type { JobRecord, JobStatus } from "../../../contract/index.js";
import { useHref } from "../../app/route.js";
import { type CallOf, useReply } from "../../app/session.js";
import { jobTones, Status } from "../../ui/badge.js";
import { formatCount, plural } from "../../ui/format.js";
import { Card } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { Note } from "../../ui/table.js";
import { JobLink } from "../links.js";

type Spawned = NonNullable<JobRecord["spawned"]>;

const membersShown = 10;

/** A job's status as those who wait for it see it. It has succeeded only once all that it spawned has. */
export function Standing({ record }: { record: JobRecord }): ReactNode {
  const status = familyStatus(record);
  const word = status === record.status ? status : `spawned jobs ${status}`;
  return <Status word={word} tone={jobTones[status]} />;
}

/** In the order in which a reader wants them. A member with a family of its own is listed as succeeded. */
const statusGroups: JobStatus[][] = [
  ["failed", "expired"],
  ["leased", "running"],
  ["queued"],
  ["cancelled"],
  ["succeeded"],
];

const firstMembers: CallOf<{ tenant: string; spawned_by: string }, JobRecord[]> =
  (client) => async (parent, options) => {
    const members = new Map<string, JobRecord>();
    for (const status of statusGroups) {
      if (members.size >= membersShown) break;
      const { items } = await client.jobs.list.query({ ...parent, status, limit: 100 }, options);
      // A retry takes its job's place.
      for (const record of items) if (!record.retried_as) members.set(record.job.id, record);
    }
    const rankOf = (record: JobRecord): number =>
      statusGroups.findIndex((group) => group.includes(familyStatus(record)));
    return [...members.values()].sort((a, b) => rankOf(a) - rankOf(b)).slice(0, membersShown);
  };

const nameOf = ({ job }: JobRecord): string => job.step ?? job.scope ?? job.type;

/** The jobs that a job's result added, with those that failed or still run first. */
export function Family({ job, spawned }: { job: JobRecord["job"]; spawned: Spawned }): ReactNode {
  const parent = { tenant: job.tenant, spawned_by: job.id };
  const query = useReply(`family, ${spawned.status}`, firstMembers, parent);
  const all = (
    <a href={useHref()(["jobs"], parent)}>
      {spawned.count > membersShown ? `See all ${formatCount(spawned.count)}` : "See as a list"}
    </a>
  );
  return (
    <Card title={`Spawned ${plural(spawned.count, "job")}`} actions={all}>
      <Loaded query={query}>
        {(members) => (
          <ul className="steps">
            {members.map((member) => (
              <li key={member.job.id}>
                <JobLink tenant={job.tenant} id={member.job.id} label={nameOf(member)} />
                <Standing record={member} />
                <Note>{member.error ?? `${member.job.type} on ${member.job.target_id}`}</Note>
              </li>
            ))}
          </ul>
        )}
      </Loaded>
    </Card>
  );
}
