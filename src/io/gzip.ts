// A file's bytes, unpacked if they are gzip. The platform's decompressor checks the checksum and length at the end,
// so a cut or altered file is an error.

import { InputError } from "../errors.ts";
import { FREE_UNPACKED_BYTES, MAX_EXPANSION } from "../limits.ts";
import { type ByteSource, readChunks } from "./store.ts";

/** Small, because each may grow a thousandfold before the limit is checked. */
const PACKED_CHUNK_BYTES = 1 << 14;

export async function* readUnpacked(source: ByteSource, chunkBytes?: number): AsyncIterable<Uint8Array> {
  const [first, second] = await source.read(0, Math.min(2, source.size));
  if (first !== 0x1f || second !== 0x8b) return yield* readChunks(source, chunkBytes);

  const limit = FREE_UNPACKED_BYTES + MAX_EXPANSION * source.size;
  let total = 0;
  const damaged = (cause: unknown): Error =>
    new InputError(`${source.name}: the gzip data is damaged or cut short. Copy it again, or unpack it first.`, {
      cause,
    });
  for await (const bytes of decompress(source, "gzip", damaged)) {
    total += bytes.length;
    if (total > limit) {
      throw new InputError(
        `${source.name} unpacks to over ${MAX_EXPANSION} times its size. If that is expected, unpack it first.`,
      );
    }
    yield bytes;
  }
}

/** Fed by hand: piped, Node's stream would read and unpack thousands of chunks ahead. */
export async function* decompress(
  source: ByteSource,
  format: CompressionFormat,
  refusal: (cause: unknown) => Error,
): AsyncIterable<Uint8Array> {
  const { readable, writable } = new DecompressionStream(format);
  const [reader, writer] = [readable.getReader(), writable.getWriter()];
  const damaged = (cause: unknown): never => {
    throw refusal(cause);
  };
  // A fault in writing also fails the next read, and is told there.
  const ignore = (): undefined => undefined;

  let next = reader.read();
  next.catch(ignore);
  try {
    for await (const chunk of readChunks(source, PACKED_CHUNK_BYTES)) {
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
