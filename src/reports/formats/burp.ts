import type { DastFinding } from "../../contract/findings.js";
import { fingerprintOf, normaliseEndpoint, siteOf } from "../../lib/fingerprint.js";
import { cweIn, defaultSeverity, idFields, idsIn, severityOfWord } from "../classify.js";
import type { Reading, XmlFormat } from "../format.js";
import { htmlToText, longText, paragraphs, references, shortText } from "../text.js";
import { textOf, wordOf } from "../values.js";
import { childOf, childText, type XmlElement } from "../xml.js";

const scanner = "burp";

/** A location is the path, and then where the payload went, as in `/search [q parameter]`. */
function insertionPointOf(location: string): string | undefined {
  const start = location.indexOf(" [");
  return start !== -1 && location.endsWith("]") ? location.slice(start + 2, -1) : undefined;
}

function toFinding(issue: XmlElement): DastFinding {
  const plain = (name: string): string | undefined => htmlToText(childText(issue, name));
  const [type, name, word] = [childText(issue, "type"), childText(issue, "name"), wordOf(childText(issue, "severity"))];
  const endpoint = `${childText(issue, "host") ?? ""}${childText(issue, "path") ?? ""}` || "unknown";
  const point = insertionPointOf(childText(issue, "location") ?? "");
  const confidence = childText(issue, "confidence");
  const isFalsePositive = word === "false positive";
  return {
    // The serial number differs from one scan to the next, and all issues from extensions have one type.
    fingerprint: fingerprintOf([scanner, type, name, normaliseEndpoint(endpoint), point]),
    scanner,
    title: shortText(name ?? type ?? "Burp issue"),
    severity: word === "information" || isFalsePositive ? "info" : (severityOfWord(word) ?? defaultSeverity),
    status: isFalsePositive ? "false_positive" : "open",
    rule_id: shortText(type),
    cwe: cweIn([plain("vulnerabilityClassifications") ?? ""]),
    ...idFields(idsIn([name]), type),
    description: longText(
      paragraphs(
        plain("issueDetail"),
        plain("issueBackground"),
        confidence && `Confidence: ${confidence}`,
        references(plain("references")),
      ),
    ),
    remediation: longText(paragraphs(plain("remediationDetail"), plain("remediationBackground"))),
    endpoint: longText(endpoint),
    method: shortText(textOf(childOf(childOf(issue, "requestresponse"), "request")?.attributes.method)),
    parameter: longText(point?.replace(/ parameter$/, "")),
  };
}

function read(elements: Iterable<XmlElement>, { collector }: Reading): void {
  const hosts = new Set<string>();
  for (const issue of elements) {
    if (issue.name !== "issue") continue;
    const finding = toFinding(issue);
    collector.count();
    collector.dastFindings.push(finding);
    hosts.add(longText(siteOf(finding.endpoint)));
  }
  if (hosts.size === 0 && collector.emptyIsClean) return collector.ran(scanner);
  // An export names a host only in its issues.
  collector.ran(scanner, { hosts: [...hosts] });
  if (hosts.size === 0)
    collector.warn("burp closes no findings, because an export without issues does not say which hosts were scanned");
}

export const burp: XmlFormat = { root: "issues", items: ["issue"], skipped: ["request", "response"], read };
