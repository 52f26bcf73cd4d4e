import type { JsonFormat, XmlFormat } from "./format.js";
import { burp } from "./formats/burp.js";
import { cyclonedx } from "./formats/cyclonedx.js";
import { gitlab } from "./formats/gitlab.js";
import { nessus } from "./formats/nessus.js";
import { nmap } from "./formats/nmap.js";
import { nuclei } from "./formats/nuclei.js";
import { spdx } from "./formats/spdx.js";
import { trivy } from "./formats/trivy.js";
import { zap } from "./formats/zap.js";
import { sarif } from "./sarif/read.js";

/** A file has the first format that recognises it. A new format is a file in `formats/` and an entry here. */
const table = { sarif, cyclonedx, spdx, zap, nuclei, nmap, burp, nessus, trivy, gitlab };

export type ReportFormat = keyof typeof table;
export const formats: Record<ReportFormat, JsonFormat | XmlFormat> = table;
export const reportFormats: readonly ReportFormat[] = Object.keys(table).filter(
  (name): name is ReportFormat => name in table,
);
