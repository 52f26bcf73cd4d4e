import type { DastFinding } from "../../contract/findings.js";
import type { SparedPlaces } from "../../contract/result.js";
import { portEndpoint } from "../../lib/fingerprint.js";
import { addTo } from "../../lib/values.js";
import type { Reading, XmlFormat } from "../format.js";
import type { Collector } from "../report.js";
import { longText, quote, shortText } from "../text.js";
import { countOf, textOf, textsOf } from "../values.js";
import { childOf, childrenOf, type XmlElement } from "../xml.js";
import {
  afterProbe,
  forcingOf,
  hasFailed,
  hasResultsInText,
  identityOf,
  idOf,
  scanner,
  scriptFindings,
  scriptsAskedFor,
} from "./nmap-scripts.js";

const portRule = "open-port";
/** A sweep of a large network may list more hosts that are down than a result holds. */
const maxMissedHosts = 10_000;

/** The name by which the host was asked for, since the address behind a name may change. */
function hostsOf(host: XmlElement): { name: string | undefined; address: string | undefined } {
  const given = childrenOf(childOf(host, "hostnames"), "hostname").find(({ attributes }) => attributes.type === "user");
  const address = textOf(
    childrenOf(host, "address").find(({ attributes }) => attributes.addrtype !== "mac")?.attributes.addr,
  );
  return { name: (textOf(given?.attributes.name) ?? address)?.trim().toLowerCase(), address };
}

function stateOf(port: XmlElement): string | undefined {
  return childOf(port, "state")?.attributes.state;
}

/** With `-Pn` every host counts as up, so then only a port that answered shows that it was reached. */
function wasReached(host: XmlElement): boolean {
  const { state = "up", reason } = childOf(host, "status")?.attributes ?? {};
  if (state !== "up" || host.attributes.timedout === "true") return false;
  const states = childOf(host, "ports")?.children.map((port) => stateOf(port) ?? port.attributes.state) ?? [];
  return reason !== "user-set" || states.some((answer) => answer === "open" || answer === "closed");
}

function portFinding(port: XmlElement, endpoint: string, address: string | undefined): DastFinding {
  const { name, product, version, extrainfo } = childOf(port, "service")?.attributes ?? {};
  const label = `${port.attributes.portid}/${port.attributes.protocol ?? "tcp"}`;
  return {
    ...identityOf([endpoint]),
    scanner,
    title: shortText(textOf(name) ? `Open port ${label} (${name})` : `Open port ${label}`),
    severity: "info",
    status: "open",
    rule_id: portRule,
    description: longText(`Port ${label} is open on ${address ?? "this host"}.`),
    endpoint,
    evidence: longText(textsOf([product, version, extrainfo]).join(" ") || undefined),
  };
}

/** What a scan has shown so far. */
class Scan {
  readonly reached = new Set<string>();
  /** The hosts that it was given and could not scan. */
  readonly missed = new Set<string>();
  /** The scripts that it was asked for, or that have said something. */
  readonly scripts = new Set<string>();
  /** The open ports, where a script's finding may still be. */
  readonly endpoints = new Set<string>();
  /** The endpoints at which each script failed. */
  readonly #failures = new Map<string, string[]>();
  /** With `-d`, a script that crashes leaves no trace, so each must show at each endpoint that it ran. */
  isDebugged = false;
  forcing = "";
  readonly #heard = new Map<string, string[]>();
  readonly #collector: Collector;

  constructor(collector: Collector) {
    this.#collector = collector;
  }

  #add(finding: DastFinding): void {
    this.#collector.count(finding.endpoint, finding.evidence);
    this.#collector.dastFindings.push(finding);
  }

  /** These kinds of check, also as this scan has forced them. */
  #alsoForced(checks: string[]): string[] {
    return this.forcing ? [...checks, ...checks.map((check) => this.forcing + check)] : checks;
  }

  #fail(endpoint: string, ...checks: string[]): void {
    for (const check of this.#alsoForced(checks)) addTo(this.#failures, check, endpoint);
  }

  #readScript(script: XmlElement, endpoint: string, isProbed = false): void {
    const id = idOf(script);
    const check = this.forcing + (isProbed ? afterProbe(id) : id);
    const findings = scriptFindings(script, endpoint, check === id ? undefined : check);
    this.scripts.add(id);
    if (this.isDebugged) addTo(this.#heard, endpoint, id);
    for (const finding of findings) this.#add(finding);
    if (findings.length === 0 && hasResultsInText(script))
      this.#collector.unread(scanner, `the text of its script ${id}`);
    if (!hasFailed(script)) return;
    this.#fail(endpoint, id, afterProbe(id));
    this.#collector.warn(`nmap closes no findings of its script ${id} at ${endpoint}, because it failed there`);
  }

  readHost(host: XmlElement, name: string, address: string | undefined): void {
    const open = new Set<string>();
    for (const port of childrenOf(childOf(host, "ports"), "port")) {
      if (stateOf(port) !== "open") continue;
      const { portid, protocol = "tcp" } = port.attributes;
      const endpoint = longText(portEndpoint(name, countOf(portid) ?? 0, protocol));
      open.add(endpoint);
      this.#add(portFinding(port, endpoint, address));
      const scripts = childrenOf(port, "script");
      const { method, name: service, version } = childOf(port, "service")?.attributes ?? {};
      const isProbed = method === "probed" && service !== "tcpwrapped";
      for (const script of scripts) this.#readScript(script, endpoint, isProbed);
      if (!isProbed) this.#fail(endpoint, afterProbe("*"));
      // The script looks a service up by its version. Without one, its silence does not show that anything is fixed.
      if (!version && !scripts.some((one) => idOf(one) === "vulners")) this.#fail(endpoint, "vulners");
    }
    // Scripts for SMB count as the host's, but run only if its port is scanned, so that is where their findings are.
    const smb = [445, 139].map((port) => portEndpoint(name, port, "tcp")).find((endpoint) => open.has(endpoint));
    for (const script of childrenOf(childOf(host, "hostscript"), "script")) {
      this.#readScript(script, (/^(?:smb|samba)/.test(idOf(script)) ? smb : undefined) ?? name);
    }
    for (const endpoint of open) this.endpoints.add(endpoint);
  }

  sparedPlaces(): SparedPlaces[] {
    const unless = (endpoints: string[], scripts: readonly string[]): SparedPlaces => ({
      endpoints,
      except: [portRule, ...this.#alsoForced([...scripts, ...scripts.map(afterProbe)])],
    });
    const others = [this.endpoints, this.reached].map((all) => [...all].filter((place) => !this.#heard.has(place)));
    return [
      ...(this.missed.size > 0 ? [{ hosts: [...this.missed].slice(0, maxMissedHosts) }] : []),
      ...others.map((places) => unless(places, this.isDebugged ? [] : [...this.scripts])),
      // A category stands for any check, but not for a forced one.
      ...others.map((endpoints) => ({
        endpoints,
        only: ["forced *"],
        except: this.forcing ? [`${this.forcing}*`] : [],
      })),
      ...[...this.#heard].map(([endpoint, scripts]) => unless([endpoint], scripts)),
      ...[...this.#failures].map(([script, endpoints]) => ({ endpoints, only: [script] })),
    ];
  }
}

function read(elements: Iterable<XmlElement>, { collector }: Reading): void {
  const [scan, ports, hinted] = [new Scan(collector), new Set<string>(), new Set<string>()];
  let [listsOnlyOpen, scannedPorts] = [false, false];
  for (const element of elements) {
    const { args = "", services, protocol = "tcp", exit, errormsg, specification, timedout } = element.attributes;
    if (element.name === "nmaprun") {
      for (const script of scriptsAskedFor(args)) scan.scripts.add(script);
      scan.forcing = forcingOf(args);
      listsOnlyOpen = /\s--?open(?:\s|$)/.test(args);
    }
    if (element.name === "debugging") scan.isDebugged = Boolean(countOf(element.attributes.level));
    if (element.name === "scaninfo")
      for (const range of textsOf(services?.split(","))) ports.add(shortText(`${range}/${protocol}`));
    if (element.name === "finished" && exit === "error")
      collector.failed(scanner, `it ended with the error ${quote(errormsg, 200)}`);
    // A name that it could not resolve.
    if (element.name === "target" && specification) scan.missed.add(shortText(specification));
    // A script from before or after the scan, whose results belong to no host.
    if (element.name === "script" && (hasResultsInText(element) || scriptFindings(element, "").length > 0))
      collector.unread(scanner, `its script ${idOf(element)}`);
    if (element.name !== "host" && element.name !== "hosthint") continue;
    const { name: given, address } = hostsOf(element);
    const name = shortText(given ?? "unknown");
    if (element.name === "hosthint") {
      if (given !== undefined && wasReached(element)) hinted.add(name);
      continue;
    }
    // Nmap 7.80 and earlier show a time-out only by leaving out the ports.
    const hasPorts = childOf(element, "ports") !== undefined;
    if (given === undefined) collector.ranIfReadable(scanner, false);
    else (wasReached(element) && hasPorts ? scan.reached : scan.missed).add(name);
    if (timedout === "true") collector.warn(`nmap closes no findings on ${name}, because it timed out there`);
    scannedPorts ||= hasPorts;
    scan.readHost(element, name, address);
  }
  // With `--open`, a host that is up and has no open port is listed only when it is discovered.
  if (listsOnlyOpen) for (const name of hinted) if (!scan.missed.has(name)) scan.reached.add(name);
  if (ports.size === 0 && !scannedPorts) return collector.failed(scanner, "it scanned no ports");
  if (scan.reached.size === 0) return collector.failed(scanner, "it reached no host");
  collector.ran(scanner, {
    hosts: [...scan.reached],
    ...(ports.size > 0 && { ports: [...ports] }),
    spared_places: scan.sparedPlaces(),
  });
}

export const nmap: XmlFormat = { root: "nmaprun", items: ["host", "hosthint", "script"], read };
