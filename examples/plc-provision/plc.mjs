#!/usr/bin/env node
// plc.mjs provision|probe|reset HOST:PORT. Each is one step of job.toml, and speaks Modbus TCP.
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import modbus from "jsmodbus";

const scanner = "modbus-probe";
const registerCount = 100;
const [step, device] = process.argv.slice(2);
const [host, port] = device.split(":");

const socket = connect(Number(port), host);
const client = new modbus.client.TCP(socket, Number(process.env.WERKBANK_PARAM_UNIT_ID ?? 1));
await once(socket, "connect");

const readProgram = () => JSON.parse(readFileSync("inputs/program", "utf8")).registers;

async function provision() {
  for (const [address, { value }] of readProgram().entries()) await client.writeSingleRegister(address, value);
  return {};
}

async function probe() {
  const values = {};
  const findings = [];
  for (const [address, { name, value, safety_critical }] of readProgram().entries()) {
    const { response } = await client.readHoldingRegisters(address, 1);
    values[name] = response.body.valuesAsArray[0];
    if (values[name] !== value) throw new Error(`${name} is ${values[name]}, so the device does not hold this program`);
    if (!safety_critical) continue;
    // It writes back what it read, so the probe changes nothing. A device may refuse with a Modbus exception.
    const accepted = await client.writeSingleRegister(address, value).then(
      () => true,
      (error) => (error.err === "ModbusException" ? false : Promise.reject(error)),
    );
    const title = `Anyone on the network can write ${name}`;
    if (accepted) findings.push({ fingerprint: `writable:${name}`, scanner, title, severity: "high", cwe: "CWE-306" });
  }
  return { output: { registers: values }, findings, scanned: [scanner] };
}

async function reset() {
  for (let address = 0; address < registerCount; address++) await client.writeSingleRegister(address, 0);
  return {};
}

writeFileSync("out/result.json", JSON.stringify(await { provision, probe, reset }[step]()));
socket.end();
