// What lies in IndexedDB, and the transaction through which it is reached. Later releases must read this layout.
//
//   "format"              1
//   ["file", path]        an Entry. A folder exists while it holds a file
//   ["chunk", id, end]    a Chunk: bytes of the file with that id, up to the position `end`
//   ["draft", id]         chunks with this id are being written, and no entry names them yet
//
// Browsers cap the size of one value, hence chunks. They are keyed by id, not by path, so a rename moves none.

import { createStore, promisifyRequest, type UseStore } from "idb-keyval";
import { InputError } from "../errors.ts";

const FORMAT = 1;

export interface Entry {
  readonly id: string;
  readonly size: number;
  /** The last bytes, which are in no chunk. So a small file is one value, and an append rewrites only this. */
  readonly tail: Uint8Array;
}

export interface Chunk {
  readonly start: number;
  readonly bytes: Uint8Array;
}

/** The browser did not take a write: the quota is full, or the site may keep nothing. Nothing was changed. */
export class NotKept extends Error {}

export class Database {
  #open: UseStore | undefined;
  /** Why it last failed to open. */
  #refusal: unknown;

  /** Whether the site may keep nothing, as in a frame on another site. A full disk can also keep it from opening. */
  async isBlocked(): Promise<boolean> {
    return !(await this.read(async () => true)) && (this.#refusal as Error).name !== "QuotaExceededError";
  }

  /** A database that may not be opened holds nothing, and then the result is undefined. */
  async read<T>(work: (table: IDBObjectStore) => Promise<T>): Promise<T | undefined> {
    return (await this.#transact("readonly", work))?.result;
  }

  /** All of `work` takes effect, or none. It may wait only for requests to `table`, or the transaction ends early. */
  async change(work: (table: IDBObjectStore) => Promise<unknown>): Promise<void> {
    const done = await this.#transact("readwrite", work).catch((cause: unknown) => {
      // Browsers name a full disk in several ways.
      throw cause instanceof DOMException ? new NotKept(cause.message, { cause }) : cause;
    });
    if (!done) throw new NotKept("This site may not use IndexedDB.");
  }

  async #transact<T>(mode: IDBTransactionMode, work: (table: IDBObjectStore) => Promise<T>) {
    let opened = false;
    try {
      this.#open ??= createStore("shadergrad", "files");
      return await this.#open(mode, async (table) => {
        opened = true;
        const { transaction } = table;
        const failure = new Promise<DOMException | undefined>((resolve) => {
          transaction.oncomplete = () => resolve(undefined);
          transaction.onabort = () => resolve(transaction.error ?? new DOMException("It was aborted.", "AbortError"));
        });
        let result: T;
        try {
          // Requests are answered in order, so a wrong format aborts before `work` has read anything.
          [, result] = await Promise.all([checkFormat(table), work(table)]);
        } catch (error) {
          abort(transaction);
          throw error;
        }
        // A full quota shows only now.
        if (mode === "readwrite" && (await failure)) throw await failure;
        return { result };
      });
    } catch (error) {
      if (opened) throw error;
      [this.#open, this.#refusal] = [undefined, error];
      return undefined;
    }
  }
}

/** In every transaction, since another tab may run a newer release. */
async function checkFormat(table: IDBObjectStore): Promise<void> {
  const format = await promisifyRequest<number | undefined>(table.get("format"));
  if (format === undefined && table.transaction.mode === "readwrite") table.put(FORMAT, "format");
  if (format === undefined || format <= FORMAT) return;
  throw new InputError(
    `This site's stored files have format ${format}, and this shadergrad reads up to ${FORMAT}. ` +
      "Close its other tabs and reload the page, or upgrade it.",
  );
}

function abort(transaction: IDBTransaction): void {
  try {
    transaction.abort();
  } catch {
    // The request that failed has aborted it already.
  }
}

export function entryAt(table: IDBObjectStore, key: string): Promise<Entry | undefined> {
  return promisifyRequest(table.get(["file", key]));
}

/** Everything in a folder, at any depth. "0" is the character after "/". */
export function filesIn(folder: string): IDBKeyRange {
  return IDBKeyRange.bound(["file", `${folder}/`], ["file", `${folder}0`], false, true);
}

/** The file at `root`, or the files in that folder, by path. */
export async function entriesAt(table: IDBObjectStore, root: string): Promise<Map<string, Entry>> {
  const [own, keys, entries] = await Promise.all([
    entryAt(table, root),
    promisifyRequest(table.getAllKeys(filesIn(root))),
    promisifyRequest<Entry[]>(table.getAll(filesIn(root))),
  ]);
  const found = new Map(keys.map((key, index) => [(key as string[])[1], entries[index]]));
  return own ? found.set(root, own) : found;
}

/** A file's chunks, from the one that holds `position` on. */
export function chunksOf(id: string, position = 0): IDBKeyRange {
  return IDBKeyRange.bound(["chunk", id, position], ["chunk", id, Number.POSITIVE_INFINITY], true);
}

/** `bytes` must be no view of a larger buffer, because IndexedDB would save all of that. */
export function putChunk(table: IDBObjectStore, id: string, chunk: Chunk): void {
  table.put(chunk, ["chunk", id, chunk.start + chunk.bytes.length]);
}
