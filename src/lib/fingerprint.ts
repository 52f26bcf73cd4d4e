import { hash } from "node:crypto";
import type { DastFinding } from "../contract/findings.js";

export type FingerprintPart = string | number | undefined;

/** The SHA-256 of the parts as a JSON array, in which a missing part is null. Changing this reopens every finding. */
export function fingerprintOf(parts: readonly FingerprintPart[]): string {
  return hash("sha256", JSON.stringify(parts));
}

/** A DAST finding's own fingerprint, or else the one that the server gives it. */
export function dastFingerprint(finding: DastFinding): string {
  const { fingerprint, scanner, rule_id, title, method, endpoint, parameter } = finding;
  if (fingerprint != null) return fingerprint;
  const parts = [scanner, rule_id, title, method?.toUpperCase(), normaliseEndpoint(endpoint), parameter];
  return fingerprintOf(parts.map((part) => part ?? undefined));
}

export const edition = /[ _-]\(?(?:oss|pro|professional|ce|ee|community|enterprise|free)(?: edition)?\)?$/i;

/**
 * A scanner's name without its edition. Letter case counts, because Trivy is `Trivy` in SARIF and `trivy` in CycloneDX,
 * which holds no secrets or misconfigurations and so must not close them. Semgrep changed its case between releases.
 */
export function scannerFamily(scanner: string): string {
  const name = scanner.replace(edition, "");
  return name === "Semgrep" ? "semgrep" : name;
}

/** What stays the same about an address from one scan to the next. Text that is no URL stays as written. */
export function normaliseEndpoint(endpoint: string): string {
  // `example.com:22` parses as a URL too, so the slashes decide.
  const url = /^\s*[a-z][a-z0-9+.-]*:\/\//i.test(endpoint) ? URL.parse(endpoint) : null;
  if (!url) return endpoint;
  const path = url.pathname.replaceAll(/;jsessionid=[^;/]*/gi, "");
  const names = [...new Set(url.searchParams.keys())].sort().map(encodeURIComponent);
  return `${url.protocol}//${url.host.toLowerCase()}${path}${names.length > 0 ? "?" : ""}${names.join("&")}`;
}

/** A network scanner's endpoint, such as `db.example:5432/tcp`. */
export function portEndpoint(host: string, port: number, protocol: string): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}/${protocol}`;
}

const usualPorts: Record<string, number> = { "http:": 80, "ws:": 80, "https:": 443, "wss:": 443 };

/** The parts of a URL, of what `portEndpoint` writes, or of a bare host. */
export function hostAndPort(endpoint: string): { host: string; port: number | undefined; protocol: string } {
  // Nessus may give a URL as the name of a host.
  const url = endpoint.includes("://") ? URL.parse(endpoint.replace(/^\[(.*)\]:\d+\/\w+$/, "$1")) : null;
  const [, name, given, protocol] = (url ? null : /^(\[.*\]|[^:]*):(\d+)(?:\/(\w+))?$/.exec(endpoint)) ?? [];
  const port = url ? url.port || (usualPorts[url.protocol] ?? 0) : given;
  const host = (url?.hostname ?? name ?? endpoint).replace(/^\[(.*)\]$/, "$1").toLowerCase();
  return { host, port: port === undefined ? undefined : Number(port), protocol: protocol ?? "tcp" };
}

/** An endpoint's host, with its port if it has one, such as `shop.example:443/tcp`. */
export function siteOf(endpoint: string, rename = (host: string): string => host): string {
  const { host, port, protocol } = hostAndPort(endpoint);
  return port === undefined ? rename(host) : portEndpoint(rename(host), port, protocol);
}

export const hashOfHost = (host: string): string => fingerprintOf([host]).slice(0, 24);
