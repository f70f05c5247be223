// Zip files, a piece at a time in both directions. fflate writes them, inflates and sums. Its readers either hold the
// whole file or trust the local headers, and neither checks a CRC, so the directory at the end is read here.

import { Inflate, Zip, ZipPassThrough } from "fflate";
import { InputError } from "../errors.ts";
import { FREE_UNPACKED_BYTES, MAX_EXPANSION, MAX_ZIP_DIRECTORY_BYTES, MAX_ZIP_ENTRIES } from "../limits.ts";
import { type ByteSource, readChunks } from "./store.ts";

/** An empty file in a folder that came from a zip. Rows below it may name no file outside their own folder. */
export const UNPACKED_MARK = ".unpacked";

export interface ZipEntry {
  /** A path that stays inside the folder that it is unpacked to. */
  readonly name: string;
  readonly size: number;
  /** Ends in an InputError if the bytes are not those that were packed. */
  chunks(): AsyncIterable<Uint8Array>;
  /** The bytes by range, unchecked, if they are not compressed. */
  readonly stored?: ByteSource;
}

/** A 32-bit field with this value is found in a ZIP64 record instead. fflate writes no such records. */
const OVERFLOW = 2 ** 32 - 1;
/** Small, because each may grow a thousandfold before its size is checked. */
const PACKED_CHUNK_BYTES = 1 << 14;
const CHUNK_BYTES = 1 << 22;

const SIGNATURES = { local: 0x04034b50, central: 0x02014b50, end: 0x06054b50, end64: 0x06064b50, locator: 0x07064b50 };
const [STORED, DEFLATED] = [0, 8];

/** The files are stored as they are, since weights do not shrink. What cannot fit is refused before the first byte. */
export function writeZip(files: ReadonlyMap<string, ByteSource>, dated?: Date): AsyncIterable<Uint8Array> {
  const bytes = zipSize(files);
  if (bytes >= OVERFLOW || files.size > MAX_ZIP_ENTRIES) {
    throw new InputError(
      `These ${files.size} files come to ${(bytes / 1e9).toFixed(1)} GB, and a zip written here holds at most ` +
        `${MAX_ZIP_ENTRIES} files and 4.29 GB. Copy the folder itself, or pack it with "zip -r".`,
    );
  }
  for (const name of files.keys()) checkName(name, "The zip");
  return zipChunks(files, dated);
}

/** Each file has two headers, both with its name, and a record of its CRC. */
export function zipSize(files: ReadonlyMap<string, ByteSource>): number {
  return [...files].reduce((sum, [name, { size }]) => sum + size + 92 + 2 * new TextEncoder().encode(name).length, 22);
}

async function* zipChunks(files: ReadonlyMap<string, ByteSource>, dated?: Date): AsyncIterable<Uint8Array> {
  const ready: Uint8Array[] = [];
  const zip = new Zip((error, chunk) => {
    if (error) throw error;
    ready.push(chunk);
  });
  for (const [name, source] of files) {
    const file = new ZipPassThrough(name);
    file.mtime = dated;
    zip.add(file);
    for await (const chunk of readChunks(source, CHUNK_BYTES)) {
      file.push(chunk);
      yield* ready.splice(0);
    }
    file.push(new Uint8Array(0), true);
  }
  zip.end();
  yield* ready;
}

/** The files of a zip, without its folders. A link comes out as a plain file that holds its target's name. */
export async function openZip(zip: ByteSource): Promise<ZipEntry[]> {
  const { count, directory } = await readDirectory(zip);
  const entries: ZipEntry[] = [];
  let [at, allPacked] = [0, 0];
  for (let index = 0; index < count; index++) {
    const fields = directory.from(at);
    if (fields.u32(0) !== SIGNATURES.central) throw damaged(zip);
    const [nameLength, extraLength] = [fields.u16(28), fields.u16(30)];
    const spelled = fields.text(46, nameLength);
    const wide = wideValues(fields.from(46 + nameLength), extraLength);
    const [size, packed, offset] = [24, 20, 42].map((place) =>
      fields.u32(place) === OVERFLOW ? wide.next() : fields.u32(place),
    );
    at += 46 + nameLength + extraLength + fields.u16(32);

    const local = await readFields(zip, offset, 30 + nameLength);
    if (local.u32(0) !== SIGNATURES.local || local.text(30, local.u16(26)) !== spelled) throw damaged(zip);
    // Windows PowerShell writes backslashes, and tar starts each name with "./".
    const name = spelled.replaceAll("\\", "/").replace(/^(\.\/)+(?=.)/, "");
    if (name.endsWith("/")) continue;
    checkName(name, zip.name);
    const method = fields.u16(10);
    if (fields.u16(8) & 1) throw new InputError(`${zip.name} has a password. Unpack it, and give the folder.`);
    if (method !== STORED && method !== DEFLATED) {
      throw new InputError(`${zip.name} packs ${name} by method ${method}. Unpack it, and give the folder.`);
    }
    const start = offset + 30 + nameLength + local.u16(28);
    // Entries that share their bytes would have them read over and over.
    allPacked += packed;
    if (start + packed > zip.size || allPacked > zip.size) throw damaged(zip);
    const data: ByteSource = { name, size: packed, read: (from, length) => zip.read(start + from, length) };
    const unpacked = () => (method === STORED ? readChunks(data, CHUNK_BYTES) : inflated(zip, data));
    const stored = method === STORED && packed === size ? data : undefined;
    entries.push({ name, size, stored, chunks: () => checked(zip, name, size, fields.u32(16), unpacked()) });
  }
  if (at !== directory.length) throw damaged(zip);
  checkTogether(zip, entries);
  return entries;
}

function checkName(name: string, where: string): void {
  // Windows reads "C:" as a drive, and drops the dots and spaces that end a name.
  if (/[:\\\p{Cc}]/u.test(name) || name.split("/").some((part) => /^[. ]*$/.test(part))) {
    throw new InputError(
      `${where} has the entry ${JSON.stringify(name)}, which is not a plain path inside its folder.`,
    );
  }
}

function checkTogether(zip: ByteSource, entries: readonly ZipEntry[]): void {
  if (entries.reduce((sum, { size }) => sum + size, 0) > FREE_UNPACKED_BYTES + MAX_EXPANSION * zip.size) {
    throw new InputError(
      `${zip.name} unpacks to over ${MAX_EXPANSION} times its size. If that is expected, unpack it first.`,
    );
  }
  // In this order, whatever lies below a name follows it directly.
  const paths = entries.map(({ name }) => `${name}/`).sort();
  const twice = paths.find((path, index) => paths[index + 1]?.startsWith(path));
  if (twice) throw new InputError(`${zip.name} has ${twice.slice(0, -1)} twice.`);
}

async function readDirectory(zip: ByteSource): Promise<{ count: number; directory: Fields }> {
  // The end record is followed by a comment of up to 65,535 bytes, and in ZIP64 it comes after a locator.
  const tailStart = Math.max(0, zip.size - (20 + 22 + 0xffff));
  const tail = await readFields(zip, tailStart, zip.size - tailStart);
  let at = tail.length - 22;
  while (at >= 0 && (tail.u32(at) !== SIGNATURES.end || at + 22 + tail.u16(at + 20) !== tail.length)) at--;
  if (at < 0) throw new InputError(`${zip.name} is not a zip, or is cut short. Download or copy it again.`);

  let [count, length, start, end] = [tail.u16(at + 10), tail.u32(at + 12), tail.u32(at + 16), tailStart + at];
  if (at >= 20 && tail.u32(at - 20) === SIGNATURES.locator) {
    end = tail.u64(at - 12);
    const wide = await readFields(zip, end, 56);
    if (wide.u32(0) !== SIGNATURES.end64) throw damaged(zip);
    [count, length, start] = [wide.u64(32), wide.u64(40), wide.u64(48)];
  }
  if (start + length !== end) throw damaged(zip);
  if (count > MAX_ZIP_ENTRIES || length > MAX_ZIP_DIRECTORY_BYTES) {
    throw new InputError(`${zip.name} lists too much: at most ${MAX_ZIP_ENTRIES} entries are read.`);
  }
  return { count, directory: await readFields(zip, start, length) };
}

/** The 64-bit values in an entry's extra data, which stand in the order of the fields that overflowed. */
function wideValues(extra: Fields, length: number): { next(): number } {
  let at = 0;
  while (at + 4 <= length && extra.u16(at) !== 1) at += 4 + extra.u16(at + 2);
  let taken = 0;
  return { next: () => extra.u64(at + 4 + 8 * taken++) };
}

async function* inflated(zip: ByteSource, data: ByteSource): AsyncIterable<Uint8Array> {
  const ready: Uint8Array[] = [];
  const inflate = new Inflate((chunk) => ready.push(chunk));
  let [left, idle] = [data.size, 0];
  for await (const chunk of readChunks(data, PACKED_CHUNK_BYTES)) {
    left -= chunk.length;
    try {
      inflate.push(chunk, left === 0);
    } catch {
      throw damaged(zip, data.name);
    }
    // fflate copies whatever follows the end of the data again with each chunk.
    idle = ready.some(({ length }) => length > 0) ? 0 : idle + chunk.length;
    if (idle > CHUNK_BYTES) throw damaged(zip, data.name);
    yield* ready.splice(0);
  }
}

async function* checked(zip: ByteSource, name: string, size: number, crc: number, chunks: AsyncIterable<Uint8Array>) {
  // fflate exports its CRC only as part of this class.
  const sum = new ZipPassThrough(name);
  sum.ondata = () => {};
  for await (const chunk of chunks) {
    sum.push(chunk);
    if (sum.size > size) break;
    yield chunk;
  }
  sum.push(new Uint8Array(0), true);
  if (sum.size !== size || sum.crc >>> 0 !== crc) throw damaged(zip, name);
}

function damaged(zip: ByteSource, entry?: string): InputError {
  return new InputError(`${zip.name} is damaged${entry ? ` in ${entry}` : ""}. Download or copy it again.`);
}

async function readFields(zip: ByteSource, start: number, length: number): Promise<Fields> {
  if (start + length > zip.size) throw damaged(zip);
  return new Fields(zip, await zip.read(start, length));
}

/** Little-endian numbers in a record. To reach past its end means that the zip is damaged. */
class Fields {
  readonly length: number;

  constructor(
    private readonly zip: ByteSource,
    private readonly bytes: Uint8Array,
  ) {
    this.length = bytes.length;
  }

  from(at: number): Fields {
    return new Fields(this.zip, this.bytes.subarray(at));
  }

  u16(at: number): number {
    if (at + 2 > this.length) throw damaged(this.zip);
    return this.bytes[at] + 2 ** 8 * this.bytes[at + 1];
  }

  u32(at: number): number {
    return this.u16(at) + 2 ** 16 * this.u16(at + 2);
  }

  u64(at: number): number {
    return this.u32(at) + 2 ** 32 * this.u32(at + 4);
  }

  text(at: number, length: number): string {
    if (at + length > this.length) throw damaged(this.zip);
    return new TextDecoder().decode(this.bytes.subarray(at, at + length));
  }
}
