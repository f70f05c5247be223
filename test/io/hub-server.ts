// A mock of the Hub on loopback, with a second origin for its CDN. It also serves the files as a plain folder.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";

type Handler = (request: IncomingMessage, response: ServerResponse) => void;

export interface MockHub {
  /** Has the same files as the model "owner/model", as the data set "owner/data", and under /folder. */
  readonly url: string;
  readonly files: Record<string, string | Buffer>;
  readonly requests: { cdn: boolean; method?: string; path: string; token?: string; range?: string }[];
  /** Lists no sizes or hashes, and serves large files itself with their sha256 as the ETag of a HEAD. */
  mirror: boolean;
  /** Answers the next requests whose path matches, one for each handler. */
  intercept(path: RegExp, ...handlers: Handler[]): void;
  commit(): string;
  close(): Promise<void>;
}

const hash = (kind: string, text: string | Buffer): string => createHash(kind).update(text).digest("hex");
const blobIdOf = (text: string | Buffer): string =>
  hash("sha1", Buffer.concat([Buffer.from(`blob ${Buffer.byteLength(text)}\0`), Buffer.from(text)]));
const isLarge = (file: string): boolean => file.endsWith(".safetensors");

export async function serveHub(files: Record<string, string | Buffer>): Promise<MockHub> {
  const intercepts: [RegExp, Handler][] = [];

  function answer(cdn: boolean, request: IncomingMessage, response: ServerResponse): unknown {
    const { pathname: path, searchParams } = new URL(request.url ?? "", "http://localhost");
    const { authorization: token, range } = request.headers;
    hub.requests.push({ cdn, method: request.method, path, token, range });
    response.setHeader("access-control-allow-origin", "*");
    const intercept = intercepts.findIndex(([pattern]) => pattern.test(path));
    if (intercept >= 0) return intercepts.splice(intercept, 1)[0][1](request, response);

    const [, revision] = /^\/api\/(?:models\/owner\/model|datasets\/owner\/data)\/revision\/(.*)$/.exec(path) ?? [];
    if (["main", "refs%2Fpr%2F1", hub.commit()].includes(revision)) {
      const siblings = Object.entries(files).map(([rfilename, text]) => ({
        rfilename,
        ...(searchParams.has("blobs") &&
          !hub.mirror && {
            size: text.length,
            blobId: blobIdOf(text),
            lfs: isLarge(rfilename) ? { sha256: hash("sha256", text) } : undefined,
          }),
      }));
      return response.end(JSON.stringify({ id: "owner/model", sha: hub.commit(), siblings }));
    }
    if (path === `/api/models/owner/model/tree/${hub.commit()}`) {
      const tree = Object.entries(files).map(([path, text]) => ({
        type: "file",
        path,
        size: text.length,
        oid: blobIdOf(text),
      }));
      return response.end(JSON.stringify(tree));
    }
    const [, folder, file] = /^(.*?\/resolve\/\w+|\/cdn|\/folder)\/(.*)$/.exec(decodeURIComponent(path)) ?? [];
    const onHub = ["/owner/model", "/datasets/owner/data"].some((id) =>
      [hub.commit(), "main"].some((name) => folder === `${id}/resolve/${name}`),
    );
    if (onHub) response.setHeader("x-repo-commit", hub.commit());
    if (!(file in files) || !(onHub || cdn || folder === "/folder")) return response.writeHead(404).end();
    const id = isLarge(file) ? hash("sha256", files[file]) : blobIdOf(files[file]);
    if (onHub && isLarge(file) && !hub.mirror) {
      const linked = { "x-linked-etag": `"${id}"`, "x-linked-size": files[file].length };
      return response.writeHead(302, { location: `${cdnUrl}/cdn/${file}`, ...linked }).end();
    }
    const etag = `"${cdn ? hash("sha256", id) : id}"`;
    const body = files[file].slice(Number(/\d+/.exec(range ?? "0")));
    return response
      .writeHead(range ? 206 : 200, {
        ...((!hub.mirror || request.method === "HEAD") && { etag }),
        "content-length": body.length,
      })
      .end(body);
  }

  const servers = [false, true].map((cdn) => createServer((request, response) => answer(cdn, request, response)));
  await Promise.all(servers.map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
  const [url, cdnUrl] = servers.map((server) => `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  const hub: MockHub = {
    url,
    files,
    requests: [],
    mirror: false,
    intercept(path, ...handlers) {
      for (const handler of handlers) intercepts.push([path, handler]);
    },
    commit: () => hash("sha1", JSON.stringify(files)),
    async close() {
      for (const server of servers.filter(({ listening }) => listening)) {
        server.closeAllConnections();
        await once(server.close(), "close");
      }
    },
  };
  onTestFinished(hub.close);
  return hub;
}
