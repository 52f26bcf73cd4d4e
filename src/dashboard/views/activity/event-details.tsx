import { Fragment, type ReactNode } from "react";
import type { EventRecord } from "../../../contract/events.js";
import { failureText, reasonText } from "../../../lib/event-wording.js";
import { severities } from "../../ui/badge.js";
import { formatCount, formatMebibytes, plural, toLabel } from "../../ui/format.js";
import { asText, shorten } from "../../ui/text.js";
import { Time } from "../../ui/time.js";
import { FindingLink, JobLink } from "../links.js";

const itemsShown = 3;

function joined(items: ReactNode[], separator: string): ReactNode {
  return items.map((item, index) => (
    <Fragment key={index}>
      {index > 0 && separator}
      {asText(item)}
    </Fragment>
  ));
}

/** The first few of `count` things, of which an event may hold only some. */
export function someOf(items: ReactNode[], count = items.length): ReactNode {
  const shown = items.slice(0, itemsShown);
  if (shown.length === 0) return null;
  return (
    <>
      {joined(shown, ", ")}
      {count > shown.length && ` and ${formatCount(count - shown.length)} more`}
    </>
  );
}

type Listing = Pick<EventRecord<"findings.triaged">["data"], "findings" | "count">;

function titlesOf(tenant: string, { findings = [], count }: Listing): ReactNode {
  const items = findings.map((finding) => (
    <>
      <FindingLink finding={{ ...finding, tenant, title: shorten(finding.title, 60) }} />
      {reasonText(finding.reason)}
    </>
  ));
  return someOf(items, count);
}

const bySeverity = (figures: Partial<Record<string, number>>, say: (figure: number, word: string) => string): string =>
  severities.flatMap((word) => (figures[word] === undefined ? [] : say(figures[word], word))).join(", ");

function settingsOf(data: EventRecord<"tenant.updated">["data"]): string[] {
  const limit = (name: string, value: number | null | undefined, format = formatCount): string =>
    value === undefined ? "" : `${name}: ${value === null ? "no limit" : format(value)}`;
  const days = (count: number): string => plural(count, "day");
  const deadlines = bySeverity(data.deadlines ?? {}, (count, word) => `${word} ${days(count)}`);
  return [
    limit("Active jobs", data.max_active),
    limit("Queued jobs", data.max_queued),
    limit("Storage", data.max_storage_mb, formatMebibytes),
    limit("Retention", data.retention_days, days),
    data.deadlines === undefined ? "" : `Deadlines: ${deadlines || "none"}`,
  ];
}

/** What an event's sentence leaves out. */
function detailsOf(event: EventRecord): ReactNode[] {
  const { type, data } = event;
  const tenant = event.tenant ?? "";
  const jobsOf = (ids: string[] = []): ReactNode =>
    someOf(ids.map((id) => <JobLink key={id} tenant={tenant} id={id} />));
  switch (type) {
    case "findings.found":
    case "findings.fixed":
    case "findings.unconfirmed":
    case "findings.overdue":
    case "triage.undone":
    case "findings.exploited": {
      const findings = data.findings.map((finding) => ({ ...finding, target_id: data.target_id }));
      const counts = bySeverity(data.severities, (count, word) => `${formatCount(count)} ${word}`);
      return [counts, titlesOf(tenant, { ...data, findings })];
    }
    case "findings.triaged":
      return [data.justification && toLabel(data.justification), titlesOf(tenant, data)];
    case "finding.triaged":
      return [data.justification && toLabel(data.justification)];
    case "target.updated":
      return [
        data.owner ? `Owner: ${data.owner}` : "No owner",
        data.tags.length > 0 && `Tags: ${data.tags.join(", ")}`,
      ];
    case "target.forgotten":
      return [
        data.findings !== undefined &&
          `${plural(data.findings, "finding")} and ${plural(data.packages ?? 0, "package")} removed`,
      ];
    case "job.failed":
    case "job.ended":
      return [data.type, plural(data.attempts, "attempt"), type === "job.failed" && data.cause];
    case "job.cancelled":
      return [data.type, data.was_active && "a runner had it"];
    case "job.retried":
    case "job.reprioritised":
    case "job.hastened":
      return [data.type];
    case "schedule.created":
      return [`${data.cron} in ${data.timezone}`, data.paused && "paused"];
    case "schedule.updated":
      return [`Changed: ${data.changed.join(", ")}`, `${data.cron} in ${data.timezone}`];
    case "schedule.run":
      return [jobsOf(data.job_ids)];
    case "schedule.failing": {
      const failures = data.failures?.map((failure) => (
        <JobLink key={failure.job_id} tenant={tenant} id={failure.job_id} label={failureText(failure)} />
      ));
      return failures?.length ? [someOf(failures)] : [data.reason, jobsOf(data.job_ids)];
    }
    case "tenant.created":
      return [
        ...settingsOf(data).filter((setting) => !/: (no limit|none)$/.test(setting)),
        data.paused === true && "paused",
      ];
    case "tenant.updated":
      return settingsOf(data);
    case "token.created":
    case "token.revoked":
      return [
        toLabel(data.role),
        data.previews_only && "only previews",
        data.targets && `only for ${data.targets.join(", ")}`,
        type === "token.created" && data.expires_at && (
          <>
            expires <Time at={data.expires_at} />
          </>
        ),
        data.name && `id ${event.subject}`,
      ];
    case "webhook.created":
    case "webhook.deleted":
      return [
        `For ${data.types.join(", ")}`,
        data.min_severity && `${data.min_severity} or above`,
        data.owner && `owner ${data.owner}`,
        data.tag && `tag ${data.tag}`,
      ];
    case "webhook.disabled":
      return [data.reason];
    case "key.freed":
      return [`Attempt ${data.attempt} on ${data.runner_id} was confirmed to have stopped`];
    case "exploits.imported":
      return [plural(data.entries, "CVE")];
    default:
      return [];
  }
}

export function EventDetails({ event }: { event: EventRecord }): ReactNode {
  const details = detailsOf(event).filter(Boolean);
  const brief = details.map((detail) => (typeof detail === "string" ? shorten(detail, 300) : detail));
  return brief.length > 0 && <span className="note whole">{joined(brief, " · ")}</span>;
}
