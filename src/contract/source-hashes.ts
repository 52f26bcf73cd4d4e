// What a result says of the scanned files, so that the server can tell a repair from a scanner's silence without
// ever holding source.
import { z } from "zod";
import { longList, repairedText } from "./fields.js";
import { limits } from "./limits.js";

const path = repairedText(limits.textBytes);
const paths = longList(path, limits.resultItems);

/**
 * A file's path from the source folder, and a hash of its text. `folder/*` stands for all of a Terraform module, and
 * `folder/**` for all of a Helm chart. An empty hash means that the file was there and was not read.
 */
export const fileHash = z.object({ path, hash: z.string().max(64) });
export type FileHash = z.infer<typeof fileHash>;

/** The most lines that the outlines of one result have together, which keeps them under 10 MB. */
export const maxOutlinedLines = 1_000_000;

export const outlinedFile = fileHash.extend({ lines: z.string().nullish() });

/** One source folder. A file that none of these lists accounts for has gone. */
export const sourceHashes = z.object({
  /** `lines` is the file's outline, as `lib/outline.ts` packs it. It may be left out for a file that has not changed. */
  files: longList(outlinedFile, 2 * limits.resultItems),
  /** Files and folders that were not looked at, where `.` is the whole. They count as unchanged. */
  left_out: paths,
  /** Files that were looked for within those, and are not there. */
  gone: paths,
  /** The way to this folder from the top of its repository, such as `api/`. A file elsewhere has not gone. */
  subfolder: path.nullish(),
});
export type SourceHashes = z.input<typeof sourceHashes>;
