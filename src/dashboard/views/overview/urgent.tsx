import type { ReactNode } from "react";
import { catalogueAges } from "../../../lib/exploits.js";
import { useHref } from "../../app/route.js";
import { toLabel } from "../../ui/format.js";
import { useNow } from "../../ui/time.js";
import { useCounts } from "../findings/findings.js";
import { useCatalogues } from "../findings/risk.js";
import { useTenant } from "../links.js";
import { useChosenTenants } from "../whole-lists.js";
import { FindingsDigest } from "./digests.js";
import type { Tile } from "./tiles.js";

const kinds = {
  exploited: {
    title: "Known to be exploited",
    where: { status: "open", known_exploited: true },
    empty: "No open finding is known to be exploited",
    lack: "To see what is exploited, import CISA's catalogue with",
    command: "werkbank exploits import",
  },
  overdue: {
    title: "Overdue",
    where: { status: "open", overdue: true },
    empty: "No finding is past its deadline",
    lack: "To see what is overdue, set deadlines with",
    command: "werkbank tenants update --deadlines",
  },
} as const;

type Kind = keyof typeof kinds;
const names = ["exploited", "overdue"] as const satisfies Kind[];

/** Whether each can be told at all, once that is known. With no catalogue or no deadlines, a zero would be a false all-clear. */
function useIsSetUp(): Record<Kind, boolean | undefined> {
  return {
    exploited: useCatalogues()?.catalogues.some(({ name }) => name === "kev"),
    overdue: useChosenTenants().data?.some(({ deadlines }) => Object.keys(deadlines ?? {}).length > 0),
  };
}

const listOf = (only: Kind): Record<string, string> => ({ status: "open", only, order: "risk" });

function useTile(kind: Kind): Tile {
  const figure = useCounts({ tenant: useTenant(), ...kinds[kind].where }).data?.count;
  const to = useHref()(["findings"], listOf(kind));
  return { name: toLabel(kind), figure, meaning: "open findings", to, tone: Boolean(figure) && "bad" };
}

export function useUrgentTiles(): Tile[] {
  const isSetUp = useIsSetUp();
  const tiles = { exploited: useTile("exploited"), overdue: useTile("overdue") };
  return names.filter((kind) => isSetUp[kind]).map((kind) => tiles[kind]);
}

/** The findings that cannot wait, highest risk first. */
export function Urgent(): ReactNode {
  const isSetUp = useIsSetUp();
  const [catalogues, now] = [useCatalogues(), useNow(60_000)];
  const shown = names.filter((kind) => isSetUp[kind]);
  const lacking = names.filter((kind) => isSetUp[kind] === false);
  return (
    <>
      {shown.length > 0 && (
        <div className={shown.length > 1 ? "halves" : undefined}>
          {shown.map((kind) => (
            <FindingsDigest
              key={kind}
              title={kinds[kind].title}
              empty={kinds[kind].empty}
              filter={{ ...kinds[kind].where, order: "risk" }}
              list={listOf(kind)}
            />
          ))}
        </div>
      )}
      {catalogues && (
        <p className="muted">
          {isSetUp.exploited && `${catalogueAges(catalogues, now)} `}
          {lacking.map((kind) => (
            <span key={kind}>
              {kinds[kind].lack} <code>{kinds[kind].command}</code>.{" "}
            </span>
          ))}
        </p>
      )}
    </>
  );
}
