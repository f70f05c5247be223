// The names of data that is not in the store: a data set's Hub id, an hf:// path, or a URL.

import { InputError } from "../../errors.ts";
import { Checksum } from "../checksum.ts";
import type { Store } from "../store.ts";
import type { HubSettings } from "./hub.ts";
import { splitHubId, WEB_ADDRESS } from "./model-names.ts";

export const HUB_DATASETS = "hf://datasets/";

/** The repository at the start of a name that `remoteName` gave. */
export const REPOSITORY = /^hf:\/\/datasets\/[^/]+\/[^/]+/;

/** As in huggingface_hub, only these revisions may hold a slash that is not written %2F. */
const HUB_PATH = /^hf:\/\/datasets\/([^/@]+\/[^/@]+)(?:@(refs\/(?:convert|pr)\/\w+|[^/]+))?(?:\/+(.*))?$/s;

/** A file's extension, but not the end of "OpenHermes-2.5" or "alpaca.v2". */
const EXTENSION = /\.(?!v\d+$)[a-z][a-z\d]{0,8}$/i;

/** What a URL's name has in the place of its credentials and its query. */
export const HIDDEN = /^hidden-[0-9a-f]{8}$/;

/**
 * The name by which remote data is opened, shown and recorded, or undefined for a path of the store. Data on the Hub
 * is named hf://datasets/owner/name[@revision][/path]. A URL's name holds no secret.
 */
export async function remoteName(
  { store, hub }: { store: Store; hub?: HubSettings },
  input: string,
): Promise<string | undefined> {
  if (WEB_ADDRESS.test(input)) return nameOfUrl(input, hub?.endpoint || "https://huggingface.co");
  if (input.startsWith("hf://")) return nameOfHubPath(input);
  const { id, revision } = splitHubId(input);
  if (!hub || !id) return undefined;
  // A mistyped path never goes to the network. Such a data set can still be named by hf://.
  const [owner] = id.split("/");
  if (EXTENSION.test(id) || EXTENSION.test(input) || /^data(sets?)?$/i.test(owner)) return undefined;
  return (await store.kind(revision ? input : owner)) ? undefined : hubName(id, revision);
}

function hubName(id: string, revision?: string, path = ""): string {
  const inner = path.replace(/\/+$/, "");
  return `${HUB_DATASETS}${id}${revision ? `@${encodeURIComponent(revision)}` : ""}${inner && `/${inner}`}`;
}

function nameOfHubPath(input: string): string {
  const [, id, written, path] = HUB_PATH.exec(input) ?? [];
  const revision = written === "~parquet" ? "refs/convert/parquet" : written?.replace(/%2F/gi, "/");
  if (!id || !splitHubId(revision ? `${id}@${revision}` : id).id)
    throw new InputError(`${input} must have the form ${HUB_DATASETS}owner/name[@revision][/path].`);
  return hubName(id, revision, path);
}

function nameOfUrl(input: string, endpoint: string): string {
  // The message does not repeat the address, which may hold a secret.
  if (!URL.canParse(input) || !isDecodable(input.replace(/[?#].*/s, "")))
    throw new InputError("A URL among the data is not valid. Percent-encode its special characters.");
  const { protocol, origin, host, pathname, username, password, search } = new URL(input);
  // An address that was copied from the Hub's pages is read as its hf:// path, so it is pinned and may be private.
  const root = `${endpoint.replace(/\/+$/, "")}/datasets/`;
  const onHub = (origin + pathname).startsWith(root) ? (origin + pathname).slice(root.length) : "";
  const [, id, revision, path = ""] =
    /^([^/]+\/[^/]+)(?:\/(?:resolve|blob|raw|tree)\/([^/]+)(.*)|\/?)$/.exec(onHub) ?? [];
  if (id) return nameOfHubPath(`${HUB_DATASETS}${id}${revision ? `@${revision}` : ""}${decodeURIComponent(path)}`);
  if (!username && !password && !search) return origin + pathname;
  // The hash tells apart two URLs that differ only in their query.
  const user = HIDDEN.test(username) ? username : `hidden-${new Checksum().update(search).hex().slice(0, 8)}`;
  return `${protocol}//${user}@${host}${pathname}`;
}

function isDecodable(text: string): boolean {
  try {
    return decodeURIComponent(text) !== undefined;
  } catch {
    return false;
  }
}
