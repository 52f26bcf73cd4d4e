import type { Client } from "../../../client/endpoint.js";
import { toWerkbankError } from "../../../client/errors.js";
import type { FindingRecord } from "../../../contract/index.js";
import { reasonOf } from "../../app/server.js";
import { formatCount, plural } from "../../ui/format.js";
import type { Outcome } from "../../ui/notices.js";
import { shorten } from "../../ui/text.js";
import { refOf } from "../links.js";
import type { Verdict } from "./verdict.js";

/** A notice may be read on another finding's page, so it names its own. */
export const quotedTitle = ({ title }: FindingRecord): string => `“${shorten(title, 80)}”`;

/** An `undo_id` for changes in these tenants, and the action that undoes them all. */
export function undoable(client: Client): { undo_id: string; undoIn: (tenants: string[]) => Outcome["undo"] } {
  // `randomUUID` is missing on a page that is served over plain HTTP.
  const undo_id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  async function undo(tenants: string[]): Promise<Outcome> {
    let [count, skipped] = [0, 0];
    for (const tenant of new Set(tenants)) {
      const reply = await client.findings.undoTriage.mutate({ tenant, undo_id });
      count += reply.count;
      skipped += reply.skipped;
    }
    const rest = skipped > 0 ? ` ${formatCount(skipped)} had changed since, and that stands.` : "";
    return { text: `Undone for ${plural(count, "finding")}.${rest}`, isFailure: skipped > 0 };
  }
  return { undo_id, undoIn: (tenants) => (tenants.length > 0 ? () => undo(tenants) : undefined) };
}

const callsAtOnce = 5;

/**
 * Gives each finding the verdict, or with null takes its triage back, and says how that went. The server refuses one whose
 * triage has changed since it was seen. `done` words the count of those that were changed.
 */
export async function saveVerdicts(
  client: Client,
  findings: FindingRecord[],
  verdict: Verdict | null,
  done: (count: string) => string,
  preview?: string,
): Promise<Outcome> {
  const { undo_id, undoIn } = undoable(client);
  const saved: FindingRecord[] = [];
  const lost: FindingRecord[] = [];
  const errors: unknown[] = [];
  async function save(seen: FindingRecord): Promise<void> {
    const ref = { ...refOf(seen), triage_version: seen.triage_version, job_id: preview, undo_id };
    try {
      await (verdict ? client.findings.triage.mutate({ ...ref, ...verdict }) : client.findings.untriage.mutate(ref));
      saved.push(seen);
    } catch (error) {
      if (toWerkbankError(error).code === "conflict") lost.push(seen);
      else errors.push(error);
    }
  }
  for (let start = 0; start < findings.length && errors.length === 0; start += callsAtOnce) {
    await Promise.all(findings.slice(start, start + callsAtOnce).map(save));
  }
  if (saved.length === 0 && errors.length > 0) throw errors[0];
  const others = lost.length > 3 ? ` and ${plural(lost.length - 3, "other")}` : "";
  const sentences = [
    saved.length > 0 && `${done(plural(saved.length, "finding"))}.`,
    lost.length > 0 &&
      `Not saved: ${lost.slice(0, 3).map(quotedTitle).join(", ")}${others}. Someone else's triage or a scan came first, and that stands.`,
    errors.length > 0 && `The rest failed: ${reasonOf(errors[0])}.`,
  ];
  return {
    text: sentences.filter(Boolean).join(" "),
    isFailure: saved.length < findings.length,
    undo: undoIn(saved.map(({ tenant }) => tenant)),
  };
}
