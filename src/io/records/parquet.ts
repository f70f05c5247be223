// Rows from Parquet, one row group in memory at a time.

import type { Compressors, FileMetaData } from "hyparquet";
import { InputError } from "../../errors.ts";
import { MAX_GROUP_BYTES } from "../../limits.ts";
import type { ByteSource } from "../store.ts";
import { checkColumnNames, type DataRecord } from "./shared.ts";

export async function* readParquetRecords(source: ByteSource): AsyncIterable<DataRecord> {
  const { parquetMetadataAsync, parquetSchema } = await import("hyparquet");
  const { checkPageHeaders } = await import("./parquet-pages.ts");
  const { ParquetLocator } = await import("./parquet-locator.ts");
  const locator = new ParquetLocator(source);
  const reread: DataRecord["reread"] = (bytes) => locator.reread(bytes);
  const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  const parsers = { stringFromBytes: (bytes: Uint8Array): string => bytes && utf8.decode(bytes) };

  let where = source.name;
  try {
    const metadata = await parquetMetadataAsync(locator.file);
    const columns = parquetSchema(metadata).children.map(({ element }) => element.name);
    checkColumnNames(where, columns);
    const compressors = await compressorsFor(metadata);

    let done = 0;
    for (const group of metadata.row_groups) {
      const count = Number(group.num_rows);
      where = `${source.name}, rows ${done + 1} to ${done + count}`;
      if (group.total_byte_size > MAX_GROUP_BYTES) {
        const advice = "Write the file again with a smaller row_group_size.";
        throw new InputError(`${where}: a row group may have at most ${MAX_GROUP_BYTES} bytes. ${advice}`);
      }
      await checkPageHeaders(locator.file, group);
      // Given the whole list of row groups, hyparquet would walk it again for each one.
      const part = { ...metadata, num_rows: group.num_rows, row_groups: [group] };
      const rows = await locator.readGroup(part, compressors, parsers);
      if (rows.length !== count) throw new Error(`${rows.length} rows were found`);
      for (const row of rows) yield { where: `${source.name}, row ${++done}`, value: toJsonValues(row), reread };
    }
    if (done !== Number(metadata.num_rows)) throw new Error(`the file should have ${metadata.num_rows} rows`);
  } catch (cause) {
    if (cause instanceof InputError) throw cause;
    const problem = `not readable as Parquet (${(cause as Error).message})`;
    throw new InputError(`${where}: ${problem}. If the file is damaged or cut short, copy it again.`, { cause });
  }
}

/** Snappy is built in. The other codecs are loaded only for a file that has them. */
async function compressorsFor({ row_groups }: FileMetaData): Promise<Compressors | undefined> {
  const codecs = row_groups.flatMap(({ columns }) => columns.map((column) => column.meta_data?.codec));
  if (codecs.every((codec) => codec === "UNCOMPRESSED" || codec === "SNAPPY")) return undefined;
  return (await import("hyparquet-compressors")).compressors;
}

/** Changes a row in place to what JSON would give: numbers for 64-bit integers, and null for what is absent. */
function toJsonValues(row: Record<string, unknown>): Record<string, unknown> {
  for (const [key, value] of Object.entries(row)) {
    if (value === undefined) row[key] = null;
    else if (typeof value === "bigint") row[key] = Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    else if (value && typeof value === "object" && !ArrayBuffer.isView(value)) toJsonValues(value as typeof row);
  }
  return row;
}
