import { open } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { AwsV4Signer } from "aws4fetch";
import { errorCode, WerkbankError } from "../../contract/errors.js";
import type { Job } from "../../contract/job.js";
import type { Config, S3Config } from "../config-schema.js";
import { isAllowedHost } from "../../contract/hosts.js";
import { download } from "./download.js";

export interface Source {
  /** SHA-256 in lower-case hex. Only a URL may come without one. */
  digest: string | undefined;
  open(signal: AbortSignal): Promise<Readable>;
}

export function s3Credentials(): { accessKeyId: string; secretAccessKey: string; sessionToken?: string } {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, AWS_SESSION_TOKEN } = process.env;
  if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey, sessionToken: AWS_SESSION_TOKEN };
  throw new WerkbankError("invalid", "[blobs.s3] needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to be set");
}

function checkHost(url: URL, config: Config): void {
  if (isAllowedHost(url, config.allow_input_hosts)) return;
  throw new WerkbankError("forbidden", `the host ${url.host} is not allowed by this runner's allow_input_hosts`);
}

/** The operator's own store needs no entry in `allow_input_hosts`, but wherever else it redirects to does. */
function fromStore(url: URL, config: Config, signal: AbortSignal, headers?: Record<string, string>): Promise<Readable> {
  const checkRedirect = (to: URL): void => (to.origin === url.origin ? undefined : checkHost(to, config));
  return download({ url, headers, checkRedirect, signal });
}

async function signS3(s3: S3Config, path: string): Promise<{ url: URL; headers: Record<string, string> }> {
  const url = `${s3.endpoint.replace(/\/+$/, "")}/${path.split("/").map(encodeURIComponent).join("/")}`;
  const signed = await new AwsV4Signer({ url, service: "s3", region: s3.region, ...s3Credentials() }).sign();
  return { url: signed.url, headers: Object.fromEntries(signed.headers) };
}

async function fromFolder(path: string, digest: string): Promise<Readable> {
  try {
    return (await open(path)).createReadStream();
  } catch (cause) {
    if (errorCode(cause) !== "ENOENT") throw cause;
    throw new WerkbankError("not_found", `the blob sha256:${digest} was not found in this runner's store`, { cause });
  }
}

function blobSource(blob: string, tenant: string, config: Config): Source {
  const digest = /^sha256:([0-9a-f]{64})$/.exec(blob.trim().toLowerCase())?.[1];
  if (!digest) throw new WerkbankError("invalid", 'the blob must be a digest: "sha256:" and 64 hex digits');
  const fill = (template: string): string => template.replaceAll("{tenant}", tenant).replaceAll("{digest}", digest);
  const { dir, url, s3 } = config.blobs ?? {};
  if (dir) return { digest, open: () => fromFolder(join(fill(dir), digest), digest) };
  if (url) return { digest, open: (signal) => fromStore(new URL(fill(url)), config, signal) };
  if (!s3) throw new WerkbankError("invalid", "this runner has no [blobs] store");
  return {
    digest,
    async open(signal) {
      const signed = await signS3(s3, fill(`${s3.bucket}/${s3.prefix}${digest}`));
      return fromStore(signed.url, config, signal, signed.headers);
    },
  };
}

/** Where an input comes from. Throws if the job may not have it, whether or not it is in the cache. */
export function sourceOf(input: Job["inputs"][string], tenant: string, config: Config): Source {
  if (input.url === undefined) return blobSource(input.blob ?? "", tenant, config);
  const url = new URL(input.url);
  checkHost(url, config);
  return {
    digest: input.sha256?.toLowerCase(),
    open: (signal) => download({ url, signal, checkRedirect: (to) => checkHost(to, config) }),
  };
}
