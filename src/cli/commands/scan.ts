import type { Command } from "commander";
import type { TargetRecord } from "../../contract/finding-records.js";
import type { GateReason } from "../../lib/gate.js";
import type { Scanner } from "../../scanners/definition.js";
import { scanners } from "../../scanners/index.js";
import { type ScannerName, scannerNames, typeOf } from "../../scanners/job.js";
import { fits } from "../../scanners/prepare.js";
import { type JobDetails, patiently } from "../follow.js";
import { judge, withGate, word } from "../gate.js";
import { commitOf } from "../git.js";
import { listOf, oneOf, withExample, withJson, withTenant, withUrl } from "../options.js";
import { callServer, type Remote } from "../remote.js";
import { type Folder, programOf, readFolder, scanFolder } from "../scan-folder.js";
import { Failure, say } from "../terminal.js";
import { flaggedFilesOf, type ImportOptions, storeImport, withImportTarget } from "./findings-import.js";

interface ScanOptions extends ImportOptions {
  scanners?: ScannerName[];
}

const ofFolders = scannerNames.filter((name) => scanners[name].takes.includes("folder"));

interface Candidate {
  scanner: Scanner;
  program: string | undefined;
  hasWork: boolean;
  /** The target has its scans, so leaving it out would leave its findings unchecked. */
  isExpected: boolean;
}

const isMissing = ({ program, hasWork }: Candidate): boolean => hasWork && program === undefined;
const howToInstall = ({ scanner }: Candidate): string =>
  `${scanner.name} is not installed. To install it, ${scanner.install}`;

function hasScanned(known: TargetRecord | undefined, scope: string, { name, reportsAs }: Scanner): boolean {
  const found = known?.scopes.find((one) => one.scope === scope);
  return found !== undefined && (scope === typeOf(name) || found.scanners.some(({ scanner }) => scanner === reportsAs));
}

async function candidatesFor(
  folder: Folder,
  known: TargetRecord | undefined,
  options: ScanOptions,
): Promise<Candidate[]> {
  // A preview's list of packages is neither judged nor kept.
  const usual = ofFolders.filter((name) => !(options.preview && scanners[name].listsPackages));
  return Promise.all(
    [...new Set(options.scanners ?? usual)].map(async (name) => {
      const scanner = scanners[name];
      const isExpected = hasScanned(known, options.scope ?? typeOf(name), scanner);
      return { scanner, program: await programOf(scanner), hasWork: fits(scanner, folder.files), isExpected };
    }),
  );
}

/** One with nothing to do is run if the target has it, since its findings have gone with their files. */
function choose(candidates: Candidate[], areNamed: boolean): Candidate[] {
  const missing = candidates.filter(isMissing);
  if (areNamed && missing.length > 0) throw new Failure(2, ...missing.map(howToInstall));
  const chosen = candidates.filter((one) => !isMissing(one) && (areNamed || one.hasWork || one.isExpected));
  if (chosen.length > 0) return chosen;
  // A folder with no file for any scanner of a language is scanned well by one that has nothing to do.
  const idle = missing.some(({ scanner }) => scanner.fits) ? [] : candidates.filter(({ program }) => program);
  if (idle.length > 0) return idle;
  throw new Failure(2, "no scanner that fits this folder is installed", ...missing.map(howToInstall));
}

function lackingReason(candidate: Candidate, target: string): GateReason {
  return {
    problem: `${target} is scanned with ${candidate.scanner.name}, which did not run here`,
    advice: [howToInstall(candidate), "Or choose the scanners with --scanners."],
  };
}

/** A finding stays open for as long as any scope reports it. */
function adviseRetiring(known: TargetRecord | undefined, scanner: Scanner, options: ScanOptions): void {
  if (options.preview || options.scope !== undefined || !known || !hasScanned(known, "x-import", scanner)) return;
  say(
    `${known.target_id} also has ${scanner.reportsAs}'s findings from plain imports, which keep a repaired flaw open.`,
  );
  const flags = `--scope x-import --scanner ${word(scanner.reportsAs)} --tenant ${word(known.tenant)} --yes`;
  say(`If this scan replaces those: werkbank targets forget ${word(known.target_id)} ${flags}`);
}

async function scan(remote: Remote, folder: Folder, options: ScanOptions): Promise<void> {
  const { client, tenant } = remote;
  const { target } = options;
  const [known] = (await patiently(() => client.targets.list.query({ tenant, target_id: target }))).items;
  const candidates = await candidatesFor(folder, known, options);
  const chosen = choose(candidates, options.scanners !== undefined);
  const missing = candidates.filter(isMissing);
  for (const one of missing) say(howToInstall(one));
  if (folder.missing.length > 0) {
    const [first, ...others] = folder.missing;
    const more = others.length > 0 ? ` and ${others.length} more` : "";
    say(`warning: the checkout lacks ${first}${more}, so no finding there closes`);
  }

  const revision = options.revision ?? (await commitOf(folder.path));
  const records: JobDetails[] = [];
  for (const { scanner, program, hasWork } of chosen) {
    say(hasWork ? `Scanning with ${scanner.name}.` : `There is no file for ${scanner.name}.`);
    const type = typeOf(scanner.name);
    const own = { ...options, type, scope: options.scope ?? type, revision, source: folder.path };
    const flaggedFiles = await flaggedFilesOf(remote, own);
    const { result, reports } = await scanFolder({ scanner, program, folder, targetId: target, flaggedFiles });
    if (result.error) say(`error: ${result.error}`);
    if (result.error && reports.length === 0) say(`If ${scanner.name} is too old or lacks a part, ${scanner.install}`);
    records.push(await storeImport(remote, own, result, reports));
    if (!result.error) adviseRetiring(known, scanner, options);
  }
  const lacking = missing.filter(({ isExpected, scanner }) => isExpected && !scanner.listsPackages);
  const reasons = lacking.map((one) => lackingReason(one, target));
  await judge(remote, records, options, reasons);
}

export function define(command: Command): void {
  withExample(command, "werkbank scan --target shop", "werkbank scan --target shop --preview --fail-on high");
  withImportTarget(withGate(withTenant(withJson(withUrl(command)))), "x- and the scanner's name")
    .argument("[dir]", "the folder to scan", ".")
    .option(
      "--scanners <names>",
      `any of ${ofFolders.join(", ")} (default: those installed that fit)`,
      listOf(oneOf(ofFolders)),
    )
    .action((dir: string, options: ScanOptions) =>
      callServer(options, async (remote) => scan(remote, await readFolder(dir), options)),
    );
}
