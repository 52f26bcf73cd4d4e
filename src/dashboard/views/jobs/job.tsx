import { type ReactNode, useState } from "react";
import { toWerkbankError } from "../../../client/errors.js";
import { isFamilyFinal } from "../../../contract/family.js";
import { lastListOf } from "../../app/places.js";
import { navigate, useHref } from "../../app/route.js";
import { useSession } from "../../app/session.js";
import { ConfirmButton } from "../../ui/confirm.js";
import { BackLink, Card, Page, Verbatim } from "../../ui/layout.js";
import { useAction } from "../../ui/notices.js";
import { Loaded } from "../../ui/states.js";
import { Text } from "../../ui/text.js";
import { Artifacts } from "./artifacts.js";
import { Chain } from "./chain.js";
import { Family } from "./family.js";
import { Gate, useFailOn } from "./gate.js";
import { Log } from "./log.js";
import { isImport, type JobDetail, type JobRef } from "./records.js";
import { Reported } from "./reported.js";
import { JobFacts, JobState } from "./state.js";
import { Timeline } from "./timeline.js";
import { useWatchedJob, type WatchedJob } from "./watch.js";

interface JobProps {
  jobRef: JobRef;
  record: JobDetail;
}

function Actions({ jobRef, record }: JobProps): ReactNode {
  const { client } = useSession();
  const link = useHref();
  const [hasUnmetNeed, setHasUnmetNeed] = useState(false);
  const cancel = useAction("Could not cancel", async () => {
    const { matched } = await client.jobs.cancel.mutate(jobRef);
    return matched ? undefined : { text: "The job had already ended." };
  });
  const retry = useAction("Could not retry", async (with_needs: boolean) => {
    const { id, count } = await client.jobs.retry.mutate({ ...jobRef, with_needs }).catch((error: unknown) => {
      if (toWerkbankError(error).code === "conflict" && record.job.needs.length > 0) setHasUnmetNeed(true);
      throw error;
    });
    navigate(link(["jobs", jobRef.tenant, id]));
    return count ? { text: `Retried it with its chain, as ${count} new jobs.` } : undefined;
  });
  if (!isFamilyFinal(record)) {
    const question = "Cancel this job? Jobs that it spawned or that need it are cancelled too.";
    return !record.cancel_requested && <ConfirmButton label="Cancel job" question={question} onConfirm={cancel.run} />;
  }
  if (isImport(record)) return null;
  return (
    <>
      <button aria-disabled={retry.isPending} onClick={() => retry.run(false)}>
        Retry as a new job
      </button>
      {hasUnmetNeed && <button onClick={() => retry.run(true)}>Retry with its needs</button>}
    </>
  );
}

function Warnings({ result }: Pick<JobDetail, "result">): ReactNode {
  const { unread_files = [], missing_scanners = [] } = result?.preview ?? {};
  const gaps = [
    ...(result?.incomplete ?? []),
    ...missing_scanners.map((name) => `${name} ran in the target's last scan, and not in this job`),
    ...unread_files.map((path) => `Could not read ${path}, which the target's last scan could read or did not have`),
  ];
  const texts = [...new Set([...gaps, ...(result?.warnings ?? [])])];
  if (texts.length === 0) return null;
  return (
    <section className="notice warn warnings" aria-label="Warnings">
      <strong>{gaps.length > 0 ? "The scan was not complete" : "Warnings"}</strong>
      <ul>
        {texts.map((text) => (
          <li key={text}>
            <Text>{text}</Text>
          </li>
        ))}
      </ul>
    </section>
  );
}

function Body({ jobRef, record, chosen, tail }: JobProps & Omit<WatchedJob, "query">): ReactNode {
  const { canDownload } = useSession();
  const { result, history, job } = record;
  const isGated = useFailOn() !== undefined || job.preview === true;
  // Findings arrive only when an attempt ends, so that is when they are fetched afresh.
  const reported = (history.length > 0 || (result && result.findings + result.dast_findings > 0)) && (
    <Reported key={history.length} jobRef={jobRef} record={record} />
  );
  return (
    <>
      {isGated && result && <Gate jobRef={jobRef} record={record} />}
      <JobState jobRef={jobRef} record={record} />
      <Warnings result={result} />
      <Chain jobRef={jobRef} />
      {record.spawned && <Family job={job} spawned={record.spawned} />}
      {isGated && reported}
      <div className="split">
        <div className="stack">
          <Card title="Attempts">
            <Timeline record={record} />
          </Card>
          {record.attempts > 0 && <Log jobRef={jobRef} record={record} chosen={chosen} tail={tail} />}
          {result?.output != null && (
            <Card title="Output">
              <Verbatim text={JSON.stringify(result.output, null, 2)} />
            </Card>
          )}
        </div>
        <div className="stack">
          {canDownload && <Artifacts jobRef={jobRef} attempts={history.length} chosen={chosen} />}
          <JobFacts record={record} />
        </div>
      </div>
      {!isGated && reported}
    </>
  );
}

export function JobPage({ jobRef }: { jobRef: JobRef }): ReactNode {
  const { canOperate } = useSession();
  const link = useHref();
  const { query, ...attempt } = useWatchedJob(jobRef);
  return (
    <Page
      title={jobRef.job_id}
      above={<BackLink to={lastListOf("jobs") ?? link(["jobs"])}>Jobs</BackLink>}
      actions={canOperate && query.data && <Actions jobRef={jobRef} record={query.data} />}
    >
      <Loaded query={query}>{(record) => <Body jobRef={jobRef} record={record} {...attempt} />}</Loaded>
    </Page>
  );
}
