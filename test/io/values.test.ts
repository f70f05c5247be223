// Values keep their form from a file to a row, and back to JSON.

import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import { expect, test } from "vitest";
import { readRecords } from "../../src/io/records/records.ts";
import { jsonDumps, jsonLoads, mapStrings } from "../../src/io/records/values.ts";
import { bytesSource } from "../../src/io/store.ts";

async function rowsOf(name: string, content: string | ArrayBuffer): Promise<string[]> {
  const bytes = typeof content === "string" ? Buffer.from(content) : new Uint8Array(content);
  const rows = [];
  for await (const { value } of readRecords(bytesSource(name, bytes), expect.fail)) rows.push(jsonDumps(value));
  return rows;
}

const EXACT = '{"a": [3.0, -0.0, 1e-07, 1e+16, 98765432109876543210], "b": {"z": "1.0 NaN", "10": 1, "9": NaN}}';

test("numbers and the order of keys are kept, and NaN is an empty cell", async () => {
  expect(await rowsOf("f", `${EXACT}\n{"a": NaN}`)).toEqual([EXACT, '{"a": null}']);
  const changed = mapStrings(jsonLoads(EXACT), (text) => text.replace(/z|NaN/, "y"));
  expect(jsonDumps(changed)).toBe(EXACT.replace('"z": "1.0 NaN"', '"y": "1.0 y"'));
});

test("any JSON reads as with JSON.parse, and what is not JSON is refused", () => {
  fc.assert(
    fc.property(fc.json(), (json) => {
      const asNumbers = (_: string, value: unknown) => (typeof value === "bigint" ? Number(value) : value);
      const text = `[1.0, ${json}]`;
      expect(JSON.parse(JSON.stringify(jsonLoads(text), asNumbers))).toEqual(
        JSON.parse(JSON.stringify(JSON.parse(text))),
      );
    }),
    { seed: 1 },
  );
  for (const text of ["[NaN, 01]", "[NaN, 1.]", "{NaN: 1}", '[NaN, "a]']) expect(() => jsonLoads(text)).toThrow();
});

test("Parquet's structs lose their padding, and its numbers keep their type", async () => {
  const optional = { repetition_type: "OPTIONAL" } as const;
  const file = parquetWriteBuffer({
    columnData: [
      { name: "calls", data: [[{ kg: 2, id: 2n ** 60n }, { 7: 1 }], null] },
      { name: "score", data: [Number.NaN, 1] },
    ],
    schema: [
      { name: "root", num_children: 2 },
      { name: "calls", ...optional, converted_type: "LIST", num_children: 1 },
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      { name: "element", ...optional, num_children: 3 },
      { name: "kg", ...optional, type: "DOUBLE" },
      { name: "id", ...optional, type: "INT64" },
      { name: "7", ...optional, type: "INT32" },
      { name: "score", ...optional, type: "DOUBLE" },
    ],
  });
  expect(await rowsOf("f", file)).toEqual([
    '{"calls": [{"kg": 2.0, "id": 1152921504606846976}, {"7": 1}], "score": null}',
    '{"calls": null, "score": 1.0}',
  ]);
});

test("stray quotes in TSV never join rows or cells", async () => {
  await expect(rowsOf("f", 'a\tb\n1\tx\n2\t"y\n3\tz"\n')).rejects.toThrow("f, line 3: a cell opens with a quote");
  await expect(rowsOf("f", 'a\tb\tc\n1\t2\t3\n1\t"y\tz"\n')).rejects.toThrow("f, line 3: a cell opens with a quote");
  expect(await rowsOf("f", 'a\tb\n1\t"if x:\n\ty"\n')).toEqual(['{"a": "1", "b": "if x:\\n\\ty"}']);
});
