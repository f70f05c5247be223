// Downloads one file of data from a URL. Its version is a hash of its content, which pins it as a commit pins a Hub id.
//
//   CACHE/.web/NAME/VERSION      the file, under a hash of the URL's name
//   CACHE/.web/NAME/latest.json  the last version that was fetched, with the server's ETag and date

import { InputError } from "../../errors.ts";
import { Checksum } from "../checksum.ts";
import type { Watch } from "../progress.ts";
import { joinPath, type Store } from "../store.ts";
import { isJsonObject, jsonText, readJson } from "../text.ts";
import { HIDDEN } from "./data-names.ts";
import { download, Refused, Unreachable } from "./http.ts";
import type { HubSettings } from "./hub.ts";
import { VERSION } from "./sources.ts";

/** Ends a download whose headers show that the cached copy is current. */
class Unchanged extends Error {}

/** Resolves to the file's path in the store. Messages and the pin have `name`, and only the request has `address`. */
export async function fetchWebFile(
  store: Store,
  hub: HubSettings,
  { name, address }: { name: string; address: string },
  { signal, onProgress }: Watch,
): Promise<string> {
  const { commits = {} } = hub;
  const folder = joinPath(hub.cache, ".web", new Checksum().update(name).hex().slice(0, 40));
  const latestPath = joinPath(folder, "latest.json");
  const pinned = commits[name];
  const json = await store
    .open(latestPath)
    .then(readJson)
    .catch(() => undefined);
  const latest = isJsonObject(json) ? json : undefined;
  const wanted = pinned ?? String(latest?.version);
  const copy = VERSION.test(wanted) && (await store.kind(joinPath(folder, wanted))) ? wanted : undefined;

  async function fetchVersion(): Promise<string> {
    if (hub.offline) throw new InputError(`${name} is not in ${hub.cache}, and HF_HUB_OFFLINE is set.`);
    const checksum = new Checksum();
    let validator = "";
    function inspect({ headers }: Response): object {
      if (headers.get("content-type")?.startsWith("text/html") && !/\.html?$/i.test(name))
        throw new InputError(`${name} is a web page, not data. Give the address of the raw file.`);
      validator = ["etag", "last-modified"].map((header) => headers.get(header) ?? "").join("");
      if (copy && validator && validator === latest?.validator) throw new Unchanged();
      return {};
    }
    const remote = { signal, failFast: copy !== undefined, fetch: fetcherOf(name, address, hub.fetch ?? fetch) };
    async function* chunks(): AsyncIterable<Uint8Array> {
      const what = `Downloading ${name.replace(/^.*\//, "")}`;
      for await (const chunk of download(name, remote, inspect, (done, total) => onProgress?.({ what, done, total }))) {
        checksum.update(chunk);
        yield chunk;
      }
    }
    const arriving = joinPath(folder, `.${crypto.randomUUID()}`);
    await store.write(arriving, chunks());
    const version = checksum.hex().slice(0, 40);
    const path = joinPath(folder, version);
    try {
      await store.rename(arriving, path);
    } catch (error) {
      // The same content is there already, perhaps from another process.
      await store.remove(arriving);
      if (!(await store.kind(path))) throw error;
    }
    await store.write(latestPath, jsonText({ version, validator }));
    return version;
  }

  function orCopy(error: unknown): string {
    if (copy && (error instanceof Unchanged || error instanceof Unreachable)) return copy;
    if (!(error instanceof Refused)) throw error;
    throw new InputError(`${error.message} Check the address, and that its signature or password is still valid.`);
  }

  const version = copy && (pinned || hub.offline) ? copy : await fetchVersion().catch(orCopy);
  if (pinned && version !== pinned) {
    throw new InputError(
      `${name} has changed since the run began. Give a file with the earlier content, or another \`out\` for a new run.`,
    );
  }
  commits[name] = version;
  return joinPath(folder, version);
}

/** Asks for `address`. Its credentials go in a header, which fetch drops when a redirect leaves the origin. */
function fetcherOf(name: string, address: string, send: typeof fetch): typeof fetch {
  const { origin, pathname, search, username, password } = new URL(address);
  if (HIDDEN.test(username)) {
    throw new InputError(
      `${name} is not in the cache, and a run records no URL's query or password. Give the whole URL again.`,
    );
  }
  const login = new TextEncoder().encode(decodeURIComponent(`${username}:${password}`));
  return (_, request) => {
    const headers = new Headers(request?.headers);
    if (username || password) headers.set("authorization", `Basic ${btoa(String.fromCharCode(...login))}`);
    return send(origin + pathname + search, { ...request, headers });
  };
}
