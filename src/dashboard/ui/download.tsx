import { type ReactNode, useEffect, useRef, useState } from "react";
import { allPages, type Endpoint } from "../../client/endpoint.js";
import type { blobRoutes } from "../../contract/blobs.js";
import { WerkbankError } from "../../contract/errors.js";
import type { Page } from "../../contract/lists.js";
import { ask, reasonOf } from "../app/server.js";
import { formatCount } from "./format.js";
import { useAction } from "./notices.js";

export interface Format<Item> {
  label: string;
  fileName: string;
  write: (items: AsyncIterable<Item>) => AsyncIterable<string>;
}

interface DownloadProps<Item> {
  /** Leads the buttons, and their names. */
  verb: string;
  formats: Format<Item>[];
  list: (paging: { limit: number; cursor: string | null }, options: { signal: AbortSignal }) => Promise<Page<Item>>;
}

/** Importing the routes would bring zod into the page. This type keeps their copies right. */
type Route = (typeof blobRoutes)["artifact" | "sbom"];

/** A plain link could not carry the token, so a stored file passes through the browser's memory. */
export async function fetchFile(endpoint: Endpoint, route: Route, query: Record<string, string>): Promise<Blob> {
  const response = await ask(`${endpoint.root}${route}?${new URLSearchParams(query)}`, {
    headers: await endpoint.headers(),
  });
  if (response.status === 404) throw new WerkbankError("not_found", "the file is no longer stored");
  if (!response.ok) throw new WerkbankError("internal", `the server answered with HTTP ${response.status}`);
  return response.blob();
}

/** The type is one that no browser shows as a page, since the content may be a scanner's. */
export function saveFile(fileName: string, parts: BlobPart[]): void {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
  // The browser reads the blob after the click has returned.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Saves every page of a list as one file. If a page fails, nothing is saved: half a report would look like a whole one. */
export function Download<Item>({ verb, formats, list }: DownloadProps<Item>): ReactNode {
  const [count, setCount] = useState(0);
  const running = useRef<AbortController>(undefined);
  useEffect(() => () => running.current?.abort(), []);
  const download = useAction("Nothing was saved", async ({ fileName, write }: Format<Item>) => {
    running.current = new AbortController();
    const { signal } = running.current;
    setCount(0);
    const items = allPages(async (paging) => {
      const page = await list(paging, { signal });
      setCount((sum) => sum + page.items.length);
      return page;
    });
    try {
      const parts: string[] = [];
      for await (const part of write(items)) parts.push(part);
      return saveFile(fileName, parts);
    } catch (error) {
      return signal.aborted ? undefined : { text: `Nothing was saved: ${reasonOf(error)}`, isFailure: true };
    }
  });
  const isGroup = formats.length > 1;
  return (
    <>
      {download.isPending && (
        <>
          <span role="status" className="muted">
            {formatCount(count)} fetched…
          </span>
          <button onClick={() => running.current?.abort()}>Stop</button>
        </>
      )}
      <span className="joined">
        {isGroup && <span className="muted">{verb}</span>}
        {formats.map((format) => (
          <button
            key={format.label}
            aria-label={`${verb} ${format.label}`}
            aria-disabled={download.isPending}
            onClick={() => download.run(format)}
          >
            {isGroup ? format.label : `${verb} ${format.label}`}
          </button>
        ))}
      </span>
    </>
  );
}
