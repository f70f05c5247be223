// Splits a file into the chunks that IndexedDB stores, and reads byte ranges back from them.

import { promisifyRequest } from "idb-keyval";
import { InputError } from "../errors.ts";
import { type ByteSource, type Content, checkRange, readChunks } from "../io/store.ts";
import { type Chunk, chunksOf, type Database, type Entry, NotKept, putChunk } from "./database.ts";
import { tryLock } from "./locks.ts";

/** The most bytes in an entry's tail. */
export const TAIL_BYTES = 2 ** 13;

export function sourceOf(database: Database, name: string, { id, size, tail }: Entry): ByteSource {
  const end: Chunk = { start: size - tail.length, bytes: tail };
  /** Readers mostly go from start to end, in pieces smaller than a chunk. */
  let latest = end;

  async function chunkAt(position: number): Promise<Chunk> {
    if (position >= end.start) return end;
    if (position >= latest.start && position < latest.start + latest.bytes.length) return latest;
    const chunk = await database.read((table) => promisifyRequest<Chunk>(table.get(chunksOf(id, position))));
    if (!chunk || chunk.start > position) {
      throw new InputError(`${name}: the part at byte ${position} is missing from the browser's storage.`);
    }
    latest = chunk;
    return chunk;
  }

  return {
    name,
    size,
    async read(offset, length) {
      checkRange(name, offset, length, size);
      const result = new Uint8Array(length);
      for (let done = 0; done < length; ) {
        const { start, bytes } = await chunkAt(offset + done);
        const part = bytes.subarray(offset + done - start, offset + length - start);
        result.set(part, done);
        done += part.length;
      }
      return result;
    },
  };
}

/** A write in progress: chunks that belong to no file until `commit`. A lock tells other tabs that the writer is alive. */
export class Draft {
  readonly id = newId();
  /** Bytes that are in chunks. */
  #stored = 0;
  /** Bytes that were taken from the content, and are in no chunk. */
  #tail: Uint8Array = new Uint8Array(0);
  #rest: AsyncGenerator<Uint8Array>;
  #unlock: (() => Promise<void>) | undefined;

  constructor(
    private readonly database: Database,
    content: Content,
    private readonly chunkBytes: number,
  ) {
    this.#rest = inPieces(content, chunkBytes);
  }

  get #entry(): Entry {
    return { id: this.id, size: this.#stored + this.#tail.length, tail: this.#tail };
  }

  async fill(): Promise<void> {
    // Not `for await`, which on an error would close the content that `whole` still needs.
    for (let piece = await this.#rest.next(); !piece.done; piece = await this.#rest.next()) {
      this.#tail = piece.value;
      if (this.#tail.length < Math.min(TAIL_BYTES, this.chunkBytes)) continue; // It is the last.
      this.#unlock ??= await tryLock(`draft:${this.id}`);
      await this.database.change(async (table) => {
        if (this.#stored === 0) table.put(true, ["draft", this.id]);
        putChunk(table, this.id, { start: this.#stored, bytes: this.#tail });
      });
      [this.#stored, this.#tail] = [this.#stored + this.#tail.length, new Uint8Array(0)];
    }
  }

  /** Ends the draft, within the transaction that must then save its entry. */
  async commit(table: IDBObjectStore): Promise<Entry> {
    if (this.#stored > 0 && !(await promisifyRequest(table.get(["draft", this.id])))) {
      throw new NotKept("The site's storage was cleared during a write.");
    }
    table.delete(["draft", this.id]);
    return this.#entry;
  }

  /** All of the content again, however far `fill` came. */
  async *whole(name: string): AsyncIterable<Uint8Array> {
    yield* readChunks(sourceOf(this.database, name, this.#entry), this.chunkBytes);
    yield* this.#rest;
  }

  /** Drops the chunks, unless they were committed. */
  async close(): Promise<void> {
    await this.#rest.return(undefined);
    if (this.#stored > 0) await dropDraft(this.database, this.id);
    await this.#unlock?.();
  }
}

/** Drops the chunks of writes whose tab was closed. */
export async function collectOrphans(database: Database): Promise<void> {
  const drafts = IDBKeyRange.bound(["draft"], ["draft", []]);
  for (const key of (await database.read((table) => promisifyRequest(table.getAllKeys(drafts)))) ?? []) {
    const [, id] = key as string[];
    const unlock = await tryLock(`draft:${id}`);
    if (unlock) await dropDraft(database, id).finally(unlock);
  }
}

/** If this fails, the draft stays an orphan, for a later page to collect. */
function dropDraft(database: Database, id: string): Promise<void> {
  const drop = async (table: IDBObjectStore): Promise<void> => {
    if (!(await promisifyRequest(table.get(["draft", id])))) return;
    table.delete(chunksOf(id));
    table.delete(["draft", id]);
  };
  return database.change(drop).catch(() => {});
}

export function newId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** The same bytes in pieces of `size`, each with a buffer of its own. Only the last is shorter. */
async function* inPieces(content: Content, size: number): AsyncGenerator<Uint8Array> {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  const piece = new Uint8Array(size);
  let filled = 0;
  for await (const given of bytes instanceof Uint8Array ? [bytes] : bytes) {
    for (let at = 0; at < given.length; ) {
      const part = given.subarray(at, at + size - filled);
      piece.set(part, filled);
      at += part.length;
      filled = (filled + part.length) % size;
      if (filled === 0) yield piece.slice();
    }
  }
  if (filled > 0) yield piece.slice(0, filled);
}
