import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useHref } from "../../app/route.js";
import { refreshMs, useSession } from "../../app/session.js";
import { SeverityBadge, severities } from "../../ui/badge.js";
import { Card } from "../../ui/layout.js";
import { Empty, Loaded } from "../../ui/states.js";
import { Note } from "../../ui/table.js";
import { Time } from "../../ui/time.js";
import { briefPlace } from "../findings/place.js";
import { FindingLink, JobLink, useTenant } from "../links.js";
import { OpenCount, TargetName, worstFirst } from "../targets.js";
import { useTargets } from "../whole-lists.js";
import { failureOutcomes } from "./summary.js";

const limit = 5;
const severe = ["critical", "high"] as const;

function Digest<Item>({
  items,
  empty,
  row,
}: {
  items: Item[];
  empty: string;
  row: (item: Item) => ReactNode;
}): ReactNode {
  if (items.length === 0) return <Empty title={empty} />;
  return (
    <ul className="digest">
      {items.map((item, index) => (
        <li key={index}>{row(item)}</li>
      ))}
    </ul>
  );
}

function WorstTargets(): ReactNode {
  return (
    <Card title="Worst targets" actions={<a href={useHref()(["targets"])}>See all</a>}>
      <Loaded query={useTargets()}>
        {(targets) => (
          <Digest
            items={worstFirst(targets).slice(0, limit)}
            empty="No scan has ended yet"
            row={(target) => (
              <>
                <div>
                  <TargetName target={target} />
                </div>
                {severities
                  .filter((severity) => target.open[severity] > 0)
                  .slice(0, 1)
                  .map((severity) => (
                    <OpenCount key={severity} target={target} severity={severity} isNamed />
                  ))}
              </>
            )}
          />
        )}
      </Loaded>
    </Card>
  );
}

function SevereFindings(): ReactNode {
  const { client } = useSession();
  const filter = { tenant: useTenant(), status: "open", severity: severe, limit } as const;
  const query = useQuery({
    queryKey: ["severe findings", filter],
    queryFn: ({ signal }) => client.findings.list.query(filter, { signal }),
    refetchInterval: refreshMs.slow,
  });
  const all = useHref()(["findings"], { status: "open", severity: severe.join(","), order: "newest" });
  return (
    <Card title="Newest severe findings" actions={<a href={all}>See all</a>}>
      <Loaded query={query}>
        {({ items }) => (
          <Digest
            items={items}
            empty="No critical or high finding is open"
            row={(finding) => (
              <>
                <div>
                  <FindingLink finding={finding} />
                  <Note>{[finding.target_id, briefPlace(finding)].filter(Boolean).join(" · ")}</Note>
                </div>
                <SeverityBadge severity={finding.severity} />
              </>
            )}
          />
        )}
      </Loaded>
    </Card>
  );
}

function FailedJobs(): ReactNode {
  const { client } = useSession();
  const filter = { tenant: useTenant(), status: failureOutcomes, order: "finished_at", limit } as const;
  const query = useQuery({
    queryKey: ["failed jobs", filter],
    queryFn: ({ signal }) => client.jobs.list.query(filter, { signal }),
  });
  const all = useHref()(["jobs"], { status: failureOutcomes.join(",") });
  return (
    <Card title="Recent failures" actions={<a href={all}>See all</a>}>
      <Loaded query={query}>
        {({ items }) => (
          <Digest
            items={items}
            empty="No job has failed"
            row={({ job, status, error, finished_at, retried_as }) => (
              <>
                <div>
                  <JobLink tenant={job.tenant} id={job.id} />
                  <Note>{`${retried_as ? "Retried. " : ""}${error ?? status}`}</Note>
                </div>
                {finished_at && <Time at={finished_at} />}
              </>
            )}
          />
        )}
      </Loaded>
    </Card>
  );
}

export function Digests(): ReactNode {
  return (
    <div className="thirds">
      <WorstTargets />
      <SevereFindings />
      <FailedJobs />
    </div>
  );
}
