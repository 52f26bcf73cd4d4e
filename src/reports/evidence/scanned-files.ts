import { basename, join, relative, resolve } from "node:path";
import type { Basis, FlaggedCode } from "../../contract/evidence.js";
import type { FileHash, SourceHashes } from "../../contract/source-hashes.js";
import { isAbsolute } from "../../lib/paths.js";
import { Modules } from "./modules.js";
import type { SourceFile } from "./source-file.js";
import { childOf, maxFileBytes, maxTotalBytes, SourceFolder } from "./source-folder.js";
import { hashFlagged, hashFolder, holdsSource, type Source } from "./source-listing.js";

const maxFolders = 200;
const maxEntries = 5000;
const maxPathChars = 4096;
/** Looking for a file in other folders is slow, and a report may name very many that do not exist. */
const maxFailedSearches = 500;
/** Keeps a result's evidence within its limit, however many files its code flow has. */
const maxBasis = { files: 32, chars: 6000 };

/** A file as a report names it. */
export interface Named {
  path: string | undefined;
}

export interface FoundFile extends FileHash {
  /** Undefined if it is too large to be read. */
  content: SourceFile | undefined;
}

/** What a report's options say of its folder. */
type Known = { flaggedFiles?: readonly FileHash[]; subfolder?: string };

/** Finds the files that reports name in the folder that was scanned. */
export class ScannedFiles {
  readonly #source: Source;
  readonly #warn: (text: string) => void;
  readonly #byName = new Map<string, FoundFile | undefined>();
  readonly #holdsSource: boolean;
  readonly #known: Known;
  #folders: string[] | undefined;
  #failedSearches = 0;

  /** The reports, whose file names are given, may have been written into the folder, and are no source. */
  constructor(path: string, known: Known, reportNames: readonly string[], warn: (text: string) => void) {
    const folder = new SourceFolder(path);
    const reports = new Set(
      reportNames.flatMap((name) => [name, relative(folder.root, resolve(name))]).map((name) => folder.resolve(name)),
    );
    const isReport = (file: string): boolean => reports.has(file);
    this.#source = { folder, isReport, modules: new Modules(folder, isReport) };
    this.#holdsSource = holdsSource(this.#source);
    this.#known = known;
    this.#warn = warn;
  }

  find({ path }: Named): FoundFile | undefined {
    if (path === undefined || path.length > maxPathChars) return undefined;
    if (!this.#byName.has(path)) {
      const inside = this.#locate(path);
      this.#byName.set(path, inside === undefined ? undefined : this.#read(inside));
    }
    return this.#byName.get(path);
  }

  basisOf(own: FoundFile, others: readonly Named[], code: FlaggedCode | undefined): Basis {
    return { files: this.#restingOn(own, others), code, subfolder: this.#known.subfolder };
  }

  /** The files in which a change could repair a result: its own first, then the others that it names, each with its module. */
  #restingOn(own: FoundFile, others: readonly Named[]): FileHash[] {
    const { modules } = this.#source;
    if (others.length === 0 && modules.around(own.path) === undefined) return [own];
    const hashes = new Map<string, string>();
    let chars = 0;
    const add = ({ path, hash }: FileHash): void => {
      const module = modules.around(path);
      hashes.set(path, hash);
      if (module !== undefined) hashes.set(module, modules.hashOf(module));
      chars += JSON.stringify([path, module]).length;
    };
    add(own);
    for (const named of others) {
      const file = this.find(named);
      if (!file || hashes.has(file.path)) continue;
      if (chars + 2 * JSON.stringify(file.path).length > maxBasis.chars || hashes.size >= maxBasis.files) break;
      add(file);
    }
    return Array.from(hashes, ([path, hash]) => ({ path, hash }));
  }

  /** What the server needs to know of the folder. */
  hashes(): SourceHashes {
    const { flaggedFiles, subfolder } = this.#known;
    if (!this.#holdsSource) return { files: [], left_out: ["."], gone: [] };
    const hashes = flaggedFiles ? hashFlagged(this.#source, flaggedFiles) : hashFolder(this.#source);
    return subfolder ? { ...hashes, subfolder } : hashes;
  }

  #read(path: string): FoundFile | undefined {
    const file = this.#source.folder.read(path);
    if (file !== "too large") return file && { path, hash: file.hash, content: file };
    this.#warn(
      `source files over ${maxFileBytes / 2 ** 20} MiB, or past ${maxTotalBytes / 2 ** 20} MiB in all, are not read, and count as unchanged`,
    );
    return { path, hash: "", content: undefined };
  }

  #locate(path: string): string | undefined {
    const { folder } = this.#source;
    // A scanner that was given this very folder may have kept its name in front.
    const own = `${basename(folder.root)}/`;
    const direct = folder.resolve(path) ?? (path.startsWith(own) ? folder.resolve(path.slice(own.length)) : undefined);
    if (direct !== undefined || this.#failedSearches >= maxFailedSearches) return direct;
    const found = (isAbsolute(path) ? this.#byEnding(path) : undefined) ?? this.#inSubfolder(path);
    if (found === undefined) this.#failedSearches += 1;
    return found;
  }

  /** A report from another machine names the checkout folder that it had there. */
  #byEnding(path: string): string | undefined {
    const names = path.split("/").slice(-32);
    for (const index of names.keys()) {
      const found = this.#source.folder.resolve(names.slice(index).join("/"));
      if (found !== undefined) return found;
    }
    return undefined;
  }

  /** A scanner that was given a folder, such as `inputs/app`, counts paths from there. Two candidates are none. */
  #inSubfolder(path: string): string | undefined {
    const { folder } = this.#source;
    const below = (parent: string): string[] =>
      folder
        .list(parent, maxEntries)
        .entries.filter((entry) => entry.isDirectory() && !entry.name.startsWith("."))
        .slice(0, maxFolders)
        .map(({ name }) => childOf(parent, name));
    if (!this.#folders) {
      const first = below(".");
      this.#folders = [...first, ...first.flatMap(below)].slice(0, maxFolders);
    }
    const found = this.#folders.flatMap((parent) => folder.resolve(join(parent, path)) ?? []);
    return found.length === 1 ? found[0] : undefined;
  }
}
