#!/usr/bin/env node
// Follows links within one origin, and reports missing protections. It only sends GET requests.
import { writeFileSync } from "node:fs";

const scanner = "crawl";
const start = new URL(process.env.WERKBANK_DAST_URL);
const maxDepth = Number(process.env.WERKBANK_DAST_MAX_CRAWL_DEPTH ?? 2);
const maxPages = 1000;

const depths = new Map([[start.href, 0]]);
const findings = [];
let sawPage = false;

function visitLater(link, from, depth) {
  if (depth > maxDepth || !URL.canParse(link, from)) return;
  const url = new URL(link, from);
  url.hash = "";
  if (url.origin === start.origin && !depths.has(url.href)) depths.set(url.href, depth);
}

for (const [url, depth] of depths) {
  // A crawl that stopped early must fail, or it would close the findings of the pages that it missed.
  if (depths.size > maxPages) throw new Error(`the app has more than ${maxPages} pages`);
  // Redirects are followed by hand, since one may lead to a host that is not the target.
  const response = await fetch(url, { redirect: "manual" });
  const { headers, status } = response;
  const body = await response.text();
  console.log(status, url);
  if (status >= 500 || status === 429 || (depth === 0 && status >= 400)) throw new Error(`${url} answered ${status}`);
  sawPage ||= response.ok;

  const report = (rule_id, severity, title, parameter) =>
    findings.push({ scanner, rule_id, severity, title, parameter, endpoint: url, method: "GET" });
  for (const cookie of headers.getSetCookie().filter((cookie) => !/;\s*httponly/i.test(cookie))) {
    report("cookie-httponly", "low", "Scripts can read a cookie", cookie.split("=")[0]);
  }
  if (headers.has("location")) visitLater(headers.get("location"), url, depth);
  if (!response.ok || !headers.get("content-type")?.includes("html")) continue;
  if (!headers.has("content-security-policy")) report("csp", "medium", "No Content-Security-Policy");
  for (const [, link] of body.matchAll(/href=["']([^"']*)/gi))
    visitLater(link.replaceAll("&amp;", "&"), url, depth + 1);
}

if (!sawPage) throw new Error(`${start} only redirects, and no page of its origin was reached`);

writeFileSync(
  "out/result.json",
  JSON.stringify({ output: { pages: depths.size }, dast_findings: findings, scanned: [scanner] }),
);
