import type { ReactNode } from "react";
import type { EventRecord, EventType } from "../../../contract/events.js";
import { type href, useHref } from "../../app/route.js";
import { type Tone } from "../../ui/badge.js";
import { plural, toLabel } from "../../ui/format.js";
import { Strong } from "../../ui/text.js";
import { Until } from "../../ui/time.js";
import { FindingLink, JobLink, TargetLink } from "../links.js";
import { EventDetails, someOf } from "./event-details.js";

/** Each type in words. `{name}` stands for one of the parts that `EventWords` makes of the event. */
const sentences: Record<EventType, string> = {
  "findings.found": "{findings} found on {target} by {job}",
  "findings.fixed": "{findings} fixed on {target}, as {job} showed",
  "findings.unconfirmed": "{findings} on {target} left out by {job}, with no sign of a repair",
  "findings.overdue": "{findings} overdue on {target}",
  "findings.exploited": "{findings} on {target} now known to be exploited",
  "exploits.imported": "CISA's catalogue of exploited flaws imported",
  "findings.imported": "Reports imported for {target} as {job}",
  "findings.triaged": "{findings}{onTargets} triaged as {status}{until}",
  "finding.triaged": "{finding} on {target}{inPreview} triaged as {status}{until}",
  "finding.untriaged": "The triage of {finding} on {target}{inPreview} was taken back",
  "finding.commented": "{finding} on {target} has a new comment",
  "triage.copied": "Verdicts of {from} copied to {findings} on {target}",
  "triage.undone": "The triage of {findings} on {target} was undone",
  "target.updated": "Target {subjectTarget} given its owner and tags",
  "target.forgotten": "Target {subject} forgotten",
  "job.cancelled": "Job {job} on {target} cancelled",
  "job.retried": "Job {job} on {target} retried as {newJob}",
  "job.reprioritised": "Job {job} on {target} given the priority {priority}",
  "job.hastened": "Job {job} on {target} made due at once",
  "job.failed": "Job {job} on {target} {status}",
  "job.ended": "Job {job} on {target} ended as {status}",
  "schedule.created": "Schedule {subject} created",
  "schedule.updated": "Schedule {subject} changed",
  "schedule.paused": "Schedule {subject} paused",
  "schedule.resumed": "Schedule {subject} resumed",
  "schedule.deleted": "Schedule {subject} deleted",
  "schedule.run": "Schedule {subject} run ahead of its time",
  "schedule.failing": "Schedule {subject} cannot fire",
  "tenant.created": "Tenant {subject} created",
  "tenant.updated": "Tenant {subject} changed",
  "tenant.paused": "Tenant {subject} paused",
  "tenant.resumed": "Tenant {subject} resumed",
  "tenant.deleted": "Tenant {subject} deleted",
  "token.created": "Token {name} created",
  "token.revoked": "Token {name} revoked",
  "webhook.created": "Webhook {subject} created",
  "webhook.disabled": "Webhook {subject} disabled",
  "webhook.enabled": "Webhook {subject} enabled",
  "webhook.deleted": "Webhook {subject} deleted",
  "runner.drained": "Runner {subject} drained",
  "runner.undrained": "Runner {subject} takes jobs again",
  "key.freed": "Concurrency key {subject} freed from {holder}",
};

/** A sentence for the events of a type that its usual one would misreport. */
function exceptionFor({ type, subject, data }: EventRecord): string | false {
  switch (type) {
    case "findings.found":
      if (!subject) return "{findings} open again on {target}, since a triage ended";
      return hasReasons(data) && "{findings} found, rated higher or open again on {target} after {job}";
    case "findings.imported":
      return data.preview && "Reports imported as the preview {job} of {target}";
    case "exploits.imported":
      return subject === "epss" && "EPSS scores imported";
    case "target.forgotten":
      if (data.scanner) return `Scanner {scanner}${data.scope ? " in scope {scope}" : ""} of {subjectTarget} forgotten`;
      return data.scope !== null && "Scope {scope} of {subjectTarget} forgotten";
    case "schedule.failing":
      return data.job_ids !== undefined && "A run of schedule {subject} failed";
    case "webhook.enabled":
      return data.new_address && "Webhook {subject} given a new address";
    default:
      return false;
  }
}

/** Whether an event lists findings that rose or lost a verdict, which are not among its job's new ones. */
function hasReasons({ findings }: EventRecord<"findings.found">["data"]): boolean {
  return findings.some(({ reason }) => reason);
}

/** The list that has an event's findings, for as long as they stay as it left them. */
function listOf(link: typeof href, event: EventRecord): string | false {
  const { type, tenant, subject, data } = event;
  switch (type) {
    case "findings.found":
      return subject !== null && !hasReasons(data) && link(["jobs", tenant ?? "", subject], { show: "new" });
    case "findings.overdue":
    case "findings.exploited":
    case "findings.unconfirmed":
      return link(["findings"], { tenant, target_id: data.target_id, only: type.slice("findings.".length) });
    default:
      return false;
  }
}

export const eventTypes = Object.keys(sentences).filter((type): type is EventType => type in sentences);

const tones: Partial<Record<string, Tone>> = {
  "findings.found": "warn",
  "findings.fixed": "good",
  "findings.unconfirmed": "warn",
  "findings.overdue": "bad",
  "findings.exploited": "bad",
  "job.failed": "bad",
  "schedule.failing": "bad",
  "webhook.disabled": "bad",
};

export function EventWords({ event }: { event: EventRecord }): ReactNode {
  const { type, data } = event;
  const link = useHref();
  const text = (name: string): string => (typeof data[name] === "string" ? data[name] : "");
  const [tenant, subject, target_id] = [event.tenant ?? "", event.subject ?? "", text("target_id")];
  const kind = data.kind === "dast" ? "dast" : "finding";
  const findings = plural(Number(data.count), "finding");
  const list = listOf(link, event);
  const target = (id: string): ReactNode => <TargetLink key={id} tenant={tenant} target_id={id} />;
  const job = (id: string): ReactNode => <JobLink tenant={tenant} id={id} />;
  const targetIds = (type === "findings.triaged" && data.target_ids) || (subject ? [subject] : []);
  const preview = text("job_id") || undefined;
  const parts: Partial<Record<string, ReactNode>> = {
    subject: <Strong>{subject}</Strong>,
    name: <Strong>{text("name") || subject}</Strong>,
    scope: <Strong>{text("scope")}</Strong>,
    scanner: <Strong>{text("scanner")}</Strong>,
    priority: String(data.priority),
    job: job(subject),
    newJob: job(text("new_job_id")),
    holder: job(text("job_id")),
    inPreview: preview && <> in the preview {job(preview)}</>,
    target: target(target_id),
    subjectTarget: target(subject),
    from: target(text("from")),
    onTargets: targetIds.length > 0 && <> on {someOf(targetIds.map(target))}</>,
    finding: (
      <FindingLink
        finding={{ tenant, target_id, kind, fingerprint: subject, title: text("title") }}
        preview={preview}
      />
    ),
    findings: list ? <a href={list}>{findings}</a> : findings,
    status: toLabel(text("status")).toLowerCase(),
    until: <Until at={text("until")} />,
  };
  // A tab stays open through an upgrade, after which the server may record a type that this page does not know.
  const known = eventTypes.find((one) => one === type);
  const sentence = known ? exceptionFor(event) || sentences[known] : `${type} {subject}`;
  const pieces = sentence.split(/\{(\w+)\}/);
  return (
    <>
      <span className={`event ${tones[type] ?? "neutral"}`}>
        {pieces.map((piece, index) => (
          <span key={index}>{index % 2 === 1 ? parts[piece] : piece}</span>
        ))}
      </span>
      <EventDetails event={event} />
    </>
  );
}
