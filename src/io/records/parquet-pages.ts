// The Parquet library trusts the counts in a page. If damage has removed one it never returns, and a run of two billion
// values fills the memory. So the pages are walked once before it reads them.

import type { AsyncBuffer, ColumnMetaData, Compressors, RowGroup, SchemaElement } from "hyparquet";
// These inner modules may change in any release, so package.json pins hyparquet to one version.
import { decompressPage } from "hyparquet/src/datapage.js";
import { getMaxDefinitionLevel, getMaxRepetitionLevel, getSchemaPath } from "hyparquet/src/schema.js";
import { deserializeTCompactProtocol, readVarInt } from "hyparquet/src/thrift.js";
import { MAX_GROUP_BYTES } from "../../limits.ts";
import { viewOf } from "../words.ts";

/** Writers pad a page's last run. */
const PADDING_VALUES = 2 ** 16;
/** From Encoding of parquet.thrift. */
const [PLAIN_DICTIONARY, RLE, RLE_DICTIONARY] = [2, 3, 8];

export async function checkPages(
  file: AsyncBuffer,
  { columns }: RowGroup,
  schema: SchemaElement[],
  compressors?: Compressors,
): Promise<void> {
  let unpacked = 0;
  for (const { meta_data: column } of columns) {
    if (!column) throw new Error("a column has no metadata");
    const path = getSchemaPath(schema, column.path_in_schema);
    const widths = [getMaxRepetitionLevel(path), getMaxDefinitionLevel(path)].map((level) => 32 - Math.clz32(level));
    const start = Number(column.dictionary_page_offset || column.data_page_offset);
    const bytes = new Uint8Array(await file.slice(start, start + Number(column.total_compressed_size)));
    for (const reader = { view: viewOf(bytes), offset: 0 }; reader.offset < bytes.length - 1; ) {
      // The fields are numbered as in PageHeader of parquet.thrift.
      const header = deserializeTCompactProtocol(reader);
      const { field_2: size, field_3: packedSize, field_5: v1, field_7: dictionary, field_8: v2 } = header;
      const values = (v1 ?? v2 ?? dictionary)?.field_1;
      const counts = [size, packedSize, values, ...(v2 ? [v2.field_2, v2.field_3, v2.field_5, v2.field_6] : [])];
      const whole = counts.every((count) => Number.isInteger(count) && count >= 0);
      unpacked += size;
      const mostValues = dictionary ? Math.max(1, size) : column.num_values;
      if (!whole || values > mostValues || unpacked > MAX_GROUP_BYTES) throw new Error("a page's header is damaged");
      const packed = bytes.subarray(reader.offset, reader.offset + packedSize);
      reader.offset += packedSize;

      if (v1) {
        let page = decompressPage(packed, size, column.codec, compressors);
        for (const width of widths.filter(Boolean)) {
          checkRuns(page.subarray(4), width, values);
          page = page.subarray(4 + viewOf(page).getUint32(0, true));
        }
        checkValues(page, v1.field_2, values, column);
      } else if (v2) {
        const levelBytes = v2.field_6 + v2.field_5;
        checkRuns(packed, widths[0], values);
        checkRuns(packed.subarray(v2.field_6), widths[1], values);
        const codec = v2.field_7 === false ? "UNCOMPRESSED" : column.codec;
        const page = decompressPage(packed.subarray(levelBytes), size - levelBytes, codec, compressors);
        checkValues(page, v2.field_4, values, column);
      }
    }
  }
}

function checkValues(page: Uint8Array, encoding: number, values: number, { type }: ColumnMetaData): void {
  if (![PLAIN_DICTIONARY, RLE, RLE_DICTIONARY].includes(encoding)) return;
  if (type === "BOOLEAN" && encoding === RLE) checkRuns(page.subarray(4), 1, values);
  else checkRuns(page.subarray(1), page[0], values);
}

/** Each run is a count and one value, or a count of groups of eight values of `width` bits. */
function checkRuns(bytes: Uint8Array, width: number, values: number): void {
  const reader = { view: viewOf(bytes), offset: 0 };
  for (let seen = 0; width > 0 && seen < values && reader.offset < bytes.length; ) {
    const header = readVarInt(reader);
    const [count, isPacked] = [header >>> 1, header & 1];
    seen += isPacked ? 8 * count : count;
    reader.offset += isPacked ? count * width : Math.ceil(width / 8);
    if (seen > values + PADDING_VALUES) throw new Error("a page has more values than its header says");
  }
}
