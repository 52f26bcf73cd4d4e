import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AwsClient } from "aws4fetch";
import { freePorts, startDaemon } from "./daemon.js";

/** SeaweedFS on loopback, with the bucket `artifacts`. The key `admin` may write to it, and `runner` may read. */
export async function startSeaweed() {
  const dir = mkdtempSync(join(tmpdir(), "werkbank-test-"));
  const ports = await freePorts(8);
  const identities = [
    { name: "admin", credentials: [{ accessKey: "admin", secretKey: "admin-secret" }], actions: ["Admin", "Write"] },
    { name: "runner", credentials: [{ accessKey: "runner", secretKey: "runner-secret" }], actions: ["Read"] },
  ];
  const endpoint = `http://127.0.0.1:${ports[6]}`;
  writeFileSync(join(dir, "s3.json"), JSON.stringify({ identities }));
  const command = [
    ..."weed server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.ip.bind=127.0.0.1".split(" "),
    ..."-s3.port.iceberg=0 -master.volumeSizeLimitMB=16 -volume.minFreeSpace=0 -volume.max=200".split(" "),
    ...["master", "volume", "filer", "s3"].flatMap((part, index) => [
      `-${part}.port=${ports[2 * index]}`,
      `-${part}.port.grpc=${ports[2 * index + 1]}`,
    ]),
    `-dir=${dir}`,
    `-filer.localSocket=${dir}/filer.sock`,
    `-s3.localSocket=${dir}/s3.sock`,
    `-s3.config=${dir}/s3.json`,
  ];
  const admin = { accessKeyId: "admin", secretAccessKey: "admin-secret" };
  const client = new AwsClient({ ...admin, service: "s3", region: "us-east-1", retries: 0 });
  async function call(method: string, path: string, body?: string) {
    const response = await client.fetch(`${endpoint}/${path}`, { method, body });
    if (!response.ok) throw new Error(await response.text());
    return response.text();
  }
  const stopDaemon = await startDaemon(command, () => call("PUT", "artifacts"), { cwd: dir });
  const stop = () => stopDaemon().then(() => rmSync(dir, { recursive: true, force: true }));
  return { endpoint, call, stop };
}
