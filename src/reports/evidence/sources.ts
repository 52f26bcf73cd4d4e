import { resolve } from "node:path";
import type { FileHash, SourceHashes } from "../../contract/source-hashes.js";
import { ScannedFiles } from "./scanned-files.js";

/** What a report's options say of its source. */
interface Sourced {
  fileName?: string;
  sourceDirectory?: string;
  subfolder?: string;
  flaggedFiles?: readonly FileHash[];
  vulnerabilityScan?: boolean;
}

/** The part of a result by which the server tells a repair from a scanner's silence. */
export interface SourceLists {
  /** One for each source folder. Left out if there is none. */
  source_hashes?: SourceHashes[];
  /** All the reports are declared to be scans for vulnerabilities. */
  vulnerability_scan?: true;
}

/** The source folders of one job's reports. Reports that name the same folder share what has been read of it. */
export class Sources {
  readonly #reports: readonly Sourced[];
  readonly #warn: (text: string) => void;
  readonly #folders = new Map<string, { files: ScannedFiles; flagged: Sourced["flaggedFiles"] }>();

  constructor(reports: readonly Sourced[], warn: (text: string) => void) {
    this.#reports = reports;
    this.#warn = warn;
  }

  /** Throws if the report's folder cannot be read, or has no files. */
  of({ sourceDirectory, subfolder, flaggedFiles }: Sourced): ScannedFiles | undefined {
    if (!sourceDirectory) return undefined;
    const path = resolve(sourceDirectory);
    const folder = this.#folders.get(path) ?? {
      files: new ScannedFiles(
        path,
        subfolder,
        this.#reports.flatMap(({ fileName }) => fileName ?? []),
        this.#warn,
      ),
      flagged: flaggedFiles,
    };
    this.#folders.set(path, folder);
    return folder.files;
  }

  lists(): SourceLists {
    const hashes = Array.from(this.#folders.values(), ({ files, flagged }) => files.hashes(flagged));
    const isDeclared = this.#reports.length > 0 && this.#reports.every(({ vulnerabilityScan }) => vulnerabilityScan);
    return { ...(hashes.length > 0 && { source_hashes: hashes }), ...(isDeclared && { vulnerability_scan: true }) };
  }
}
