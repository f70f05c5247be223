// Rows from Parquet, one row group in memory at a time.

import type { Compressors, FileMetaData, SchemaTree } from "hyparquet";
import { InputError } from "../../errors.ts";
import { loadParquet, loadParquetCodecs } from "../../lazy/index.ts";
import { MAX_GROUP_BYTES } from "../../limits.ts";
import type { ByteSource } from "../store.ts";
import { isJsonObject } from "../text.ts";
import { ParquetLocator } from "./parquet-locator.ts";
import { checkPageHeaders } from "./parquet-pages.ts";
import { checkColumnNames, type DataRecord, recordOf } from "./shared.ts";
import { floatOf, integerOf, jsonLoads, objectOf } from "./values.ts";

export async function* readParquetRecords(source: ByteSource): AsyncIterable<DataRecord> {
  const hyparquet = await loadParquet();
  const locator = new ParquetLocator(source, hyparquet);
  const reread: DataRecord["reread"] = (bytes) => locator.reread(bytes);
  const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  const parsers = {
    stringFromBytes: (bytes: Uint8Array): string => bytes && utf8.decode(bytes),
    jsonFromBytes: (bytes: Uint8Array): unknown => bytes && jsonLoads(utf8.decode(bytes)),
  };

  let where = source.name;
  try {
    const metadata = await hyparquet.parquetMetadataAsync(locator.file);
    const columns = hyparquet.parquetSchema(metadata).children;
    const names = columns.map(({ element }) => element.name);
    checkColumnNames(where, names);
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
      for (const row of rows) {
        yield { ...recordOf(`${source.name}, row ${++done}`, Object.fromEntries(fieldsOf(row, columns))), reread };
      }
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
  const { compressors } = await loadParquetCodecs().catch((cause) => {
    throw new InputError(`The codecs for Parquet could not be loaded (${cause.message}).`, { cause });
  });
  return compressors;
}

/**
 * A value as JSON would give it. A column of structs has every field that any of its rows has, and a row is padded with
 * nulls for the others. Those are removed, or a call to one tool would name the arguments of all.
 */
function toJsonValue(value: unknown, schema: SchemaTree): unknown {
  const { element, children } = schema;
  if (value === undefined || value === null) return null;
  if (element.converted_type === "JSON" || element.logical_type?.type === "VARIANT") return value;
  if (typeof value === "bigint") return integerOf(value);
  if (typeof value === "number") return element.type === "FLOAT" || element.type === "DOUBLE" ? floatOf(value) : value;
  if (value instanceof Date) return value.toJSON()?.slice(0, element.converted_type === "DATE" ? 10 : undefined);
  // A list's items and a map's values lie below a repeated group. Old writers leave that level out.
  const isCollection = /^(LIST|MAP)$/.test(element.converted_type ?? "");
  const inner = isCollection ? (children[0].children.at(-1) ?? children[0]) : schema;
  const convert = (item: unknown): unknown => toJsonValue(item, inner);
  if (Array.isArray(value)) return value.map(convert);
  if (!isJsonObject(value) || children.length === 0) return value;
  if (isCollection) return objectOf(Object.entries(value).map(([key, item]) => [key, convert(item)]));
  return objectOf(fieldsOf(value, children).filter(([, field]) => field !== null));
}

function fieldsOf(struct: Record<string, unknown>, schema: SchemaTree[]): [string, unknown][] {
  return schema.map((field) => [field.element.name, toJsonValue(struct[field.element.name], field)]);
}
