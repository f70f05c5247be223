// A Store in IndexedDB. All tabs of a site share it, so it remembers nothing: each call is a transaction of its own.

import { promisifyRequest } from "idb-keyval";
import { InputError } from "../errors.ts";
import { keyOf } from "../io/memory-store.ts";
import { type ByteSource, type Content, readChunks, type Store } from "../io/store.ts";
import { collectOrphans, Draft, newId, sourceOf, TAIL_BYTES } from "./chunks.ts";
import { chunksOf, Database, type Entry, entriesAt, entryAt, filesIn, NotKept, putChunk } from "./database.ts";

/** A folder as it was at one moment. */
export interface Snapshot {
  readonly files: ReadonlyMap<string, ByteSource>;
  /**
   * Makes the folder hold just these files, in one step. A file that only another tab has rewritten since keeps its new
   * content. After any other change to the folder, this throws an InputError.
   */
  replace(files: ReadonlyMap<string, ByteSource>): Promise<void>;
}

export class DurableStore implements Store {
  readonly #database = new Database();
  #collected: Promise<void> | undefined;

  constructor(private readonly chunkBytes = 2 ** 20) {}

  isBlocked(): Promise<boolean> {
    return this.#database.isBlocked();
  }

  kind(path: string): Promise<"file" | "folder" | undefined> {
    const key = keyOf(path);
    if (key === "") return Promise.resolve("folder");
    return this.#database.read(async (table) => {
      const queries = [["file", key], filesIn(key)];
      const [file, inside] = await Promise.all(queries.map((query) => promisifyRequest(table.getKey(query))));
      return file ? "file" : inside ? "folder" : undefined;
    });
  }

  async list(folder: string): Promise<string[]> {
    const key = keyOf(folder);
    const files = (await this.#database.read((table) => promisifyRequest(table.getAllKeys(filesIn(key))))) ?? [];
    return [...new Set(files.map((file) => (file as string[])[1].slice(key.length).split("/")[1]))].sort();
  }

  async open(path: string): Promise<ByteSource> {
    const entry = await this.#database.read((table) => entryAt(table, keyOf(path)));
    if (!entry) throw new InputError(`${path}: no such file.`);
    return sourceOf(this.#database, path, entry);
  }

  /** A stream can be read only once. So if the browser does not keep it, `rescue` is given all of it. */
  async write(path: string, content: Content, rescue?: (content: Content) => Promise<void>): Promise<void> {
    await this.#collect();
    const key = keyOf(path);
    const draft = new Draft(this.#database, content, this.chunkBytes);
    try {
      await draft.fill();
      await this.#database.change(async (table) => {
        const earlier = await entryAt(table, key);
        if (earlier) table.delete(chunksOf(earlier.id));
        table.put(await draft.commit(table), ["file", key]);
      });
    } catch (error) {
      if (!(error instanceof NotKept && rescue)) throw error;
      await rescue(draft.whole(path));
    } finally {
      await draft.close();
    }
  }

  append(path: string, text: string): Promise<void> {
    const [key, added] = [keyOf(path), new TextEncoder().encode(text)];
    return this.#database.change(async (table) => {
      const { id, size, tail } = (await entryAt(table, key)) ?? { id: newId(), size: 0, tail: new Uint8Array(0) };
      const bytes = new Uint8Array(tail.length + added.length);
      bytes.set(tail);
      bytes.set(added, tail.length);
      let at = 0;
      for (; bytes.length - at >= Math.min(TAIL_BYTES, this.chunkBytes); at += this.chunkBytes) {
        putChunk(table, id, { start: size - tail.length + at, bytes: bytes.slice(at, at + this.chunkBytes) });
      }
      table.put({ id, size: size + added.length, tail: bytes.slice(at) } satisfies Entry, ["file", key]);
    });
  }

  rename(from: string, to: string): Promise<void> {
    const [source, target] = [keyOf(from), keyOf(to)];
    return this.#database.change(async (table) => {
      const [moved, taken] = await Promise.all([entriesAt(table, source), entriesAt(table, target)]);
      if (moved.size === 0) throw new InputError(`${from}: no such file or folder.`);
      if (taken.size > 0) throw new InputError(`Cannot move ${from} to ${to}: it already exists.`);
      for (const [key, entry] of moved) {
        table.delete(["file", key]);
        table.put(entry, ["file", target + key.slice(source.length)]);
      }
    });
  }

  async remove(path: string): Promise<void> {
    if (!(await this.kind(path))) return; // So it also succeeds where nothing may be stored.
    await this.#database.change(async (table) => {
      for (const [key, { id }] of await entriesAt(table, keyOf(path))) {
        table.delete(["file", key]);
        table.delete(chunksOf(id));
      }
    });
  }

  async snapshot(path: string): Promise<Snapshot> {
    const [database, root] = [this.#database, keyOf(path)];
    const before = (await database.read((table) => entriesAt(table, root))) ?? new Map<string, Entry>();
    const files = new Map([...before].map(([key, entry]) => [key, sourceOf(database, key.slice(1), entry)]));
    const stored = new Map([...files].map(([key, source]) => [source, before.get(key) as Entry]));

    const replace: Snapshot["replace"] = async (wanted) => {
      // A file that is stored already keeps its chunks, whatever its path is now.
      const parts = [...wanted].map(([key, source]) => {
        return { key, part: stored.get(source) ?? new Draft(database, readChunks(source), this.chunkBytes) };
      });
      const drafts = parts.flatMap(({ part }) => (part instanceof Draft ? [part] : []));
      const untouched = new Set(parts.flatMap(({ key, part }) => (part === before.get(key) ? key : [])));
      const mark = (entries: Map<string, Entry>): string =>
        [...entries].map(([key, { id, size }]) => (untouched.has(key) ? key : [key, id, size])).join();
      try {
        for (const draft of drafts) await draft.fill();
        await database.change(async (table) => {
          if (mark(await entriesAt(table, root)) !== mark(before)) throw new InputError(`Another tab changed ${path}.`);
          for (const [key, entry] of before) {
            if (untouched.has(key)) continue;
            table.delete(["file", key]);
            if (!parts.some(({ part }) => part === entry)) table.delete(chunksOf(entry.id));
          }
          for (const { key, part } of parts.filter(({ key }) => !untouched.has(key))) {
            table.put(part instanceof Draft ? await part.commit(table) : part, ["file", key]);
          }
        });
      } finally {
        for (const draft of drafts) await draft.close();
      }
    };
    return { files, replace };
  }

  /** Once, before the first write needs the room. */
  #collect(): Promise<void> {
    this.#collected ??= collectOrphans(this.#database).catch(() => {});
    return this.#collected;
  }
}
