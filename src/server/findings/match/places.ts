// Which hosts and ports a scan covered, and where some kinds of its checks gave no answer.
import { readEvidence } from "../../../contract/evidence.js";
import type { PartialScan, SparedPlaces } from "../../../contract/result.js";
import { hostAndPort } from "../../../lib/fingerprint.js";
import { baseName } from "../../../lib/paths.js";
import { groupBy, keyOf } from "./pairs.js";
import type { Stored } from "./types.js";

type Test = (row: Stored) => boolean;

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

export function wasNotReached(parts: readonly PartialScan[]): Test {
  const limited = parts.filter((part) => part.hosts != null);
  if (limited.length === 0) return () => false;
  const visits = limited.flatMap(({ hosts, ports }) => {
    const hasPort = ports ? portTest(ports) : undefined;
    return (hosts ?? []).map((host) => ({ host: host.toLowerCase(), hasPort }));
  });
  const byHost = groupBy(visits, ({ host }) => host);
  return ({ endpoint, scanner }) => {
    // The stock runner has masked the site's URL, so ZAP's list of hosts could never show it.
    if (scanner === "zap" && endpoint?.startsWith("***")) return false;
    const { host, port, protocol } = hostAndPort(endpoint ?? "");
    const isOfHost = host === endpoint;
    return !byHost
      .get(host)
      ?.some(({ hasPort }) => !hasPort || isOfHost || (port !== undefined && hasPort(port, protocol)));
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

export function inSparedPlace(places: readonly SparedPlaces[]): Test {
  const entries = places.flatMap((place) => {
    const spares = checkTest(place);
    const hosts = (place.hosts ?? []).map((host) => keyOf("host", host.toLowerCase()));
    const files = (place.files ?? []).map((file) => keyOf("file", baseName(file)));
    return [...hosts, ...files, ...(place.endpoints ?? [])].map((at) => ({ at, spares }));
  });
  if (entries.length === 0) return () => false;
  const byPlace = groupBy(entries, ({ at }) => at);
  return (row) => {
    const endpoint = row.endpoint ?? "";
    // The stock runner masks a URL that is among its secrets, and then names the host so.
    const host = endpoint.startsWith("***") ? "***" : hostAndPort(endpoint).host;
    const files = [".", baseName(row.file_path ?? ".")].map((name) => keyOf("file", name));
    const here = [endpoint, keyOf("host", host), ...files].flatMap((at) => byPlace.get(at) ?? []);
    const check = here.length > 0 ? checkOf(row) : "";
    return here.some(({ spares }) => spares(check));
  };
}
