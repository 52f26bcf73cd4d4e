import { sql } from "drizzle-orm";
import { z } from "zod";
import { mapTexts } from "../../contract/json.js";
import { limits } from "../../contract/limits.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import { logRecord } from "../../contract/records.js";
import { cutMark } from "../../contract/text.js";
import { oneTenant } from "../access/allowed.js";
import { hiderOf, mayHoldSecret } from "../access/url-secrets.js";
import { type Call, jsonParam, nowParam, selectValue } from "../db/call.js";
import { type LeaseRef, leaseRefusal } from "../db/completion.js";
import { pageSize, readCursor, selectPage } from "../db/paging.js";
import { answerOne, lostLease } from "./answers.js";
import { unknownJob } from "./job-record.js";
import { hideJobUrls } from "./job-urls.js";
import { readLeaseRef } from "./lease-token.js";
import { shared, weightOfText } from "./sharing.js";
import type { QueueCall } from "./state.js";

const appendAnswers = z.array(z.object({ appended: z.boolean(), cancelled: z.boolean().nullable() }).or(leaseRefusal));

const sharedEntries = shared({
  share: "writes",
  weigh: ({ text }: LeaseRef & { seq: number; text: string }) => 1 + weightOfText(text),
  run: (call, entries) =>
    selectValue(
      call,
      appendAnswers,
      sql`werkbank.append_logs(${jsonParam(entries)}, ${limits.logBytes}::integer, ${`${cutMark}\n`}::text, ${nowParam(call)})`,
    ),
});

export async function appendLog(
  call: QueueCall,
  input: ParsedInputOf<"jobs.appendLog">,
): Promise<OutputOf<"jobs.appendLog">> {
  const [{ seq, text, heartbeat } = input] = await hideJobUrls(
    call,
    [input],
    (entry) => mayHoldSecret(entry.text) || mayHoldSecret(entry.heartbeat?.progress?.message ?? ""),
    (entry, urls) => ({ ...entry, ...mapTexts({ text: entry.text, heartbeat: entry.heartbeat }, hiderOf(urls)) }),
  );
  const { tenant, id, token } = readLeaseRef(call.allowedTenants, input);
  const { lease_ttl_secs: ttl_secs, progress } = heartbeat ?? {};
  const entry = { tenant, id, token, seq, text, renews: heartbeat != null, ttl_secs, progress };
  const answer = await answerOne(() => sharedEntries(call, call.allowedTenants, entry));
  if (typeof answer === "string") throw lostLease();
  return answer.cancelled === null ? { appended: answer.appended } : { ...answer, cancelled: answer.cancelled };
}

const cursorKey = z.object({ attempt: z.int32(), seq: z.int32() });

export async function listLogs(call: Call, input: ParsedInputOf<"jobs.logs">): Promise<OutputOf<"jobs.logs">> {
  const tenant = await oneTenant(call, input.tenant);
  const after = readCursor(input, cursorKey) ?? input.after ?? { attempt: 0, seq: 0 };
  const size = pageSize(input);
  const page = await selectPage(
    call,
    logRecord,
    sql`select to_json(entry) as item, json_build_object('attempt', attempt, 'seq', seq) as key from (
      select attempt, seq, text from werkbank.job_logs
      where tenant = ${tenant} and job_id = ${input.job_id}
        and (attempt, seq) > (${after.attempt}::integer, ${after.seq}::integer)
        ${input.attempt == null ? sql`` : sql`and attempt = ${input.attempt}::integer`}
      order by attempt, seq limit ${size + 1}::integer
    ) entry`,
    size,
  );
  if (page.items.length > 0) return page;
  const isKnown = sql`exists(select from werkbank.jobs where tenant = ${tenant} and id = ${input.job_id})`;
  if (!(await selectValue(call, z.boolean(), isKnown))) throw unknownJob(tenant, input.job_id);
  return page;
}
