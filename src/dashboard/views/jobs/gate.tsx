import type { ReactNode } from "react";
import { familyStatus } from "../../../contract/family.js";
import type { Severity } from "../../../contract/index.js";
import { gateDoubts } from "../../../lib/gate.js";
import { useRoute } from "../../app/route.js";
import { useReply } from "../../app/session.js";
import { severities } from "../../ui/badge.js";
import { plural } from "../../ui/format.js";
import { Loaded } from "../../ui/states.js";
import { Text } from "../../ui/text.js";
import type { JobDetail, JobRef } from "./records.js";

/** The severity of the gate that the address names. The server does not know of a gate, so its link says. */
export function useFailOn(): Severity | undefined {
  const { fail_on } = useRoute().params;
  return severities.find((severity) => severity === fail_on);
}

/** The verdict that `--fail-on` gives this job now. With no severity, it names the least strict gate that the job fails. */
export function Gate({ jobRef, record }: { jobRef: JobRef; record: JobDetail }): ReactNode {
  const asked = useFailOn();
  const allowsIncomplete = useRoute().params.allow_incomplete !== undefined;
  const where = { ...jobRef, fail_on: asked ?? "info" };
  const query = useReply(
    "gate",
    ({ findings }) =>
      (input: typeof where, options) =>
        Promise.all([
          findings.count.query(input, options),
          findings.count.query({ ...input, unconfirmed: true }, options),
        ]),
    where,
  );
  return (
    <Loaded query={query}>
      {([blocking, leftOut]) => {
        const unconfirmed = allowsIncomplete || !record.result?.scanners ? undefined : leftOut;
        const level = asked ?? severities.find((one) => blocking.severities[one] || unconfirmed?.severities[one]);
        // `severities` goes by how the target rates a finding now, and a gate by how the job did. So only `count` may pass one.
        const [count = 0, missing = 0] = [blocking, unconfirmed].map((counts) =>
          asked ? counts?.count : level && counts?.severities[level],
        );
        const doubts = allowsIncomplete ? [] : gateDoubts([record]).map(({ problem }) => problem);
        // The jobs that it spawned are judged on their own pages. A cancel may have kept it from spawning any.
        const status = record.spawned?.count ? record.status : familyStatus(record);
        if (status !== "succeeded") doubts.unshift(`job ${record.job.id} ended as ${status}`);
        const problems = [
          count > 0 &&
            `${plural(count, record.job.preview ? "new finding" : "open finding")} of severity ${level} or above`,
          missing > 0 &&
            `${plural(missing, "open finding")} of severity ${level} or above left out, with no sign of a repair`,
          ...doubts,
        ].filter((problem) => problem !== false);
        const gate = asked ? `the gate at ${asked}` : level && doubts.length === 0 ? `a gate at ${level}` : "any gate";
        return (
          <section className={`notice warnings ${problems.length > 0 ? "bad" : "done"}`} aria-label="Gate">
            <strong>{`Judged alone and as triaged now, this job ${problems.length > 0 ? "fails" : "passes"} ${gate}`}</strong>
            {allowsIncomplete && ", which allows an incomplete scan"}
            <ul>
              {problems.map((problem) => (
                <li key={problem}>
                  <Text>{problem}</Text>
                </li>
              ))}
            </ul>
          </section>
        );
      }}
    </Loaded>
  );
}
