// hyparquet trusts the counts in a page's header, and never returns if damage has removed one. So the headers are
// checked before it reads them.

import type { AsyncBuffer, RowGroup } from "hyparquet";
import { loadParquet } from "../../lazy/index.ts";

export async function checkPageHeaders(file: AsyncBuffer, { columns }: RowGroup): Promise<void> {
  const { deserializeTCompactProtocol } = await loadParquet();
  for (const { meta_data: column } of columns) {
    if (!column) throw new Error("a column has no metadata");
    const start = Number(column.dictionary_page_offset || column.data_page_offset);
    const view = new DataView(await file.slice(start, start + Number(column.total_compressed_size)));
    for (const reader = { view, offset: 0 }; reader.offset < view.byteLength - 1; ) {
      // The fields are numbered as in PageHeader of parquet.thrift.
      const header = deserializeTCompactProtocol(reader);
      const { field_2: size, field_3: compressedSize, field_5: v1, field_7: dictionary, field_8: v2 } = header;
      const values = (v1 ?? v2 ?? dictionary)?.field_1;
      const counts = [size, compressedSize, values, ...(v2 ? [v2.field_2, v2.field_3, v2.field_5, v2.field_6] : [])];
      const valid = counts.every((count) => Number.isInteger(count) && count >= 0);
      if (!valid || values > (dictionary ? Math.max(1, size) : column.num_values)) {
        throw new Error("a page's header is damaged");
      }
      reader.offset += compressedSize;
    }
  }
}
