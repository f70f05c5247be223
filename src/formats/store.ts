// The port through which the library reads and writes files. A host supplies it: the file system on a server,
// memory in a tab. Paths are joined with "/".

/** A file that is read by range, so that its size does not decide how much memory is used. */
export interface ByteSource {
  /** What error messages call it. */
  readonly name: string;
  readonly size: number;
  /** Exactly `length` bytes, or an error. It holds no open handle, so there is nothing to close. */
  read(offset: number, length: number): Promise<Uint8Array>;
}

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
