import { unescape } from "node:querystring";

function withoutScheme(path: string): string {
  const slashed = path.includes("\\") ? path.replaceAll("\\", "/") : path;
  // The slash before a drive letter belongs to the URL, not to the path.
  return slashed.replace(/^file:(?:\/\/(?:localhost(?=\/))?|(?=\/))(?:\/(?=[a-z]:\/))?/i, "");
}

/** With a closing slash, so that `/work/app` is no prefix of `/work/app2`. */
function prefixOf(directory: string): string {
  const path = withoutScheme(directory);
  return path.endsWith("/") ? path : `${path}/`;
}

function after(path: string, prefix: string | undefined): string {
  let start = prefix?.length ?? 0;
  while (path.startsWith("./", start)) start += 2;
  return path.slice(start) || ".";
}

/** Takes the folder in which a scanner ran out of what it wrote, since that folder may differ for each scan. */
export class PathCleaner {
  readonly #working: string | undefined;
  readonly #prefixes: string[];

  constructor(workingDirectory: string | undefined, sourceDirectory: string | undefined) {
    this.#working = workingDirectory ? prefixOf(workingDirectory) : undefined;
    const folders = [workingDirectory, sourceDirectory].flatMap((folder) => (folder ? prefixOf(folder) : []));
    // Some scanners drop the first slash. What is left of `/work/` could be a folder of the project's own.
    this.#prefixes = [
      ...folders,
      ...folders.filter((folder) => /^\/[^/]+\/./.test(folder)).map((folder) => folder.slice(1)),
    ];
  }

  /** The path that goes into a fingerprint. Changing this would rename findings. */
  named(uri: string): string {
    // Unlike decodeURIComponent, unescape puts up with a stray "%".
    const path = withoutScheme(uri.includes("%") ? unescape(uri) : uri);
    return after(path, this.#working !== undefined && path.startsWith(this.#working) ? this.#working : undefined);
  }

  /** The path that is shown and matched, from what `named` gives or from a path that is no URI. */
  shown(given: string): string {
    // `file:////work/a` leaves two slashes.
    const slashed = withoutScheme(given);
    const path = slashed.startsWith("//") ? slashed.replace(/^\/+/, "/") : slashed;
    const isFolder = (folder: string): boolean =>
      path.startsWith(folder) || (path.length === folder.length - 1 && folder.startsWith(path));
    return after(path, this.#prefixes.find(isFolder));
  }

  /** A message without that folder. */
  inText(text: string): string {
    return this.#prefixes.reduce((rest, prefix) => (prefix.length > 1 ? rest.replaceAll(prefix, "") : rest), text);
  }
}
