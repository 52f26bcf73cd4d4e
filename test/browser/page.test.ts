import axe from "axe-core";
import type { Page } from "playwright-core";
import { beforeAll, describe, expect, test } from "vitest";
import { enqueue, finding } from "./data.js";
import { button, focused, link, region, rowNames, useDashboard } from "./harness.js";

const dashboard = useDashboard();

const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>"'&amp;${"W".repeat(60)}`;
const id = `../?#%2F/${markup}`;
const segment = encodeURIComponent(id);

const urls = [
  "javascript:alert(3)",
  " JaVa\tScript:alert(4)",
  "data:text/html,x",
  "//a.example",
  "https://a.example/1",
];

const withoutText = ["/trends", "/storage"];

/** Every view. All but those above show `markup` somewhere. */
const routes = [
  "/",
  "/jobs",
  `/jobs/acme/${segment}`,
  "/findings",
  `/findings/acme/${segment}/finding/${segment}`,
  `/findings/acme/${segment}/dast/script`,
  "/targets",
  "/activity",
  "/sbom",
  "/runners",
  "/schedules",
  ...withoutText,
];

beforeAll(async () => {
  const { admin } = dashboard;
  const job = await enqueue(admin, { id, target_id: id, scope: markup, labels: [markup], params: { markup } });
  const attempt = await job.lease(markup);
  await attempt.log(markup);
  const texts = { description: markup, remediation: markup, rule_id: markup, scanner: markup, cwe: markup };
  await attempt.complete({
    error: markup,
    warnings: [markup],
    output: { markup },
    findings: [finding(markup, { ...texts, fingerprint: id, file_path: markup, component: markup })],
    dast_findings: [
      { ...texts, fingerprint: "script", title: markup, severity: "critical", endpoint: urls[0]!, evidence: markup },
      ...urls.map((endpoint, n) => ({ fingerprint: `url-${n}`, title: "Link", severity: "info" as const, endpoint })),
    ],
    sbom: [{ name: markup, license: markup, known_vulnerabilities: urls.map((url, n) => ({ id: `V-${n}`, url })) }],
  });
  await admin.findings.triage.mutate({ tenant: "acme", target_id: id, fingerprint: id, status: "open", note: markup });
  const scheduled = { type: "dast", target_id: markup } as const;
  await admin.schedules.put.mutate({ tenant: "acme", name: markup, cron: "0 2 29 2 *", job: scheduled });
});

async function* everyView(page: Awaited<ReturnType<typeof dashboard.open>>) {
  for (const route of routes) {
    const last = await page.locator("h1").elementHandle();
    await page.go(route);
    if (route !== "/") await last!.waitForElementState("hidden");
    if (!withoutText.includes(route))
      await expect.poll(() => page.getByRole("main").textContent(), { message: route }).toContain(markup);
    await expect.poll(() => page.getByText("Loading…").count()).toBe(0);
    yield route;
  }
}

describe("text from jobs and scanners", () => {
  test("stays text in every view, and only http and https addresses become links", async () => {
    const page = await dashboard.open("/");
    const outward = new Set<string>();
    const noteLinks = async () => {
      for (const anchor of await page.locator('a:not([href^="#/"])').all()) {
        outward.add(`${await anchor.getAttribute("href")} ${await anchor.getAttribute("rel")}`);
      }
    };
    for await (const route of everyView(page)) {
      expect(await page.locator("main img, main script, main [role=alert]").count(), route).toBe(0);
      await noteLinks();
    }
    for (const n of urls.keys()) {
      await page.go(`/findings/acme/${segment}/dast/url-${n}`);
      await page.getByText(`url-${n}`).waitFor();
      await noteLinks();
    }
    expect([...outward]).toEqual(["https://a.example/1 noopener noreferrer"]);
  });

  test("an id full of address syntax still leads to its job and its finding", async () => {
    const page = await dashboard.open("/jobs");
    await link(page, id).click();
    await region(page, "Findings").getByRole("row", { name: "High" }).getByRole("link").first().click();
    await expect.poll(() => region(page, "Details").locator("code").last().textContent()).toBe(id);
  });

  test("would not run even if it reached the page as markup", async () => {
    const page = await dashboard.open("/");
    await page.evaluate(`document.body.append(Object.assign(document.createElement("script"), { text: "alert(1)" }))`);
    await expect.poll(() => page.faults).toEqual(["violated script-src-elem inline"]);
    page.faults.length = 0;
  });
});

test.each([320, 900, 1100])("no view scrolls sideways on a screen %i pixels wide", async (width) => {
  const page = await dashboard.open("/", { viewport: { width, height: 700 } });
  for await (const route of everyView(page)) {
    expect(await page.evaluate("document.documentElement.scrollWidth"), route).toBeLessThanOrEqual(width);
  }
});

test.each([590, 640])("the last section can be clicked on a screen %i pixels high", async (height) => {
  const page = await dashboard.open("/runners", { viewport: { width: 1280, height } });
  const last = (await page.getByRole("navigation", { name: "Sections" }).getByRole("link").last().boundingBox())!;
  const account = (await page.locator(".account").boundingBox())!;
  expect(last.y + last.height).toBeLessThanOrEqual(account.y);
});

test.each(["light", "dark"] as const)("axe finds no WCAG AA fault in the %s theme", async (colorScheme) => {
  const page = await dashboard.open("/", { colorScheme });
  await page.evaluate(axe.source);
  const runOnly = colorScheme === "light" ? ["wcag2a", "wcag2aa", "wcag21aa"] : ["color-contrast"];
  for await (const route of everyView(page)) {
    const options = JSON.stringify({ runOnly, preload: false, resultTypes: ["violations"] });
    const violations = await page.evaluate<axe.Result[]>(`axe.run(${options}).then((found) => found.violations)`);
    expect(
      violations.flatMap((rule) => rule.nodes.map(({ html }) => `${rule.id}: ${html}`)),
      route,
    ).toEqual([]);
  }
});

test("the theme follows the system until the user picks one, which a reload keeps", async () => {
  const page = await dashboard.open("/runners", { colorScheme: "dark" });
  const isDark = async () => {
    const colour = await page.evaluate<string>("getComputedStyle(document.body).backgroundColor");
    return Number(/\d+/.exec(colour)![0]) < 128;
  };
  expect(await isDark()).toBe(true);
  await page.getByLabel("Theme").selectOption("light");
  await expect.poll(isDark).toBe(false);
  await page.reload();
  expect(await isDark()).toBe(false);
});

async function tabTo(page: Page, text: string) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    const isThere = `document.activeElement.textContent === ${JSON.stringify(text)}`;
    if (await page.evaluate(isThere)) {
      expect(await page.evaluate("getComputedStyle(document.activeElement).outlineStyle")).toBe("solid");
      return;
    }
  }
  throw new Error(`Tab never reaches ${text}`);
}

test("a job is found and cancelled by keyboard alone, and the focus stays near", async () => {
  await enqueue(dashboard.admin, { id: "by-keys" });
  const page = await dashboard.open("/");
  const press = async (text: string, key = "Enter") => {
    await tabTo(page, text);
    await page.keyboard.press(key);
  };
  await press("Skip to content");
  expect(await page.evaluate("document.activeElement.tagName")).toBe("MAIN");
  await press("Jobs");
  await button(page, "Queued").waitFor();
  await press("Queued", "Space");
  await expect.poll(() => rowNames(page)).toEqual(["by-keys"]);
  await press("by-keys");
  await button(page, "Cancel job").waitFor();
  await press("Cancel job");
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "hidden" });
  await page.keyboard.press("Enter");
  await press("Cancel job");
  await expect.poll(() => region(page, "State").innerText()).toContain("Cancelled");
  await focused(page).toBe("Retry as a new job");
});
