import { useInfiniteQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import type { HistoryRecord } from "../../../contract/finding-records.js";
import { tabMemory } from "../../app/memory.js";
import { useSession } from "../../app/session.js";
import { findingTones, type Tone } from "../../ui/badge.js";
import { toLabel } from "../../ui/format.js";
import { Card } from "../../ui/layout.js";
import { useAction } from "../../ui/notices.js";
import { Prose } from "../../ui/prose.js";
import { Empty, Loaded } from "../../ui/states.js";
import { Text } from "../../ui/text.js";
import { Step, Until } from "../../ui/time.js";
import { type FindingRef, idOfFinding, JobLink } from "../links.js";
import { statusWords } from "./verdict.js";

const endings: Record<NonNullable<HistoryRecord["reason"]>, string> = {
  taken_back: "Triage taken back",
  expired: "Triage reached its end date",
  reported_again: "Triage ended, since a scan reported it again",
  new_location: "Triage ended, since it appeared in a new place",
  rated_higher: "Triage ended, since it was rated higher",
  undone: "Triage undone",
};

function describe({ change, status, severity, previous_severity, reason }: HistoryRecord): [string, Tone] {
  switch (change) {
    case "found":
      return [`Found, as ${severity}`, "bad"];
    case "fixed":
      return ["Fixed", "good"];
    case "reopened":
      return ["Came back", "bad"];
    case "rerated":
      // A scan gave it another status, which a verdict may hide.
      if (status && previous_severity === severity)
        return [`Reported with another status, and now ${statusWords(status)}`, findingTones[status]];
      return [`Rerated from ${previous_severity} to ${severity}`, "warn"];
    case "triaged":
      if (status && reason) return [`Undone, and so ${statusWords(status)} again`, findingTones[status]];
      return status && status !== "open"
        ? [`Triaged as ${statusWords(status)}`, findingTones[status]]
        : ["Noted", "neutral"];
    case "triage_ended":
      return [reason ? endings[reason] : "Triage ended", "neutral"];
    case "commented":
      return ["Comment", "neutral"];
  }
}

function Change({ tenant, record }: { tenant: string; record: HistoryRecord }): ReactNode {
  const { at, actor, job_id, until, note, change, justification } = record;
  const [title, tone] = describe(record);
  return (
    <Step tone={tone} title={title} at={at}>
      <p className="muted">
        {actor && (
          <>
            by <Text>{actor}</Text>
          </>
        )}
        {!actor && job_id && (
          <>
            by job <JobLink tenant={tenant} id={job_id} />
          </>
        )}
        {justification && ` · ${toLabel(justification)}`}
        {change === "triaged" && <Until at={until} />}
      </p>
      {note && <Prose className="quoted" text={note} />}
    </Step>
  );
}

/** What is typed outlives a reload, as a triage's draft does. */
const drafts = tabMemory<string>("comments", 20);

function CommentForm({ findingRef }: { findingRef: FindingRef }): ReactNode {
  const { client } = useSession();
  const key = idOfFinding(findingRef);
  const [text, setText] = useState(() => drafts.get(key) ?? "");
  const keep = (next: string): void => {
    drafts.set(key, next || undefined);
    setText(next);
  };
  const save = useAction("Not saved", async () => {
    await client.findings.comment.mutate({ ...findingRef, text });
    keep("");
    return { text: "The comment was added." };
  });
  const isBlank = text.trim() === "";
  return (
    <form
      className="stack padded"
      onSubmit={(event) => {
        event.preventDefault();
        if (!isBlank) save.run();
      }}
    >
      <label className="field">
        <span>Comment</span>
        <textarea dir="auto" value={text} onChange={({ target }) => keep(target.value)} />
      </label>
      <div className="actions">
        <button aria-disabled={save.isPending || isBlank}>Add comment</button>
      </div>
    </form>
  );
}

export function History({ findingRef }: { findingRef: FindingRef }): ReactNode {
  const { client, canOperate } = useSession();
  const query = useInfiniteQuery({
    queryKey: ["history", findingRef],
    queryFn: ({ pageParam, signal }) =>
      client.findings.history.query({ ...findingRef, limit: 20, cursor: pageParam || null }, { signal }),
    initialPageParam: "",
    getNextPageParam: (page) => page.next_cursor,
  });
  const older = query.hasNextPage && <button onClick={() => void query.fetchNextPage()}>Show older</button>;
  return (
    <Card title="History" actions={older}>
      {canOperate && <CommentForm findingRef={findingRef} />}
      <Loaded query={query}>
        {({ pages }) => {
          const records = pages.flatMap(({ items }) => items);
          if (records.length === 0) return <Empty title="No change has been recorded" />;
          return (
            <ol className="timeline">
              {records.map((record, index) => (
                <Change key={records.length - index} tenant={findingRef.tenant} record={record} />
              ))}
            </ol>
          );
        }}
      </Loaded>
    </Card>
  );
}
