import { Fragment, type ReactNode } from "react";

/** Characters that have no shape, or that reorder their neighbours. Joiners are left, since scripts and emoji need them. */
// oxlint-disable-next-line no-control-regex -- these are what is looked for
const unseen = /[\u0000-\u0008\u000B\u000C\u000E-\u001F\u007F-\u009F\u200B\u202A-\u202E\u2060\u2066-\u2069\uFEFF]/g;

/** These are at home in prose, but have no honest use in a path. */
const directionMarks = /[\u061C\u200E\u200F]/g;

const codeOf = (character: string): string =>
  `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;

/** Spells out the characters by which one text could pass for another. */
export function reveal(text: string): string {
  return text.replace(unseen, codeOf);
}

/** Cuts a text to about `length` characters, of which `tail` are from its end. */
export function shorten(text: string, length: number, tail = 0): string {
  if (text.length <= length) return text;
  return `${text.slice(0, length - tail)}…${text.slice(text.length - tail)}`.toWellFormed();
}

/** Text from a job, a scanner or a user. It runs in its own direction, hides nothing, and always has a shape. */
export function Text({ children }: { children: string }): ReactNode {
  const text = reveal(children);
  return /^[\s\p{Default_Ignorable_Code_Point}]*$/u.test(text) ? <i>(blank)</i> : <bdi>{text}</bdi>;
}

export function Strong({ children }: { children: string }): ReactNode {
  return (
    <strong>
      <Text>{children}</Text>
    </strong>
  );
}

export function asText(node: ReactNode): ReactNode {
  return typeof node === "string" && node !== "" ? <Text>{node}</Text> : node;
}

/** A file's path or an address. Its parts stay in order from left to right, and a line breaks after a slash. */
export function Path({ children }: { children: string }): ReactNode {
  const parts = reveal(children)
    .replace(directionMarks, codeOf)
    .split(/([/:])/);
  return (
    <span dir="ltr" className="path">
      {parts.map((part, index) => (
        <Fragment key={index}>
          {/[^ -~]/.test(part) ? <bdi dir="ltr">{part}</bdi> : part}
          {part === "/" && <wbr />}
        </Fragment>
      ))}
    </span>
  );
}
