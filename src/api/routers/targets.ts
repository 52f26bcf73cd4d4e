import { WerkbankError } from "../../contract/errors.js";
import { forgetTarget, listTargets } from "../../findings/targets.js";
import { askUntilFree } from "../../queue/busy.js";
import type { QueueCall } from "../../queue/context.js";
import { withinShare } from "../../queue/pool-shares.js";
import { guarded, inputOf, router } from "../trpc.js";

/** Another result for the same target may take seconds to store. */
const patienceMs = 10_000;

/** Repeats a change to a target's findings until it has the target to itself. Throws `busy` if it never does. */
export async function untilTargetFree<Answer extends object>(
  call: QueueCall,
  change: () => Promise<Answer | "target_busy">,
): Promise<Answer> {
  const ask = (): Promise<Answer | "target_busy"> => withinShare(call, "findings", change);
  const answer = await askUntilFree(ask, (given) => given === "target_busy", patienceMs);
  if (answer === "target_busy") throw new WerkbankError("busy", "a scan of the target is being stored; try again");
  return answer;
}

export const targetsRouter = router({
  list: guarded.input(inputOf("targets.list")).query(({ ctx, input }) => listTargets(ctx, input)),
  forget: guarded
    .input(inputOf("targets.forget"))
    .mutation(({ ctx, input }) => untilTargetFree(ctx, () => forgetTarget(ctx, input))),
});
