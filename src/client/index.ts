import type { Client, ClientOptions } from "./endpoint.js";
import { connect } from "./connect.js";

export {
  createFileClient,
  type FileClient,
  type FileContent,
  type FileDownload,
  type TransferOptions,
} from "./blobs/index.js";
export type { Client, ClientOptions } from "./endpoint.js";
export type { AppRouter } from "./router-type.js";

/** The typed tRPC client. */
export function createClient(options: ClientOptions): Client {
  return connect(options).client;
}
