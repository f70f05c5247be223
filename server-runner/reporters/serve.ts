// `--serve`: the run as a live page. The server answers GET on four fixed routes, from memory, and only to this machine.

import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { type MonitorEvent, optionsOf, type Reporter, TYPES } from "../../src/runs/index.ts";
import { hasCode } from "../host/file-store.ts";
import { RunFeed } from "./serve-feed.ts";

const DEFAULT_PORT = 7007;

/** As a switch, its value may be left out. */
const portOrSwitch = {
  ...TYPES.flag,
  schema: z.union([TYPES.whole.schema.refine((port) => port < 2 ** 16), TYPES.flag.schema]),
  expected: "a port from 0 to 65535",
  placeholder: "PORT",
};

export const SERVE_FLAGS = z.object({
  serve: optionsOf("Reports and checkpoints")<number | boolean>(
    portOrSwitch,
    undefined,
    `Shows the run live in a browser, to this machine only. The port is ${DEFAULT_PORT} unless given, and 0 takes a free one`,
  ),
});

/** By route: the file that `npm run build` made, and its type. */
const FILES = {
  "/": ["index.html", "text/html"],
  "/monitor.js": ["monitor.js", "text/javascript"],
  "/monitor.css": ["monitor.css", "text/css"],
};

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
};

/** Any site can point a name of its own at 127.0.0.1. The port is left free, since a tunnel may change it. */
const OWN_HOST = /^(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/i;

export interface Monitor extends Reporter<MonitorEvent> {
  readonly url: string;
  /** Lets open pages take the last events, and frees the port. */
  close(): Promise<void>;
}

export async function serveRun(port: number | true): Promise<Monitor> {
  const page = readPage();
  const feed = new RunFeed();
  const server = createServer((request, response) => answer(request, response, page, feed));
  server.on("connection", (socket) => socket.unref()).unref();
  const wanted = port === true ? DEFAULT_PORT : port;
  try {
    await once(server.listen(wanted, "127.0.0.1"), "listening");
  } catch (cause) {
    if (!hasCode(cause, "EADDRINUSE", "EACCES")) throw cause;
    const problem = hasCode(cause, "EACCES") ? "is not open to this user" : "is in use";
    throw new InputError(`--serve: port ${wanted} ${problem}. Name another, or give --serve 0 for a free one.`);
  }
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    report: (event) => feed.report(event),
    async close() {
      server.close();
      await feed.close();
      server.closeAllConnections();
    },
  };
}

type Page = Map<string | undefined, { type: string; body: Buffer }>;

/** The page is in dist/, which is beside the source, and above the compiled file. */
function readPage(): Page {
  const folder = new URL(import.meta.url.endsWith(".ts") ? "../../dist/monitor/" : "../../monitor/", import.meta.url);
  if (!existsSync(new URL("index.html", folder)))
    throw new InputError("--serve: its page has not been built. Run npm run build.");
  return new Map(
    Object.entries(FILES).map(([route, [name, type]]) => [route, { type, body: readFileSync(new URL(name, folder)) }]),
  );
}

function answer({ method, url, headers }: IncomingMessage, response: ServerResponse, page: Page, feed: RunFeed): void {
  const head = (status: number, type = "text/plain"): ServerResponse =>
    response.writeHead(status, { ...HEADERS, allow: "GET", "content-type": `${type}; charset=utf-8` });
  const route = url?.split("?")[0];
  const file = page.get(route);
  if (!OWN_HOST.test(headers.host ?? "")) head(403).end("Open this page as localhost or 127.0.0.1.\n");
  else if (method !== "GET") head(405).end("This page is read-only.\n");
  else if (route === "/events") feed.add(head(200, "text/event-stream"));
  else if (file) head(200, file.type).end(file.body);
  else head(404).end("There is no such page.\n");
}
