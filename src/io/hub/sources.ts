// The two places that a model is fetched from: a repository of the Hub, and a folder of any web server. Each can say
// which files it has, and name their version.

import { InputError } from "../../errors.ts";
import { Checksum } from "../checksum.ts";
import { isJsonObject } from "../text.ts";
import {
  ADAPTER_WEIGHTS_FILE,
  INDEX_FILE,
  PROCESSOR_FILES,
  shardNames,
  TEXT_FILES,
  WEIGHTS_FILE,
} from "../weight-files.ts";
import { type Expected, fetchHead, fetchHeaders, fetchJson, Refused, type Remote } from "./http.ts";
import { HUB_ID } from "./model-names.ts";

/** A tokenizer's named chat templates, which only a listing can show. */
export const NAMED_TEMPLATE = /^additional_chat_templates\/[\w.-]+\.jinja$/;

/** Files that release 0.1 or transformers may not have cached. Offline, a model opens without them. */
export function isSecondary(file: string): boolean {
  const names = ["special_tokens_map.json", "added_tokens.json", "chat_template.json", ...PROCESSOR_FILES];
  return names.includes(file) || NAMED_TEMPLATE.test(file);
}

export interface Listing {
  /** Forty hexadecimal digits that change whenever a file does. On the Hub, the commit. */
  readonly version: string;
  /** Some file has no ETag or Last-Modified, so a cached copy may be stale under the same version. */
  readonly undated?: boolean;
  /** These are only the files that were found in a cache. */
  readonly partial?: boolean;
  readonly files: Record<string, ListedFile>;
}

export interface ListedFile extends Expected {
  /** Its Git object id, unless it is in Git LFS. */
  readonly blobId?: string;
}

export interface Source {
  /** Its folder in the cache. */
  readonly key: string;
  readonly revision: string;
  readonly token?: string;
  list(remote: Remote): Promise<Listing>;
  urlOf(version: string, file: string): string;
  /** For a file that was listed without a hash. */
  hashOf?(url: string, remote: Remote): Promise<ListedFile>;
  /** What to tell the user after a 401, 403 or 404. */
  explain(status: number): string;
}

export const VERSION = /^[0-9a-f]{40}$/;

export type RepositoryType = "model" | "dataset";

export function hubSource(type: RepositoryType, name: string, endpoint: string, token: string | undefined): Source {
  const [, id, revision = "main"] = HUB_ID.exec(name) ?? [];
  const root = folderUrl(endpoint, "The Hub's address (HF_ENDPOINT)");
  if (!isInnerPath(revision)) throw new InputError(`${name}: "${revision}" is not a branch, a tag or a commit.`);
  // fetch would refuse it too, but with the token in its message.
  if (token && !/^[!-~]+$/.test(token))
    throw new InputError("HF_TOKEN, or else the file of hf auth login, holds a character that no token has.");
  const [path, noun] = type === "model" ? [id, "model"] : [`datasets/${id}`, "data set"];
  return {
    key: path,
    revision,
    token,
    async list(remote) {
      const url = `${root}/api/${type}s/${id}/revision/${encodeURIComponent(revision)}?blobs=true`;
      const info = await fetchJson(url, remote);
      const { sha, siblings } = isJsonObject(info) ? info : ({} as Record<string, unknown>);
      if (typeof sha !== "string" || !VERSION.test(sha) || !Array.isArray(siblings)) {
        throw new InputError(`${url} did not answer as a Hugging Face Hub does. Check HF_ENDPOINT.`);
      }
      const files = siblings.filter(isJsonObject).map(({ rfilename, size, lfs, blobId }): [string, ListedFile] => {
        const hashes = isJsonObject(lfs) ? { sha256: asHash(lfs.sha256) } : { blobId: asHash(blobId) };
        return [String(rfilename), { size: typeof size === "number" ? size : undefined, ...hashes }];
      });
      return { version: sha, files: Object.fromEntries(files.filter(([file]) => isInnerPath(file))) };
    },
    urlOf: (version, file) => `${root}/${path}/resolve/${version}/${file.split("/").map(encodeURIComponent).join("/")}`,
    // A mirror may list no hashes, and give each as the ETag of a HEAD request. A CDN's ETag is some other hash.
    async hashOf(url, remote) {
      const head = await fetchHead(url, remote).catch((error) => {
        if (!(error instanceof Refused)) throw error; // A server may refuse only HEAD.
      });
      const hash = !head || head.redirected ? undefined : asHash(head.headers.get("etag")?.replace(/^W\/|"/g, ""));
      return hash?.length === 64 ? { sha256: hash } : { blobId: hash };
    },
    // Without a token the Hub answers 401 for a model that does not exist, so as not to reveal private ones.
    explain: (status) =>
      `${name}: no such file or folder, and ${root} ${status === 404 ? `has no such ${noun} or revision` : "refuses it"} ` +
      `(status ${status}).\nCheck the spelling. If the ${noun} is gated or private, get access at ${root}/${path}, and ` +
      (token
        ? "check that the token (HF_TOKEN, or else that of hf auth login) is valid and belongs to that account."
        : "set HF_TOKEN or run hf auth login."),
  };
}

export function webSource(name: string): Source {
  const root = folderUrl(name, "A model's URL");
  const urlOf = (_version: string, file: string): string => `${root}/${encodeURIComponent(file)}`;

  /** Buckets answer 403 for a missing file, and the hosts of single-page apps answer with their page. */
  async function headersOf(file: string, remote: Remote): Promise<Headers | undefined> {
    try {
      const headers = await fetchHeaders(urlOf("", file), remote);
      return headers.get("content-type")?.startsWith("text/html") ? undefined : headers;
    } catch (error) {
      if (error instanceof Refused && [403, 404].includes(error.status)) return undefined;
      throw error;
    }
  }

  return {
    key: `.web/${digest(root)}`,
    revision: "main",
    async list(remote) {
      const found = new Map<string, Headers>();
      async function look(files: string[]): Promise<void> {
        const all = await Promise.all(files.map((file) => headersOf(file, remote)));
        for (const [index, headers] of all.entries()) if (headers) found.set(files[index], headers);
      }
      await look([...TEXT_FILES, ADAPTER_WEIGHTS_FILE, WEIGHTS_FILE, INDEX_FILE]);
      if (found.has(INDEX_FILE) && !found.has(WEIGHTS_FILE)) {
        const url = urlOf("", INDEX_FILE);
        await look(shardNames(await fetchJson(url, remote), url));
      }
      const validators = [...found].map(([file, headers]) => [file, headers.get("etag"), headers.get("last-modified")]);
      return {
        version: digest(JSON.stringify(validators)),
        undated: validators.some(([, etag, date]) => !etag && !date),
        files: Object.fromEntries([...found.keys()].map((file) => [file, {}])),
      };
    },
    urlOf,
    explain: (status) => `${root} answered with status ${status}. Its files must be readable without a login.`,
  };
}

/** Without a final slash. The error does not repeat the address, which may hold a secret. */
function folderUrl(address: string, what: string): string {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new InputError(`${what} must be a folder's http or https address, with no password and no "?".`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function asHash(value: unknown): string | undefined {
  return typeof value === "string" && /^[0-9a-f]{40,64}$/.test(value) ? value : undefined;
}

function digest(text: string): string {
  return new Checksum().update(text).hex().slice(0, 40);
}

/** A listing's names become paths in the cache, so none may lead out of its folder. */
export function isInnerPath(file: string): boolean {
  return !/[\\\0]/.test(file) && file.split("/").every((part) => !/^\.{0,2}$/.test(part));
}
