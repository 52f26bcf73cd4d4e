import type { ReactNode } from "react";
import type { AttemptRecord } from "../../../contract/index.js";
import { isFinal } from "../../../contract/statuses.js";
import { jobTones, outcomeTones } from "../../ui/badge.js";
import { formatDuration, secondsBetween, toLabel } from "../../ui/format.js";
import { Verbatim } from "../../ui/layout.js";
import { Distance, Step, useNow } from "../../ui/time.js";
import { RunnerLink } from "../links.js";
import { isActive, type JobDetail } from "./records.js";

/** What each outcome says of the runner. */
const outcomeWords: Record<AttemptRecord["outcome"], string> = {
  succeeded: "finished it",
  failed: "reported a failure",
  cancelled: "was told to stop",
  timeout: "ran out of time",
  lease_expired: "stopped answering",
  released: "gave it back",
};

/** The queue's own errors, which say no more than the words above. */
const ownErrors = new Set<string | null>(["timeout", "the lease expired"]);

function CurrentAttempt({ record, since }: { record: JobDetail; since: string }): ReactNode {
  const { attempts, leased_by, lease_expires_at, heartbeat_at } = record;
  const now = useNow();
  const isOverdue = lease_expires_at !== null && secondsBetween(lease_expires_at, now) > 2;
  const title = (
    <>
      <RunnerLink id={leased_by ?? ""} /> {isOverdue ? "is not answering" : "is working on it"}
    </>
  );
  return (
    <Step tone={isOverdue ? "warn" : "busy"} title={title} at={since}>
      <p className="muted">
        Attempt {attempts}, {formatDuration(secondsBetween(since, now))} so far
        {heartbeat_at && (
          <>
            , last heard from <Distance at={heartbeat_at} />
          </>
        )}
      </p>
    </Step>
  );
}

export function Timeline({ record }: { record: JobDetail }): ReactNode {
  const { history, status, leased_at } = record;
  // A job can end between attempts, or as something other than its last attempt did.
  const endedApart = isFinal(status) && history.at(-1)?.outcome !== status;
  const ending = status === "expired" ? "Expired, with no attempts left" : toLabel(status);
  return (
    <ol className="timeline">
      <Step tone="neutral" title="Enqueued" at={record.created_at} />
      {history.map(({ attempt, outcome, runner_id, started_at, finished_at, error }) => (
        <Step
          key={attempt}
          tone={outcomeTones[outcome]}
          title={
            <>
              <RunnerLink id={runner_id} /> {outcomeWords[outcome]}
            </>
          }
          at={finished_at}
        >
          <p className="muted">
            Attempt {attempt}, after {formatDuration(secondsBetween(started_at, finished_at))}
          </p>
          {error && !ownErrors.has(error) && <Verbatim text={error} />}
        </Step>
      ))}
      {isActive(record) && leased_at && <CurrentAttempt record={record} since={leased_at} />}
      {endedApart && <Step tone={jobTones[status]} title={ending} at={record.finished_at ?? record.updated_at} />}
    </ol>
  );
}
