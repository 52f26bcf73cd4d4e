import type { Command } from "commander";
import {
  type FindingKind,
  findingKinds,
  type FindingStatus,
  findingStatuses,
  severities,
  type Severity,
} from "../contract/verdicts.js";
import type { InputOf } from "../contract/procedures.js";
import { listOf, oneOf, timeAgo } from "./options.js";
import type { Remote, RemoteOptions } from "./remote.js";
import { Failure } from "./terminal.js";

export interface OwnerOptions {
  owner?: string;
  tag?: string;
}

export interface Filters extends RemoteOptions, OwnerOptions {
  target?: string;
  job?: string;
  new?: boolean;
  unconfirmed?: boolean;
  kind?: FindingKind;
  severity?: Severity[];
  scanner?: string;
  scope?: string;
  search?: string;
  package?: string;
  since?: string;
  foundSince?: string;
  foundBefore?: string;
  fixedSince?: string;
  fixedBefore?: string;
  overdue?: boolean;
  untriaged?: boolean;
  exploited?: boolean;
}

export const statusList = listOf(oneOf(findingStatuses));

export function withKind(command: Command): Command {
  return command.option("--kind <kind>", "finding or dast", oneOf(findingKinds));
}

export function withOwner(command: Command): Command {
  return command
    .option("--owner <owner>", "only for the targets of this owner")
    .option("--tag <tag>", "only for the targets with this tag");
}

/** Adds every filter but the one by status, which a triage must tell from its verdict. */
export function withFilters(command: Command): Command {
  return withOwner(withKind(command))
    .option("--target <id>", "only findings about this target")
    .option("--job <id>", "only what this job reported")
    .option("--new", "with --job: only what it found, or reopened after a fix or a verdict")
    .option("--unconfirmed", "only what scans, or with --job that job, left out with no sign of a repair")
    .option("--severity <severities>", severities.join(", "), listOf(oneOf(severities)))
    .option("--scanner <name>", "only findings of this scanner")
    .option("--scope <scope>", "only findings of this scope")
    .option("--search <text>", "only findings with this in an id, alias, title, package or path")
    .option("--package <package>", "only findings in this package: a name, name@version or purl")
    .option("--since <time>", "only findings first seen since then: a date, a time, or a span such as 7d", timeAgo)
    .option("--found-since <time>", "only findings that were first seen or reopened since then", timeAgo)
    .option("--found-before <time>", "only findings that were first seen or reopened before then", timeAgo)
    .option("--fixed-since <time>", "only findings that were fixed since then", timeAgo)
    .option("--fixed-before <time>", "only findings that were fixed before then", timeAgo)
    .option("--untriaged", "only findings that nobody has given a verdict or a note")
    .option("--exploited", "only findings that are known to be exploited")
    .option("--overdue", "only open findings that are past their deadline");
}

export function filterOf(
  tenant: string | undefined,
  options: Filters,
  status: FindingStatus[] | undefined,
): NonNullable<InputOf<"findings.count">> {
  const { target, job, kind, severity, scanner, scope, search, since, unconfirmed, owner, tag, overdue } = options;
  if (options.new && job === undefined)
    throw new Failure(2, "--new needs --job. For what is new this week, use --since 7d");
  const named = {
    tenant,
    target_id: target,
    job_id: job,
    is_new: options.new,
    package: options.package,
    found_since: options.foundSince,
    found_before: options.foundBefore,
    fixed_since: options.fixedSince,
    fixed_before: options.fixedBefore,
    known_exploited: options.exploited,
    triaged: options.untriaged ? false : undefined,
  };
  return { ...named, kind, severity, status, scanner, scope, search, since, unconfirmed, owner, tag, overdue };
}

/** Names the finding that a person means by the start of a hash, as in git. Any other text stands for itself. */
export async function findingRef(
  { client, tenant }: Remote,
  target_id: string,
  given: string,
  { kind, job }: Pick<Filters, "kind" | "job">,
): Promise<Omit<InputOf<"findings.comment">, "text">> {
  const ref = { tenant, target_id, kind, fingerprint: given };
  if (!/^[0-9a-f]{6,63}$/.test(given)) return ref;
  const { items } = await client.findings.list.query({
    tenant,
    target_id,
    kind,
    job_id: job,
    fingerprint_prefix: given,
  });
  const names = [...new Set(items.map(({ fingerprint }) => fingerprint))];
  if (names.includes(given)) return ref;
  const [fingerprint = given, ...others] = names.filter((name) => /^[0-9a-f]{64}$/.test(name));
  if (others.length > 0) throw new Failure(2, `several fingerprints start with ${given}: give more of it`);
  return { ...ref, fingerprint };
}
