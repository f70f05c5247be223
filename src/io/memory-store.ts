// A Store that lasts as long as its page or test. It keeps files by full path, so a folder exists while it holds one.

import { InputError } from "../errors.ts";
import { type ByteSource, blobSource, type Content, type Store } from "./store.ts";

/** Appended text waits as a string until the file is read, since each new Blob lists all the parts of the last. */
interface Log {
  readonly before: Blob;
  added: string;
}

export class MemoryStore implements Store {
  private readonly files = new Map<string, ByteSource | Log>();

  /** Makes a file that lives elsewhere, such as one the user picked, readable at `path` without copying it. */
  mount(path: string, source: ByteSource): void {
    this.files.set(keyOf(path), source);
  }

  async kind(path: string): Promise<"file" | "folder" | undefined> {
    const key = keyOf(path);
    if (this.files.has(key)) return "file";
    return key === "" || this.keysAt(key).length > 0 ? "folder" : undefined;
  }

  async list(folder: string): Promise<string[]> {
    const key = keyOf(folder);
    const inside = this.keysAt(key).filter((file) => file !== key);
    return [...new Set(inside.map((file) => file.slice(key.length).split("/")[1]))].sort();
  }

  async open(path: string): Promise<ByteSource> {
    const file = this.files.get(keyOf(path));
    if (!file) throw new InputError(`${path}: no such file.`);
    return "added" in file ? blobSource(path, new Blob([file.before, file.added])) : file;
  }

  async write(path: string, content: Content): Promise<void> {
    const parts: Blob[] = [];
    const chunks = typeof content === "string" || content instanceof Uint8Array ? [content] : content;
    // A Blob copies just the view's own bytes, at once, so the writer may reuse its chunk.
    for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
    this.files.set(keyOf(path), { before: new Blob(parts), added: "" });
  }

  async append(path: string, text: string): Promise<void> {
    const file = this.files.get(keyOf(path));
    if (file && "added" in file) file.added += text;
    else {
      const before = new Blob(file ? [(await file.read(0, file.size)) as BlobPart] : []);
      this.files.set(keyOf(path), { before, added: text });
    }
  }

  async rename(from: string, to: string): Promise<void> {
    const [source, target] = [keyOf(from), keyOf(to)];
    const moved = [...this.files].filter(([key]) => isWithin(key, source));
    if (moved.length === 0) throw new InputError(`${from}: no such file or folder.`);
    if (this.keysAt(target).length > 0) throw new InputError(`Cannot move ${from} to ${to}: it already exists.`);
    for (const [key, file] of moved) {
      this.files.delete(key);
      this.files.set(target + key.slice(source.length), file);
    }
  }

  async remove(path: string): Promise<void> {
    for (const key of this.keysAt(keyOf(path))) this.files.delete(key);
  }

  private keysAt(root: string): string[] {
    return [...this.files.keys()].filter((key) => isWithin(key, root));
  }
}

export function isWithin(key: string, root: string): boolean {
  return key === root || key.startsWith(`${root}/`);
}

/** Whether one of two keys lies in the other. */
export function overlap(one: string, other: string): boolean {
  return isWithin(one, other) || isWithin(other, one);
}

/** One spelling for each path: "/a/b", and "" for the root. */
export function keyOf(path: string): string {
  const names: string[] = [];
  for (const name of path.split("/")) {
    if (name === "..") names.pop();
    else if (name !== "" && name !== ".") names.push(name);
  }
  return names.map((name) => `/${name}`).join("");
}
