// Serves a built site on loopback as a strict static host would: from a sub-path, without cross-origin isolation, and
// with a policy that forbids eval and every other origin.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";

const BASE = "/some/sub-path/";
const POLICY = "default-src 'self'; img-src 'self' data:";
/** Lessons run their edited code as a blob, and the editor and formulas bring inline styles. */
export const PLAYGROUND_POLICY = `${POLICY}; script-src 'self' blob:; style-src 'self' 'unsafe-inline'; font-src 'self' data:`;
const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};

export interface Site {
  readonly url: string;
  close(): Promise<void>;
}

export async function serveFolder(folder: string, policy = POLICY): Promise<Site> {
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url ?? "/", "http://localhost");
    const file = join(folder, pathname.slice(BASE.length) || "index.html");
    const body = pathname.startsWith(BASE) ? await readFile(file).catch(() => undefined) : undefined;
    const type = TYPES[extname(file)] ?? "application/octet-stream";
    response.writeHead(body ? 200 : 404, { "content-type": type, "content-security-policy": policy }).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${BASE}`,
    async close() {
      server.closeAllConnections();
      await once(server.close(), "close");
    },
  };
}
