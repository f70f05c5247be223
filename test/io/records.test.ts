import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { encodingNamed, inEncoding } from "../../src/io/encodings.ts";
import { findHeader } from "../../src/io/records/csv-header.ts";
import { CsvParser } from "../../src/io/records/csv-rows.ts";
import { readRecords } from "../../src/io/records/records.ts";
import { type ByteSource, bytesSource } from "../../src/io/store.ts";
import { collect, seeded } from "./fixtures.ts";

type Row = Record<string, unknown>;

async function read(name: string, content: string | Uint8Array) {
  const skips: string[] = [];
  const source = bytesSource(name, Buffer.from(content));
  const records = await collect(readRecords(source, (message) => skips.push(message)));
  return { rows: records.map(({ value }) => value), places: records.map(({ where }) => where), skips };
}

/** The rows, or undefined if the reader refused the file. Any error but our own fails the test. */
async function rowsOrRefusal(name: string, content: Uint8Array): Promise<Row[] | undefined> {
  try {
    return (await read(name, content)).rows;
  } catch (error) {
    if (error instanceof InputError && error.message.startsWith(name)) return undefined;
    throw error;
  }
}

const jsonl = (rows: Row[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

function csv(rows: Row[], delimiter = ","): string {
  const quote = (cell: string): string =>
    /["\n]/.test(cell) || cell.includes(delimiter) ? `"${cell.replaceAll('"', '""')}"` : cell;
  const table = [Object.keys(rows[0]), ...rows.map((row) => Object.values(row).map(String))];
  return table.map((cells) => `${cells.map(quote).join(delimiter)}\n`).join("");
}

function parquet(rows: Row[], options: Partial<Parameters<typeof parquetWriteBuffer>[0]> = {}): Uint8Array {
  const columnData = Object.keys(rows[0]).map((name) => ({ name, data: rows.map((row) => row[name]) }));
  return new Uint8Array(parquetWriteBuffer({ columnData, rowGroupSize: 3, ...options }));
}

const cell = fc.string({ unit: fc.constantFrom(...'ab ,;\t|"\n\\{}[]:é한😀') });
const tables = fc.array(
  fc.record({ Prompt: cell.map((text) => `${text}?`), chosen: cell, rejected: cell }, { noNullPrototype: true }),
  { minLength: 1 },
);

const jsonForms: ((rows: Row[]) => string)[] = [
  jsonl,
  (rows) => JSON.stringify(rows),
  (rows) => JSON.stringify(rows, null, 2),
  (rows) => rows.map((row) => JSON.stringify(row, null, 2)).join(""),
  (rows) => JSON.stringify({ version: 1, tags: ["a"], data: rows }, null, 1),
];
const savings = fc.constantFrom<(text: string) => Uint8Array>(
  (text) => Buffer.from(text),
  (text) => Buffer.from(`\uFEFF\n${text}\n\n`.replaceAll("\n", "\r\n")),
  (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  (text) => gzipSync(text),
);

describe("what is written is read back", () => {
  test("from JSON in any arrangement, under any name", async () => {
    const names = fc.constantFrom("a.json", "a.jsonl", "a.csv", "a.parquet", "a");
    await fc.assert(
      fc.asyncProperty(tables, fc.constantFrom(...jsonForms), savings, names, async (rows, form, save, name) => {
        const { rows: found, skips } = await read(name, save(form(rows)));
        expect([found, skips]).toEqual([rows, []]);
      }),
      seeded,
    );
  });

  test("from tables with any separator and title", async () => {
    const titles = fc.constantFrom("", "sep=#\n", "Pairs\n", '"Best" pairs, May\n\n', "[v2] Pairs#May#\n##\n");
    await fc.assert(
      fc.asyncProperty(tables, fc.constantFrom(...",;\t|"), titles, savings, async (rows, delimiter, title, save) => {
        const { rows: found, skips } = await read(
          "a.csv",
          save(title.replaceAll("#", delimiter) + csv(rows, delimiter)),
        );
        expect([found, skips]).toEqual([rows, []]);
      }),
      seeded,
    );
  });

  test("wherever the chunks of the text end", async () => {
    // The reader's chunks have a fixed size, so blank space before the rows moves the cut.
    const forms = fc.constantFrom<(rows: Row[]) => string>(...jsonForms, csv);
    await fc.assert(
      fc.asyncProperty(tables, forms, fc.nat(), async (rows, form, at) => {
        const text = form(rows).replaceAll("\n", "\r\n");
        const blank = " ".repeat(2 ** 18 - 1 - (at % Buffer.byteLength(text)));
        const { rows: found, skips } = await read("a", `${blank}\n${text}`);
        expect([found, skips]).toEqual([rows, []]);
      }),
      { ...seeded, numRuns: 40 },
    );
  });

  test("from a table that comes a few characters at a time", () => {
    fc.assert(
      fc.property(tables, fc.constantFrom(...",;\t|"), fc.integer({ min: 1, max: 5 }), (rows, delimiter, size) => {
        const text = `\nTitle\n${csv(rows, delimiter)}`;
        const parser = new CsvParser("a", findHeader(text), Papa.Parser);
        const found = [];
        let rest = "";
        for (const chunk of text.match(new RegExp(`.{1,${size}}`, "gs")) ?? []) {
          const parsing = parser.parse(rest + chunk, false);
          let step = parsing.next();
          for (; !step.done; step = parsing.next()) found.push(step.value);
          rest = step.value;
        }
        expect(found.map(({ cells }) => cells)).toEqual([Object.keys(rows[0]), ...rows.map(Object.values)]);
      }),
      seeded,
    );
  });

  test("from Parquet, over several row groups", async () => {
    const codecs = fc.constantFrom("UNCOMPRESSED", "SNAPPY", "GZIP");
    const compressors = { GZIP: (bytes: Uint8Array) => new Uint8Array(gzipSync(bytes)) };
    await fc.assert(
      fc.asyncProperty(tables, codecs, async (rows, codec) => {
        const places = rows.map((_, index) => `a, row ${index + 1}`);
        expect(await read("a", parquet(rows, { codec, compressors }))).toEqual({ rows, places, skips: [] });
      }),
      { ...seeded, numRuns: 50 },
    );
  });

  test("from Parquet's lists of structs, with plain numbers and nulls", async () => {
    const schema = [
      { name: "root", num_children: 1 },
      { name: "turns", repetition_type: "OPTIONAL", converted_type: "LIST", num_children: 1 },
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      { name: "element", repetition_type: "OPTIONAL", num_children: 2 },
      { name: "role", repetition_type: "OPTIONAL", type: "BYTE_ARRAY", converted_type: "UTF8" },
      { name: "id", repetition_type: "OPTIONAL", type: "INT64" },
    ] as const;
    const bytes = parquet([{ turns: [{ role: "user", id: 7n }] }, { turns: null }], { schema: [...schema] });
    expect((await read("a", bytes)).rows).toEqual([{ turns: [{ role: "user", id: 7 }] }, { turns: null }]);
  });

  test.each([jsonl, JSON.stringify, csv])("from a large file, which is read as it is used (%#)", async (form) => {
    const rows = Array.from({ length: 3000 }, (_, i) => ({ id: `${i}`, text: 'é\\"\n'.repeat(i % 200) }));
    const whole = bytesSource("a", Buffer.from(form(rows)));
    let reached = 0;
    const read: ByteSource["read"] = (offset, length) => {
      reached = Math.max(reached, offset + length);
      return whole.read(offset, length);
    };
    const found: Row[] = [];
    for await (const { value } of readRecords({ ...whole, read }, expect.unreachable)) {
      if (found.push(value) === 1) expect(reached).toBeLessThan(whole.size / 2);
    }
    expect(found).toEqual(rows);
  });
});

describe("a damaged file", () => {
  test("that is cut is refused, unless only whole rows are gone", async () => {
    const forms = fc.constantFrom<(rows: Row[]) => string | Uint8Array>(
      ...jsonForms,
      (rows) => gzipSync(csv(rows)),
      parquet,
    );
    await fc.assert(
      fc.asyncProperty(tables, forms, fc.nat(), async (rows, form, at) => {
        const bytes = Buffer.from(form(rows));
        const found = await rowsOrRefusal("a", bytes.subarray(0, 8 + (at % (bytes.length - 8))));
        const hasEnd = form !== jsonForms[0] && form !== jsonForms[3];
        expect(found).toEqual(found && !hasEnd ? rows.slice(0, found.length) : undefined);
      }),
      seeded,
    );
  });

  test("that is a cut table gives its first rows, of which only the last cell may be short", async () => {
    await fc.assert(
      fc.asyncProperty(tables, fc.nat(), async (rows, at) => {
        const bytes = Buffer.from(csv(rows));
        const header = bytes.indexOf("\n") + 1;
        const found = await rowsOrRefusal("a.csv", bytes.subarray(0, header + (at % (bytes.length - header))));
        for (const [i, row] of found?.entries() ?? []) {
          const kept = i + 1 === found?.length ? String(row.rejected).length : undefined;
          expect(row).toEqual({ ...rows[i], rejected: rows[i].rejected.slice(0, kept) });
        }
      }),
      seeded,
    );
  });

  test("that is altered gives rows or our error, and in gzip never other rows", async () => {
    const forms = fc.constantFrom<(rows: Row[]) => string | Uint8Array>(...jsonForms, csv, parquet);
    await fc.assert(
      fc.asyncProperty(tables, forms, fc.nat(), fc.nat(255), async (rows, form, at, byte) => {
        const alter = (bytes: Uint8Array): Uint8Array => bytes.with(2 + (at % (bytes.length - 2)), byte);
        await rowsOrRefusal("a", alter(Buffer.from(form(rows))));
        expect([undefined, rows]).toContainEqual(await rowsOrRefusal("a", alter(gzipSync(jsonl(rows)))));
      }),
      seeded,
    );
  });

  test.each([
    ['{"a":1}\n\n{"a":2,}\n', "f, line 3: not valid JSON"],
    ['{"a":1}\n{"a":"x}\n{"a":3}\n', "f, line 2: not valid JSON (a string is still open"],
    ['{"a":1}\n{"a":2\n{"a":3}\n', "f, line 2: not valid JSON (the row is never closed"],
    ['a":1}\n{"a":2,"b":3}\n', "f, line 1: not valid JSON"],
    ['[\n{"a":1},\n', "f, line 3: the array from line 1 is never closed"],
    [`{"a":${"[".repeat(64)}`, "f, line 1: a row may nest at most 64"],
    ['a,b\n"1\n1",2\n3,"4\n', "f, line 4: a quote is not closed"],
    ['a,b\n1,"2\n3,"4"\n', "f, line 2: a cell goes on after its closing quote"],
    ['a\tb\n1\t"2\n3\t"4"\n', "f, line 2: a cell goes on after its closing quote"],
    ["Title\n\na,b,a\n1,2,3\n", 'f, line 3: two columns are named "a"'],
    ["PK\x03\x04", "save the sheet as CSV"],
    ["version https://git-lfs.github.com/spec/v1\n", "git lfs pull"],
  ])("%j is located", async (text, message) => {
    await expect(read("f", text)).rejects.toThrow(message);
  });

  test("in Parquet, a page header that ends early is refused", async () => {
    const bytes = Buffer.from(parquet([{ a: "x" }, { a: "y" }], { codec: "UNCOMPRESSED" }));
    const secondCount = bytes.indexOf(Buffer.from([0x5c, 0x15, 0x04, 0x15])) + 3;
    await expect(read("f", bytes.with(secondCount, 0))).rejects.toThrow("f, rows 1 to 2: not readable as Parquet");
  });
});

test.each([
  [
    '{"a":1}\n\n[1]\nnull\n{"a":1,"a":2}\n{"a":3}',
    [1, 6],
    ["3: not a JSON", "4: not a JSON", "5: the row has the same"],
  ],
  ['[{"a":1},"b",\n{"a":\n2}]', ["1, row 1", 2], ["1, row 2: not a JSON object"]],
  ['a,b\n\n"1\n",2\n1,2,3\n1,2,,\na,b\n1', [3, 6], ["5: 3 cells under", "7: the header again", "8: the file ends"]],
  ["a,b\n1,two\nlines\n", [2], ["3: one cell under a header of 2"]],
])("the rows and skips of %j are located", async (text, lines, problems) => {
  const { places, skips } = await read("f", text);
  expect(places).toEqual(lines.map((line) => `f, line ${line}`));
  expect(skips).toEqual(problems.map((problem) => expect.stringContaining(`f, line ${problem}`)));
});

test.each([
  ['{"messages":[{"role":"user"}]}', [{ messages: [{ role: "user" }] }]],
  ['{"a":[{"b":1}]}\n{"a":[]}', [{ a: [{ b: 1 }] }, { a: [] }]],
  [" \n", []],
  ["[]", []],
  ['```json\n[{"a":1}]\n```', [{ a: 1 }]],
  ["```csv\na,b\nx,y\n```", [{ a: "x", b: "y" }]],
  ["Pairs, May\na,b\nx,y\n", [{ a: "x", b: "y" }]],
  ["Title\ntext\nOne; two\nThree, four\n", [{ text: "One; two" }, { text: "Three, four" }]],
  ["Conversations\nPrompt,Completion\nx,y\n", [{ Prompt: "x", Completion: "y" }]],
  ["Text\nSystem Prompt;Answer\nx;y\n", [{ "System Prompt": "x", Answer: "y" }]],
  ["Text\nYes, please\nNo, thanks\n", [{ Text: "Yes, please" }, { Text: "No, thanks" }]],
  ["text\nRed,Green\nUp,Down\n", [{ text: "Red,Green" }, { text: "Up,Down" }]],
  [",a,b\n0,x,y\n", [{ "column 1": "0", a: "x", b: "y" }]],
  ['a, b\nx, "y, z"\n', [{ a: "x", b: "y, z" }]],
  ['a\tb\n"Go," he said\ta 5" disk\n', [{ a: '"Go," he said', b: 'a 5" disk' }]],
  [
    'a,b\nx,y\n\uFEFF"z",w\n',
    [
      { a: "x", b: "y" },
      { a: "z", b: "w" },
    ],
  ],
  ["a,b,c\nx,y\n", [{ a: "x", b: "y", c: "" }]],
  ['#TYPE System.Object\n"A","B"\n"x","y"\n', [{ A: "x", B: "y" }]],
])("%j is %j", async (text, rows) => {
  expect((await read("f", text)).rows).toEqual(rows);
});

describe("code pages", () => {
  const csvWith = (hex: string) =>
    bytesSource("f", Buffer.concat([Buffer.from("a,b\r\nx,"), Buffer.from(`${hex}0a`, "hex")]));
  const rowsOf = async (source: ByteSource) =>
    (await collect(readRecords(source, expect.unreachable))).map(({ value }) => value);

  test.each([
    ["cp1252", "93e994", "“é”"],
    ["latin-1", "33208020e9", "3 € é"],
    ["windows-1250", "53656e696ee320ba69", "Senină şi"],
    ["Windows-1250", "6d61b379", "mały"],
    ["windows_1254", "6e6173fd6c", "nasıl"],
    ["windows-1251", "cff0e8e2e5f2", "Привет"],
    ["euc_kr", "bec8b3e7", "안녕"],
    ["shift-jis", "82b182f182c982bf82cd", "こんにちは"],
    ["macintosh", "6974d573", "it’s"],
  ])("%s is read where it is declared, and refused where it is not", async (label, hex, text) => {
    expect(await rowsOf(inEncoding(csvWith(hex), encodingNamed(label)))).toEqual([{ a: "x", b: text }]);
    await expect(rowsOf(inEncoding(csvWith(hex), "utf-8"))).rejects.toThrow(
      "f, line 2: the bytes are not valid UTF-8. Name the file's encoding with `encoding`",
    );
  });

  test("a byte-order mark outranks the declared encoding", async () => {
    const source = bytesSource("f", Buffer.from("\uFEFFa,b\nx,ă\n"));
    expect(await rowsOf(inEncoding(source, "windows-1250"))).toEqual([{ a: "x", b: "ă" }]);
  });

  test("an invalid byte is found on its line, however late it comes", async () => {
    const source = bytesSource(
      "f",
      Buffer.concat([Buffer.from(`a,b\n${"x,é\r\n".repeat(70_000)}x,`), Buffer.of(0xe9, 10)]),
    );
    await expect(rowsOf(source)).rejects.toThrow("f, line 70002: the bytes are not valid UTF-8");
  });

  test.each(["", "ansi", "iso-2022-kr"])("%j names no encoding", (label) =>
    expect(encodingNamed(label)).toBeUndefined(),
  );
});

const data = process.env.SHADERGRAD_TEST_DATA ?? "";

test.skipIf(!data)("each real file has as many rows as its folder's README says", async () => {
  const readme = readFileSync(join(data, "README.md"), "utf8").split("\n");
  const files = ["preference", "sft"].flatMap((folder) =>
    readdirSync(join(data, folder), { recursive: true, encoding: "utf8" })
      .filter((name) => name.includes("."))
      .map((name) => `${folder}/${name}`),
  );
  expect(files.length).toBeGreaterThan(0);
  for (const file of files) {
    const entry = readme.find((line) => line.startsWith(`| \`${file.replace(/\w+$/, "")}`));
    const count = Number(entry?.match(/\| ([\d,]+) records/)?.[1].replaceAll(",", ""));
    const { rows, skips } = await read(basename(file), readFileSync(join(data, file)));
    expect([file, rows.length, skips]).toEqual([file, count, []]);
  }
});
