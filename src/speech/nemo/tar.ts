// Tar files: a 512-byte header before each file, and each file padded to that size. The libraries for them stream
// from start to end. We skip from header to header, so that the files inside can be read by range.

import { InputError } from "../../errors.ts";
import { readUnpacked } from "../../io/gzip.ts";
import { type ByteSource, blobSource, checkRange } from "../../io/store.ts";

const BLOCK = 512;
/** Gzip cannot be read by range, so a gzipped tar is unpacked into a Blob. Node 20's holds this much. */
const LARGEST_BLOB = 2 ** 32;
/** Where each field of a header starts and ends. */
const FIELDS = {
  name: [0, 100],
  mode: [100, 108],
  owner: [108, 116],
  group: [116, 124],
  size: [124, 136],
  time: [136, 148],
  sum: [148, 156],
  type: [156, 157],
  magic: [257, 265],
  prefix: [345, 500],
} as const;

export interface TarFile {
  /** Of at most 100 bytes. */
  readonly name: string;
  /** Under 8 GiB. */
  readonly size: number;
  readonly chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
}

/** The regular files by name, without a leading "./". Nothing is extracted to disk, so a name is only a key. */
export async function openTar(file: ByteSource, signal?: AbortSignal): Promise<Map<string, ByteSource>> {
  const tar = await unpacked(file, signal);
  const files = new Map<string, ByteSource>();
  // A GNU long-name entry (L) or a PAX header (x) overrides the next entry's name or size.
  let next: { path?: string; size?: string } = {};
  for (let at = 0; at === 0 || at < tar.size; ) {
    const header = await tar.read(at, Math.min(BLOCK, tar.size - at));
    const field = (key: keyof typeof FIELDS): string => textOf(header.subarray(...FIELDS[key]));
    if (at > 0 && header.every((byte) => byte === 0)) break;
    if (header.length < BLOCK || Number.parseInt(field("sum"), 8) !== checksum(header))
      throw at ? damaged(tar) : notTar(tar, header);

    const start = at + BLOCK;
    const size = next.size ? Number(next.size) : sizeOf(header);
    if (!(size >= 0 && start + size <= tar.size)) throw damaged(tar);
    at = start + padded(size);
    const type = field("type");
    if (type === "L" || type === "x") {
      const text = textOf(await tar.read(start, size));
      next = { ...next, ...(type === "L" ? { path: text } : paxRecords(text)) };
      continue;
    }
    const prefix = field("magic") === "ustar" && field("prefix");
    const name = (next.path ?? (prefix ? `${prefix}/${field("name")}` : field("name"))).replace(/^(\.\/)+/, "");
    next = {};
    // As in tar itself, a later file replaces an earlier one of its name.
    if (type === "0" || type === "") files.set(name, member(tar, name, start, size));
  }
  return files;
}

export async function* writeTar(files: readonly TarFile[]): AsyncIterable<Uint8Array> {
  for (const { name, size, chunks } of files) {
    const header = new Uint8Array(BLOCK);
    const put = (key: keyof typeof FIELDS, value: string | number): void => {
      const [start, end] = FIELDS[key];
      const text = typeof value === "string" ? value : value.toString(8).padStart(end - start - 1, "0");
      header.subarray(start, end).set(new TextEncoder().encode(text));
    };
    const values = { name, mode: 0o644, owner: 0, group: 0, size, time: 0, type: "0", magic: "ustar\u000000" };
    for (const [key, value] of Object.entries(values)) put(key as keyof typeof values, value);
    put("sum", checksum(header));
    yield header;
    let written = 0;
    for await (const chunk of chunks) {
      written += chunk.length;
      yield chunk;
    }
    if (written !== size) throw new Error(`${name} was to have ${size} bytes, but gave ${written}.`);
    yield new Uint8Array(padded(size) - size);
  }
  yield new Uint8Array(2 * BLOCK);
}

async function unpacked(file: ByteSource, signal?: AbortSignal): Promise<ByteSource> {
  const [first, second] = await file.read(0, Math.min(2, file.size));
  if (first !== 0x1f || second !== 0x8b) return file;
  const parts: Blob[] = [];
  let size = 0;
  for await (const chunk of readUnpacked(file)) {
    signal?.throwIfAborted();
    size += chunk.length;
    if (size > LARGEST_BLOB) {
      throw new InputError(`${file.name} is too large to unpack in memory. Unpack it with tar, and give the folder.`);
    }
    // Joining Blobs copies nothing, whereas joining arrays would hold the archive twice.
    parts.push(new Blob([chunk as Uint8Array<ArrayBuffer>]));
  }
  return blobSource(file.name, new Blob(parts));
}

function member(tar: ByteSource, file: string, start: number, size: number): ByteSource {
  const name = `${tar.name}/${file}`;
  return {
    name,
    size,
    async read(offset, length) {
      checkRange(name, offset, length, size);
      return tar.read(start + offset, length);
    },
  };
}

/** Each record is a line, "LENGTH key=value". */
function paxRecords(text: string): Record<string, string> {
  return Object.fromEntries(Array.from(text.matchAll(/^\d+ (path|size)=(.*)$/gm), ([, key, value]) => [key, value]));
}

/** GNU writes a size that octal cannot hold as a big-endian number after the byte 0x80. */
function sizeOf(header: Uint8Array): number {
  const bytes = header.subarray(...FIELDS.size);
  if (bytes[0] === 0x80) return bytes.subarray(1).reduce((size, byte) => size * 256 + byte, 0);
  return Number.parseInt(textOf(bytes), 8);
}

/** The checksum's own field counts as spaces. */
function checksum(header: Uint8Array): number {
  return header.reduce((sum, byte, at) => sum + (at >= FIELDS.sum[0] && at < FIELDS.sum[1] ? 0x20 : byte), 0);
}

function textOf(bytes: Uint8Array): string {
  const end = bytes.indexOf(0);
  return new TextDecoder().decode(end < 0 ? bytes : bytes.subarray(0, end));
}

function padded(size: number): number {
  return Math.ceil(size / BLOCK) * BLOCK;
}

function notTar({ name }: ByteSource, start: Uint8Array): InputError {
  return new InputError(
    textOf(start).startsWith("version http")
      ? `${name} is a Git LFS pointer, not the model. Run "git lfs pull" in its folder.`
      : `${name} is not a tar archive, as a .nemo file is. If it should be one, download or copy it again.`,
  );
}

function damaged({ name }: ByteSource): InputError {
  return new InputError(`${name} is damaged or cut short. Download or copy it again.`);
}
