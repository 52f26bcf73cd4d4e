import { once } from "node:events";
import net from "node:net";

export interface Proxy {
  /** The target's URL with the proxy's port. */
  url: string;
  port: number;
  /** Bytes wait this long in each direction. */
  delay(ms: number): void;
  /** Resets every open connection. New ones work. */
  cut(): void;
  /** Resets every connection, open or new, until `restore`. */
  refuse(): void;
  /** Silently drops all traffic until `restore`. A connection that lost bytes stays silent for good, as behind a firewall that forgot it. */
  blackHole(): void;
  /** Silences for good the open connections on which the client has sent `pattern` (default: all). New ones work. */
  silence(pattern?: RegExp): void;
  /** Passes on the next `count` requests that match, and resets the connection (or keeps it silent) in place of the reply. */
  dropReplies(pattern: RegExp, options?: { count?: number; silently?: boolean }): void;
  /** Answers matching HTTP requests with an HTML page, until `restore` or for `count` of them. */
  answerHtml(status: number, options?: { pattern?: RegExp; count?: number }): void;
  /** Sends new connections to the port of this URL. */
  retarget(target: string): void;
  /** Ends every fault. */
  restore(): void;
  /** How many reads from clients have matched. A small HTTP request is one read, headers and body. */
  count(pattern: RegExp): number;
  /** The first match in what clients have sent. */
  find(pattern: RegExp): RegExpExecArray | undefined;
  /** Replies that `dropReplies` has dropped. */
  dropped(): number;
  /** Open connections from clients. */
  connections(): number;
  /** Connections that clients have ever opened, refused ones included. */
  opened(): number;
  close(): Promise<void>;
}

interface Rule {
  pattern: RegExp;
  count: number;
  action: "reset" | "silence" | number;
}

interface Link {
  client: net.Socket;
  server: net.Socket;
  heard: string[];
  silent: boolean;
  onReply?: "reset" | "silence";
}

/** How much of each read is kept for `count` and `silence`. */
const keptChars = 2048;

function htmlReply(status: number): string {
  const page = `<html><body><h1>${status}</h1></body></html>`;
  const headers = `content-type: text/html\r\ncontent-length: ${page.length}\r\nconnection: close`;
  return `HTTP/1.1 ${status} Proxy\r\n${headers}\r\n\r\n${page}`;
}

/**
 * A TCP proxy on loopback that injects faults, in front of an `http://` or `postgres://` URL.
 * A long run turns `remember` off, and does without `count`, `find` and the pattern of `silence`.
 */
export async function startProxy(target: string, { remember = true } = {}): Promise<Proxy> {
  const url = new URL(target);
  const upstream = { host: url.hostname, port: Number(url.port), noDelay: true };
  const links = new Set<Link>();
  const heard: string[] = [];
  let rules: Rule[] = [];
  let mode: "pass" | "refuse" | "black-hole" = "pass";
  let delayMs = 0;
  let dropped = 0;
  let opened = 0;

  function reset({ client, server }: Link): void {
    // Node cannot reset a socket that is shutting down. It then never closes it, and spins for ever at its exit.
    if (client.writableEnded) client.destroy();
    else if (!client.destroyed) client.resetAndDestroy();
    server.destroy();
  }

  /** Runs steps after the delay, in order even when the delay changes. */
  function delayed(): (step: () => void) => void {
    let last = Promise.resolve();
    return (step) => {
      const due = delayMs > 0 ? new Promise((resolve) => setTimeout(resolve, delayMs).unref()) : undefined;
      last = last.then(() => due).then(step);
    };
  }

  function accept(client: net.Socket): void {
    opened++;
    client.on("error", () => {});
    if (mode === "refuse") return void client.resetAndDestroy();
    const server = net.connect(upstream).on("error", () => {});
    const link: Link = { client, server, heard: [], silent: false };
    const [up, down] = [delayed(), delayed()];
    const isSilent = (): boolean => (link.silent ||= mode === "black-hole");
    links.add(link);

    client.on("data", (data) => {
      const text = data.toString("latin1");
      if (remember) {
        const kept = data.toString("latin1", 0, keptChars);
        heard.push(kept);
        link.heard.push(kept);
      }
      if (isSilent()) return;
      const rule = rules.find(({ pattern, count }) => count > 0 && pattern.test(text));
      if (rule) rule.count--;
      if (typeof rule?.action === "number") {
        link.silent = true;
        client.end(htmlReply(rule.action));
        return;
      }
      link.onReply ??= rule?.action;
      up(() => server.write(data));
    });
    server.on("data", (data) => {
      if (isSilent()) return;
      if (!link.onReply) return down(() => client.writable && client.write(data));
      dropped++;
      link.silent = true;
      if (link.onReply === "reset") reset(link);
    });
    client.on("close", () => {
      links.delete(link);
      up(() => server.destroySoon());
    });
    server.on("close", () => isSilent() || down(() => client.destroySoon()));
  }

  const listener = net.createServer({ noDelay: true }, accept).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as net.AddressInfo;
  url.hostname = "127.0.0.1";
  url.port = String(port);

  return {
    url: url.pathname === "/" ? url.href.replace(/\/$/, "") : url.href,
    port,
    delay: (ms) => void (delayMs = ms),
    cut: () => links.forEach(reset),
    refuse() {
      mode = "refuse";
      links.forEach(reset);
    },
    blackHole: () => void (mode = "black-hole"),
    silence(pattern) {
      for (const link of links) if (!pattern || link.heard.some((text) => pattern.test(text))) link.silent = true;
    },
    dropReplies(pattern, { count = 1, silently = false } = {}) {
      rules.push({ pattern, count, action: silently ? "silence" : "reset" });
    },
    answerHtml(status, { pattern = /^(GET|POST) /, count = Infinity } = {}) {
      rules.push({ pattern, count, action: status });
    },
    retarget: (next) => void (upstream.port = Number(new URL(next).port)),
    restore() {
      mode = "pass";
      rules = [];
      delayMs = 0;
    },
    count: (pattern) => heard.filter((text) => pattern.test(text)).length,
    find: (pattern) => heard.map((text) => pattern.exec(text)).find((match) => match !== null),
    dropped: () => dropped,
    connections: () => links.size,
    opened: () => opened,
    async close() {
      links.forEach(reset);
      await new Promise((resolve) => listener.close(resolve));
    },
  };
}
