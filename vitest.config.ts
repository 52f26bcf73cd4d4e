import { readdirSync, readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { defineConfig, type TestProjectInlineConfiguration } from "vitest/config";

/** These need daemons, scanners, reports or a browser, and have configurations of their own. */
const elsewhere = ["backends", "public-reports", "browser", "package"];
/** Each has a script of its own, such as `npm run test:cost`. */
const slow = ["cost", "scale", "faults"];

const quick = readdirSync(new URL("test", import.meta.url), { recursive: true, encoding: "utf8" })
  .map((file) => `test/${file.replaceAll("\\", "/")}`)
  .filter((file) => file.endsWith(".test.ts") && ![...elsewhere, ...slow].includes(file.split("/")[1]!));

const mocksModules = (file: string) =>
  /\bvi\.(mock|doMock)\(/.test(readFileSync(new URL(file, import.meta.url), "utf8"));

function project(name: string, include: string[], { isolate }: { isolate: boolean }): TestProjectInlineConfiguration {
  // Tests call only loopback, and every new Node process would read these certificates first.
  // The programs that quick tests start end before optimising their code would pay: it is a fifth of their CPU time.
  const env = { NODE_EXTRA_CA_CERTS: "", ...(!slow.includes(name) && { TEST_NODE_FLAGS: "--no-opt" }) };
  return { test: { name, include, isolate, env, unstubEnvs: true, testTimeout: 150_000, hookTimeout: 60_000 } };
}

export default defineConfig({
  test: {
    globalSetup: ["test/support/global-setup.ts"],
    // Most tests wait for Postgres or a process, so even two cores keep five files going.
    maxWorkers: Math.max(5, Math.min(8, availableParallelism())),
    projects: [
      // Loading the server takes longer than most files' tests, so one process runs file after file.
      project(
        "quick",
        quick.filter((file) => !mocksModules(file)),
        { isolate: false },
      ),
      // A mock would miss the modules that are loaded already, and stay for the next file.
      project("quick-mocked", quick.filter(mocksModules), { isolate: true }),
      ...slow.map((name) => project(name, [`test/${name}/**/*.test.ts`], { isolate: true })),
    ],
  },
});
