import { type Definition, type Definitions, describes, keyOf, kinds } from "./definitions.js";

/** The statements that take the database from one set of definitions to another. Tables change in between. */
export interface Changes {
  drops: string[];
  creates: string[];
}

function mentions(text: string, { name }: Definition): boolean {
  return new RegExp(`${name.replaceAll(".", "\\.")}\\b`).test(text);
}

/** A function's arguments and result, which `create or replace` cannot change. */
function signatureOf({ text }: Definition): string {
  return text
    .split(/\slanguage\s/, 1)
    .join("")
    .replace(/\s+/g, " ")
    .trim();
}

/** Postgres does not look into a function's body, so a function depends only on what its signature names. */
function dependsOn(user: Definition, used: Definition): boolean {
  if (user === used || user.kind === "comment" || used.kind === "comment") return false;
  return mentions(user.kind === "function" || user.kind === "procedure" ? signatureOf(user) : user.text, used);
}

/** Each definition after those that it depends on, and otherwise as given. */
function inOrder(definitions: Definition[]): Definition[] {
  const seen = new Set<Definition>();
  const visit = (definition: Definition): Definition[] => {
    if (seen.has(definition)) return [];
    seen.add(definition);
    return [...definitions.filter((used) => dependsOn(definition, used)).flatMap(visit), definition];
  };
  return kinds.flatMap((kind) => definitions.filter((definition) => definition.kind === kind).flatMap(visit));
}

/** A replaced object keeps the rights that were granted on it, so whatever Postgres can replace is not dropped. */
function canReplace(old: Definition, wanted: Definition | undefined): boolean {
  if (!wanted) return false;
  if (old.kind === "function" || old.kind === "procedure") return signatureOf(old) === signatureOf(wanted);
  return old.text === wanted.text || old.kind === "view" || old.kind === "trigger";
}

function toStatement({ kind, text }: Definition): string {
  return ["function", "procedure", "view", "trigger"].includes(kind)
    ? text.replace(/^create /, "create or replace ")
    : text;
}

export function changesBetween(current: Definitions, wanted: Definitions): Changes {
  const dropped: Definition[] = [];
  for (const old of inOrder([...current.values()].filter(({ kind }) => kind !== "comment"))) {
    if (!canReplace(old, wanted.get(keyOf(old))) || dropped.some((gone) => dependsOn(old, gone))) dropped.push(old);
  }
  const isNeeded = (definition: Definition): boolean =>
    current.get(keyOf(definition))?.text !== definition.text ||
    dropped.some((gone) => keyOf(gone) === keyOf(definition) || describes(definition, gone.name));

  const needed = inOrder([...wanted.values()].filter(isNeeded));
  const comments = needed.filter(({ kind }) => kind === "comment");
  const objects = needed.filter(({ kind }) => kind !== "comment");
  const commentsOn = ({ name }: Definition): Definition[] => comments.filter((comment) => describes(comment, name));
  const beside = new Set(objects.flatMap(commentsOn));
  const statements = [
    ...objects.flatMap((object) => [object, ...commentsOn(object)]),
    ...comments.filter((it) => !beside.has(it)),
  ];
  return {
    drops: dropped.reverse().map((gone) => `drop ${keyOf(gone)};`),
    creates: statements.map((definition, index) => {
      const heading = definition.path === statements[index - 1]?.path ? "" : `\n-- ==== sql/${definition.path}\n`;
      return `${heading}${definition.kind === "comment" ? "" : "\n"}${toStatement(definition)}`;
    }),
  };
}
