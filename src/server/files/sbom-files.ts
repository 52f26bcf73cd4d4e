import { and, desc, eq, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../contract/errors.js";
import type { OutputOf, ParsedInputOf } from "../../contract/procedures.js";
import type { SbomFileRecord } from "../../contract/sbom-files.js";
import { someTenants } from "../access/allowed.js";
import { allOf, type Call, stored } from "../db/call.js";
import { cursorText, eachTenant, pageSize, readCursor, selectPage } from "../db/paging.js";
import { sbomFiles } from "../db/schema/sbom-files.js";
import { ofChosenTargets } from "../findings/owners.js";
import { rowJson } from "../findings/tables.js";
import { type Blob, findBlob } from "./store.js";

/** The file of a scope, or else the target's last. What a scan made of a stored SBOM comes last, or it would feed itself. */
export async function findSbomFile(call: Call, tenant: string, targetId: string, scope?: string | null): Promise<Blob> {
  const ofTarget = and(eq(sbomFiles.tenant, tenant), eq(sbomFiles.target_id, targetId));
  const [file] = await call.db.orm
    .select({ sha256: sbomFiles.sha256 })
    .from(sbomFiles)
    .where(allOf(ofTarget, scope && eq(sbomFiles.scope, scope)))
    .orderBy(sbomFiles.derived, desc(sbomFiles.scanned_at))
    .limit(1);
  const blob = file && (await findBlob(call, tenant, file.sha256));
  if (blob) return blob;
  const where = `target ${JSON.stringify(targetId)}${scope ? ` in the scope ${JSON.stringify(scope)}` : ""}`;
  throw new WerkbankError("not_found", `no SBOM file is stored for ${where}: import a CycloneDX or SPDX file first`);
}

/** By tenant, target and scope. */
export async function listSbomFiles(call: Call, input: ParsedInputOf<"sbom.files">): Promise<OutputOf<"sbom.files">> {
  const tenants = await someTenants(call, input.tenant);
  const after = readCursor(input, z.tuple([cursorText, cursorText, cursorText]));
  const [lastTenant = "", lastTarget = "", lastScope = ""] = after ?? [];
  const size = pageSize(input);
  const first = sql`order by f.tenant, f.target_id, f.scope limit ${size + 1}::integer`;
  const filters = allOf(
    sql`(f.target_id, f.scope) > (case when t.tenant = ${lastTenant} then ${lastTarget}::text else '' end,
      case when t.tenant = ${lastTenant} then ${lastScope}::text else '' end)`,
    ofChosenTargets(call, sql`f`, input),
    input.scope && sql`f.scope = ${input.scope}`,
  );
  return selectPage(
    call,
    stored<SbomFileRecord>(),
    sql`select json_build_array(f.tenant, f.target_id, f.scope) as key, ${rowJson(sql`f`, "scanned_at")} || (
        select jsonb_build_object('current', s.began_at = f.scanned_at) from werkbank.sbom_scans s
        where (s.tenant, s.target_id, s.scope) = (f.tenant, f.target_id, f.scope)) as item
      from (
        select f.* from ${eachTenant(tenants)} t
        cross join lateral (select * from ${sbomFiles} f where f.tenant = t.tenant and ${filters} ${first}) f
        where t.tenant >= ${lastTenant} ${first}) f`,
    size,
  );
}
