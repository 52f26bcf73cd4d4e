import { defineConfig } from "vitest/config";

// Reads other people's reports, which are kept outside this repository.
export default defineConfig({
  test: {
    include: ["test/public-reports/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    testTimeout: 60_000,
  },
});
