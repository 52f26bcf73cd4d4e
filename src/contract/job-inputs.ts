import { z } from "zod";
import { bounded, httpUrl, storableText } from "./fields.js";
import { limits } from "./limits.js";
import { strictTable } from "./strict-table.js";

export const inputSchema = strictTable({
  blob: storableText.min(1).optional(),
  url: httpUrl.optional(),
  sha256: z
    .string()
    .regex(/^[0-9a-fA-F]{64}$/, "must be 64 hex digits")
    .optional(),
})
  .refine((input) => (input.blob === undefined) !== (input.url === undefined), "must have either blob or url")
  .refine((input) => input.sha256 === undefined || input.url !== undefined, "sha256 goes with url only");

export const collectSchema = strictTable({
  reports: bounded(z.array(storableText.min(1)), limits.jobEntries).optional(),
  dast: strictTable({ url: httpUrl, max_crawl_depth: z.int().min(0).optional() }).optional(),
});
