// A least-recently-used cache of bytes that are slow to compute, such as decoded images.

import type { LRUCache } from "lru-cache";
import { loadLruCache } from "../lazy/index.ts";

export class BoundedCache {
  private entries?: Promise<LRUCache<object, Promise<Uint8Array>>>;

  /** The newest entry stays even if it is larger than `maxBytes`. */
  constructor(private readonly maxBytes: number) {}

  /** `compute` gives `size` bytes. They are shared, so nobody may change them. */
  async get(key: object, size: number, compute: () => Promise<Uint8Array>): Promise<Uint8Array> {
    this.entries ??= loadLruCache().then(({ LRUCache }) => new LRUCache({ maxSize: this.maxBytes }));
    const entries = await this.entries;
    const bytes = entries.get(key) ?? compute();
    entries.set(key, bytes, { size: Math.min(size || 1, this.maxBytes) });
    return bytes;
  }
}
