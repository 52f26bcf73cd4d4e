import { beforeAll, describe, expect, test } from "vitest";
import { finding, runJob } from "./data.js";
import { button, download, focused, link, rowNames, rows, useDashboard } from "./harness.js";

const dashboard = useDashboard();

beforeAll(async () => {
  const { admin } = dashboard;
  const findings = Array.from({ length: 1100 }, (_, index) => finding(`f${index}`, { severity: "low" }));
  await runJob(admin, { id: "many", target_id: "many" }, { findings: [...findings, finding("not low")] });
  await runJob(admin, { id: "shop", target_id: "Shop" }, { findings: [finding("Ours", { severity: "critical" })] });
  await runJob(admin, { id: "theirs", tenant: "globex" }, { findings: [finding("Theirs", { severity: "critical" })] });
  const jobs = Array.from({ length: 160 }, (_, n) => ({
    id: `job-${n}`,
    type: "x-bulk" as const,
    target_id: "fleet",
    labels: ["nobody"],
  }));
  await admin.jobs.enqueueMany.mutate({ tenant: "acme", jobs });
});

test.each([
  ["Findings", "/findings?target_id=many&severity=low"],
  ["Jobs", "/jobs?status=queued"],
])("%s: the page's link and Back return to the same filters, page, position and focus", async (section, route) => {
  const page = await dashboard.open(route);
  const names: string[][] = [];
  for (const number of [1, 2, 3]) {
    if (number > 1) await button(page, "Next").click();
    await page.getByText(`Page ${number}`).waitFor();
    await rows(page).toHaveLength(50);
    names.push(await rowNames(page));
  }
  const address = page.url();
  const name = names[2]![30]!;
  for (const goBack of [
    () => page.getByRole("main").getByRole("link", { name: section }).click(),
    () => page.goBack(),
  ]) {
    await link(page, name).scrollIntoViewIfNeeded();
    const position = await page.evaluate<number>("scrollY");
    expect(position).toBeGreaterThan(300);
    await link(page, name).click();
    await page.getByRole("heading", { name, exact: true }).waitFor();
    // The list is then no longer in the page's cache.
    await page.reload();
    await goBack();
    await focused(page).toBe(name);
    expect([page.url(), await page.evaluate("scrollY"), await rowNames(page)]).toEqual([address, position, names[2]]);
  }
  await page.reload();
  await button(page, "Previous").click();
  await rows(page).toEqual(names[1]);
});

test("a last page that has run empty does not say that nothing matches", async () => {
  const target = { tenant: "initech", target_id: "one-over" };
  const findings = Array.from({ length: 51 }, (_, index) => finding(`f${index}`));
  await dashboard.admin.findings.import.mutate({ ...target, result: { findings } });
  const page = await dashboard.open("/findings?tenant=initech&status=open");
  await button(page, "Next").click();
  await rows(page).toHaveLength(1);
  await page.getByLabel("Select this page").check();
  await page.getByRole("combobox", { name: "Verdict" }).selectOption("suppressed");
  await button(page, "Triage 1 selected").click();
  await page.getByText("Nothing is left on this page").waitFor();
  await button(page, "Previous").click();
  await rows(page).toHaveLength(50);
});

test("an address from a token with one tenant shows a colleague with more tenants the same rows", async () => {
  const mine = await dashboard.open("/findings?severity=critical", await dashboard.issue("viewer", ["globex"]));
  await rows(mine).toEqual(["Theirs"]);
  await rows(await dashboard.open(new URL(mine.url()).hash.slice(1))).toEqual(["Theirs"]);
});

describe("fields and list agree", () => {
  const critical = "/findings?severity=critical";

  test("when a target is typed and Export is tapped without Enter", async () => {
    const page = await dashboard.open(critical, { hasTouch: true });
    await rows(page).toHaveLength(2);
    const saved = page.waitForEvent("download");
    await page.getByRole("combobox", { name: "Target" }).fill("gateway");
    await button(page, "Export JSON").tap();
    const text = Buffer.concat(await (await (await saved).createReadStream()).toArray()).toString();
    expect(JSON.parse(text)).toMatchObject([{ title: "Theirs" }]);
    await rows(page).toEqual(["Theirs"]);
  });

  test("when a name has a trailing space or another case, and when it is cleared with ✕ or Escape", async () => {
    const page = await dashboard.open(critical);
    const target = page.getByRole("combobox", { name: "Target" });
    const search = page.getByRole("searchbox", { name: "Search" });
    await target.fill("shop ");
    await target.press("Enter");
    await rows(page).toEqual(["Ours"]);
    expect(await target.inputValue()).toBe("Shop");
    await target.press("Escape");
    await rows(page).toHaveLength(2);
    await search.fill(" THEIRS ");
    await rows(page).toEqual(["Theirs"]);
    const { width, height } = (await search.boundingBox())!;
    await search.click({ position: { x: width - 17, y: height / 2 } });
    await rows(page).toHaveLength(2);
    expect([await target.inputValue(), await search.inputValue()]).toEqual(["", ""]);
    await page.go(`${critical}&target_id=SHOP+&scanner=SemGrep+&status=Open`);
    await rows(page).toEqual(["Ours"]);
    expect(await button(page, "Open").getAttribute("aria-pressed")).toBe("true");
  });

  test("when the address has a misspelt status", async () => {
    const page = await dashboard.open(`${critical}&status=opne`);
    await page.getByText("The filter “Status” cannot be “opne”").waitFor();
    expect([await rowNames(page), await button(page, "Export CSV").count()]).toEqual([[], 0]);
    await link(page, "Remove it from the address").click();
    await rows(page).toHaveLength(2);
  });
});

test("an export holds every finding that matches, not only the page, and is not saved if a page fails", async () => {
  const page = await dashboard.open("/findings?target_id=many&severity=low");
  const sarif = await download(page, "Export SARIF");
  expect(sarif.name).toBe("findings.sarif");
  expect(JSON.parse(sarif.text).runs[0].results).toHaveLength(1100);
  expect(JSON.parse((await download(page, "Export JSON")).text)).toHaveLength(1100);
  expect((await download(page, "Export CSV")).text.trim().split("\n")).toHaveLength(1101);

  page.on("download", () => page.faults.push("saved half an export"));
  await page.route(/cursor%22%3A%22/, (route) => route.abort());
  await button(page, "Export CSV").click();
  await page.getByRole("alert").getByText("Nothing was saved").waitFor();
});

test("the SBOM is searched by package as the user types, and exported", async () => {
  const sbom = ["openssl", "libSSL", "zlib"].map((name) => ({ name, version: "1.0" }));
  await runJob(dashboard.admin, { id: "inventory" }, { sbom });
  const page = await dashboard.open("/sbom");
  await page.getByRole("searchbox", { name: "Package" }).pressSequentially("ssl");
  await expect.poll(async () => (await rowNames(page)).sort()).toEqual(["libSSL", "openssl"]);
  const { text } = await download(page, "Export CycloneDX");
  expect(text).toMatch(/"CycloneDX".*"openssl"/s);
  expect(text).not.toContain("zlib");
});

test("the vulnerabilities that an SBOM lists are shown worst first, and each leads to a search", async () => {
  const severities = ["low", "medium", undefined, "low", "medium", "low", "medium", "high", "CRITICAL", "critical"];
  const known_vulnerabilities = severities.map((severity, n) => ({ id: `CVE-2024-100${n}`, severity }));
  const purl = "pkg:npm/%40acme/parser@1.0.0";
  const sbom = [{ group: "@acme", name: "parser", version: "1.0.0", purl, known_vulnerabilities }];
  const findings = [finding("Named only by its id", { cve: "CVE-2024-1008" })];
  await runJob(dashboard.admin, { id: "app", target_id: "app" }, { sbom, findings });
  const page = await dashboard.open("/sbom?name=parser");
  const shown = expect.poll(() => page.getByRole("listitem").allTextContents());
  await shown.toEqual(["CriticalCVE-2024-1008", "CriticalCVE-2024-1009", "HighCVE-2024-1007", "Show 7 more"]);
  await button(page, "Show 7 more").click();
  expect(await page.getByRole("listitem").last().textContent()).toBe("UnratedCVE-2024-1002");
  await link(page, "CVE-2024-1008").click();
  await rows(page).toEqual(["Named only by its id"]);
});
