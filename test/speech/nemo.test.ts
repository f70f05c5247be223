// The layers of a .nemo archive: tar, PyTorch's zip, and its pickle.

import fc from "fast-check";
import { zipSync } from "fflate";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { OP } from "../../src/speech/nemo/pickle.ts";
import { openTar, writeTar } from "../../src/speech/nemo/tar.ts";
import { openTorchFile } from "../../src/speech/nemo/torch-file.ts";
import { writeTorchFile } from "../../src/speech/nemo/torch-writer.ts";
import { valuesOf } from "../support/speech-files.ts";

async function joined(chunks: AsyncIterable<Uint8Array>) {
  const all: Uint8Array[] = [];
  for await (const chunk of chunks) all.push(chunk.slice());
  return Buffer.concat(all);
}
const orRefused = (work: Promise<unknown>) => work.catch((error) => void expect(error).toBeInstanceOf(InputError));
const edits = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(...Object.values(OP)))), {
  minLength: 1,
  maxLength: 4,
});
function edited(bytes: Uint8Array, changes: [number, number][]) {
  const copy = Buffer.from(bytes);
  for (const [at, byte] of changes) copy[at % copy.length] = byte;
  return copy;
}
const numRuns = 500;

describe("tar", () => {
  const pack = (files: [string, Uint8Array][]) =>
    joined(writeTar(files.map(([name, data]) => ({ name, size: data.length, chunks: [data] }))));
  async function unpack(bytes: Uint8Array) {
    const files = [...(await openTar(bytesSource("a.tar", bytes)))];
    return Promise.all(files.map(async ([name, file]) => [name, await file.read(0, file.size)]));
  }
  /** Makes the first header's sum right again, so that what was changed in it is read. */
  function summed(tar: Buffer) {
    const sum = tar
      .fill(0x20, 148, 156)
      .subarray(0, 512)
      .reduce((total, byte) => total + byte, 0);
    tar.write(sum.toString(8).padStart(6, "0"), 148);
    return tar;
  }

  test("files of any size come back", async () => {
    const sizes = fc.array(fc.oneof(fc.nat(1100), fc.constantFrom(0, 512, 1024)), { minLength: 1, maxLength: 4 });
    await fc.assert(
      fc.asyncProperty(sizes, async (all) => {
        const files = all.map((size, at): [string, Uint8Array] => [
          `ț${at}`,
          new Uint8Array(size).map((_, i) => i + at),
        ]);
        expect(await unpack(await pack(files))).toEqual(files);
      }),
      { numRuns: 30 },
    );
  });

  test("a size may be in a PAX record, or in GNU's base 256", async () => {
    const data = Uint8Array.of(1, 2, 3);
    const pax = await pack([
      ["pax", Buffer.from("9 size=2\n10 path=b\n")],
      ["a", data],
    ]);
    expect(await unpack(summed(pax.fill("x", 156, 157)))).toEqual([["b", data.slice(0, 2)]]);
    const gnu = (await pack([["a", data]])).fill(0, 124, 136).fill(0x80, 124, 125).fill(3, 135, 136);
    expect(await unpack(summed(gnu))).toEqual([["a", data]]);
  });

  test("links are left out", async () => {
    expect(await unpack(summed((await pack([["link", new Uint8Array(0)]])).fill("2", 156, 157)))).toEqual([]);
  });

  test("any damage gives files or an InputError", async () => {
    const tar = await pack([
      ["pax", Buffer.from("9 size=2\n10 path=b\n")],
      ["a", Uint8Array.of(1, 2)],
    ]);
    const places = fc.oneof(fc.integer({ min: 124, max: 135 }), fc.integer({ min: 512, max: 531 }), fc.nat());
    const changes = fc.array(fc.tuple(places, fc.oneof(fc.nat(255), fc.integer({ min: 0x30, max: 0x39 }))), {
      maxLength: 3,
    });
    const property = fc.asyncProperty(changes, fc.constantFrom(..."0xLg5"), fc.nat(5000), async (all, type, length) => {
      await orRefused(unpack(summed(edited(tar.fill(type, 156, 157), all)).subarray(0, length)));
    });
    await fc.assert(property, { numRuns });
  });
});

describe("PyTorch's file", () => {
  const STORAGE = Float32Array.from({ length: 12 }, (_, i) => i);
  const text = (value: string) => `\x8c${String.fromCharCode(value.length)}${value}`;
  const integer = (value: number) => `J${Buffer.from(Int32Array.of(value).buffer).toString("latin1")}`;
  const tuple = (values: number[]) => `(${values.map(integer).join("")}t`;
  const stateOf = (offset: number, shape: number[], strides: number[], type = "Float", key = "0") =>
    `\x80\x02}q\x01${text("w")}ctorch._utils\n_rebuild_tensor_v2\n((${text("storage")}ctorch\n${type}Storage\n${text(key)}` +
    `${text("cpu")}K\x0ctQ${integer(offset)}${tuple(shape)}${tuple(strides)}\x89ccollections\nOrderedDict\n)RtRs.`;
  const zipOf = (pickle: string | Buffer, more = {}, level: 0 | 1 = 0) =>
    zipSync(
      { "a/data.pkl": Buffer.from(pickle as string, "latin1"), "a/data/0": new Uint8Array(STORAGE.buffer), ...more },
      { level },
    );
  const read = async (zip: Uint8Array) => valuesOf(await openTorchFile(bytesSource("w.ckpt", zip)));

  test("a view is read in row-major order", async () => {
    expect([...(await read(zipOf(stateOf(3, [2, 2], [2, 1])))).w]).toEqual([3, 4, 5, 6]);
    expect([...(await read(zipOf(stateOf(1, [3, 2], [1, 6])))).w]).toEqual([1, 7, 2, 8, 3, 9]);
  });

  test("only the range that is asked for is kept, and a changed weight is noticed", async () => {
    const values = Float32Array.from({ length: 3e6 }, (_, i) => i);
    const tensor = {
      name: "w",
      shape: [1000, 3000],
      dtype: "F32" as const,
      read: async (start: number, count: number) => values.slice(start, start + count),
    };
    const { size, chunks } = writeTorchFile([tensor]);
    const bytes = await joined(chunks);
    expect(bytes.length).toBe(size);
    const [source, lengths] = [bytesSource("w.ckpt", bytes), [] as number[]];
    const file = await openTorchFile({
      ...source,
      read: (at, length) => source.read(at, lengths[lengths.push(length) - 1]),
    });
    expect(Math.max(...lengths)).toBeLessThan(70_000);
    expect([...(await file.readFloats("w", 2_999_998))]).toEqual([2_999_998, 2_999_999]);
    expect(Math.max(...lengths)).toBeLessThanOrEqual(2 ** 22);
    bytes[size >> 1] ^= 1;
    await expect((await openTorchFile(source)).readFloats("w", 0, 1)).rejects.toThrow("damaged in archive/data/0");
  });

  test.each([
    [
      "a function",
      zipOf(`cbuiltins\nprint\n${text("hello")}\x85R.`),
      `Python's "builtins.print". Only plain weights are read`,
    ],
    ["a function from the stack", zipOf(`${text("builtins")}${text("print")}\x93.`), `"builtins.print"`],
    ["an object", zipOf("ccollections\nOrderedDict\n)\x81."), "pickle instruction 0x81"],
    ["a call of something else", zipOf("ctorch\nFloatStorage\n)R."), "damaged at byte"],
    ["a truncated pickle", zipOf(stateOf(0, [2], [1]).slice(0, 20)), "damaged at byte"],
    ["a trainer's checkpoint", zipOf(`}${text("epoch")}K\x01s.`), "something other than named tensors"],
    ["a missing storage", zipOf(stateOf(0, [2], [1], "Float", "1")), "data is missing"],
    ["f64", zipOf(stateOf(0, [2], [1], "Double")), '"w" is F64'],
    ["big-endian numbers", zipOf(stateOf(0, [2], [1]), { "a/byteorder": Buffer.from("big") }), "not little-endian"],
    ["compressed data", zipOf(stateOf(0, [2], [1]), {}, 1), "compressed"],
    ["the old format", Uint8Array.of(0x80, 2, 0x8a), "before 1.6"],
  ])("%s is refused", async (_, zip, message) => {
    await expect(read(zip)).rejects.toThrow(message);
  });

  test("damage to the zip never changes a weight unnoticed", async () => {
    const zip = zipOf(stateOf(0, [12], [1]));
    const property = fc.asyncProperty(edits, async (changes) => {
      expect([undefined, { w: STORAGE }]).toContainEqual(await orRefused(read(edited(zip, changes))));
    });
    await fc.assert(property, { numRuns });
  });
});
