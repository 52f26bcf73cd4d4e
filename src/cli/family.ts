import type { Client } from "../client/endpoint.js";
import { isFamilyFinal } from "../contract/family.js";
import type { JobRecord } from "../contract/records.js";
import { fewNotes } from "../contract/result.js";
import { waitUntilFinal } from "../contract/wait-for-job.js";
import { allItems, patiently } from "./follow.js";
import { counted, say } from "./terminal.js";

/** The jobs that one result added, oldest first, each replaced by its newest retry. */
async function membersOf(client: Client, { job }: JobRecord): Promise<JobRecord[]> {
  const filter = { tenant: job.tenant, spawned_by: job.id, limit: 1000 };
  const newestFirst = await allItems((page) => patiently(() => client.jobs.list.query({ ...filter, ...page })));
  const [firstOf, newest] = [new Map<string, string>(), new Map<string, JobRecord>()];
  for (const record of newestFirst.reverse()) {
    const first = firstOf.get(record.retry_of ?? "") ?? record.job.id;
    firstOf.set(record.job.id, first);
    newest.set(first, record);
  }
  return [...newest.values()];
}

async function familyOf(client: Client, given: JobRecord): Promise<JobRecord[]> {
  const { tenant, id } = given.job;
  const record = isFamilyFinal(given) ? given : await waitUntilFinal(client, { tenant, job_id: id });
  const family = [record];
  for (const member of record.spawned ? await membersOf(client, record) : []) {
    for (const descendant of await familyOf(client, member)) family.push(descendant);
  }
  return family;
}

/** The final record of each job, followed by those of all that it spawned. Their warnings are shown once each. */
export async function withFamilies(client: Client, records: JobRecord[]): Promise<JobRecord[]> {
  const families: JobRecord[][] = [];
  for (const record of records) {
    const family = await familyOf(client, record);
    families.push(family);
    const members = family.slice(1);
    if (members.length === 0) continue;
    const succeeded = members.filter(({ status }) => status === "succeeded").length;
    say(`${record.job.id}: ${succeeded} of ${counted(members.length, "spawned job")} succeeded`);
    for (const warning of fewNotes(members.flatMap(({ result }) => result?.warnings ?? [])))
      say(`${record.job.id}: warning of a spawned job: ${warning}`);
  }
  return families.flat();
}
