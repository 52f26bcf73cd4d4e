import { z } from "zod";
import * as queries from "../finding-queries.js";
import * as records from "../finding-records.js";
import { pageOf } from "../lists.js";
import { mutation, operators, query, readers, submitters } from "./define.js";

const count = z.object({ count: z.int() });

export const findingProcedures = {
  "findings.list": query(readers, queries.findingsListInput.prefault({}), pageOf(records.findingRecord)),
  "findings.count": query(readers, queries.findingsWhere.prefault({}), records.findingCounts),
  "findings.history": query(readers, queries.historyInput, pageOf(records.historyRecord)),
  "findings.triage": mutation(operators, queries.triageInput, records.findingRecord),
  "findings.untriage": mutation(operators, queries.untriageInput, records.findingRecord),
  "findings.triageMany": mutation(operators, queries.triageManyInput, count),
  "findings.import": mutation(submitters, queries.importInput, z.object({ id: z.string() })),
  "sbom.list": query(readers, queries.sbomListInput.prefault({}), pageOf(records.sbomRecord)),
  "sbom.count": query(readers, queries.sbomWhere.prefault({}), count),
  "targets.list": query(readers, queries.targetsListInput.prefault({}), pageOf(records.targetRecord)),
  "targets.forget": mutation(
    operators,
    queries.forgetInput,
    z.object({ forgotten: z.boolean(), findings: z.int(), packages: z.int() }),
  ),
};
