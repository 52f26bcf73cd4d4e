import type { ReactNode } from "react";
import type { ExploitsStatus } from "../../../contract/exploits.js";
import type { FindingRecord } from "../../../contract/index.js";
import { catalogueAges } from "../../../lib/exploits.js";
import { refreshMs, useReply } from "../../app/session.js";
import { formatDuration, secondsBetween } from "../../ui/format.js";
import { useNow } from "../../ui/time.js";

export function useCatalogues(): ExploitsStatus | undefined {
  return useReply("exploits", ({ exploits }) => exploits.status.query, {}, { refetchInterval: refreshMs.slow }).data;
}

export function ExploitedBadge({ finding }: { finding: { known_exploited?: boolean } }): ReactNode {
  return finding.known_exploited && <span className="badge small bad">Exploited</span>;
}

/** How an open finding stands to its deadline. */
export function Deadline({ finding: { status, due_at } }: { finding: FindingRecord }): ReactNode {
  const now = useNow();
  if (status !== "open" || !due_at) return null;
  const late = secondsBetween(due_at, now);
  const span = formatDuration(Math.max(60, Math.abs(late)), 1);
  return <span className={late > 0 ? "note bad" : "note"}>{late > 0 ? `${span} overdue` : `Due in ${span}`}</span>;
}

/** Old or missing data must not pass for an all-clear. */
export function CatalogueAges(): ReactNode {
  const [status, now] = [useCatalogues(), useNow(60_000)];
  if (!status) return null;
  return (
    <p className={status.catalogues.length < 2 ? "list-head notice warn" : "list-head muted"}>
      {catalogueAges(status, now)} {!status.applied && "Some targets do not show this yet."}
    </p>
  );
}
