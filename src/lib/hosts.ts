interface HostRule {
  subdomains: boolean;
  name: string;
  port: number | undefined;
}

const ruleSyntax = /^(\*\.)?([^\s*/\\@?#:[\]]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?$/i;

function withoutRootDot(hostname: string): string {
  return hostname.replace(/\.$/, "");
}

function parseRule(text: string): HostRule | undefined {
  const [, star, host, port] = ruleSyntax.exec(text) ?? [];
  if (host === undefined || !URL.canParse(`http://${host}`)) return undefined;
  // The URL parser spells names and addresses as it will spell them in a job's URLs.
  const name = withoutRootDot(new URL(`http://${host}`).hostname);
  return { subdomains: star !== undefined, name, port: port === undefined ? undefined : Number(port) };
}

export const isHostRule = (text: string): boolean => text === "*" || parseRule(text) !== undefined;

export function isAllowedHost(url: URL, rules: readonly string[]): boolean {
  const name = withoutRootDot(url.hostname);
  const port = Number(url.port || (url.protocol === "https:" ? 443 : 80));
  return rules.some((text) => {
    if (text === "*") return true;
    const rule = parseRule(text);
    if (!rule || (rule.port !== undefined && rule.port !== port)) return false;
    return rule.subdomains ? name.endsWith(`.${rule.name}`) : name === rule.name;
  });
}
