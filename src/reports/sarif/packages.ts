// SARIF has no field for a package, so scanners of dependencies name it in their messages, each in its own words.
import { packageOf } from "../../lib/component-key.js";
import { idsIn } from "../classify.js";
import { type Installed, upgradeAdvice } from "../evidence/package.js";
import { type Fields, fieldsOf, listOf, textOf } from "../values.js";
import type { Rule } from "./rules.js";

export interface PackageResult {
  installed: Installed;
  /** The scanner's own id first. */
  ids: string[];
  purl?: string;
  /** Given where a rule's help is about the first package that had the flaw, and so may not be about this one. */
  remediation?: string | null;
}

interface Given {
  result: Fields;
  message: string;
  id: string;
  rule: Rule | undefined;
  path: string | undefined;
}

const grypeTypes = new Map([
  ["java-archive", "maven"],
  ["python", "pypi"],
  ["go-module", "golang"],
  ["rust-crate", "cargo"],
  ["php-composer", "composer"],
  ["dotnet", "nuget"],
  ...["npm", "gem", "deb", "rpm", "apk"].map((type): [string, string] => [type, type]),
]);

function trivy({ message, id, rule, path }: Given): PackageResult | undefined {
  const [, name, version] = /^Package: (.+)\r?\nInstalled Version: (.*)/.exec(message) ?? [];
  if (name === undefined) return undefined;
  // For a distribution's package, the path is the image's name.
  const where = rule?.name === "OsPackageVulnerability" ? { type: "os" } : { file: path };
  const remediation = upgradeAdvice(name, /^Fixed Version: (.*)/m.exec(message)?.[1]);
  return { ids: [id], installed: { name, version, ...where }, remediation };
}

function grype({ message, id, rule, path }: Given): PackageResult | undefined {
  const found =
    /^A \w+ vulnerability in (?<type>\S+) package: (?<name>.+?), version (?<version>\S*) was found(?:.*? at: (?<file>.+))?/.exec(
      message,
    ) ??
    /^The path (?<file>.*?) reports (?<name>.+?) at version (?<version>\S*) +which .*?\((?<type>[^()\s]+)\) package/.exec(
      message,
    );
  const { type = "", name, version, file } = found?.groups ?? {};
  if (name === undefined) return undefined;
  // A rule is one vulnerability in one package's name, so its purl may be that of another version.
  const listed = rule?.purl === undefined ? undefined : packageOf(rule.purl);
  const [, helped, helpedVersion, fixed] =
    /^Package: (.*)\r?\nVersion: (.*)\r?\nFix Version: (.*)/m.exec(rule?.help?.slice(0, 2000) ?? "") ?? [];
  const isOwnHelp = helped === name && helpedVersion === version;
  return {
    remediation: helped === undefined ? undefined : upgradeAdvice(name, isOwnHelp ? fixed : undefined),
    ids: [id.endsWith(`-${name}`) ? id.slice(0, -name.length - 1) : (idsIn([id])[0] ?? id)],
    installed: {
      name: listed?.type === "maven" ? listed.name : name,
      version,
      type: grypeTypes.get(type),
      file: file ?? path,
    },
    purl: listed?.version === version ? rule?.purl : undefined,
  };
}

function snyk({ result, message, id, rule, path }: Given): PackageResult | undefined {
  const name = /^This file introduces a vulnerable (\S+) package/.exec(message)?.[1];
  if (name === undefined) return undefined;
  const [, cves, described] = /^(?:\(([^()]*)\) )?(\S+)$/.exec(rule?.description?.trim() ?? "") ?? [];
  const logical = textOf(
    fieldsOf(listOf(fieldsOf(listOf(result.locations)[0]).logicalLocations)[0]).fullyQualifiedName,
  );
  const { version } = packageOf(logical ?? described ?? "");
  // Snyk puts the source package before a distribution's package, as in `glibc/libc6`.
  const isSystem = /^SNYK-(?:DEBIAN|UBUNTU|ALPINE|RHEL|CENTOS|AMZN|ORACLE|SLES|ROCKY|WOLFI|CHAINGUARD)/.test(id);
  const installed = isSystem
    ? { name: name.slice(name.lastIndexOf("/") + 1), version, type: "os" }
    : { name, version, file: path };
  return { ids: [id, ...idsIn([cves])], installed };
}

function osvScanner({ message, id, path }: Given): PackageResult | undefined {
  const [, named, aliases = ""] = /^Package '([^']+)' is vulnerable to '[^']+'(.*)/.exec(message) ?? [];
  if (named === undefined) return undefined;
  const ids = [id, ...Array.from(aliases.matchAll(/'([^']+)'/g), ([, alias = ""]) => alias)];
  return { ids, installed: { ...packageOf(named), file: path } };
}

/** The package that a result is about. The words are enough to go by, and also serve tools that wrap these scanners. */
export function packageIn(given: Given): PackageResult | undefined {
  const short = { ...given, message: given.message.slice(0, 2000) };
  return trivy(short) ?? grype(short) ?? snyk(short) ?? osvScanner(short);
}
