import { expect, test } from "vitest";
import { runCapped } from "../support/capped.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const READER = `
  import { readRecords } from "./src/io/records/records.ts";
  import { bytesSource } from "./src/io/store.ts";
  async function read(source) {
    for await (const _ of readRecords(source, () => {}));
  }`;

test("rows past a limit are refused within a cap on memory and time", () => {
  const printed = runCapped(`${READER}
    import { gzipSync } from "node:zlib";
    import { readJson } from "./src/io/text.ts";
    /** A terabyte: the start, and then one character for ever. */
    const endless = (start, char) => ({
      name: "f",
      size: 2 ** 40,
      async read(offset, length) {
        const bytes = Buffer.alloc(length, char);
        if (offset === 0) bytes.write(start);
        return bytes;
      },
    });
    const file = (content) => bytesSource("f", Buffer.from(content));
    await refusal(() => read(endless('{"a":"', "x")));
    await refusal(() => read(endless('{"a":', "[")));
    await refusal(() => read(endless('a,b\\n1,"', "x")));
    await refusal(() => read(endless("a,b\\n1", ",")));
    await refusal(() => read(file('{"a":[' + "{},".repeat(2 ** 22) + "{}]}")));
    await refusal(() => read(file(Buffer.concat([gzipSync('{"a":"'), ...Array(999).fill(gzipSync(Buffer.alloc(2 ** 16, "x")))]))));
    await refusal(() => readJson(endless("", " ")));
    await refusal(() => readJson(file("[".repeat(1e6))));`);
  expect(printed.split("\n")).toEqual(
    [
      "f, line 1: a row may have at most 134217728 characters",
      "f, line 1: a row may nest at most 64",
      "f, line 2: a row may have at most 16777216 characters",
      "f, line 2: a row may have at most 65536 cells",
      "f, line 1: one JSON text may hold at most 8388608 values",
      "f unpacks to over 200 times its size",
      "f is too long",
      "f: JSON may nest at most 64",
    ].map((message) => expect.stringContaining(message)),
  );
});

test("configs past a limit are refused within a cap on memory and time", () => {
  const printed = runCapped(`
    import { writeFileSync } from "node:fs";
    import { readConfigFile } from "./server-runner/cli/config-file.ts";
    const path = ${JSON.stringify(`${temporaryFolder()}/run.yaml`)};
    const levels = (line) => Array.from({ length: 40 }, (_, i) => line(i + 1, "*a" + i)).join("\\n");
    for (const text of [
      "a0: &a0 [x]\\n" + levels((i, last) => \`a\${i}: &a\${i} [\${last}, \${last}]\`),
      "a0: &a0 {x: y}\\n" + levels((i, last) => \`a\${i}: &a\${i} {<<: [\${last}, \${last}]}\`),
      "lr: &a [*a]",
      "a: &a x\\nb: [" + "*a,".repeat(5000) + "]",
      "a: " + "[".repeat(70) + "]".repeat(70),
      "a: " + "[".repeat(20000) + "]".repeat(20000),
      "#".repeat(2 ** 18 + 1),
    ]) {
      writeFileSync(path, text);
      await refusal(() => readConfigFile(path));
    }`);
  expect(printed.split("\n")).toEqual(
    [...Array(3).fill("may not hold an alias"), "at most 100 aliases", "at most 64", "at most 64", "too long"].map(
      (message) => expect.stringContaining(message),
    ),
  );
});

test("Parquet with a huge count written over any of its bytes gives rows or our error, within the caps", () => {
  const printed = runCapped(`${READER}
    import { parquetWriteBuffer } from "hyparquet-writer";
    const columnData = [{ name: "text", data: Array.from({ length: 40 }, (_, i) => (i < 30 ? "a" : i % 2 ? "b" : null)) }];
    let [refused, tried] = [0, 0];
    for (const codec of ["UNCOMPRESSED", "SNAPPY"]) {
      const whole = Buffer.from(parquetWriteBuffer({ columnData, codec }));
      for (let at = 4; at < whole.length - 8; at++, tried++) {
        const bytes = Buffer.from(whole);
        bytes.set([0xfe, 0xff, 0xff, 0xff, 0x07], at);
        await read(bytesSource("f", bytes)).catch((error) => {
          if (error.name !== "InputError") throw error;
          refused++;
        });
      }
    }
    console.log(refused / tried);`);
  expect(Number(printed)).toBeGreaterThan(0.5);
});
