// An empty answer must not look like an all-clear when a name was mistyped.
import { allPages } from "../client/endpoint.js";
import { scannerFamily } from "../lib/fingerprint.js";
import type { Filters } from "./finding-filters.js";
import { allItems } from "./follow.js";
import type { Remote } from "./remote.js";
import { Failure, say } from "./terminal.js";

type Names = Pick<Filters, "target" | "job" | "scope" | "scanner" | "owner" | "tag" | "overdue">;

/** What is wrong with the target or the scope, if anything. A credential for several tenants may see a target in each. */
async function faultOfTarget({ client, tenant }: Remote, { target, scope }: Names): Promise<string | undefined> {
  if (!target && !scope) return undefined;
  let hasTarget = false;
  for await (const { scopes } of allPages((page) =>
    client.targets.list.query({ tenant, target_id: target, ...page }),
  )) {
    if (scopes.length === 0) continue;
    if (!scope || scopes.some((one) => one.scope === scope)) return undefined;
    hasTarget = true;
  }
  if (!target) return `scan in the scope ${scope} is known`;
  return `scan of target ${target}${hasTarget ? ` in the scope ${scope}` : ""} is known`;
}

async function faultOfJob({ client, tenant }: Remote, { job, target }: Names): Promise<string | undefined> {
  if (!job) return undefined;
  const { items } = await client.jobs.list.query({ tenant, ids: [job] });
  if (items.length === 0) return `job ${job} is known`;
  return target && !items.some((one) => one.job.target_id === target)
    ? `job ${job} of target ${target} is known`
    : undefined;
}

async function faultOfScanner({ client, tenant }: Remote, names: Names): Promise<string | undefined> {
  const { scanner, scope, job, target: target_id } = names;
  if (!scanner) return undefined;
  const { items } = await client.findings.list.query({ tenant, target_id, job_id: job, scope, scanner, limit: 1 });
  if (items.length > 0) return undefined;
  // It may have looked and found nothing.
  const known = job
    ? (await client.jobs.list.query({ tenant, ids: [job] })).items.flatMap(({ result }) => result?.scanners ?? [])
    : (await allItems((page) => client.targets.list.query({ tenant, target_id, ...page })))
        .flatMap(({ scopes }) => scopes.filter((one) => !scope || one.scope === scope))
        .flatMap(({ scanners }) => scanners.flatMap((one) => one.scanner ?? []));
  if (known.some((name) => name.toLowerCase() === scannerFamily(scanner).toLowerCase())) return undefined;
  return `scan by ${scanner} is known${known.length > 0 ? `, only by ${[...new Set(known)].join(", ")}` : ""}`;
}

async function faultOfOwner({ client, tenant }: Remote, { owner, tag }: Names): Promise<string | undefined> {
  if (!owner && !tag) return undefined;
  const { items } = await client.targets.list.query({ tenant, owner, tag, limit: 1 });
  const wanted = [owner && `the owner ${owner}`, tag && `the tag ${tag}`].filter(Boolean).join(" and ");
  return items.length > 0 ? undefined : `target has ${wanted}`;
}

async function faultOfDeadlines({ client, tenant }: Remote, { overdue }: Names): Promise<string | undefined> {
  if (!overdue) return undefined;
  for await (const { deadlines } of allPages((page) => client.tenants.list.query({ tenant, ...page }))) {
    if (Object.keys(deadlines ?? {}).length > 0) return undefined;
  }
  return "deadlines are set: see `werkbank tenants update --help`";
}

export async function noteUnknownNames(remote: Remote, names: Names): Promise<void> {
  for (const faultOf of [faultOfTarget, faultOfJob, faultOfScanner, faultOfOwner, faultOfDeadlines]) {
    const fault = await faultOf(remote, names);
    if (fault) say(`No ${fault}.`);
  }
}

/** For an export, since an empty file passes for a clean target, and closes all of a code host's alerts. */
export async function refuseUnknownNames(remote: Remote, names: Names): Promise<void> {
  // A preview has findings even if its target has never been scanned.
  for (const faultOf of [names.job ? faultOfJob : faultOfTarget, faultOfScanner, faultOfOwner]) {
    const fault = await faultOf(remote, names);
    if (fault) throw new Failure(1, `no ${fault}`);
  }
}
