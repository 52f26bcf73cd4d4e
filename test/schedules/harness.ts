import { scheduleInput } from "../../src/contract/schedules.js";
import { parse } from "../../src/contract/parse.js";
import { fireSchedules } from "../../src/schedules/fire.js";
import { putSchedule } from "../../src/schedules/schedules.js";
import { useQueue } from "../sql/harness.js";

export const job = { type: "dast", target_id: "shop" } as const;

export function useSchedules() {
  const world = useQueue();
  const hourly = { tenant: "acme", name: "scan", cron: "0 * * * *", job };
  return Object.assign(world, {
    put: (fields = {}, now = "2027-01-01T00:30:00Z") =>
      putSchedule(world.call({ now: new Date(now) }), parse(scheduleInput, { ...hourly, ...fields })),
    fire: async (now: string | number, options = {}) =>
      (await fireSchedules(world.call({ now: new Date(now), ...options }))).fired,
  });
}
