import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import type { Command } from "commander";
import { allPages } from "../../client/endpoint.js";
import type { FindingRecord } from "../../contract/finding-records.js";
import { limits } from "../../contract/limits.js";
import type { InputOf } from "../../contract/procedures.js";
import type { SbomFileQuery } from "../../contract/sbom-files.js";
import { decodeText } from "../../lib/decode.js";
import { flawsOf, isTriaged } from "../../lib/package-flaws.js";
import { byteSize } from "../../lib/values.js";
import { type ListOptions, printList, tenantColumn, withPaging } from "../listing.js";
import { oneOf, withExample, withTenant, withUrl } from "../options.js";
import { onServer, type Remote, type RemoteOptions, tenantCommand } from "../remote.js";
import { brief, time } from "../table.js";
import { counted, Failure, printJson, printLines, say, writeWhole } from "../terminal.js";
import { noteUnknownNames, refuseUnknownNames } from "../unknown-names.js";

interface Filters extends RemoteOptions {
  target?: string;
  scope?: string;
  name?: string;
  package?: string;
  packageVersion?: string;
}

interface ListFlags extends Filters, ListOptions {
  count?: boolean;
}

const formats = ["cyclonedx", "original"] as const;

interface ExportFlags extends Filters {
  format: (typeof formats)[number];
}

function withFilters(command: Command): Command {
  return command
    .option("--target <id>", "only packages of this target")
    .option("--scope <scope>", "only packages found in this scope")
    .option("--name <text>", "only packages whose name holds this")
    .option("--package <package>", "only this package: a name, name@version or purl")
    .option("--package-version <version>", "only packages of exactly this version");
}

function filterOf(tenant: string | undefined, options: Filters): InputOf<"sbom.count"> {
  const { target, scope, name, packageVersion } = options;
  return { tenant, target_id: target, scope, name, package: options.package, version: packageVersion };
}

async function list(remote: Remote, options: ListFlags): Promise<void> {
  const { client, tenant } = remote;
  if (options.count) {
    const reply = await client.sbom.count.query(filterOf(tenant, options));
    if (reply.count === 0) await noteUnknownNames(remote, options);
    return options.json ? printJson(reply) : printLines([counted(reply.count, "package")]);
  }
  return printList(options, {
    noun: "packages",
    fetchPage: (page) => client.sbom.list.query({ ...filterOf(tenant, options), with_findings: true, ...page }),
    whenEmpty: () => noteUnknownNames(remote, options),
    columns: {
      ...tenantColumn(tenant),
      TARGET: (entry) => entry.target_id,
      NAME: (entry) => (entry.group ? `${entry.group}/${entry.name}` : entry.name),
      VERSION: (entry) => entry.version,
      MANAGER: (entry) => entry.package_manager,
      LICENSE: (entry) => brief(entry.license, 30),
      VULNERABILITIES: (entry) =>
        brief(
          flawsOf(entry)
            .map((flaw) => (isTriaged(flaw) ? `${flaw.id} (${flaw.status})` : flaw.id))
            .join(", "),
        ),
    },
  });
}

function listFiles({ client, tenant }: Remote, options: Filters & ListOptions): Promise<void> {
  return printList(options, {
    noun: "SBOM files",
    fetchPage: (page) => client.sbom.files.query({ tenant, target_id: options.target, scope: options.scope, ...page }),
    columns: {
      ...tenantColumn(tenant),
      TARGET: (file) => file.target_id,
      SCOPE: (file) => file.scope,
      FORMAT: (file) => file.format,
      SIZE: (file) => byteSize(file.size),
      SCANNED: (file) => time(file.scanned_at),
      CURRENT: (file) => file.current,
    },
  });
}

async function readFile({ connection }: Remote, file: SbomFileQuery): Promise<Buffer> {
  const { createFileClient } = await import("../../client/blobs/index.js");
  return buffer((await createFileClient(connection).openSbom(file)).chunks);
}

async function exportAll(remote: Remote, options: ExportFlags): Promise<void> {
  const { client, tenant } = remote;
  const { target: target_id, scope } = options;
  const isWhole = target_id !== undefined && (options.name ?? options.package ?? options.packageVersion) === undefined;
  if (options.format === "original") {
    if (!isWhole) throw new Failure(2, "--format original needs --target, and takes no filter but --scope");
    const content = await readFile(remote, { tenant, target_id, scope });
    return writeWhole(Readable.from([process.stdout.isTTY ? decodeText(content, "replace") : content]));
  }
  // A scope that only lists packages is not among a target's scans.
  const some = await client.sbom.list.query({ tenant, target_id, scope, limit: 1 });
  if (some.items.length === 0) await refuseUnknownNames(remote, options);
  const { exportSbom, exportStoredSbom, fileToExport } = await import("../../reports/exports/index.js");
  const entries = allPages((page) => client.sbom.list.query({ ...filterOf(tenant, options), ...page }));
  const findingsOf = (scope?: string): AsyncIterable<FindingRecord> =>
    allPages((page) => client.findings.list.query({ tenant, target_id, scope, kind: "finding", ...page }));

  const files = isWhole
    ? (await client.sbom.files.query({ tenant, target_id, scope, limit: limits.pageItems })).items
    : [];
  const file = fileToExport(files);
  for (const other of files.filter((one) => one !== file)) {
    say(
      `Of the scope ${other.scope} this has only the packages. For its file, pass that --scope and --format original.`,
    );
  }
  if (!file) return writeWhole(exportSbom(entries, { target: target_id, findings: findingsOf(scope) }));
  const content = await readFile(remote, { tenant: file.tenant, target_id: file.target_id, scope: file.scope });
  return writeWhole(exportStoredSbom({ ...file, content }, entries, findingsOf()));
}

export function define(sbom: Command): void {
  withExample(sbom, "werkbank sbom list --name openssl");

  withFilters(withPaging(tenantCommand(sbom, "list", "List packages", "werkbank sbom list --name openssl")))
    .option("--count", "print only how many there are")
    .action(onServer(list));

  withPaging(
    tenantCommand(sbom, "files", "List the SBOM files that are stored", "werkbank sbom files --target gateway@1.0"),
  )
    .option("--target <id>", "only files of this target")
    .option("--scope <scope>", "only files of this scope")
    .action(onServer(listFiles));

  const exporter = sbom.command("export").description("Write every matching package to stdout");
  withExample(exporter, "werkbank sbom export --target plc-7 > plc-7.cdx.json");
  withFilters(withTenant(withUrl(exporter)))
    .option("--format <format>", "cyclonedx, or original for the stored file as it was", oneOf(formats), "cyclonedx")
    .action(onServer(exportAll));
}
