// A row that never ends, or never stops nesting, is refused before it fills the memory.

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
