// Zip files through zip.js: read by range and written as a stream, so neither is ever whole in memory.
// Past 4 GiB they use ZIP64.

import type { FileEntry, Reader } from "@zip.js/zip.js";
import { InputError } from "../errors.ts";
import { loadZip } from "../lazy/index.ts";
import { checkExpansion } from "./gzip.ts";
import type { ByteSource } from "./store.ts";
import { viewOf } from "./words.ts";

/** An empty file in a folder that came from a zip. Data rows below it may name no file outside their own folder. */
export const UNPACKED_MARK = ".unpacked";

export interface ZipEntry {
  /** A path that stays inside the folder that it is extracted to. */
  readonly name: string;
  readonly size: number;
  /** Ends in an InputError if the CRC does not match. */
  chunks(): AsyncIterable<Uint8Array>;
  /** The bytes by range, with no CRC check, if they are not compressed. */
  readonly stored?: ByteSource;
}

/** Node's DecompressionStream would buffer a whole entry (see gzip.ts), so zip.js inflates with its own code. */
const CODEC = { useWebWorkers: false, useCompressionStream: false };

/** The files are stored uncompressed, since weights do not shrink. */
export function writeZip(files: ReadonlyMap<string, ByteSource>, lastModDate?: Date): AsyncIterable<Uint8Array> {
  for (const name of files.keys()) checkName(name, "The zip");
  return chunksWrittenBy(async (output) => {
    const { ZipWriter } = await loadZip();
    const zip = new ZipWriter(output, { ...CODEC, level: 0, lastModDate, extendedTimestamp: false });
    for (const [name, source] of files) await zip.add(name, await readerOf(source));
    await zip.close();
  });
}

/** The length of writeZip's output, for a tar header that must state it first. */
export function zipSize(files: ReadonlyMap<string, ByteSource>): number {
  const needsZip64 = (value: number): boolean => value >= 2 ** 32 - 1;
  let [offset, directory] = [0, 0];
  for (const [name, { size }] of files) {
    const nameBytes = new TextEncoder().encode(name).length;
    const zip64Fields = (needsZip64(size) ? 16 : 0) + (needsZip64(offset) ? 8 : 0);
    directory += 46 + nameBytes + (zip64Fields && 4 + zip64Fields);
    // The local header, the data and, unless the file is empty, the data descriptor.
    offset += 30 + nameBytes + size + (needsZip64(size) ? 44 : size && 16);
  }
  return offset + directory + (needsZip64(offset) || files.size >= 0xffff ? 98 : 22);
}

/** The files of a zip, without its folders. A symbolic link comes out as a plain file that holds its target's name. */
export async function openZip(zip: ByteSource): Promise<ZipEntry[]> {
  await loadZip(); // A failure to fetch the library must not be reported as a damaged zip.
  const listed = await listEntries(zip).catch(reportAs(`${zip.name} is not a zip, or is cut short or damaged`));
  const entries: ZipEntry[] = [];
  for (const entry of listed) {
    // Windows PowerShell writes backslashes, and tar starts each name with "./".
    const name = entry.filename.replaceAll("\\", "/").replace(/^(\.\/)+(?=.)/, "");
    if (name.endsWith("/")) continue;
    checkName(name, zip.name);
    if (entry.encrypted) throw new InputError(`${zip.name} has a password. Unpack it, and give the folder.`);
    const damaged = reportAs(`${zip.name} is damaged in ${name}, or is not compressed with Deflate`);
    entries.push({
      name,
      size: entry.uncompressedSize,
      stored: entry.compressionMethod === 0 ? await storedData(zip, name, entry).catch(damaged) : undefined,
      chunks: () => chunksWrittenBy((output) => extract(entry, output).catch(damaged)),
    });
  }
  const unpackedBytes = entries.reduce((sum, { size }) => sum + size, 0);
  checkExpansion(zip, unpackedBytes);
  // In sorted order, whatever lies below a name follows it directly.
  const paths = entries.map(({ name }) => `${name}/`).sort();
  const twice = paths.find((path, index) => paths[index + 1]?.startsWith(path));
  if (twice) throw new InputError(`${zip.name} has ${twice.slice(0, -1)} twice.`);
  return entries;
}

async function listEntries(zip: ByteSource): Promise<FileEntry[]> {
  const { ZipReader } = await loadZip();
  // File names are left to checkName, which knows Windows too. `strictness: "strict"` would refuse torch.save's zips.
  const options = { ...CODEC, filenameValidation: "tolerant", filenameEncoding: "utf-8" } as const;
  const reader = new ZipReader(await readerOf(zip), options);
  const entries = (await reader.getEntries()) as FileEntry[];
  // If the count of entries is damaged, those that are listed do not fill the directory.
  const lengths = entries.map(
    (entry) => entry.rawFilename.length + entry.rawExtraField.length + entry.rawComment.length,
  );
  if (lengths.reduce((sum, length) => sum + 46 + length, 0) !== reader.directoryLength) throw new Error("Wrong count");
  return entries;
}

/** Guards against path traversal. Windows reads "C:" as a drive, and drops the dots and spaces that end a name. */
function checkName(name: string, where: string): void {
  if (!/[:\\\p{Cc}]/u.test(name) && !name.split("/").some((part) => /^[. ]*$/.test(part))) return;
  throw new InputError(`${where} has the entry ${JSON.stringify(name)}, which is not a plain path inside its folder.`);
}

/** Release 0.1's zips have other flags in a local header than in the directory, so only the names must agree. */
async function extract(entry: FileEntry, output: WritableStream): Promise<void> {
  await entry.getData(output, { checkCrc32: true, checkLocalDirectory: false, checkLocalFilename: true });
  if (entry.localDirectory?.rawFilename?.join() !== entry.rawFilename.join()) throw new Error("Wrong name");
}

/** The data follows the local header: 30 bytes that end in the lengths of a name and an extra field, then those two. */
async function storedData(zip: ByteSource, name: string, entry: FileEntry): Promise<ByteSource> {
  const header = viewOf(await zip.read(entry.offset, 30));
  const start = entry.offset + 30 + header.getUint16(26, true) + header.getUint16(28, true);
  const size = entry.uncompressedSize;
  if (size !== entry.compressedSize || start + size > zip.size) throw new Error("Wrong size");
  return { name, size, read: (offset, length) => zip.read(start + offset, length) };
}

async function readerOf(source: ByteSource): Promise<Reader<ByteSource>> {
  const { Reader } = await loadZip();
  return Object.assign(new Reader(source), {
    size: source.size,
    // zip.js finds the end of a file by reading past it.
    readUint8Array: async (offset: number, length: number) =>
      offset < source.size ? source.read(offset, Math.min(length, source.size - offset)) : new Uint8Array(0),
  });
}

/** What `write` puts in a stream, with backpressure. Leaving the loop early makes its next write fail. */
async function* chunksWrittenBy(write: (output: WritableStream) => Promise<unknown>): AsyncIterable<Uint8Array> {
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
  const reader = readable.getReader();
  const writing = write(writable);
  // Any failure ends the loop below, and is thrown after it.
  const next = async () => (await reader.read().catch(() => undefined))?.value;
  const stop = () => reader.cancel().catch(() => {});
  writing.catch(stop);
  try {
    for (let chunk = await next(); chunk; chunk = await next()) yield chunk;
    await writing;
  } finally {
    await stop();
  }
}

/** A handler that turns an error of zip.js into one that names the file. */
function reportAs(problem: string): (cause: unknown) => never {
  return (cause) => {
    throw cause instanceof InputError ? cause : new InputError(`${problem}. Download or copy it again.`, { cause });
  };
}
