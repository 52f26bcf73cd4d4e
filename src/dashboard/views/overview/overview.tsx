import type { ReactNode } from "react";
import { home } from "../../app/memory.js";
import { useHref } from "../../app/route.js";
import { useReply } from "../../app/session.js";
import { Card, Page, Verbatim } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { useTenant } from "../links.js";
import { useWeeks, WeeklyCharts } from "../trends.js";
import { useRunners, useTargets, useTenants } from "../whole-lists.js";
import { Attention } from "./attention.js";
import { Digests } from "./digests.js";
import { Queue, useStats } from "./queue.js";
import { Urgent } from "./urgent.js";

/** What to do on an installation, or in a tenant, that has no job yet. */
function FirstSteps(): ReactNode {
  const tenants = useTenants().data ?? [];
  const tenant = useTenant() ?? tenants[0]?.tenant ?? "acme";
  const hasRunner = useRunners().data?.some(({ state }) => state !== "gone");
  const steps = [
    {
      title: "Point the command line at this server",
      command: `export WERKBANK_URL=${home.href.replace(/\/$/, "")} WERKBANK_TOKEN=…`,
    },
    { title: "Create a tenant", command: `werkbank tenants create ${tenant}`, isDone: tenants.length > 0 },
    {
      title: "Import a report that you already have, to see its findings at once",
      command: `werkbank findings import report.sarif --target my-app --tenant ${tenant}`,
    },
    {
      title: "Start a runner on a machine that can reach your targets",
      command: `werkbank tokens create --role runner --tenants ${tenant}\nWERKBANK_TOKEN=… werkbank run --config runner.toml`,
      isDone: hasRunner,
    },
    { title: "Submit a scan", command: `werkbank submit job.toml --tenant ${tenant} --wait` },
  ];
  return (
    <Card title="Get started">
      <p className="prose muted">
        There are no jobs here yet. The package's <code>examples</code> folder has runner and job files to start from.
      </p>
      <ol className="timeline">
        {steps.map(({ title, command, isDone }) => (
          <li key={title} className={isDone ? "good" : "neutral"}>
            <strong>{title}</strong>
            {isDone ? <span className="badge small good">Done</span> : <Verbatim text={command} />}
          </li>
        ))}
      </ol>
    </Card>
  );
}

function Figures(): ReactNode {
  return (
    <>
      <Attention />
      <Urgent />
      <Digests />
      <h2 className="section">
        By week <a href={useHref()(["trends"])}>See by owner or tag</a>
      </h2>
      <Loaded query={useWeeks()}>{(weeks) => <WeeklyCharts weeks={weeks} />}</Loaded>
      <h2 className="section">The queue</h2>
      <Loaded query={useStats()}>{(stats) => <Queue stats={stats} />}</Loaded>
    </>
  );
}

export function OverviewPage(): ReactNode {
  const anyJob = useReply("any job", ({ jobs }) => jobs.list.query, { tenant: useTenant(), limit: 1 });
  // Findings outlive the jobs that retention removes.
  const targets = useTargets();
  return (
    <Page title="Overview">
      <Loaded query={anyJob}>
        {({ items }) =>
          items.length > 0 || targets.data?.length ? (
            <Figures />
          ) : (
            <Loaded query={targets}>{() => <FirstSteps />}</Loaded>
          )
        }
      </Loaded>
    </Page>
  );
}
