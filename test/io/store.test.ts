import { createHash } from "node:crypto";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { Checksum } from "../../src/io/checksum.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { blobSource, bytesSource, joinPath } from "../../src/io/store.ts";
import { decodeText, readJson, readText } from "../../src/io/text.ts";
import { collect, seeded, textSource } from "./fixtures.ts";

test("joinPath keeps a root and drops empty parts", () => {
  expect([joinPath("/", "a"), joinPath("", "a/", "b"), joinPath("/x//", "y")]).toEqual(["/a", "a/b", "/x/y"]);
});

test("a source gives exactly the range asked for, or an error", async () => {
  const bytes = Buffer.from([1, 2, 3, 4]);
  for (const source of [bytesSource("f", bytes), blobSource("f", new Blob([bytes]))]) {
    (await source.read(1, 2)).fill(0);
    expect([...(await source.read(1, 2))]).toEqual([2, 3]);
    await expect(source.read(3, 2)).rejects.toThrow(RangeError);
  }
});

test("a checksum is SHA-256 of the views' own bytes, and can go on after it is read", () => {
  const checksum = new Checksum().update("é");
  expect(checksum.hex()).toBe(createHash("sha256").update("é").digest("hex"));
  checksum.update(new Uint16Array([0, 0x6261, 0]).subarray(1, 2));
  expect(checksum.hex()).toBe(createHash("sha256").update("éab").digest("hex"));
});

describe("MemoryStore", () => {
  test("lists, appends, moves and removes", async () => {
    const store = new MemoryStore();
    await store.write("run/tmp/b", "1");
    await store.append("./run/tmp/b", "2");
    await store.append("run/tmp2", "3");
    await store.rename("run/tmp", "run/done");
    expect(await store.list("run")).toEqual(["done", "tmp2"]);
    expect(await readText(await store.open("run/done/b"))).toBe("12");
    await expect(store.rename("run/tmp2", "run/done")).rejects.toThrow("already exists");
    await store.remove("run/done");
    expect(await Promise.all(["run", "run/tmp2", "run/done"].map((path) => store.kind(path)))).toEqual([
      "folder",
      "file",
      undefined,
    ]);
    await expect(store.open("run/done/b")).rejects.toThrow(InputError);
  });

  test("copies a reused chunk, and keeps the old file when a write fails", async () => {
    const store = new MemoryStore();
    async function* chunks(fail: boolean): AsyncIterable<Uint8Array> {
      const chunk = new Uint8Array(8).subarray(3, 4);
      for (const value of [97, 98]) yield chunk.fill(fail ? 120 : value);
      if (fail) throw new Error("disk full");
    }
    await store.write("f", chunks(false));
    await expect(store.write("f", chunks(true))).rejects.toThrow("disk full");
    expect(await readText(await store.open("f"))).toBe("ab");
  });

  test("mounts a source without reading it", async () => {
    const store = new MemoryStore();
    const source = { name: "huge", size: 2 ** 40, read: () => Promise.reject(new Error("was read")) };
    store.mount("data/huge.bin", source);
    expect(await store.open("data/huge.bin")).toBe(source);
  });
});

describe("decoding text", () => {
  test("gives the same text in every encoding and line end, wherever the chunks are cut", async () => {
    const lines = fc.array(fc.string({ unit: fc.constantFrom("a", " ", "é", "한", "😀", "\uFFFD") }));
    const encodings = fc.constantFrom<(text: string) => Buffer>(
      (text) => Buffer.from(text),
      (text) => Buffer.from(`\uFEFF${text}`),
      (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
      (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
    );
    const ends = fc.constantFrom("\n", "\r\n", "\r");
    await fc.assert(
      fc.asyncProperty(lines, encodings, ends, fc.integer({ min: 1, max: 9 }), async (rows, encode, end, size) => {
        const pieces = await collect(decodeText(bytesSource("f", encode(rows.join(end))), size));
        expect(pieces.join("")).toBe(rows.join("\n"));
      }),
      seeded,
    );
  });

  test.each([
    ["Windows-1252", [0xe9, 0x0a, 0x0a], "f.txt, line 3: the bytes are not valid UTF-8"],
    ["a cut character", [0xe2, 0x82], "f.txt, line 3: the bytes are not valid UTF-8"],
    ["binary data", [0x00, 0x0a], "f.txt, line 3: a zero byte"],
  ])("locates %s", async (_, tail, message) => {
    const source = bytesSource("f.txt", new Uint8Array([...Buffer.from("한\n글\nab"), ...tail]));
    for (let size = 1; size < 16; size++) await expect(collect(decodeText(source, size))).rejects.toThrow(message);
  });

  test("bad JSON names its file", async () => {
    expect(await readJson(textSource("c.json", '\uFEFF{"a": 1}'))).toEqual({ a: 1 });
    await expect(readJson(textSource("c.json", '{"a":'))).rejects.toThrow("c.json: not valid JSON");
  });
});
