// Only a job's runner gets the login and the query of its URLs. But scanners and errors repeat the address that they were
// given, and every viewer reads what a runner sends, so those parts are hidden before it is stored.

import { unescape } from "node:querystring";

export type Hide = (text: string) => string;

/** JSON may escape the slashes, and JSON around that their escapes. An image such as `docker://alpine:3@sha256:…` has no login. */
const login = /(https?)?(:\\*\/\\*\/)([^/\\?#\s"<>]+)@(?!sha\d+:)/gi;
/** `name=value` in a query or a fragment, or a value alone. HTML writes `&amp;`, and Go's JSON `\u0026`. */
const parameter = /([?&#;]|\\u0026)(([^?&#;=\\\s"<>]*=)?[^?&#;\\\s"<>]+)/g;

export function mayHoldSecret(text: string): boolean {
  return text.search(login) >= 0 || text.search(parameter) >= 0;
}

/** Programs differ in what they encode. */
function decoded(text: string): string {
  return unescape(text).replaceAll("+", " ");
}

function loginHider(isSecret: (given: string, isWeb: boolean) => boolean): Hide {
  const replace = (whole: string, web: string | undefined, slashes: string, given: string): string =>
    isSecret(given, web !== undefined) ? `${web ?? ""}${slashes}***@` : whole;
  return (text) => (text.includes("@") ? text.replace(login, replace) : text);
}

/** Of any URL. On the web a user alone may be a token, but in `ssh://git@host` it is none. */
export const hideAnyLogin: Hide = loginHider((given, isWeb) => isWeb || given.includes(":"));

export function hiderOfLogins(urls: readonly URL[]): Hide {
  const logins = new Set(
    urls.map(({ username, password }) => decoded(password ? `${username}:${password}` : username)),
  );
  return loginHider((given) => logins.has(decoded(given)));
}

export function hiderOfParameters(urls: readonly URL[]): Hide {
  // A fragment with no `=` is a page's anchor or route.
  const given = urls.map(({ search, hash }) => (hash.includes("=") ? search + hash : search)).join("");
  const secrets = new Set([...given.matchAll(parameter)].map(([, , pair = ""]) => decoded(pair)));
  if (secrets.size === 0) return (text) => text;
  const lengths = [...new Set([...secrets].map(({ length }) => length))].sort((a, b) => b - a);

  function replace(whole: string, before: string, pair: string, name: string = ""): string {
    const text = decoded(pair);
    // A quote, a full stop or a scanner's payload may follow. A letter or a digit makes it another value.
    const end = lengths.find(
      (length) => length <= text.length && secrets.has(text.slice(0, length)) && !/[a-z\d]/i.test(text.charAt(length)),
    );
    if (end === undefined) return whole;
    const rest = unescape(pair).slice(end);
    return `${before}${name}***${pair.endsWith(rest) ? rest : encodeURIComponent(rest)}`;
  }
  return (text) => text.replace(parameter, replace);
}

/** For text that people read: any login, and the parameters of these URLs. */
export function hiderOf(urls: readonly URL[]): Hide {
  const hideParameters = hiderOfParameters(urls);
  return (text) => hideParameters(hideAnyLogin(text));
}
