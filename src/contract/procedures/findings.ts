import * as queries from "../finding-queries.js";
import * as records from "../finding-records.js";
import { pageOf } from "../lists.js";
import { mutation, operators, query, readers } from "./define.js";

export const findingProcedures = {
  "findings.list": query(readers, queries.findingsListInput.prefault({}), pageOf(records.findingRecord)),
  "findings.triage": mutation(operators, queries.triageInput, records.findingRecord),
  "sbom.list": query(readers, queries.sbomListInput.prefault({}), pageOf(records.sbomRecord)),
};
