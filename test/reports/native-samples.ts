export const vulners = `<script id="vulners"><table key="cpe:/a:demo:sshd:1.0">
<table><elem key="id">CVE-2031-1001</elem><elem key="cvss">9.8</elem></table>
<table><elem key="cvss">1.0</elem></table></table></script>`;

export const nmapPort = (number, scripts = "", state = "open") =>
  `<port protocol="tcp" portid="${number}"><state state="${state}"/><service name="ssh" product="Café" version="1.0"/>${scripts}</port>`;

export const nmapHost = (address, ports, status = 'state="up" reason="syn-ack"') =>
  `<host><status ${status}/><address addr="00:00:5E:00:53:01" addrtype="mac"/><address addr="${address}"/><ports>${ports}</ports></host>`;

export function nmap(hosts, { args = "nmap", protocol = "tcp", services = "1-1024", exit = "success" } = {}) {
  return `<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE nmaprun>\n<nmaprun args="${args}">
<scaninfo protocol="${protocol}" services="${services}"/>\n${hosts.join("\n")}\n<runstats><finished exit="${exit}"/></runstats></nmaprun>`;
}

export function burpIssue({
  host = "https://shop.example",
  path = "/search",
  severity = "High",
  point = "q parameter",
} = {}) {
  return `<issue><serialNumber>1</serialNumber><type>2097920</type><name>XSS in café</name><host ip="192.0.2.1">${host}</host>
<path>${path}</path><location><![CDATA[${path} [${point}]]]></location><severity>${severity}</severity><confidence>Firm</confidence>
<issueBackground><![CDATA[<p>Input is\nechoed &amp; run.</p>]]></issueBackground><remediationBackground>Encode it.</remediationBackground>
<vulnerabilityClassifications><![CDATA[<li>CWE-79: XSS</li>]]></vulnerabilityClassifications>
<requestresponse><request method="GET">Cookie: hunter2</request><response>hunter2</response></requestresponse></issue>`;
}
export const burp = (...issues) =>
  `<?xml version="1.0"?>\n<!DOCTYPE issues [<!ELEMENT issues (issue*)>]>\n<issues>${issues.join("\n")}</issues>`;

export function nessusItem({ pluginID = 1001, port = 443, severity = 4, more = "" } = {}) {
  return `<ReportItem port="${port}" protocol="tcp" severity="${severity}" pluginID="${pluginID}" pluginName="Café &lt; 2.0">
<synopsis>It is old.</synopsis><solution>Upgrade.</solution><cve>CVE-2031-1001</cve><cve>CVE-2031-2002</cve><cwe>20</cwe>
<plugin_output>Installed : 1.0\n  Password : hunter2\nGET /a HTTP/1.1\nX-Key: hunter2</plugin_output>${more}</ReportItem>`;
}
export function nessus(itemsByHost: Record<string, string>) {
  const hosts = Object.entries(itemsByHost).map(([name, items]) => `<ReportHost name="${name}">${items}</ReportHost>`);
  return `<?xml version="1.0" ?>\n<NessusClientData_v2><Report>${hosts.join("\n")}</Report></NessusClientData_v2>`;
}

export const xmlSamples = {
  nmap: nmap([
    nmapHost("192.0.2.1", nmapPort(22, vulners) + nmapPort(23, "", "closed") + nmapPort(24, "", "open|filtered")),
  ]),
  burp: burp(burpIssue()),
  nessus: nessus({ "db.example": nessusItem() }),
};

export const trivy = {
  SchemaVersion: 2,
  ArtifactName: "shop",
  Results: [
    {
      Target: "shop (debian 12.4)",
      Class: "os-pkgs",
      Packages: [
        {
          Name: "libdemo",
          Version: "1.4",
          Release: "2",
          Epoch: 1,
          Licenses: ["MIT", "0BSD"],
          Identifier: { PURL: "pkg:deb/debian/libdemo@1.4-2" },
        },
      ],
      Vulnerabilities: [
        {
          VulnerabilityID: "CVE-2031-1001",
          VendorIDs: ["DSA-1-1"],
          PkgName: "libdemo",
          InstalledVersion: "1:1.4-2",
          FixedVersion: "1:1.5",
          Title: "café",
          Severity: "CRITICAL",
          CweIDs: ["CWE-20"],
          CVSS: { nvd: { V2Score: 5, V3Score: 9.8 } },
        },
      ],
    },
    {
      Target: "Dockerfile",
      Misconfigurations: [
        {
          ID: "DS1",
          Status: "FAIL",
          Severity: "LOW",
          CauseMetadata: { StartLine: 2, Code: { Lines: [{ Content: "ENV a=hunter2", IsCause: true }] } },
        },
        { ID: "DS2", Status: "PASS" },
      ],
      Secrets: [{ RuleID: "token", Title: "Token", Severity: "UNKNOWN", StartLine: 3, Match: "hunter2" }],
    },
  ],
};

export const gitlab = {
  version: "15.0.7",
  scan: { type: "sast", status: "success", scanner: { name: "analyser" } },
  vulnerabilities: [
    {
      name: "café",
      severity: "Critical",
      solution: "Rotate it.",
      raw_source_code_extract: "hunter2",
      identifiers: [
        { type: "rule", name: "Rule one", value: "R1" },
        { type: "cwe", name: "CWE-798", value: "798" },
      ],
      links: [{ url: "https://docs.example" }],
      location: { file: "a.js", start_line: 4 },
    },
    {
      severity: "Unknown",
      cve: "CVE-2031-1001",
      identifiers: [{ type: "cve", value: "CVE-2031-1001" }],
      location: { dependency: { package: { name: "a" }, version: "1" } },
    },
  ],
};
