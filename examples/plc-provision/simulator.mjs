#!/usr/bin/env node
// Stands in for the PLC: 100 holding registers on loopback, which anyone may write.
import { createServer } from "node:net";
import modbus from "jsmodbus";

const device = createServer();
new modbus.server.TCP(device, { holding: Buffer.alloc(200) });
device.listen(Number(process.argv[2] ?? 5020), "127.0.0.1", () => {
  console.log(`the simulated PLC is on port ${device.address().port}`);
});
