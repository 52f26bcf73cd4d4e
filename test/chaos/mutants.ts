import type { Claim } from "./check.js";
import type { Edit } from "./product.js";

const inFunction = (within: string, find: Edit["find"], put: string): Edit => ({
  file: "migrations",
  within,
  find,
  put,
});

/** Each takes one safeguard out of a copy of the product, and names the claim that the checker must then refute. */
export const mutants: Record<string, { refutes: Claim; edits: Edit[] }> = {
  "token-check": {
    refutes: "tokens",
    edits: ["lock_lease", "complete_batch", "describe_scan", "held_scan"].map((name) =>
      inFunction(name, /\bl\.lease_token = (p_token|item\.token)/g, "l.lease_token is not null"),
    ),
  },

  "row-lock": {
    refutes: "owners",
    edits: [
      inFunction("lock_lane", "for update skip locked", ""),
      // An update by ctid passes over a row that changed meanwhile, which would stand in for the lock.
      inFunction(
        "activate_jobs",
        "u where l.ctid = u.row_id",
        "u join werkbank.live_jobs seen on seen.ctid = u.row_id where l.tenant = seen.tenant and l.id = seen.id",
      ),
    ],
  },

  // Two runners whose leases shared a statement each get the other's jobs.
  "mixed-answers": {
    refutes: "owners",
    edits: [
      {
        file: "dist/server/queue/lease-statement.js",
        find: "rowsByAsker[row.asker]",
        put: "rowsByAsker[askers.length - 1 - row.asker]",
      },
    ],
  },

  "chain-hold": {
    refutes: "chains",
    edits: [inFunction("start_chain", "p_now from unnest(v_keys) key", "$& where false")],
  },

  "rate-count": {
    refutes: "rates",
    edits: [inFunction("count_rate_leases", "where j.rate is not null", "where false")],
  },

  "family-wait": {
    refutes: "families",
    edits: [inFunction("status_of", "when f.finished_at is null then 'live'", "when false then 'live'")],
  },

  // It still ends the commands of a runner that has died, and waits for ever for one that is frozen.
  watchdog: {
    refutes: "devices",
    edits: [{ file: "dist/runner/stock/watchdog-process.js", find: "now < order.termAt", put: "true" }],
  },

  redelivery: {
    refutes: "events",
    edits: [inFunction("settle_deliveries", "any(p_delivered)", "any(p_delivered || p_failed)")],
  },

  // The result is committed first, and the server then stores its findings with a second statement.
  "shared-transaction": {
    refutes: "results",
    edits: [
      inFunction(
        "complete_scan",
        "perform werkbank.store_scan(v_scan, p_matched);",
        "insert into public.later values (p_token, v_scan, p_matched);",
      ),
      inFunction(
        "complete_scan",
        /^create /g,
        "create table public.later (token bytea primary key, scan werkbank.scan, matched werkbank.matched_scan);\ncreate ",
      ),
      {
        file: "dist/server/queue/complete.js",
        find: 'if (answer !== "lease_lost" && answer !== "duplicate")',
        put: `const second = sql\`select werkbank.store_scan(scan, matched) from public.later where token = \${row.token}::text::bytea\`;
          if (typeof answer === "object") await call.db.rows(second);
          $&`,
      },
    ],
  },
};
