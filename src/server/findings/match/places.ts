// Which hosts and ports a scan covered, and where some kinds of its checks gave no answer.
import { readEvidence } from "../../../contract/evidence.js";
import type { PartialScan, SparedPlaces } from "../../../contract/result.js";
import { hashOfHost, hostAndPort, siteOf } from "../../../lib/fingerprint.js";
import { baseName } from "../../../lib/paths.js";
import { groupBy, keyOf } from "./pairs.js";
import type { Stored } from "./types.js";
import { maskedSiteOf } from "./web.js";

type Test = (row: Stored) => boolean;

const hostOf = (site: string): string => hostAndPort(site).host;

/** Whether a port lies in one of some ranges, such as `1-1024/tcp`. */
function portTest(ports: readonly string[]): (port: number, protocol: string) => boolean {
  const ranges = ports.flatMap((range) => {
    const [, from, to = from, protocol] = /^(\d+)(?:-(\d+))?\/(\w+)$/.exec(range) ?? [];
    return protocol === undefined ? [] : { from: Number(from), to: Number(to), protocol };
  });
  const byProtocol = groupBy(ranges, ({ protocol }) => protocol);
  // Many hosts have the same ports open, so each is looked up once.
  const answers = new Map<string, boolean>();
  return (port, protocol) => {
    const key = keyOf(port, protocol);
    const answer =
      answers.get(key) ?? (byProtocol.get(protocol) ?? []).some(({ from, to }) => from <= port && port <= to);
    answers.set(key, answer);
    return answer;
  };
}

type FindSite = (row: Stored) => string;

/** A finding's endpoint, or if that is masked, its site: by name if the scan names its host, and otherwise by hash. */
export function siteFinder(parts: readonly PartialScan[]): FindSite {
  let byHash: Map<string, string> | undefined;
  const named = (): string[] => [...parts, ...parts.flatMap(placesSparedBy)].flatMap(({ hosts }) => hosts ?? []);
  return (row) => {
    const masked = maskedSiteOf(row);
    if (!masked) return row.endpoint ?? "";
    byHash ??= new Map(named().map((site) => [hashOfHost(hostOf(site)), hostOf(site)]));
    return siteOf(masked, (hash) => byHash?.get(hash) ?? hash);
  };
}

export function wasNotReached(parts: readonly PartialScan[], findSite: FindSite): Test {
  const limited = parts.filter((part) => part.hosts != null);
  if (limited.length === 0) return () => false;
  const visits = limited.flatMap(({ hosts, ports }) => {
    const hasPort = ports ? portTest(ports) : undefined;
    return (hosts ?? []).map((host) => ({ ...hostAndPort(host), hasPort }));
  });
  const byHost = groupBy(visits, ({ host }) => host);
  return (row) => {
    const { host, port, protocol } = hostAndPort(findSite(row));
    return !byHost.get(host)?.some((visit) => {
      if (visit.port !== undefined) return visit.port === port && visit.protocol === protocol;
      return port === undefined || (visit.hasPort?.(port, protocol) ?? true);
    });
  };
}

/** A finding that was stored without its kind of check is taken for the kind that a scan most easily misses. */
const assumedChecks = new Map([
  ["nessus", "local"],
  ["nmap", "vulners"],
]);

function checkOf({ match, scanner, rule_id }: Stored): string {
  const evidence = readEvidence(match);
  return (evidence?.kind === "web" ? evidence.check : assumedChecks.get(scanner ?? "")) || (rule_id ?? "");
}

function isAmong(checks: readonly string[]): (check: string) => boolean {
  const names = new Set(checks);
  const starts = checks.flatMap((name) => (name.endsWith("*") ? name.slice(0, -1) : []));
  return (check) => names.has(check) || starts.some((start) => check.startsWith(start));
}

function checkTest({ only, except }: SparedPlaces): (check: string) => boolean {
  const [failed, ran] = [isAmong(only ?? ["*"]), isAmong(except ?? [])];
  return (check) => failed(check) && !ran(check);
}

export function placesSparedBy(part: PartialScan): SparedPlaces[] {
  return [{ endpoints: part.spared_endpoints }, ...(part.spared_places ?? [])];
}

export function inSparedPlace(places: readonly SparedPlaces[], findSite: FindSite): Test {
  const entries = places.flatMap((place) => {
    const spares = checkTest(place);
    // A masked endpoint that was stored without its site may be on any host.
    const hosts = (place.hosts?.length ? [...place.hosts, "***"] : []).map((host) => keyOf("host", hostOf(host)));
    const files = (place.files ?? []).map((file) => keyOf("file", baseName(file)));
    return [...hosts, ...files, ...(place.endpoints ?? [])].map((at) => ({ at, spares }));
  });
  if (entries.length === 0) return () => false;
  const byPlace = groupBy(entries, ({ at }) => at);
  return (row) => {
    const site = findSite(row);
    const host = hostOf(site).includes("***") ? "***" : hostOf(site);
    const files = [".", baseName(row.file_path ?? ".")].map((name) => keyOf("file", name));
    const here = [row.endpoint ?? "", site, keyOf("host", host), ...files].flatMap((at) => byPlace.get(at) ?? []);
    const check = here.length > 0 ? checkOf(row) : "";
    return here.some(({ spares }) => spares(check));
  };
}
