// Locates the binary values of a Parquet file, so that an image can be dropped from memory and read again without its
// row group. hyparquet returns each value as a view of a buffer that it read or decompressed, so it is enough to
// remember where those buffers came from.

import type { AsyncBuffer, CompressionCodec, Compressors, FileMetaData, ParquetReadOptions } from "hyparquet";
import { InputError } from "../../errors.ts";
import type * as Hyparquet from "../../lazy/parquet.ts";
import type { ByteSource } from "../store.ts";
import type { Reread } from "./shared.ts";

interface Page {
  readonly start: number;
  readonly compressedSize: number;
  readonly size: number;
  decompress(compressed: Uint8Array, size: number): Uint8Array;
}

/** `start` is where the buffer's first byte lies in the page, or without one in the file. */
type Origin = { start: number; page?: Page };

export class ParquetLocator {
  private readonly origins = new WeakMap<object, Origin>();
  readonly file: AsyncBuffer;

  constructor(
    private readonly source: ByteSource,
    private readonly hyparquet: typeof Hyparquet,
  ) {
    this.file = {
      byteLength: source.size,
      slice: async (start, end = source.size) => {
        // Copied, because what a source returns may be a view of a larger buffer.
        const { buffer } = new Uint8Array(await source.read(start, end - start));
        this.origins.set(buffer, { start });
        return buffer;
      },
    };
  }

  /** The rows of a file of one group. These are the steps of parquetReadObjects, less one that copies the buffers. */
  async readGroup(
    metadata: FileMetaData,
    compressors: Compressors | undefined,
    parsers: ParquetReadOptions["parsers"],
  ): Promise<Record<string, unknown>[]> {
    const { assembleAsync, asyncGroupToRows, parquetPlan, parquetSchema, readRowGroup } = this.hyparquet;
    // Without `utf8: false`, an image's bytes would be decoded as text.
    const options = { file: this.file, metadata, compressors: this.tracking(compressors), parsers, utf8: false };
    const [plan] = parquetPlan(options).groups;
    if (!plan) return [];
    const group = assembleAsync(readRowGroup(options, plan), parquetSchema(metadata), parsers);
    return asyncGroupToRows(group, 0, plan.groupRows, undefined, "object");
  }

  /** Wraps the decompressors, and hyparquet's own for Snappy, to record the page that each output came from. */
  private tracking(compressors: Compressors | undefined): Compressors {
    const codecs = ["SNAPPY", ...Object.keys(compressors ?? {})] as CompressionCodec[];
    const entries = codecs.map((codec) => {
      const decompress: Page["decompress"] = (compressed, size) => {
        const bytes = this.hyparquet.decompressPage(compressed, size, codec, compressors);
        // A decompressor may give a view of its input, or of memory that it uses again.
        return bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes);
      };
      const track: Page["decompress"] = (compressed, size) => {
        const [bytes, from] = [decompress(compressed, size), this.origins.get(compressed.buffer)];
        const page = from && {
          start: from.start + compressed.byteOffset,
          compressedSize: compressed.length,
          size,
          decompress,
        };
        if (page) this.origins.set(bytes.buffer, { start: 0, page });
        return bytes;
      };
      return [codec, track];
    });
    return Object.fromEntries(entries);
  }

  /** Undefined for a value that is not in the file in one piece, as in the DELTA_BYTE_ARRAY encoding. */
  reread(value: Uint8Array): Reread | undefined {
    const origin = this.origins.get(value.buffer);
    return origin && rereader(this.source, origin.page, origin.start + value.byteOffset, value.length);
  }
}

function rereader(source: ByteSource, page: Page | undefined, start: number, length: number): Reread {
  if (!page) return () => source.read(start, length);
  const decompressed = async (): Promise<Uint8Array> => {
    const compressed = await source.read(page.start, page.compressedSize);
    try {
      return page.decompress(compressed, page.size);
    } catch (cause) {
      throw new InputError(`${source.name} has changed since it was opened.`, { cause });
    }
  };
  return async (pages) => (await pages.get(page, page.size, decompressed)).subarray(start, start + length);
}
