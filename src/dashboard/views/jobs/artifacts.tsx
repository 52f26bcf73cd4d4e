import type { ReactNode } from "react";
import type { Endpoint } from "../../../client/endpoint.js";
import { toWerkbankError } from "../../../client/errors.js";
import type { ArtifactRecord } from "../../../contract/blobs.js";
import { refreshMs, useReply, useSession } from "../../app/session.js";
import { fetchFile, saveFile } from "../../ui/download.js";
import { formatBytes } from "../../ui/format.js";
import { Card } from "../../ui/layout.js";
import { useAction } from "../../ui/notices.js";
import { Loaded } from "../../ui/states.js";
import { Note } from "../../ui/table.js";
import { Path, reveal } from "../../ui/text.js";
import type { JobRef } from "./records.js";

async function download(endpoint: Endpoint, jobRef: JobRef, { path, attempt }: ArtifactRecord): Promise<void> {
  const file = await fetchFile(endpoint, "/api/v1/werkbank/artifacts", { ...jobRef, path, attempt: String(attempt) });
  saveFile(reveal(path.slice(path.lastIndexOf("/") + 1)), [file]);
}

interface ArtifactsProps {
  jobRef: JobRef;
  /** How many have ended. The list is fetched again when that changes. */
  attempts: number;
  /** The attempt whose files are wanted, if not the last that kept any. */
  chosen: number | undefined;
}

export function Artifacts({ jobRef, attempts, chosen }: ArtifactsProps): ReactNode {
  const { endpoint } = useSession();
  // An attempt keeps no more files than one page holds.
  const all = { ...jobRef, attempt: chosen, limit: 1000 };
  const options = { refetchInterval: refreshMs.slow };
  const query = useReply(`artifacts of ${attempts} attempts`, ({ artifacts }) => artifacts.list.query, all, options);
  const save = useAction("Nothing was saved", (artifact: ArtifactRecord) => download(endpoint, jobRef, artifact));
  // A submitter may read only the files of its own jobs, and no record says whose a job is.
  const isAnothers = query.isError && toWerkbankError(query.error).code === "forbidden";
  if (isAnothers || query.isPending || query.data?.items.length === 0) return null;
  return (
    <Card title="Artifacts" actions={save.isPending && <span className="muted">Downloading…</span>}>
      <Loaded query={query}>
        {({ items }) => (
          <ul className="digest scrolled">
            {items.map((artifact) => (
              <li key={`${artifact.attempt}/${artifact.path}`}>
                <div>
                  <Path>{artifact.path}</Path>
                  <Note>{`${formatBytes(artifact.size)}${attempts > 1 || artifact.attempt > 1 ? `, attempt ${artifact.attempt}` : ""}`}</Note>
                </div>
                <button
                  aria-label={`Download ${reveal(artifact.path)}`}
                  aria-disabled={save.isPending}
                  onClick={() => save.run(artifact)}
                >
                  Download
                </button>
              </li>
            ))}
          </ul>
        )}
      </Loaded>
    </Card>
  );
}
