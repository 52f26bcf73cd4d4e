import { type HandlerOptions, openHandler } from "./create-handler.js";
import { listen } from "./http.js";
import { toBasePath } from "./requests.js";

export interface ServerOptions extends HandlerOptions {
  /** Default 127.0.0.1. */
  host?: string;
  /** Default 7420. 0 takes any free port. */
  port?: number;
}

export interface Server {
  url: string;
  /** Ends long polls, finishes the requests under way, then closes the database. */
  close(): Promise<void>;
}

/** A handler in a server of its own. Resolves once that is listening. */
export async function createServer({ host = "127.0.0.1", port = 7420, ...options }: ServerOptions): Promise<Server> {
  const handler = await openHandler(options);
  const http = await listen(handler, host, port).catch(async (error: unknown) => {
    await handler.close();
    throw error;
  });
  const url = http.url + toBasePath(options.basePath);
  handler.logger.info({ url }, "listening");

  let closed: Promise<void> | undefined;
  async function close(): Promise<void> {
    handler.beginClosing();
    await http.close();
    await handler.close();
    handler.logger.info("stopped");
  }
  return { url, close: () => (closed ??= close()) };
}
