import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

export interface Shop {
  url: string;
  /** Hides the session cookie from scripts from now on. */
  protectCookie(): void;
  close(): void;
}

/** A small web app with careless headers. */
export async function startShop(): Promise<Shop> {
  let cookie = "session=demo; Path=/";
  const server = createServer((request, response) => {
    response.setHeader("Content-Type", "text/html; charset=utf-8");
    response.setHeader("X-Content-Type-Options", "nosniff");
    if (request.url === "/login") {
      response.setHeader("Set-Cookie", cookie);
      response.end("<h1>Sign in</h1>");
    } else {
      response.setHeader("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'");
      response.setHeader("X-Powered-By", "DemoShop/1.4.2");
      response.end('<h1>Shop</h1><a href="/login">Sign in</a>');
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    // A server that listens on a port has an object for its address.
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    protectCookie: () => void (cookie += "; HttpOnly"),
    close: () => void server.close(),
  };
}
