// Reads a file that a person wrote, and says in which line a mistake is.
import { extname } from "node:path";
import { WerkbankError } from "../../contract/errors.js";
import { decodeText } from "../../lib/decode.js";
import { pastedCharacterHint } from "../../lib/toml.js";
import { readInput } from "../read-file.js";
import { Failure } from "../terminal.js";
import { type Document, type Path, SyntaxProblem } from "./document.js";
import { parseJson } from "./json.js";
import { parseToml } from "./toml.js";

const problemsShown = 10;

export interface Issue {
  path: readonly PropertyKey[];
  message: string;
  /** The unknown keys, if that is what it is about. */
  keys?: string[];
}

/** `.json` and `.toml` are believed. Any other file is told by how it starts. */
function formatOf(text: string, name: string): "json" | "toml" | "yaml" {
  const extension = extname(name).toLowerCase();
  if (extension === ".json") return "json";
  if (extension === ".toml") return "toml";
  const firstLine = /^[ \t]*[^#\s].*/m.exec(text)?.[0].trim() ?? "";
  if (/^(\[\[|[\w."'-]+\s*=)/.test(firstLine)) return "toml";
  if (extension === ".yaml" || extension === ".yml") return "yaml";
  if (/^\s*(\{|\[\s*[{\]])/.test(text)) return "json";
  return /^(---|%YAML|-(\s|$)|[\w"'-]+\s*:(\s|$))/.test(firstLine) ? "yaml" : "toml";
}

export async function readDocument(path: string): Promise<Document> {
  // Line ends are evened out first, since a TOML string of several lines would keep them.
  const text = decodeText(await readInput(path), "refuse").replace(/\r\n?/g, "\n");
  if (text.trim() === "") throw new WerkbankError("invalid", "is empty");
  const format = formatOf(text, path);
  try {
    // The YAML parser is large, and loaded only for a file that needs it.
    if (format === "yaml") return (await import("./yaml.js")).parseYaml(text);
    return format === "json" ? parseJson(text) : parseToml(text);
  } catch (error) {
    if (error instanceof SyntaxProblem) error.message += pastedCharacterHint(text, error.line);
    throw error;
  }
}

/** The line of the field, or for a missing one the line of the table that should hold it. */
export function lineOfIssue(document: Document, issue: Issue): number | undefined {
  const path: Path = issue.path.filter((key) => typeof key !== "symbol");
  path.push(...(issue.keys ?? []).slice(0, 1));
  for (; path.length > 0; path.pop()) {
    const line = document.lineOf(path);
    if (line !== undefined) return line;
  }
  return undefined;
}

export function placed(name: string, line: number | undefined, message: string): string {
  return `${name}: ${line === undefined ? "" : `line ${line}: `}${message}`;
}

export function firstProblems(name: string, issues: readonly Issue[], describe: (issue: Issue) => string): string[] {
  const more = issues.length - problemsShown;
  const problems = issues.slice(0, problemsShown).map(describe);
  return more > 0 ? [...problems, `${name}: and ${more} more`] : problems;
}

/** What to tell the user of an error in reading a file. Any other error is thrown again. */
export function problemsOf(name: string, error: unknown): string[] {
  if (error instanceof Failure) return error.lines;
  if (error instanceof SyntaxProblem) return [placed(name, error.line, error.message)];
  if (error instanceof WerkbankError) return [placed(name, undefined, error.message)];
  throw error;
}
