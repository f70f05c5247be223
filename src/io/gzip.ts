// A file's bytes, decompressed if they are gzip. DecompressionStream checks the CRC and the length at the end,
// so a truncated or altered file is an error.

import { InputError } from "../errors.ts";
import { FREE_UNPACKED_BYTES, MAX_EXPANSION } from "../limits.ts";
import { type ByteSource, readChunks } from "./store.ts";

/** Small, because each may grow a thousandfold before the limit is checked. */
const COMPRESSED_CHUNK_BYTES = 1 << 14;

export async function* readUnpacked(source: ByteSource, chunkBytes?: number): AsyncIterable<Uint8Array> {
  const [first, second] = await source.read(0, Math.min(2, source.size));
  if (first !== 0x1f || second !== 0x8b) return yield* readChunks(source, chunkBytes);

  let total = 0;
  for await (const bytes of gunzip(source)) {
    total += bytes.length;
    checkExpansion(source, total);
    yield bytes;
  }
}

/** Refuses a decompression bomb before it fills the memory or the disk. */
export function checkExpansion({ name, size }: ByteSource, unpackedBytes: number): void {
  if (unpackedBytes <= FREE_UNPACKED_BYTES + MAX_EXPANSION * size) return;
  throw new InputError(
    `${name} unpacks to over ${MAX_EXPANSION} times its size. If that is expected, unpack it first.`,
  );
}

/** Not pipeThrough: Node's DecompressionStream applies backpressure only after 16,384 chunks, on each side. */
async function* gunzip(source: ByteSource): AsyncIterable<Uint8Array> {
  const { readable, writable } = new DecompressionStream("gzip");
  const [reader, writer] = [readable.getReader(), writable.getWriter()];
  const damaged = (cause: unknown): never => {
    const problem = "the gzip data is damaged or cut short. Copy it again, or unpack it first.";
    throw new InputError(`${source.name}: ${problem}`, { cause });
  };
  // A failed write also fails the next read, which reports it.
  const ignore = (): undefined => undefined;

  let next = reader.read();
  next.catch(ignore);
  try {
    for await (const chunk of readChunks(source, COMPRESSED_CHUNK_BYTES)) {
      const taken = writer.write(new Uint8Array(chunk)).then(ignore, ignore);
      for (;;) {
        const result = await Promise.race([next, taken]).catch(damaged);
        if (!result) break;
        if (result.done) return damaged("Bytes follow the end of the data.");
        yield result.value;
        next = reader.read();
      }
    }
    writer.close().catch(ignore);
    for (let result = await next.catch(damaged); !result.done; result = await reader.read().catch(damaged)) {
      yield result.value;
    }
  } finally {
    reader.cancel().catch(ignore);
  }
}
