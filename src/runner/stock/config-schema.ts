import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { boundedList, key, storableText, tenantName } from "../../contract/fields.js";
import { executorSchema, type JobType, jobTypeSchema } from "../../contract/job.js";
import { isPlainObject } from "../../contract/json.js";
import { limits } from "../../contract/limits.js";
import { tryParse } from "../../contract/parse.js";
import { strictObject } from "../../contract/strict-object.js";
import { hostRuleSchema } from "../../lib/host-rule-schema.js";
import { scannerNameSchema, typeOf } from "../../scanners/job.js";
import { patternProblem } from "./out-folder.js";

export const variableName = /^[A-Za-z_][A-Za-z0-9_]*$/;

const text = storableText.min(1, "must not be empty");
const httpUrl = text.refine((url) => /^https?:\/\//i.test(url) && URL.canParse(url), "must be an http or https URL");

const outPattern = text.superRefine((pattern, context) => {
  const problem = patternProblem(pattern);
  if (problem) context.addIssue(problem);
});

const command = z
  .array(storableText, 'must be a list, such as ["sh", "-c", "…"]')
  .refine(([program]) => Boolean(program), "must start with a program");

const plainValue = z.union([storableText, z.number(), z.boolean()], "must be text").transform(String);

const secretReference = strictObject({ from_env: text.optional(), from_file: text.optional() }).refine(
  (reference) => Object.keys(reference).length === 1,
  "must have either from_env or from_file",
);
export type Secret = string | z.output<typeof secretReference>;

// Not a union, whose error would not say which key of a table is wrong.
const secret = z.unknown().transform((given, context): Secret => {
  const { data, error } = tryParse(
    isPlainObject(given) && !(given instanceof Date) ? secretReference : plainValue,
    given,
  );
  for (const { path, message } of error?.issues ?? []) context.addIssue({ code: "custom", path, message });
  return data ?? z.NEVER;
});

function variables<Value>(value: z.ZodType<Value>): z.ZodType<Record<string, Value>> {
  return z
    .record(z.string(), value)
    .superRefine((table, context) => {
      for (const name of Object.keys(table).filter((name) => !variableName.test(name))) {
        context.addIssue({ code: "custom", path: [name], message: "is not a variable name" });
      }
    })
    .default({});
}

const profileSchema = strictObject({
  command: command.optional(),
  cleanup: command.optional(),
  cleanup_timeout_secs: z.int().min(1).max(3600).default(20),
  image: text.optional(),
  env: variables(secret),
  settings: variables(plainValue),
  reports: z.array(outPattern).default([]),
  artifacts: z.array(outPattern).default([]),
  vulnerability_scan: z.boolean().default(false),
  empty_is_clean: z.boolean().default(false),
  success_exit_codes: z.array(z.int().min(0).max(255)).min(1, "must not be empty").default([0]),
  cpus: z.number().min(0.01).optional(),
  memory_mb: z.int().min(6).optional(),
  network: text.optional(),
}).superRefine(({ env, settings }, context) => {
  for (const name of Object.keys(settings).filter((name) => Object.hasOwn(env, name))) {
    context.addIssue({ code: "custom", path: ["settings", name], message: "is also in env" });
  }
});
export type Profile = z.output<typeof profileSchema>;

/** The keys of this profile that a built-in scanner decides for itself. */
function ownToScanner(profile: Profile): string[] {
  const usual = profileSchema.parse({});
  const keys = ["command", "reports", "success_exit_codes", "empty_is_clean", "vulnerability_scan"] as const;
  return keys.filter((name) => !isDeepStrictEqual(profile[name], usual[name]));
}

const profilesSchema = z.record(z.string(), profileSchema).transform((written, context) => {
  const profiles = new Map<z.output<typeof jobTypeSchema>, Profile>();
  for (const [name, profile] of Object.entries(written)) {
    const type = jobTypeSchema.safeParse(name);
    if (type.success && !profiles.has(type.data)) profiles.set(type.data, profile);
    else
      context.addIssue({ code: "custom", path: [name], message: type.error?.issues[0]?.message ?? "is given twice" });
  }
  return profiles;
});

const s3Schema = strictObject({
  endpoint: httpUrl,
  bucket: text,
  prefix: storableText.default(""),
  region: text.default("us-east-1"),
});

const blobsSchema = strictObject({
  dir: text.optional(),
  url: httpUrl.refine((url) => url.includes("{digest}"), "must hold {digest}").optional(),
  s3: s3Schema.optional(),
  shared: z.boolean().default(false),
}).refine(({ dir, url, s3 }) => [dir, url, s3].filter(Boolean).length === 1, "must have one of dir, url and s3");

const credentialSchema = strictObject({
  prefix: httpUrl.refine((url) => !/[?#]|^[^/]*\/\/[^/]*@/.test(url), "must have no user, query or fragment"),
  tenants: z.array(tenantName, 'must be a list, such as ["acme"]').min(1, "must name a tenant"),
  username: text.regex(/^[^:]*$/, 'must not hold ":"').optional(),
  password: secret.optional(),
  token: secret.optional(),
}).refine(
  ({ username, password, token }) =>
    token === undefined ? username !== undefined && password !== undefined : (username ?? password) === undefined,
  "must have either token, or username and password",
);

const k8sSchema = strictObject({
  volume_claim: text,
  namespace: text.optional(),
  kubeconfig: text.optional(),
  context: text.optional(),
  service_account_dir: text.default("/var/run/secrets/kubernetes.io/serviceaccount"),
  start_timeout_secs: z.int().min(1).max(limits.timeoutSecs).default(600),
  // A kubelet pulls at once, after 10 s and after 30 s.
  pull_retry_secs: z.int().min(0).max(limits.timeoutSecs).default(35),
});
export type K8sConfig = z.output<typeof k8sSchema>;

export const configSchema = strictObject({
  executor: executorSchema.default("docker"),
  runner_id: key.optional(),
  labels: boundedList(key, limits.runnerLabels).default([]),
  concurrency: z.int().min(1).max(limits.batchItems).default(1),
  lease_ttl_secs: z.int().min(1).default(60),
  shutdown_grace_secs: z.number().min(0).max(limits.timeoutSecs).default(20),
  continue_offline: z.boolean().default(false),
  allow_job_runtime: z.boolean().default(false),
  allow_input_hosts: z.array(hostRuleSchema).default([]),
  allow_target_hosts: z.array(hostRuleSchema).default([]),
  work_dir: text.optional(),
  max_input_mb: z.int().min(1).default(4096),
  cache_mb: z.int().min(0).default(8192),
  credentials: z.array(credentialSchema, "must be written as [[credentials]]").default([]),
  blobs: blobsSchema.optional(),
  k8s: k8sSchema.optional(),
  scanners: z.array(scannerNameSchema, 'must be a list, such as ["bandit"]').default([]),
  profiles: profilesSchema.prefault({}),
}).superRefine(
  (config, context) => {
    const refuse = (message: string, ...path: string[]): void => context.addIssue({ code: "custom", path, message });
    const needed = config.executor === "shell" ? "command" : "image";
    const byExecutor = `is required by the ${config.executor} executor`;
    const builtIn = new Set<JobType>(config.scanners.map(typeOf));
    for (const type of builtIn) if (!config.profiles.has(type)) config.profiles.set(type, profileSchema.parse({}));
    if (config.profiles.size === 0)
      refuse("must have a profile, such as [profiles.pentest], unless `scanners` names one", "profiles");
    for (const [type, profile] of config.profiles) {
      if (builtIn.has(type)) {
        for (const key of ownToScanner(profile)) refuse("does not go with a built-in scanner", "profiles", type, key);
        if (needed === "image" && !profile.image)
          refuse(`${byExecutor}, unless you set executor = "shell"`, "profiles", type, needed);
      } else if (!profile[needed] && !config.allow_job_runtime) refuse(byExecutor, "profiles", type, needed);
      // Ignoring it would leave a command online that its operator believes to be cut off.
      if (profile.network && config.executor !== "docker") {
        refuse("works only with the docker executor", "profiles", type, "network");
      }
    }
    if (config.executor !== "k8s") return;
    if (!config.k8s) refuse(byExecutor, "k8s", "volume_claim");
    if (!config.work_dir) refuse(`${byExecutor}: it is where the runner has the volume claim mounted`, "work_dir");
  },
  { when: ({ issues }) => issues.length === 0 },
);

export type Config = z.output<typeof configSchema> & { runner_id: string };
