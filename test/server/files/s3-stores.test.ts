import { createHash } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { createFileClient } from "../../../src/client/blobs/index.js";
import { serveHttp } from "../../runner/stock/harness.js";
import { startServer } from "../../support/server.js";
import { contentOf } from "./harness.js";

// These stand-ins refuse as Amazon's and Backblaze's stores are reported to. SeaweedFS takes an upload either way.
const content = "firmware";
const checksum = createHash("sha256").update(content).digest("base64");

test.each([
  ["with Object Lock", checksum, "InvalidRequest", "Content-MD5 OR x-amz-checksum- HTTP header is required"],
  ["that knows no checksums", undefined, "InvalidArgument", "Unsupported header 'x-amz-checksum-sha256'"],
])("a file reaches a bucket %s", async (_, wanted, code, message) => {
  const stored: string[] = [];
  const store = await serveHttp(async (request, response) => {
    const body = await buffer(request);
    if (request.method === "PUT" && request.headers["x-amz-checksum-sha256"] === wanted) stored.push(String(body));
    else if (request.method === "PUT") response.statusCode = 400;
    response.end(response.statusCode === 400 ? `<Error><Code>${code}</Code><Message>${message}</Message></Error>` : "");
  });
  const s3 = { endpoint: store.url, bucket: "files", accessKeyId: "key", secretAccessKey: "secret" };
  const server = await startServer({ blobs: { s3 } });
  onTestFinished(server.close);
  const files = createFileClient({ url: server.url, token: await server.issueToken("submitter", ["acme"]) });
  await files.upload(contentOf(content));
  expect(stored).toEqual([content]);
});

test("an object that the store will not remove keeps no other from being removed", async () => {
  const store = await serveHttp((request, response) => {
    response.statusCode = request.url?.endsWith("-held") ? 403 : 204;
    response.end();
  });
  const s3 = { endpoint: store.url, bucket: "files", accessKeyId: "key", secretAccessKey: "secret" };
  const server = await startServer({ blobs: { s3 } });
  onTestFinished(server.close);
  await server.sql`insert into werkbank.s3_removals (object, due_at)
    values ('acme/1-held', now() - interval '1 second'), ('acme/2', now()), ('acme/3', now())`;
  const left = async () => (await server.sql`select object from werkbank.s3_removals`).map(({ object }) => object);
  await expect.poll(left, { timeout: 20_000 }).toEqual(["acme/1-held"]);
});
