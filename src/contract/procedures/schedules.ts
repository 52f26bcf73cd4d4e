import { z } from "zod";
import { anyPage, pageOf } from "../lists.js";
import { scheduleInput, scheduleRecord, scheduleRef } from "../schedules.js";
import { mutation, operators, query, readers } from "./define.js";

export const scheduleProcedures = {
  "schedules.put": mutation(operators, scheduleInput, scheduleRecord),
  "schedules.delete": mutation(operators, scheduleRef, z.object({ deleted: z.boolean() })),
  "schedules.list": query(readers, anyPage, pageOf(scheduleRecord)),
};
