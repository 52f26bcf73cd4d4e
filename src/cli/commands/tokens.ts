import type { Command } from "commander";
import { type Role, roles } from "../../contract/admin.js";
import { type ListOptions, printList, withPaging } from "../listing.js";
import { listOf, oneOf, timeAhead, withExample } from "../options.js";
import { adminCommand, onServer, type Remote, type RemoteOptions } from "../remote.js";
import { brief, printFields, time } from "../table.js";
import { Failure, printJson, printLines, printOutcome, safeLine, say } from "../terminal.js";

interface CreateOptions extends RemoteOptions {
  role: Role;
  tenants?: string[];
  name?: string;
  expiresAt?: string;
  previewsOnly?: boolean;
  targets?: string[];
}

function tenantsOf({ role, tenants }: CreateOptions, defaultTenant: string | undefined): "*" | string[] {
  if (tenants) return tenants.join() === "*" ? "*" : tenants;
  if (role === "admin") return "*";
  if (defaultTenant) return [defaultTenant];
  throw new Failure(2, 'say which tenants the token covers: --tenants acme,globex or --tenants "*"');
}

function tenantsText(tenants: "*" | string[]): string {
  return tenants === "*" ? tenants : tenants.join(",");
}

function rolesText(held: Role[], previewsOnly: boolean | undefined): string {
  return `${held.join(",")}${previewsOnly ? " (previews only)" : ""}`;
}

async function create({ client, tenant }: Remote, options: CreateOptions): Promise<void> {
  const { role, name, expiresAt, previewsOnly, targets } = options;
  const tenants = tenantsOf(options, tenant);
  const reply = await client.tokens.create.mutate({
    role,
    tenants,
    name,
    expires_at: expiresAt,
    previews_only: previewsOnly,
    targets,
  });
  if (options.json) return printJson(reply);
  say(`Created the ${role} token ${reply.id} for ${tenantsText(tenants)}. It is shown only this once:`);
  await printLines([safeLine(reply.token)]);
}

function list({ client }: Remote, options: ListOptions): Promise<void> {
  return printList(options, {
    noun: "issued tokens",
    fetchPage: (page) => client.tokens.list.query(page),
    columns: {
      ID: (token) => token.id,
      NAME: (token) => token.name,
      ROLE: (token) => rolesText([token.role], token.previews_only),
      TENANTS: (token) => tenantsText(token.tenants),
      TARGETS: (token) => brief(token.targets?.join(",")),
      CREATED: (token) => time(token.created_at),
      EXPIRES: (token) => time(token.expires_at),
      REVOKED: (token) => time(token.revoked_at),
    },
  });
}

async function revoke({ client }: Remote, id: string, options: RemoteOptions): Promise<void> {
  const reply = await client.tokens.revoke.mutate({ id });
  // The id is not repeated, in case it is the token itself, pasted by mistake.
  if (!reply.revoked) throw new Failure(1, "no token in use has that id: see `werkbank tokens list`");
  await printOutcome(options, reply, `Revoked the token ${id}.`);
}

async function whoami({ client }: Remote, options: RemoteOptions): Promise<void> {
  const identity = await client.tokens.whoami.query();
  if (options.json) return printJson(identity);
  await printFields({
    name: identity.name,
    roles: rolesText(identity.roles, identity.previews_only),
    tenants: tenantsText(identity.tenants),
    targets: identity.targets?.join(","),
  });
}

export function define(tokens: Command): void {
  const example = "werkbank tokens create --role runner --tenants acme --name lab-1";
  withExample(tokens, example);

  adminCommand(tokens, "create", "Issue a token, and print it once", example)
    .requiredOption("--role <role>", roles.join(", "), oneOf(roles))
    .option("--tenant, --tenants <names>", 'the tenants it covers, or "*" (default: $WERKBANK_TENANT)', listOf(String))
    .option("--targets <ids>", "limit all that it does to these targets", listOf(String))
    .option("--name <name>", "what it is for")
    .option("--expires-at <time>", "such as 2027-01-04 or 90d", timeAhead)
    .option("--previews-only", "for a submitter: it may submit and import nothing but previews")
    .action(onServer(create));

  withPaging(adminCommand(tokens, "list", "List issued tokens", "werkbank tokens list")).action(onServer(list));

  adminCommand(tokens, "revoke <id>", "Revoke a token", "werkbank tokens revoke ID_FROM_THE_LIST").action(
    onServer(revoke),
  );

  adminCommand(tokens, "whoami", "Show what your token may do", "werkbank tokens whoami").action(onServer(whoami));
}
