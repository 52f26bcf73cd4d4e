import { randomUUID } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { lstat, mkdir, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { digestAll, measured } from "../client/blobs/content.js";
import { createFileClient, type FileDownload, retryTransfer } from "../client/blobs/index.js";
import { allPages } from "../client/endpoint.js";
import type { ArtifactRecord } from "../contract/blobs.js";
import { messageOf, WerkbankError } from "../contract/errors.js";
import { artifactPath } from "../contract/job-inputs.js";
import { parse } from "../contract/parse.js";
import type { Remote, RemoteOptions } from "./remote.js";
import { Failure, printJson, printLines, safeLine, withProgress } from "./terminal.js";

export interface DownloadOptions extends RemoteOptions {
  to: string;
  attempt?: number;
}

/** Makes the folders of an artifact. One that is a link would let the job write wherever that leads. */
async function placeFor(root: string, path: string): Promise<string> {
  let place = root;
  for (const name of parse(artifactPath, path).split("/")) {
    await mkdir(place, { recursive: true });
    if (place !== root && (await lstat(place)).isSymbolicLink()) throw new Error(`${place} is a symbolic link`);
    place = join(place, name);
  }
  return place;
}

async function isThere(file: string, { size, sha256 }: ArtifactRecord): Promise<boolean> {
  const stats = await lstat(file).catch(() => undefined);
  return stats?.isFile() === true && stats.size === size && (await digestAll(createReadStream(file))).sha256 === sha256;
}

/** The file appears only when it is whole. */
async function save({ chunks, size, close }: FileDownload, file: string): Promise<void> {
  const partial = join(dirname(file), `.werkbank-${randomUUID()}`);
  try {
    await withProgress(`downloading ${file}`, (onProgress) => {
      const arriving = measured(chunks, (done) => onProgress(done, size));
      return pipeline(arriving, createWriteStream(partial));
    });
    await rename(partial, file);
  } finally {
    close();
    await rm(partial, { force: true });
  }
}

export async function download(
  { client, connection, tenant }: Remote,
  job_id: string,
  options: DownloadOptions,
): Promise<void> {
  if ((await stat(options.to).catch(() => undefined))?.isDirectory() === false) {
    throw new Failure(2, `--to: ${options.to} is not a folder`);
  }
  const files = createFileClient(connection);
  const written: (ArtifactRecord & { file: string })[] = [];
  let { attempt } = options;
  for await (const artifact of allPages((page) => client.artifacts.list.query({ tenant, job_id, attempt, ...page }))) {
    const { path } = artifact;
    attempt = artifact.attempt;
    try {
      const file = await placeFor(options.to, path);
      const fetch = async (): Promise<void> => save(await files.openArtifact({ tenant, job_id, attempt, path }), file);
      if (!(await isThere(file, artifact))) await retryTransfer(fetch);
      written.push({ ...artifact, file });
      if (!options.json) await printLines([safeLine(file)]);
    } catch (cause) {
      throw new WerkbankError("unavailable", `${path}: ${messageOf(cause)}`, { cause });
    }
  }
  if (options.json) await printJson(written);
  const whose = options.attempt === undefined ? "job" : `attempt ${options.attempt} of job`;
  if (written.length === 0) throw new Failure(1, `${whose} ${job_id} has no artifacts`);
}
