import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import path from "node:path";
import { parse } from "es-module-lexer";
import { describe, expect, test } from "vitest";

const root = path.resolve(import.meta.dirname, "..");
const manifest = JSON.parse(readFileSync(path.join(root, "package.json"), "utf8"));

/** What each folder may import, along with whatever that may import. */
const arrows: Record<string, string[]> = {
  contract: [],
  client: ["contract"],
  runner: ["client"],
  reports: ["contract"],
  exports: ["contract"],
  system: ["contract"],
  executors: ["runner", "reports", "system"],
  dashboard: ["client", "exports"],
  db: ["contract"],
  events: ["db"],
  webhooks: ["tenants", "client"],
  tenants: ["events"],
  findings: ["tenants"],
  auth: ["tenants"],
  queue: ["findings"],
  schedules: ["queue"],
  blobs: ["queue", "auth", "client"],
  // The client holds the router's type.
  api: ["auth", "schedules", "client", "blobs", "webhooks"],
  server: ["api"],
  dev: ["server", "system"],
  testing: ["dev", "runner"],
  cli: ["dev", "executors", "exports"],
};

const withoutDatabase = ["contract", "client", "runner", "reports", "exports", "executors", "dashboard"];
const serverPackages = /^(postgres|drizzle-orm|jose|prom-client|croner|@electric-sql\/.*)$/;

const reachOf = (folder: string): string[] => [folder, ...arrows[folder]!.flatMap(reachOf)];

function sourcesOf(folder: string) {
  const files = readdirSync(path.join(root, "src", folder), { recursive: true, encoding: "utf8" });
  return files.filter((file) => /\.tsx?$/.test(file)).map((file) => path.join(folder, file));
}

/** The dashboard is built into one bundle, so its imports are read from its source. */
function sourceImports(source: string) {
  const file = path.join("src", source);
  const text = readFileSync(path.join(root, file), "utf8");
  const matches = text.matchAll(/(?:\bfrom |^import |\bimport\()"([^"]+)"/gm);
  return [...matches].map(([, specifier]) => ({ file, specifier: specifier! }));
}

/** Starts from the sources, since dist/ keeps the files of those that were removed. */
function builtImports(source: string) {
  return [".js", ".d.ts"].flatMap((extension) => {
    const file = path.join("dist", source.replace(/\.ts$/, extension));
    const [imports] = parse(readFileSync(path.join(root, file), "utf8"), file);
    return imports.flatMap((found) =>
      "specifier" in found && found.specifier ? [{ file, specifier: found.specifier }] : [],
    );
  });
}

function importsOf(folder: string) {
  const all = sourcesOf(folder).flatMap(folder === "dashboard" ? sourceImports : builtImports);
  const local = all.filter(({ specifier }) => specifier.startsWith("."));
  const foreign = all.filter(({ specifier }) => !specifier.startsWith(".") && !isBuiltin(specifier));
  return {
    folders: local.map(({ file, specifier }) => ({ file, to: path.join(file, "..", specifier).split(path.sep)[1]! })),
    packages: foreign.map(({ file, specifier }) => ({ file, to: /^(@[^/]+\/)?[^/]+/.exec(specifier)![0] })),
  };
}

test("every folder of src/ has its place in the layout", () => {
  expect(readdirSync(path.join(root, "src")).sort()).toEqual(Object.keys(arrows).sort());
});

describe.each(Object.keys(arrows))("%s", (folder) => {
  test("imports only the folders below it", () => {
    const { folders } = importsOf(folder);
    expect(folders).not.toEqual([]);
    expect(folders.filter(({ to }) => !reachOf(folder).includes(to))).toEqual([]);
  });

  test("imports only packages that will be there", () => {
    const { dependencies, optionalDependencies, devDependencies } = manifest;
    const declared = { ...dependencies, ...optionalDependencies, ...(folder === "dashboard" && devDependencies) };
    expect(importsOf(folder).packages.filter(({ to }) => !(to in declared))).toEqual([]);
  });
});

test.each(withoutDatabase)("%s imports no package of the server's, not even for a type", (folder) => {
  expect(importsOf(folder).packages.filter(({ to }) => serverPackages.test(to))).toEqual([]);
});

test("the contract needs only zod and two packages of interfaces", () => {
  expect(new Set(importsOf("contract").packages.map(({ to }) => to))).toEqual(
    new Set(["zod", "@standard-schema/spec", "@opentelemetry/api"]),
  );
});
