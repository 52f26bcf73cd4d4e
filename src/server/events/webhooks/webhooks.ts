import { randomUUID } from "node:crypto";
import { and, eq, getViewSelectedFields, type SQL, sql } from "drizzle-orm";
import { z } from "zod";
import { WerkbankError } from "../../../contract/errors.js";
import type { OutputOf, ParsedInputOf } from "../../../contract/procedures.js";
import { isAllowedHost } from "../../../lib/hosts.js";
import { oneTenant, someTenants } from "../../access/allowed.js";
import { actingAs } from "../../access/credential.js";
import { type Call, inTenants, selectValue } from "../../db/call.js";
import { newestPage } from "../../db/paging.js";
import { webhooks } from "../../db/schema/webhooks.js";
import { webhookStatus } from "../../db/views/operations.js";
import { asActor } from "../record.js";
import { newSecret } from "./request.js";
import type { WebhookSender } from "./sender.js";

interface WebhookCall extends Call {
  webhooks: WebhookSender;
}

/** Matches the webhook with this id, if it belongs to a tenant that the call covers. */
async function whereId(call: Call, { tenant, id }: ParsedInputOf<"webhooks.delete">): Promise<SQL | undefined> {
  return and(eq(webhooks.id, id), inTenants(webhooks.tenant, await someTenants(call, tenant)));
}

async function findWebhook(call: Call, ref: ParsedInputOf<"webhooks.test">): Promise<typeof webhooks.$inferSelect> {
  const [webhook] = await call.db.orm
    .select()
    .from(webhooks)
    .where(await whereId(call, ref));
  if (!webhook) throw new WerkbankError("not_found", "id: no webhook has this id");
  return webhook;
}

function allowedAddress(call: WebhookCall, url: string): string {
  const address = new URL(url);
  if (isAllowedHost(address, call.webhooks.hosts)) return address.href;
  throw new WerkbankError("invalid", `url: the host ${address.host} is not in the server's WERKBANK_WEBHOOK_HOSTS`);
}

export async function createWebhook(
  call: WebhookCall,
  input: ParsedInputOf<"webhooks.create">,
): Promise<OutputOf<"webhooks.create">> {
  const tenant = await oneTenant(call, input.tenant);
  const created = { id: randomUUID(), secret: newSecret() };
  await call.db.orm
    .insert(webhooks)
    .values({ ...input, ...created, tenant, url: allowedAddress(call, input.url), types: [...new Set(input.types)] })
    .returning({ acting: actingAs(call) });
  return created;
}

/** The events that it has not yet accepted are dropped. */
export async function deleteWebhook(
  call: Call,
  input: ParsedInputOf<"webhooks.delete">,
): Promise<OutputOf<"webhooks.delete">> {
  const deleted = await call.db.orm
    .delete(webhooks)
    .where(await whereId(call, input))
    .returning({ acting: actingAs(call) });
  return { deleted: deleted.length > 0 };
}

/** Sends what is pending at once, also if the webhook was only failing. */
export async function enableWebhook(
  call: WebhookCall,
  input: ParsedInputOf<"webhooks.enable">,
): Promise<OutputOf<"webhooks.enable">> {
  const { id } = await findWebhook(call, input);
  const url = input.url == null ? null : allowedAddress(call, input.url);
  const enable = asActor(call, sql`werkbank.enable_webhook(${id}::text, ${url}::text)`);
  return { was_disabled: await selectValue(call, z.boolean(), enable) };
}

/** Sends an event that is not recorded, and waits for the answer. */
export async function testWebhook(
  call: WebhookCall,
  input: ParsedInputOf<"webhooks.test">,
): Promise<OutputOf<"webhooks.test">> {
  const webhook = await findWebhook(call, input);
  return call.webhooks.sendNow(call, webhook, {
    id: randomUUID(),
    tenant: webhook.tenant,
    at: new Date().toISOString(),
    type: "webhook.tested",
    actor: call.actor.name,
    actor_id: call.actor.id,
    subject: webhook.id,
    data: {},
  });
}

export async function listWebhooks(
  call: Call,
  input: ParsedInputOf<"webhooks.list">,
): Promise<OutputOf<"webhooks.list">> {
  const ofTenants = inTenants(webhookStatus.tenant, await someTenants(call, input.tenant));
  const listing = { time: webhookStatus.created_at, name: webhookStatus.id, where: ofTenants };
  // The view has no address, since SQL readers see it.
  const item = {
    ...getViewSelectedFields(webhookStatus),
    url: sql<string>`(select w.url from werkbank.webhooks w where w.id = werkbank.webhook_status.id)`,
  };
  const page = await newestPage(input, listing, (key) => call.db.orm.select({ item, key }).from(webhookStatus));
  return { ...page, items: page.items.map(({ url, ...webhook }) => ({ ...webhook, origin: new URL(url).origin })) };
}
