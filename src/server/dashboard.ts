import { extname } from "node:path";
import type { Reply } from "../api/routes.js";
import { readPackageFile } from "../db/package-files.js";

const contentTypes: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};

const securityPolicy =
  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
  "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

function readIfThere(name: string): string | undefined {
  try {
    return readPackageFile(`dist/dashboard/${name}`);
  } catch {
    return undefined;
  }
}

/** The dashboard's file at this path, if there is one. */
export function dashboardFile(path: string): Reply | undefined {
  const isAsset = /^\/assets\/[\w-]+\.\w+$/.test(path);
  if (!isAsset && path !== "/") return undefined;
  const name = isAsset ? path.slice(1) : "index.html";
  const body = readIfThere(name);
  if (!body) return undefined;
  const headers = {
    "content-type": contentTypes[extname(name)] ?? "application/octet-stream",
    "content-security-policy": securityPolicy,
    "referrer-policy": "no-referrer",
    // An asset's name holds a hash of its content.
    "cache-control": isAsset ? "max-age=31536000, immutable" : "no-cache",
  };
  return { status: 200, body, headers };
}
