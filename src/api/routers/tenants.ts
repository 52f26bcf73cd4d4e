import { createTenant, listTenants, updateTenant } from "../../tenants/tenants.js";
import { guarded, inputOf, router } from "../trpc.js";

export const tenantsRouter = router({
  create: guarded.input(inputOf("tenants.create")).mutation(({ ctx, input }) => createTenant(ctx, input)),
  update: guarded.input(inputOf("tenants.update")).mutation(({ ctx, input }) => updateTenant(ctx, input)),
  list: guarded.input(inputOf("tenants.list")).query(({ ctx, input }) => listTenants(ctx, input)),
});
