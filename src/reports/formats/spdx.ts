import { packageManagerOf } from "../identifiers.js";
import type { JsonFile, JsonFormat, Reading } from "../format.js";
import {
  type Fields,
  fieldsOf,
  isFields,
  itemsOf,
  listOf,
  longText,
  quote,
  refuse,
  shortText,
  textOf,
  textsOf,
  wordOf,
} from "../values.js";

function known(value: unknown): string | undefined {
  return wordOf(value) === "noassertion" ? undefined : textOf(value);
}

function isSpdx3(document: Fields): boolean {
  return textsOf(document["@context"]).some((url) => url.includes("spdx.org/rdf/3"));
}

function read({ document }: JsonFile, { collector }: Reading): void {
  if (isSpdx3(document)) refuse("is SPDX 3; only SPDX 2 can be imported");
  if (document.spdxVersion != null && !/^(?:spdx-)?2\b/.test(wordOf(document.spdxVersion) ?? "")) {
    refuse(`has SPDX version ${quote(document.spdxVersion)}; only SPDX 2 can be imported`);
  }
  for (const entry of itemsOf(document.packages, "packages")) {
    if (!isFields(entry)) continue;
    collector.count();
    const reference = listOf(entry.externalRefs).find((ref) => wordOf(fieldsOf(ref).referenceType) === "purl");
    const purl = known(fieldsOf(reference).referenceLocator);
    const type = wordOf(entry.primaryPackagePurpose)?.replaceAll("_", "-");
    collector.sbom.push({
      ...(type !== undefined && { type: shortText(type) }),
      name: shortText(known(entry.name) ?? purl ?? "unnamed"),
      version: shortText(known(entry.versionInfo)),
      group: null,
      package_manager: packageManagerOf(purl),
      purl: longText(purl),
      license: longText(known(entry.licenseConcluded) ?? known(entry.licenseDeclared)),
      known_vulnerabilities: [],
    });
  }
}

export const spdx: JsonFormat = {
  recognises: ({ document }) => document.spdxVersion != null || isSpdx3(document),
  typicalKeys: ["spdxVersion", "packages"],
  read,
};
