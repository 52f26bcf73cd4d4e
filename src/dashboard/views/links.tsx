import type { ReactNode } from "react";
import type { FindingRecord } from "../../contract/index.js";
import { type href, useHref, useRoute } from "../app/route.js";
import { useSession } from "../app/session.js";
import type { Column } from "../ui/table.js";
import { asText, shorten, Text } from "../ui/text.js";

export type FindingRef = Pick<FindingRecord, "tenant" | "target_id" | "kind" | "fingerprint">;

export function refOf({ tenant, target_id, kind, fingerprint }: FindingRef): FindingRef {
  return { tenant, target_id, kind, fingerprint };
}

export function keyOfFinding({ tenant, target_id, kind, fingerprint }: FindingRef): string[] {
  return [tenant, target_id, kind, fingerprint];
}

export const idOfFinding = (finding: FindingRef): string => JSON.stringify(keyOfFinding(finding));

/** `preview` is the id of a preview, whose findings are its own and not the target's. */
export function findingHref(link: typeof href, finding: FindingRef, preview?: string): string {
  return link(["findings", ...keyOfFinding(finding)], { preview });
}

export function Link({ to, children }: { to: string; children: string }): ReactNode {
  return (
    <a href={to}>
      <Text>{children}</Text>
    </a>
  );
}

export function JobLink({ tenant, id, label = id }: { tenant: string; id: string; label?: ReactNode }): ReactNode {
  return <a href={useHref()(["jobs", tenant, id])}>{asText(label)}</a>;
}

export function FindingLink({
  finding,
  preview,
}: {
  finding: FindingRef & { title: string };
  preview?: string;
}): ReactNode {
  return <Link to={findingHref(useHref(), finding, preview)}>{shorten(finding.title, 140)}</Link>;
}

export function TargetLink({ tenant, target_id }: { tenant: string; target_id: string }): ReactNode {
  return <Link to={useHref()(["findings"], { tenant, target_id, status: "open" })}>{target_id}</Link>;
}

export function RunnerLink({ id }: { id: string }): ReactNode {
  return <Link to={useHref()(["jobs"], { runner_id: id })}>{id}</Link>;
}

/** The one tenant that the view is about, if it is about one. */
export function useTenant(): string | undefined {
  const { onlyTenant } = useSession();
  return useRoute().params.tenant ?? onlyTenant;
}

/** A column that is shown only where rows may come from several tenants. */
export function useTenantColumn<Row>(cell: (row: Row) => string | null): Column<Row> {
  return { name: "Tenant", cell, hidden: useTenant() !== undefined };
}
