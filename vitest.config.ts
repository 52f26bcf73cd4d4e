import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // These need daemons, scanners or a browser, and have scripts of their own.
    exclude: ["test/backends/**", "test/public-reports/**", "test/browser/**", "test/package/**"],
    globalSetup: ["test/support/global-setup.ts"],
    // Most tests wait for Postgres or a process, so even two cores keep three files going.
    maxWorkers: Math.max(3, Math.min(8, availableParallelism() - 1)),
    testTimeout: 150_000,
    hookTimeout: 60_000,
  },
});
