// How to reach the Hub, from the environment variables that huggingface_hub reads. An empty variable counts as unset.

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { InputError } from "../../src/errors.ts";
import type { HubSettings } from "../../src/io/index.ts";
import { cacheFolder } from "./cache-folder.ts";
import { HubCache } from "./hub-cache.ts";

export function hubSettings(): HubSettings {
  const { env } = process;
  const home = pathIn("HF_HOME") ?? join(dirname(cacheFolder()), "huggingface");
  const sharedFolder = pathIn("HF_HUB_CACHE") ?? pathIn("HUGGINGFACE_HUB_CACHE") ?? join(home, "hub");
  const ownFolder = join(cacheFolder(), "hub");
  const symlinks = !isTrue(env.HF_HUB_DISABLE_SYMLINKS);
  return {
    endpoint: env.HF_ENDPOINT,
    token: isTrue(env.HF_HUB_DISABLE_IMPLICIT_TOKEN)
      ? undefined
      : env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN || savedToken(pathIn("HF_TOKEN_PATH") ?? join(home, "token")),
    offline: isTrue(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE),
    fetch: proxiedFetch(),
    cache: ownFolder,
    sharedCaches(type, id) {
      const name = `${type}s--${id.replace("/", "--")}`;
      const shared = new HubCache(sharedFolder, name, { symlinks });
      // The second takes what a read-only cache lacks.
      return [shared, new HubCache(ownFolder, name, { symlinks, lender: shared })];
    },
  };
}

/** As `hf auth login` saved it. In an HF_HOME that a team shares, it may be another user's, and unreadable. */
function savedToken(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return undefined;
  }
}

/** Node's fetch ignores the proxy variables. Without any, the global one is used, as the program may have set it up. */
function proxiedFetch(): typeof fetch | undefined {
  const { env } = process;
  const [http, https] = [env.http_proxy || env.HTTP_PROXY, env.https_proxy || env.HTTPS_PROXY];
  if (!http && !https) return undefined;

  async function load(): Promise<typeof fetch> {
    const proxies = { httpProxy: proxyUrl(http, "HTTP_PROXY"), httpsProxy: proxyUrl(https, "HTTPS_PROXY") };
    // This makes Node install its own dispatcher for the global fetch. Otherwise importing undici would install one.
    new Headers();
    const undici = await import("undici");
    const noProxy = env.no_proxy || env.NO_PROXY || "";
    const dispatcher = new undici.EnvHttpProxyAgent({ ...proxies, noProxy, proxyTunnel: false });
    return (url, init) =>
      undici.fetch(String(url), { ...(init as object), dispatcher }) as unknown as Promise<Response>;
  }
  let loaded: Promise<typeof fetch> | undefined;
  return async (url, init) => {
    loaded ??= load();
    return (await loaded)(url, init);
  };
}

/** As for curl, "host:port" means http. The error does not repeat the address, which may hold a password. */
function proxyUrl(address: string | undefined, variable: string): string {
  if (!address) return "";
  const url = address.includes("://") ? address : `http://${address}`;
  if (URL.canParse(url)) return url;
  throw new InputError(`${variable} must be an address such as http://proxy.example.com:3128.`);
}

/** With "~" and $NAME expanded, as a .env file or a Dockerfile leaves them. */
function pathIn(variable: string): string | undefined {
  const path = process.env[variable]
    ?.replace(/^~(?=$|[/\\])/, homedir)
    .replace(/\$(?:(\w+)|\{(\w+)\})/g, (whole, plain, braced) => process.env[plain ?? braced] ?? whole);
  return path ? resolve(path) : undefined;
}

function isTrue(value = ""): boolean {
  return /^(1|on|yes|true)$/i.test(value);
}
