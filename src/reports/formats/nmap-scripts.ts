// What Nmap's scripts say. Each script is a kind of check, which closes its findings only where it ran and did not fail.
import type { DastFinding } from "../../contract/findings.js";
import { fingerprintOf } from "../../lib/fingerprint.js";
import { defaultSeverity, idFields, idsIn, scoreOf, severityOfScore, severityOfWord } from "../classify.js";
import { shortHash } from "../evidence/hashes.js";
import { webEvidence } from "../evidence/web.js";
import { longText, paragraphs, references, shortText } from "../text.js";
import { textOf, textsOf } from "../values.js";
import { childrenOf, type XmlElement } from "../xml.js";

export const scanner = "nmap";

/** Nmap's library for vulnerabilities has misspelt one of its states. */
const vulnerable = /^(?:LIKELY )?VUL?NERABLE\b/i;

function member(table: XmlElement, key: string): XmlElement | undefined {
  return table.children.find(({ attributes }) => attributes.key === key);
}

function field(table: XmlElement, key: string): string | undefined {
  return textOf(member(table, key)?.text.trim());
}

/** The texts of a member, which is one text or a table of them. */
function fields(table: XmlElement, key: string): string[] {
  const found = member(table, key);
  return textsOf([found, ...(found?.children ?? [])].map((element) => element?.text.trim()));
}

function tablesIn(element: XmlElement): XmlElement[] {
  return [element, ...childrenOf(element, "table").flatMap(tablesIn)];
}

export function idOf(script: XmlElement): string {
  return shortText(textOf(script.attributes.id) ?? "script");
}

/** `parts` say what was found and where. */
export function identityOf(parts: readonly string[], check?: string): Pick<DastFinding, "fingerprint" | "match"> {
  return { fingerprint: fingerprintOf([scanner, ...parts]), match: webEvidence([scanner, ...parts], { check }) };
}

/** The script has a table for each product, and in it a table for each vulnerability. */
function* vulnersFindings(script: XmlElement, endpoint: string): Generator<DastFinding> {
  for (const product of childrenOf(script, "table")) {
    for (const entry of [product, ...childrenOf(product, "table")]) {
      const [id, score, cpe] = [field(entry, "id"), scoreOf(field(entry, "cvss")), textOf(product.attributes.key)];
      if (id === undefined) continue;
      const facts = [
        score !== undefined && `Its CVSS score is ${score}.`,
        field(entry, "is_exploit") === "true" && "It is an exploit.",
      ];
      yield {
        ...identityOf([endpoint, id], "vulners"),
        scanner,
        title: shortText(cpe === undefined ? id : `${id} in ${cpe}`),
        severity: score === undefined ? defaultSeverity : severityOfScore(score),
        status: "open",
        rule_id: shortText(id),
        ...idFields(idsIn([id]), id),
        description: longText(
          textsOf([`The vulners script lists ${id} for the version of this service.`, ...facts]).join(" "),
        ),
        endpoint,
        evidence: longText(cpe),
      };
    }
  }
}

/** A table's risk factor is only in the script's text, after the title of its vulnerability. */
function riskOf(table: XmlElement, output: string, title: string): string | undefined {
  const start = output.indexOf(`${title}\n`);
  const own = start === -1 ? undefined : output.slice(start, start + 2000).split(/^\s*State:/m, 2)[1];
  return field(table, "risk_factor") ?? /^\s*Risk factor: (\w+)/m.exec(own ?? "")?.[1];
}

/** Its `exploit_results` and `extra_info` may hold what an exploit took from the host, and are left out. */
function stateFinding(table: XmlElement, script: XmlElement, endpoint: string, check?: string): DastFinding {
  const [id, key] = [idOf(script), textOf(table.attributes.key)];
  const title = field(table, "title") ?? key ?? id;
  // A score may be followed by its vector.
  const scores = fields(table, "scores").flatMap((text) => scoreOf(/^[\d.]+/.exec(text)?.[0]) ?? []);
  const risk = severityOfWord(riskOf(table, script.attributes.output ?? "", title));
  return {
    // A vulnerability without an id gets a key that counts up through the scan, so its title has to do.
    ...identityOf([endpoint, id, key === undefined || key.startsWith("NMAP-") ? title : key], check),
    scanner,
    title: shortText(title),
    severity: scores.length > 0 ? severityOfScore(scores.reduce((a, b) => Math.max(a, b))) : (risk ?? "high"),
    status: "open",
    rule_id: id,
    ...idFields(idsIn([key, ...fields(table, "ids"), title]), id),
    description: longText(paragraphs(...fields(table, "description"), references(fields(table, "refs").join("\n")))),
    endpoint,
    evidence: longText(`State: ${field(table, "state")}`),
  };
}

/** The kind of check of a script that may have run only because `-sV` identified the port's service. */
export const afterProbe = (script: string): string => `probed ${script}`;

/** `check` is the kind of check, if that is not simply the script. */
export function scriptFindings(script: XmlElement, endpoint: string, check?: string): DastFinding[] {
  if (idOf(script) === "vulners") return [...vulnersFindings(script, endpoint)];
  const tables = tablesIn(script).filter((table) => vulnerable.test(field(table, "state") ?? ""));
  return tables.map((table) => stateFinding(table, script, endpoint, check));
}

/** Whether a script's text lists vulnerabilities, as some do in place of tables. */
export function hasResultsInText(script: XmlElement): boolean {
  const [id, output = ""] = [idOf(script), script.attributes.output];
  if (id === "vulners" || id === "vulscan") return idsIn([output]).length > 0;
  return /\bState: (?:LIKELY )?VUL?NERABLE\b/.test(output);
}

export function hasFailed(script: XmlElement): boolean {
  const isUnknown = (table: XmlElement): boolean => /^UNKNOWN\b/.test(field(table, "state") ?? "");
  return /(?:^\s{0,80}|: ?)ERROR\b/m.test(script.attributes.output ?? "") || tablesIn(script).some(isUnknown);
}

function scriptItems(args: string): string[] {
  return [...args.matchAll(/-script[= ](?:"([^"]*)"|(\S+))/g)].flatMap(([, quoted, plain]) =>
    (quoted ?? plain ?? "").split(",").map((item) => item.trim()),
  );
}

/**
 * A `+` makes scripts run on ports that they would pass over in silence. This goes in front of each kind of check of such
 * a scan, so that only a scan which forces the same scripts repeats it. Empty if none is forced.
 */
export function forcingOf(args: string): string {
  const forced = scriptItems(args).filter((item) => item.startsWith("+"));
  return forced.length > 0 ? `forced ${shortHash(forced.sort().join())} ` : "";
}

/**
 * The scripts that the command line names. Most are silent when they find nothing, so this is the only sign that they
 * ran. All that report vulnerabilities are taken to be in the category `vuln`. An expression names none.
 */
export function scriptsAskedFor(args: string): string[] {
  return scriptItems(args).flatMap((item) => {
    const name = /(?:^\+?|[\\/])([\w-]*\*?)(?:\.nse|\/)?$/.exec(item.slice(-200))?.[1];
    if (!name || /\s/.test(item)) return [];
    return name === "vuln" || name === "all" ? "*" : name.replace(/^nmap-(?=vulners$)/, "");
  });
}
