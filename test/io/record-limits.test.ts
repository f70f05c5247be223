// Damaged data files that could hang a reader or fill the memory.

import { expect, test } from "vitest";
import { runCapped } from "../support/capped.ts";

test("rows past a limit are refused within a cap on memory and time", () => {
  const source = `
    import { readRecords } from "./src/io/records/records.ts";
    /** Reads a terabyte: the start, and then one character repeated. */
    async function readEndless(start, char) {
      async function read(offset, length) {
        const bytes = Buffer.alloc(length, char);
        if (offset === 0) bytes.write(start);
        return bytes;
      }
      for await (const _ of readRecords({ name: "f", size: 2 ** 40, read }, () => {}));
    }
    await refusal(() => readEndless('{"a":"', "x"));
    await refusal(() => readEndless('{"a":', "["));
    await refusal(() => readEndless('a,b\\n1,"', "x"));`;
  expect(runCapped(source, { megabytes: 1024 }).split("\n")).toEqual(
    [
      "f, line 1: a row may have at most 134217728 characters",
      "f, line 1: a row may nest at most 64",
      "f, line 2: a row may have at most 134217728 characters",
    ].map((message) => expect.stringContaining(message)),
  );
});

test("Parquet with zeros written over any of its bytes gives rows or our error, and never hangs", () => {
  const printed = runCapped(`
    import { parquetWriteBuffer } from "hyparquet-writer";
    import { readRecords } from "./src/io/records/records.ts";
    import { bytesSource } from "./src/io/store.ts";
    const data = Array.from({ length: 40 }, (_, i) => (i < 30 ? "a" : i % 2 ? "b" : null));
    const whole = Buffer.from(parquetWriteBuffer({ columnData: [{ name: "text", data }] }));
    let refused = 0;
    for (let at = 4; at < whole.length - 16; at++) {
      try {
        for await (const _ of readRecords(bytesSource("f", Buffer.from(whole).fill(0, at, at + 16)), () => {}));
      } catch (error) {
        if (error.name !== "InputError") throw error;
        refused++;
      }
    }
    console.log(refused / whole.length);`);
  expect(Number(printed)).toBeGreaterThan(0.5);
});
