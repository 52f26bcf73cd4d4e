import { listFindings } from "../../findings/list.js";
import { triageFinding } from "../../findings/triage.js";
import { guarded, inputOf, router } from "../trpc.js";

export const findingsRouter = router({
  list: guarded.input(inputOf("findings.list")).query(({ ctx, input }) => listFindings(ctx, input)),
  triage: guarded.input(inputOf("findings.triage")).mutation(({ ctx, input }) => triageFinding(ctx, input)),
});
