import { z } from "zod";
import { timestamp } from "../fields.js";
import { anyPage, pageOf } from "../lists.js";
import { scheduleInput, scheduleRecord, scheduleRef, scheduleRunInput } from "../schedules.js";
import { mutation, operators, query, readers } from "./define.js";

export const scheduleProcedures = {
  "schedules.put": mutation(operators, scheduleInput, scheduleRecord.extend({ next_runs: z.array(timestamp) })),
  "schedules.run": mutation(operators, scheduleRunInput, z.object({ job_ids: z.array(z.string()) })),
  "schedules.delete": mutation(operators, scheduleRef, z.object({ deleted: z.boolean() })),
  "schedules.list": query(readers, anyPage, pageOf(scheduleRecord)),
};
