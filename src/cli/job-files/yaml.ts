import { isNode, LineCounter, parseAllDocuments, type Scalar, visit } from "yaml";
import { messageOf } from "../../contract/errors.js";
import { type Document, SyntaxProblem } from "./document.js";

function whyMisread({ value, type, source = "" }: Scalar): string | undefined {
  // Pasted text has characters that pass for indentation and quotes, and that YAML takes for part of a word.
  if (type === "PLAIN" && /^[\u00A0\u2007\u202F\u200B-\u200F\u2060\uFEFF\u2018-\u201F]/.test(source)) {
    return "a key or value starts with a character that is not what it looks like";
  }
  if (typeof value !== "number") return undefined;
  // YAML needs no quotes around text, so a serial number or a version would silently become another number.
  if (/^[-+]?0\d/.test(source)) return "a number that starts with 0 must be quoted, or written without it";
  if (/\.\d+0$/.test(source)) return "a fraction that ends in 0 must be quoted, or written without it";
  if (!Number.isSafeInteger(value) && !source.includes(".") && Math.abs(value) > 1) {
    return "an integer this large must be quoted";
  }
  return undefined;
}

/** The start of the parser's message. The rest may quote the file, which may hold secrets. */
function reasonOf(error: unknown): string {
  return `invalid YAML: ${messageOf(error)
    .replace(/: .*| ["'].*/s, "")
    .toLowerCase()}`;
}

/** Several documents in one file are a list of jobs. */
export function parseYaml(text: string): Document {
  const lineCounter = new LineCounter();
  const lineAt = (offset = 0): number => lineCounter.linePos(offset).line;
  // The core schema reads `no` and dates as text, whichever version of YAML the file names.
  const options = { schema: "core", merge: true, stringKeys: true, resolveKnownTags: false } as const;
  const all = parseAllDocuments(text, { ...options, lineCounter, prettyErrors: false });

  const documents = all.flatMap((document) => {
    const [problem] = [...document.errors, ...document.warnings];
    if (problem) throw new SyntaxProblem(lineAt(problem.pos[0]), reasonOf(problem));
    visit(document, {
      Scalar(_, scalar) {
        const why = whyMisread(scalar);
        if (why) throw new SyntaxProblem(lineAt(scalar.range?.[0]), why);
      },
    });
    try {
      const value: unknown = document.toJS();
      return value === null ? [] : [{ document, value }];
    } catch (error) {
      throw new SyntaxProblem(lineAt(document.range[0]), reasonOf(error));
    }
  });

  const [only] = documents.length === 1 ? documents : [];
  return {
    value: only ? only.value : documents.map(({ value }) => value),
    lineOf(path) {
      const [first, ...rest] = path;
      const node = only ? only.document.getIn(path, true) : documents[Number(first)]?.document.getIn(rest, true);
      return isNode(node) ? lineAt(node.range?.[0]) : undefined;
    },
  };
}
