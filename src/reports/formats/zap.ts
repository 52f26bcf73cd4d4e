// Each instance of an alert is a finding. Risk codes 0 to 3 are `info` to `high`, and confidence 0 is a false positive.
import type { Severity } from "../../contract/findings.js";
import { fingerprintOf, normaliseEndpoint, siteOf } from "../../lib/fingerprint.js";
import { cweOfIds, defaultSeverity, idFields, idsIn } from "../classify.js";
import { webEvidence, withoutBuildHashes } from "../evidence/web.js";
import type { JsonFile, JsonFormat, Reading } from "../format.js";
import type { Collector } from "../report.js";
import { htmlToText, longText, paragraphs, references, shortText } from "../text.js";
import { countOf, type Fields, fieldsOf, isFields, itemsOf, listOf, textOf, textsOf, wordOf } from "../values.js";

const scanner = "zap";
const severityOfRisk: readonly Severity[] = ["info", "low", "medium", "high"];

/** Old versions converted their XML, which makes an object of a list of one, and "" of an empty list. */
function oneOrMany(value: unknown, field: string): readonly unknown[] {
  if (isFields(value)) return Object.keys(value).length > 0 ? [value] : [];
  return value === "" ? [] : itemsOf(value, field);
}

/** ZAP stops listing a frequent alert's endpoints at about ten, and lists others the next time. */
function isSampled(alert: Fields, listed: number): boolean {
  const isSystemic = alert.systemic === true || wordOf(alert.systemic) === "true";
  return isSystemic || listed >= 10 || (countOf(alert.count) ?? 0) > Math.max(listed, 1);
}

/** One report template lists tags, and another has them as keys. */
function tagsOf({ tags }: Fields): string[] {
  return [
    ...Object.keys(fieldsOf(tags)),
    ...listOf(tags).flatMap((tag) => textOf(fieldsOf(tag).tag) ?? textOf(tag) ?? []),
  ];
}

function readAlert(alert: Fields, siteName: string | undefined, collector: Collector): void {
  const pluginId = textOf(alert.pluginid);
  const name = textOf(alert.name) ?? textOf(alert.alert);
  const shared = {
    scanner,
    title: shortText(name ?? pluginId ?? "ZAP alert"),
    severity: severityOfRisk[countOf(alert.riskcode) ?? -1] ?? defaultSeverity,
    status: countOf(alert.confidence) === 0 ? "false_positive" : "open",
    rule_id: shortText(pluginId),
    cwe: cweOfIds(textsOf(alert.cweid)),
    ...idFields(idsIn([...tagsOf(alert), name]), pluginId),
    description: longText(paragraphs(htmlToText(alert.desc), references(htmlToText(alert.reference)))),
    remediation: longText(htmlToText(alert.solution)),
  } as const;
  const instances = oneOrMany(alert.instances, "instances").filter(isFields);
  const sample = isSampled(alert, instances.length) ? (shared.severity === "high" ? "open" : "capped") : "";
  // Before instances existed, their fields were on the alert.
  for (const instance of instances.length > 0 ? instances : [alert]) {
    const endpoint = textOf(instance.uri) ?? siteName ?? "unknown";
    const method = textOf(instance.method)?.trim().toUpperCase();
    const parameter = textOf(instance.param);
    const address = normaliseEndpoint(endpoint);
    collector.count(pluginId, name, endpoint, shared.description, shared.remediation, shared.aliases?.join());
    collector.dastFindings.push({
      fingerprint: fingerprintOf([pluginId, name, method, address, parameter]),
      match: webEvidence([pluginId, name, method, withoutBuildHashes(address), parameter], { sample }),
      ...shared,
      endpoint: longText(endpoint),
      method: shortText(method),
      parameter: longText(parameter),
      evidence: longText(textOf(instance.evidence)),
    });
  }
}

function read({ document }: JsonFile, { collector }: Reading): void {
  const sites = oneOrMany(document.site, "site");
  if (!sites.every(isFields)) collector.ranIfReadable(scanner, false);
  if (sites.length === 0) collector.silent(scanner, "its report has no site");
  if (document.stoppingInsight != null) collector.failed(scanner, "its report says that the scan was stopped early");
  const known = collector.dastFindings.length;
  const reached: string[] = [];
  for (const site of sites.filter(isFields)) {
    const siteName = textOf(site["@name"]) ?? textOf(site["@host"]);
    reached.push(siteName ?? "unknown");
    for (const alert of oneOrMany(site.alerts, "alerts")) {
      if (isFields(alert)) readAlert(alert, siteName, collector);
      else collector.ranIfReadable(scanner, false);
    }
  }
  // A site that was down is missing from the report, whereas a clean one is there with no alerts.
  const places = [...reached, ...collector.dastFindings.slice(known).map(({ endpoint }) => endpoint)];
  const hosts = new Set(places.map((place) => shortText(siteOf(place))));
  if (hosts.size > 0) collector.ran(scanner, { hosts: [...hosts] });
}

export const zap: JsonFormat = {
  recognises: ({ document }) => "site" in document,
  typicalKeys: ["site", "@programName", "@version", "@generated"],
  read,
};
