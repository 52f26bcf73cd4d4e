#!/usr/bin/env node
// Boots a kernel without a network, and reports what its console shows up to the job's `ready_text`.
import { spawn } from "node:child_process";
import { appendFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { WERKBANK_PARAM_READY_TEXT: readyText = "login:", WERKBANK_PARAM_KERNEL_ARGS: kernelArgs = "" } = process.env;
const scanner = "boot-console";
const rules = [
  {
    id: "no-kaslr",
    sign: /KASLR disabled|Command line:.* nokaslr/,
    severity: "medium",
    title: "Kernel addresses are not randomised",
  },
  { id: "no-mitigations", sign: /Command line:.* mitigations=off/, severity: "high", title: "CPU mitigations are off" },
  {
    id: "writable-code",
    sign: /Found insecure W\+X mapping/,
    severity: "high",
    title: "Kernel memory is writable and executable",
  },
];

const machine = "-accel tcg -m 256 -nic none -display none -monitor none -serial stdio -no-reboot".split(" ");
const guest = [
  "-kernel",
  "inputs/kernel",
  "-initrd",
  "inputs/initrd",
  "-append",
  `console=ttyS0 panic=-1 ${kernelArgs}`,
];
const qemu = spawn("qemu-system-x86_64", [...machine, ...guest], { stdio: ["ignore", "pipe", "inherit"] });

const lines = [];
let ready = false;
for await (const line of createInterface({ input: qemu.stdout })) {
  console.log(line);
  lines.push(line);
  // Line by line, so that a boot which hangs leaves its console too.
  appendFileSync("out/console.log", `${line}\n`);
  ready = line.includes(readyText);
  if (ready) break;
}
qemu.kill();

const shown = (pattern) => lines.find((line) => pattern.test(line));
const version = shown(/Linux version/)?.match(/Linux version (\S+)/)[1];
const result = {
  status: ready ? "succeeded" : "failed",
  error: ready ? null : (shown(/Kernel panic/) ?? `the guest stopped before it showed "${readyText}"`),
  output: { kernel: version },
  sbom: version ? [{ name: "linux", version }] : [],
  findings: rules
    .filter(({ sign }) => shown(sign))
    .map(({ id, sign, severity, title }) => ({ fingerprint: id, scanner, severity, title, description: shown(sign) })),
  scanned: [scanner],
};
writeFileSync("out/result.json", JSON.stringify(result));
