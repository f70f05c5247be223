// Incremental SHA-256. crypto.subtle takes only a whole message, and a checkpoint is never whole in memory.
// So Node hashes with its own crypto module, and a browser in JavaScript, which is several times slower.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { type ByteSource, readChunks } from "./store.ts";
import { asBytes } from "./words.ts";

/** Undefined in a browser. It is not an import, so a bundler has nothing of Node's to resolve. */
const nodeCrypto = globalThis.process?.getBuiltinModule?.("node:crypto");

export class Checksum {
  private readonly hash = nodeCrypto ? nodeCrypto.createHash("sha256") : sha256.create();

  update(data: string | ArrayBufferView): this {
    this.hash.update(typeof data === "string" ? utf8ToBytes(data) : asBytes(data));
    return this;
  }

  /** What `sha256sum` prints for everything given so far. More may be added afterwards. */
  hex(): string {
    return bytesToHex(("copy" in this.hash ? this.hash.copy() : this.hash.clone()).digest());
  }
}

/** Of all that these files hold, in order. */
export async function checksumOfFiles(files: readonly ByteSource[], signal?: AbortSignal): Promise<string> {
  const checksum = new Checksum();
  for (const file of files) {
    checksum.update(`${file.size}:`);
    for await (const chunk of readChunks(file, 2 ** 20)) {
      signal?.throwIfAborted();
      checksum.update(chunk);
    }
  }
  return checksum.hex();
}
