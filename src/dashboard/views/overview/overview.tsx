import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useSession } from "../../app/session.js";
import { Page } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { useTenant } from "../links.js";
import { useTargets } from "../whole-lists.js";
import { Attention } from "./attention.js";
import { Digests } from "./digests.js";
import { FirstSteps } from "./first-steps.js";
import { Queue, useStats } from "./queue.js";

function Figures(): ReactNode {
  return (
    <>
      <Attention />
      <Digests />
      <h2 className="section">The queue</h2>
      <Loaded query={useStats()}>{(stats) => <Queue stats={stats} />}</Loaded>
    </>
  );
}

export function OverviewPage(): ReactNode {
  const { client } = useSession();
  const tenant = useTenant();
  const hasJobs = useQuery({
    queryKey: ["has jobs", tenant],
    queryFn: async ({ signal }) => (await client.jobs.list.query({ tenant, limit: 1 }, { signal })).items.length > 0,
  });
  // Findings outlive the jobs that retention removes.
  const targets = useTargets();
  return (
    <Page title="Overview">
      <Loaded query={hasJobs}>
        {(has) => (has || targets.data?.length ? <Figures /> : <Loaded query={targets}>{() => <FirstSteps />}</Loaded>)}
      </Loaded>
    </Page>
  );
}
