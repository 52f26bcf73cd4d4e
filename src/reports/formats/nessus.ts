// Each item is a finding, with severities 0 to 4 as `info` to `critical`. Its evidence is the plugin's output, up to
// where that quotes a request or a response.
import type { DastFinding, Severity } from "../../contract/findings.js";
import type { SparedPlaces } from "../../contract/result.js";
import { fingerprintOf, normaliseEndpoint, portEndpoint, siteOf } from "../../lib/fingerprint.js";
import { cweOfIds, defaultSeverity, idFields, idsIn } from "../classify.js";
import { webEvidence } from "../evidence/web.js";
import type { Reading, XmlFormat } from "../format.js";
import type { Collector } from "../report.js";
import { longText, paragraphs, references, shortText } from "../text.js";
import { countOf, textOf, wordOf } from "../values.js";
import { childrenOf, childText, type XmlElement } from "../xml.js";

const scanner = "nessus";
const severityOfNumber: readonly Severity[] = ["info", "low", "medium", "high", "critical"];

/** Where a plugin's output begins to quote a request, a response or a file. */
const quoting =
  /^[ \t]{0,40}(?:[A-Z]{3,10} \S+ HTTP\/\d|HTTP\/\d[.\d]* \d{3}|Response (?:Code|Body) ?:|-{4,80} ?(?:snip|request|output)\b)/m;
const secret =
  /^([ \t]{0,40}(?:[\w-]{1,20} ){0,3}(?:password|passphrase|secret|token|community(?: string)?|cookie|authorization)[ \t]{0,20}[:=]).+$/gim;

function evidenceOf(output: string | undefined): string | undefined {
  const end = output?.search(quoting) ?? -1;
  return textOf((end === -1 ? output : output?.slice(0, end))?.trim().replaceAll(secret, "$1 ***"));
}

/** Why a host's missing items do not show that they are fixed, if this item gives a reason. */
function troubleIn(item: XmlElement): string | undefined {
  const { pluginID } = item.attributes;
  if (pluginID === "21745" || pluginID === "104410") return "it could not log in there";
  const isDead = pluginID === "10180" && /\bdead\b/.test(childText(item, "plugin_output") ?? "");
  return isDead || pluginID === "11933" ? "it did not scan that host" : undefined;
}

/** The plugins which say that a login lacked rights or broke off. */
const lacksRights = new Set(["10428", "24786", "26917", "35705", "102094", "110385", "117885"]);

/** Whether Nessus logged in to the host, if this item or these properties say. */
function loginIn(element: XmlElement): boolean | undefined {
  const tag = element.children.find(({ attributes }) => attributes.name === "Credentialed_Scan");
  if (tag) return wordOf(tag.text) === "true";
  const { pluginID } = element.attributes;
  // These two say whether it could check the host's patches.
  if (pluginID === "117886" || pluginID === "117887") return pluginID === "117887";
  const output = pluginID === "19506" ? childText(element, "plugin_output") : undefined;
  const answer = /^Credentialed checks : (\w+)/m.exec(output ?? "")?.[1];
  return answer === undefined ? undefined : answer === "yes";
}

/** A web scan gives the address and the input only in its output. */
function webPlaceOf(item: XmlElement, site: string): { endpoint: string; parameter: string | null } {
  const output = childText(item, "plugin_output") ?? "";
  const url = /'(https?:\/\/[^\s']+)'|(https?:\/\/[^\s"'<>]*[^\s"'<>.,])/.exec(output);
  const input = /\b(?:named|input|parameter) '([^'\n]+)'|^Input Name\s{0,9}:? {0,99}(\S.*)/im.exec(output);
  return { endpoint: longText(url?.[1] ?? url?.[2] ?? site), parameter: longText(input?.[1] ?? input?.[2]) };
}

function toFinding(item: XmlElement, host: string): DastFinding & { fingerprint: string } {
  const { pluginID, pluginName, port, protocol = "tcp", severity } = item.attributes;
  const all = (name: string): string[] => childrenOf(item, name).map(({ text }) => text.trim());
  // All the checks of a compliance audit come from one plugin.
  const check = childText(item, "cm:compliance-check-name");
  const title = check ?? textOf(pluginName) ?? childText(item, "plugin_name") ?? textOf(pluginID) ?? "Nessus item";
  const number = countOf(port);
  const endpoint = number ? portEndpoint(host, number, protocol) : host;
  const [solution, links] = [childText(item, "solution"), textOf(all("see_also").join("\n"))];
  return {
    fingerprint: fingerprintOf([scanner, textOf(pluginID) ?? title, check, endpoint]),
    scanner,
    title: shortText(title),
    severity: severityOfNumber[countOf(severity) ?? -1] ?? defaultSeverity,
    status: "open",
    rule_id: shortText(textOf(pluginID)),
    cwe: cweOfIds(all("cwe")),
    ...idFields(idsIn([...all("cve"), title]), pluginID),
    description: longText(paragraphs(childText(item, "synopsis"), childText(item, "description"), references(links))),
    remediation: longText(childText(item, "cm:compliance-solution") ?? (solution === "n/a" ? undefined : solution)),
    endpoint: longText(endpoint),
    evidence: longText(evidenceOf(childText(item, "plugin_output"))),
  };
}

/** One host's items. What kind of check found each is known only at the end, with whether Nessus had logged in. */
class Host {
  readonly name: string;
  /** The names by which its findings' endpoints know it. */
  readonly names: Set<string>;
  trouble: string | undefined;
  #login: boolean | undefined;
  #lacksRights = false;
  /** The compliance plugins that gave an answer. */
  readonly #audits = new Set<string>();
  readonly #found: { finding: DastFinding; key: string; type: string | undefined }[] = [];
  /** In a web scan, the first place at which each plugin found something. */
  readonly #firstPlaces = new Map<string, string>();

  constructor(name: string) {
    this.name = name;
    this.names = new Set([siteOf(name)]);
  }

  read(element: XmlElement, collector: Collector): void {
    this.#login = this.#login !== false && (loginIn(element) ?? this.#login);
    if (element.name !== "ReportItem") return;
    const { pluginID = "" } = element.attributes;
    this.trouble ??= troubleIn(element);
    this.#lacksRights ||= lacksRights.has(pluginID);
    const result = wordOf(childText(element, "cm:compliance-result"));
    if (result === "passed" || result === "failed") this.#audits.add(shortText(pluginID));
    if (result === "passed") return;
    const finding = toFinding(element, this.name);
    let key = finding.fingerprint;
    if (/^https?:\/\//.test(this.name)) {
      const place = webPlaceOf(element, this.name);
      key = fingerprintOf([key, normaliseEndpoint(place.endpoint), place.parameter ?? undefined]);
      // The first keeps the plugin's own fingerprint, under which a finding for all its addresses may be stored.
      if (!this.#firstPlaces.has(finding.fingerprint)) this.#firstPlaces.set(finding.fingerprint, key);
      Object.assign(finding, place, this.#firstPlaces.get(finding.fingerprint) !== key && { fingerprint: key });
      this.names.add(shortText(siteOf(place.endpoint)));
    }
    collector.count(this.name);
    collector.dastFindings.push(finding);
    this.#found.push({ finding, key, type: result ? "audit" : wordOf(childText(element, "plugin_type")) });
  }

  /** Gives each finding its kind of check, and answers the kinds that are shown to have run. An audit's is its plugin. */
  finish(): string[] {
    for (const { finding, key, type } of this.#found.splice(0)) {
      // A `combined` plugin uses a login if there is one, and some `local` ones only sum up what others have seen.
      const isLocal =
        type === "local" ? this.#login !== false || finding.severity !== "info" : type === "combined" && this.#login;
      finding.match = webEvidence([key], { check: type === "audit" ? "" : isLocal ? "local" : "remote" });
    }
    if (this.#lacksRights) return ["remote"];
    return ["remote", ...(this.#login ? ["local"] : []), ...[...this.#audits].sort()];
  }
}

function read(elements: Iterable<XmlElement>, { collector }: Reading): void {
  const hosts: Host[] = [];
  for (const element of elements) {
    const isItem = element.name === "ReportItem" || element.name === "HostProperties";
    if (element.name === "ReportHost" || (isItem && hosts.length === 0))
      hosts.push(new Host(shortText((isItem ? undefined : wordOf(element.attributes.name)) ?? "unknown")));
    if (isItem) hosts.at(-1)?.read(element, collector);
  }
  const reached = new Set<string>();
  const spared = new Map<string | undefined, SparedPlaces & { hosts: string[] }>();
  for (const host of hosts) {
    const checks = host.finish();
    const except = host.trouble === undefined ? checks : undefined;
    if (except) for (const name of host.names) reached.add(name);
    else collector.warn(`nessus closes no findings on ${host.name}, because ${host.trouble}`);
    const alike = spared.get(except?.join()) ?? { hosts: [], ...(except && { except }) };
    // A web scan has no login to a host, so it repeats every kind of its checks.
    if (!except || !host.name.includes("://")) for (const name of host.names) alike.hosts.push(name);
    spared.set(except?.join(), alike);
  }
  if (reached.size > 0) collector.ran(scanner, { hosts: [...reached], spared_places: [...spared.values()] });
  else collector.failed(scanner, "it scanned no host in full");
}

export const nessus: XmlFormat = {
  root: "NessusClientData_v2",
  items: ["ReportItem", "HostProperties"],
  skipped: ["attachment"],
  read,
};
