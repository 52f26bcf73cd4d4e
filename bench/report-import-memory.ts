// The peak memory of `werkbank report` on a 50 MB Nessus file. Usage: npx tsc && npx tsx bench/report-import-memory.ts
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const fileBytes = 50e6;
const maxBytes = 400e6;
const cli = join(import.meta.dirname, "../dist/cli/main.js");
const tellPeak = 'data:text/javascript,process.on("exit", () => console.error(process.resourceUsage().maxRSS))';

/** The arrow makes V8 keep each text in two bytes a character, which is the worse case. */
function item(number: number, sentences: number): string {
  const text = `Check ${number} found an old service → upgrade it. `.repeat(sentences);
  return `<ReportItem port="${number % 1000}" protocol="tcp" severity="${number % 5}" pluginID="${200_000 + number}" pluginName="Check ${number}">
<description>${text}</description><solution>Upgrade.</solution><cve>CVE-2031-${1000 + number}</cve>
<plugin_output>${text}</plugin_output></ReportItem>\n`;
}

function report(sentences: number): string {
  const hosts = Array.from(
    { length: Math.ceil(fileBytes / Buffer.byteLength(item(10_000, sentences)) / 100) },
    (_, host) => {
      const items = Array.from({ length: 100 }, (_item, index) => item(100 * host + index, sentences));
      return `<ReportHost name="host-${host}.example">${items.join("")}</ReportHost>`;
    },
  );
  return `<NessusClientData_v2><Report>${hosts.join("")}</Report></NessusClientData_v2>`;
}

const folder = mkdtempSync(join(tmpdir(), "werkbank-nessus-"));
try {
  const file = join(folder, "scan.nessus");
  for (const sentences of [3, 20]) {
    writeFileSync(file, report(sentences));
    const { status, stderr } = spawnSync(process.execPath, ["--import", tellPeak, cli, "report", file], {
      stdio: ["ignore", "ignore", "pipe"],
      encoding: "utf8",
    });
    const [summary, kilobytes] = stderr.trim().split("\n").slice(-2);
    const peak = Number(kilobytes) * 1024;
    console.log(`${Math.round(statSync(file).size / 1e6)} MB, ${summary}: at most ${Math.round(peak / 1e6)} MB`);
    if (status !== 0 || !(peak < maxBytes)) process.exitCode = 1;
  }
} finally {
  rmSync(folder, { recursive: true });
}
