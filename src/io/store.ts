// The interface through which the library reads and writes files. A host supplies it: the file system on a server,
// memory in a tab. Paths are joined with "/".

import { RowError } from "../errors.ts";

/** A file that is read by range, so that its size does not decide how much memory is used. */
export interface ByteSource {
  /** What error messages call it. */
  readonly name: string;
  readonly size: number;
  /** The text encoding that the user declared, if it is a data file. */
  readonly encoding?: string;
  /** Exactly `length` bytes, or an error, as when the file has changed since it was opened. It holds no open handle, so there is nothing to close. */
  read(offset: number, length: number): Promise<Uint8Array>;
}

/** A file was replaced or rewritten after it was opened. */
export class FileChanged extends RowError {}

export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

export interface Store {
  kind(path: string): Promise<"file" | "folder" | undefined>;
  /** The names in a folder, sorted by code unit. A missing folder is empty. */
  list(folder: string): Promise<string[]>;
  /** A missing file is an InputError. */
  open(path: string): Promise<ByteSource>;
  /** Makes the folders on the way. The file appears whole or not at all. A chunk may be reused once the next is asked for. */
  write(path: string, content: Content): Promise<void>;
  append(path: string, text: string): Promise<void>;
  /** Moves a file or folder to a free path in one atomic step. This is how a checkpoint is committed. */
  rename(from: string, to: string): Promise<void>;
  /** Removes a file or a whole folder. A missing path is no error. */
  remove(path: string): Promise<void>;
}

/** Joins the parts with single slashes. Empty parts are left out, and ".." is the store's to resolve. */
export function joinPath(...parts: string[]): string {
  return parts.filter(Boolean).reduce((path, part) => (path ? `${path.replace(/\/+$/, "")}/${part}` : part), "");
}

export function bytesSource(name: string, bytes: Uint8Array): ByteSource {
  // Not bytes.slice(): on a Node Buffer that is a view, and a reader may change what it is given.
  return rangedSource(name, bytes.length, async (start, end) => new Uint8Array(bytes.subarray(start, end)));
}

/** A Blob, or a File that the user picked. Only the ranges that are read come into memory. */
export function blobSource(name: string, blob: Blob): ByteSource {
  return rangedSource(name, blob.size, async (start, end) => {
    try {
      return new Uint8Array(await blob.slice(start, end).arrayBuffer());
    } catch (cause) {
      throw new FileChanged(`${name} can no longer be read. If it was changed or moved, pick it again.`, { cause });
    }
  });
}

function rangedSource(
  name: string,
  size: number,
  slice: (start: number, end: number) => Promise<Uint8Array>,
): ByteSource {
  return {
    name,
    size,
    async read(offset, length) {
      checkRange(name, offset, length, size);
      return slice(offset, offset + length);
    },
  };
}

/** A read outside its source is a bug in the caller, since readers check a file's size when they open it. */
export function checkRange(name: string, start: number, count: number, length: number): void {
  if (!Number.isInteger(start) || !Number.isInteger(count) || start < 0 || count < 0 || start + count > length) {
    throw new RangeError(`${name}: cannot read ${count} from position ${start}; the length is ${length}.`);
  }
}

/** A whole file from start to end, a chunk at a time. */
export async function* readChunks(source: ByteSource, chunkBytes = 1 << 18): AsyncIterable<Uint8Array> {
  for (let offset = 0; offset < source.size; offset += chunkBytes) {
    yield source.read(offset, Math.min(chunkBytes, source.size - offset));
  }
}
