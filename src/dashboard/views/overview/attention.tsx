import type { ReactNode } from "react";
import { useHref } from "../../app/route.js";
import { formatCount } from "../../ui/format.js";
import { useNow } from "../../ui/time.js";
import { useCounts } from "../findings/findings.js";
import { useTenant } from "../links.js";
import { troubleOf } from "../schedules.js";
import { StorageNotice } from "../storage.js";
import { isStale } from "../targets.js";
import { useChosenTenants, useRunners, useSchedules, useTargets } from "../whole-lists.js";
import { listsOf, useStats } from "./queue.js";
import { summarise } from "./summary.js";
import { type Tile, Tiles } from "./tiles.js";
import { useUrgentTiles } from "./urgent.js";

function PausedTenants(): ReactNode {
  const paused = useChosenTenants().data?.filter((tenant) => tenant.paused) ?? [];
  if (paused.length === 0) return null;
  return (
    <p className="notice warn">Paused, so no job of theirs starts: {paused.map(({ tenant }) => tenant).join(", ")}</p>
  );
}

/** The figures that a person should look at first. Those that call for it are coloured. */
export function Attention(): ReactNode {
  const link = useHref();
  const now = useNow(60_000);
  const open = useCounts({ tenant: useTenant(), status: "open", severity: ["critical", "high"] }).data?.severities;
  const urgent = useUrgentTiles();
  const stale = useTargets().data?.filter((target) => isStale(target, now)).length;
  const troubled = useSchedules().data?.filter(troubleOf).length;
  const runners = useRunners().data;
  const gone = runners?.filter(({ state }) => state === "gone").length ?? 0;
  const { data: stats } = useStats();
  const queue = stats && summarise(stats, now);
  const severe = (name: string, severity: "critical" | "high"): Tile => ({
    name,
    figure: open?.[severity],
    meaning: "open findings",
    to: link(["findings"], { status: "open", severity }),
    tone: Boolean(open?.[severity]) && "bad",
  });
  const tiles: Tile[] = [
    ...urgent,
    severe("Critical", "critical"),
    severe("High", "high"),
    {
      name: "Stale targets",
      figure: stale,
      meaning: "lack a fresh scan",
      to: link(["targets"], { show: "stale" }),
      tone: Boolean(stale) && "warn",
    },
    {
      name: "Failed jobs",
      figure: queue?.failures,
      meaning: "in the last hour",
      to: link(["jobs"], queue && listsOf(queue).failures),
      tone: Boolean(queue?.failures) && "warn",
    },
    {
      name: "Schedules",
      figure: troubled,
      meaning: "failing or skipping",
      to: link(["schedules"], { show: "troubled" }),
      tone: Boolean(troubled) && "warn",
    },
    {
      name: "Runners",
      figure: runners && runners.length - gone,
      meaning: gone > 0 ? `online, ${formatCount(gone)} gone` : "online",
      to: link(["runners"]),
      // Runners come and go, so only work that has none calls for attention.
      tone: runners?.length === gone && Boolean(queue?.ready) && "bad",
    },
  ];
  return (
    <>
      <PausedTenants />
      <StorageNotice />
      <Tiles label="Needs attention" tiles={tiles} />
    </>
  );
}
