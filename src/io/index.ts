// What the runner and the playground may import from this folder. The package does not export it.

export { Checksum, checksumOfFiles } from "./checksum.ts";
export { type RepositoryCache, readListing, type Transfer } from "./hub/cache.ts";
export { remoteName } from "./hub/data-names.ts";
export { Damaged } from "./hub/http.ts";
export type { HubSettings } from "./hub/hub.ts";
export { WEB_ADDRESS } from "./hub/model-names.ts";
export { isInnerPath, type Listing, VERSION } from "./hub/sources.ts";
export { MemoryStore } from "./memory-store.ts";
export { reporting, type Watch } from "./progress.ts";
export { readRecords } from "./records/records.ts";
export {
  type ByteSource,
  blobSource,
  bytesSource,
  type Content,
  checkRange,
  FileChanged,
  joinPath,
  readChunks,
  type Store,
} from "./store.ts";
export { isJsonObject, readText } from "./text.ts";
export { chooseTokenDtype, writeTokenFile } from "./token-file.ts";
export { BACKSLASHES, readYaml } from "./yaml.ts";
export { openZip, UNPACKED_MARK, writeZip, type ZipEntry } from "./zip.ts";

/** A page that reads no YAML must not load the parser. */
export const loadYamlReader = (): Promise<typeof import("./yaml.ts")> => import("./yaml.ts");

export type { Progress } from "./progress.ts";
