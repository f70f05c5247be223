// Bytes that take long to make, kept while there is room. What was used longest ago goes first.

export class BoundedCache {
  private readonly room: number;
  private readonly kept = new Map<object, { size: number; bytes: Promise<Uint8Array> }>();
  private size = 0;

  /** The newest entry stays even if it is larger than `room`. */
  constructor(room: number) {
    this.room = room;
  }

  /** `make` gives `size` bytes. They are shared, so nobody may change them. */
  get(key: object, size: number, make: () => Promise<Uint8Array>): Promise<Uint8Array> {
    const entry = this.kept.get(key) ?? { size, bytes: make() };
    this.remove(key);
    for (const oldest of this.kept.keys()) {
      if (this.size + size <= this.room) break;
      this.remove(oldest);
    }
    this.kept.set(key, entry);
    this.size += size;
    return entry.bytes;
  }

  private remove(key: object): void {
    this.size -= this.kept.get(key)?.size ?? 0;
    this.kept.delete(key);
  }
}
