import type { ReactNode } from "react";
import type { JobRecord, Progress } from "../../../contract/index.js";
import { useReply } from "../../app/session.js";
import { Tags } from "../../ui/badge.js";
import { formatDuration, plural } from "../../ui/format.js";
import { Card, Facts, Verbatim } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { Text } from "../../ui/text.js";
import { Time, WithTimes } from "../../ui/time.js";
import { JobLink, TargetLink } from "../links.js";
import { Standing } from "./family.js";
import { isActive, type JobDetail, type JobRef } from "./records.js";

function WhyItWaits({ jobRef }: { jobRef: JobRef }): ReactNode {
  const query = useReply("explain", ({ jobs }) => jobs.explain.query, jobRef);
  return (
    <Loaded query={query}>
      {({ reason, detail }) =>
        reason && (
          <p>
            <strong>Why it waits:</strong> <WithTimes>{detail}</WithTimes>
          </p>
        )
      }
    </Loaded>
  );
}

function ProgressBar({ progress }: { progress: Progress }): ReactNode {
  const { percent, message } = progress;
  return (
    <>
      {percent != null && (
        <>
          <progress aria-label="Progress" max={100} value={percent} />
          <strong>{Math.round(percent)}%</strong>
        </>
      )}
      {message && (
        <p>
          <Text>{message}</Text>
        </p>
      )}
    </>
  );
}

/** Where the job stands, in one line. */
export function JobState({ jobRef, record }: { jobRef: JobRef; record: JobDetail }): ReactNode {
  const { status, progress, cancel_requested, result, error, retry_of, retried_as, spawned_by, job } = record;
  const related = (how: string, id: string | null): ReactNode =>
    id && (
      <p>
        {how} <JobLink tenant={job.tenant} id={id} />
      </p>
    );
  return (
    <section className="card state" aria-label="State">
      <span role="status">
        <Standing record={record} />
      </span>
      {job.preview && <span className="badge busy">Preview</span>}
      {status === "queued" && <WhyItWaits jobRef={jobRef} />}
      {isActive(record) && progress && <ProgressBar progress={progress} />}
      {isActive(record) && cancel_requested && <span className="badge warn">Cancel requested</span>}
      {result && error && (
        <p className="clamped">
          <Text>{error}</Text>
        </p>
      )}
      {result && (
        <p className="muted">
          {plural(result.findings + result.dast_findings, "finding")} and {plural(result.sbom, "package")} reported
        </p>
      )}
      {record.has_checkpoint && <p className="muted">It has a checkpoint, which a later attempt is given</p>}
      {related("Spawned by", spawned_by)}
      {related("Retry of", retry_of)}
      {related("Retried as", retried_as)}
    </section>
  );
}

export function JobFacts({ record }: { record: JobRecord }): ReactNode {
  const { job, result, finished_at } = record;
  const { tenant } = job;
  return (
    <Card title="Details">
      <Facts
        facts={{
          Tenant: tenant,
          Type: job.type,
          Target: <TargetLink tenant={tenant} target_id={job.target_id} />,
          Scope: job.scope,
          Revision: result?.revision ?? job.revision,
          Executor: job.executor,
          Labels: job.labels.length > 0 && <Tags values={job.labels} />,
          Priority: job.priority,
          Timeout: formatDuration(job.timeout_secs),
          "Max attempts": job.max_attempts,
          "Not before": job.run_at && <Time at={job.run_at} exact />,
          "Concurrency key": job.concurrency_key,
          Rate:
            job.rate &&
            `At most ${plural(job.rate.limit, "start")} in ${formatDuration(job.rate.per_secs)} for ${job.rate.key}`,
          "May spawn": job.may_spawn?.length ? <Tags values={job.may_spawn} /> : null,
          "Exit code": result?.exit_code,
          Created: <Time at={record.created_at} exact />,
          Ended: finished_at && <Time at={finished_at} exact />,
        }}
      />
      <details>
        <summary>The job as JSON</summary>
        <Verbatim text={JSON.stringify(job, null, 2)} />
      </details>
    </Card>
  );
}
