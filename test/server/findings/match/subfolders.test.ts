// With the source at hand, a file has one path, wherever the scanner ran and whatever it was given.
import { expect, test } from "vitest";
import { at, sarif } from "../../../reports/samples.js";
import { folderOf } from "../folder.js";
import { Ledger, resultOf } from "./ledger.js";

const latest = "FROM alpine:latest\n";
const services = { Dockerfile: latest, "api/Dockerfile": latest, "web/Dockerfile": latest };
const onRunner = (files) => ({
  workingDirectory: "/work",
  scannedDirectory: "/work/inputs/source",
  sourceDirectory: folderOf(files),
});

/** Trivy's reports on a Dockerfile, whose path starts from the folder or file that it was given. */
const formats = {
  json: (given, flawed = true) => ({
    SchemaVersion: 2,
    ArtifactName: `inputs/source/${given}`,
    ArtifactType: "filesystem",
    Results: [
      { Target: "Dockerfile", Misconfigurations: flawed ? [{ ID: "DS-0001", CauseMetadata: { StartLine: 1 } }] : [] },
    ],
  }),
  sarif: (given, flawed = true) => {
    const artifactLocation = { uri: "Dockerfile", uriBaseId: "ROOTPATH" };
    const locations = [{ physicalLocation: { artifactLocation, region: { startLine: 1 } } }];
    return sarif(flawed ? [{ ruleId: "DS-0001", locations }] : [], {
      originalUriBaseIds: { ROOTPATH: { uri: `file:///work/inputs/source/${given}/` } },
    });
  },
};

test.each(Object.entries(formats))("reports on subfolders keep their files apart, in %s", (_, on) => {
  const ledger = new Ledger().scan([on("api"), on("web/Dockerfile")], onRunner(services));
  expect(ledger.show("file_path")).toEqual(["open api/Dockerfile", "open web/Dockerfile"]);
  ledger.scan([on("api", false), on("web")], onRunner({ ...services, "api/Dockerfile": "FROM alpine:3\n" }));
  expect(ledger.show("file_path")).toEqual(["fixed api/Dockerfile", "open web/Dockerfile"]);
});

test.each(Object.entries(formats))("a finding stored without its subfolder keeps its triage, in %s", (_, on) => {
  const ledger = new Ledger().scan(on("api")).accept();
  expect(ledger.show("file_path")).toEqual(["accepted Dockerfile"]);
  expect(ledger.scan(on("api"), onRunner(services)).show("file_path")).toEqual(["accepted api/Dockerfile"]);
});

const python = { "a.py": "eval(a)\n", "lib/a.py": "eval(b)\n" };
const flagging = (...paths) => sarif(paths.map((path) => ({ ruleId: "R", ...at(path, { startLine: 1 }) })));

test.each([
  "file:///src/",
  "file:///C:/ci/shop/",
  "D:\\a\\shop\\",
  "/",
  "inputs/source/lib/../",
  "../work/inputs/./source/",
])("paths that begin with %s start from the source", (start) => {
  const report = flagging(`${start}a.py`, `${start}lib/a.py`);
  const ledger = new Ledger().scan(report).accept();
  for (const again of [report, flagging("a.py", "lib/a.py")])
    expect(ledger.scan(again, onRunner(python)).show("file_path")).toEqual(["accepted a.py", "accepted lib/a.py"]);
});

test("a file elsewhere is not taken for the source's file of that name", () => {
  const paths = ["/usr/lib/python/a.py", "/usr/lib/python/b.py", "../../../other/a.py"];
  expect(resultOf(flagging(...paths), onRunner(python)).findings.map(({ file_path }) => file_path)).toEqual(paths);
});

test("a scan of one folder of a repository closes nothing in the one beside it", () => {
  const inFolder = (subfolder, text) => ({ subfolder, sourceDirectory: folderOf({ "a.py": text }) });
  const ledger = new Ledger().scan(flagging("a.py"), inFolder("api/", "eval(a)\n"));
  expect(ledger.scan(flagging(), inFolder("web/", "int(a)\n")).show()).toEqual(["open"]);
  expect(ledger.warnings).toEqual([expect.stringContaining("outside the folder that it scanned")]);
  expect(ledger.scan(flagging(), inFolder("api/", "int(a)\n")).show()).toEqual(["fixed"]);
});
