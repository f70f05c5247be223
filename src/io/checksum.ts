// SHA-256 over a stream. The platform's crypto.subtle takes only a whole message, and a checkpoint is never whole
// in memory.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { asBytes } from "./words.ts";

export class Checksum {
  private readonly hash = sha256.create();

  update(data: string | ArrayBufferView): this {
    this.hash.update(typeof data === "string" ? utf8ToBytes(data) : asBytes(data));
    return this;
  }

  /** What `sha256sum` prints for everything given so far. */
  hex(): string {
    return bytesToHex(this.hash.clone().digest());
  }
}
