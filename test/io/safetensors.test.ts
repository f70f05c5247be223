import fc from "fast-check";
import { expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { type FloatDtype, openSafetensors, type TensorToWrite, writeSafetensors } from "../../src/io/safetensors.ts";
import { type ByteSource, bytesSource } from "../../src/io/store.ts";
import { joinBytes, seeded, streamOf, textSource } from "./fixtures.ts";

/** Values that all three types hold exactly. */
function valuesOf(shape: readonly number[]): Float32Array {
  return Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, i) => (i - 20) / 4);
}

function tensor(name: string, dtype: FloatDtype, shape: number[], values = valuesOf(shape)): TensorToWrite {
  return { name, dtype, shape, chunks: () => streamOf(values.subarray(0, 3), values.subarray(3)) };
}

function handMade(header: string, data: number[]): ByteSource {
  const length = new BigUint64Array([BigInt(header.length)]);
  return bytesSource(
    "m.safetensors",
    Buffer.concat([Buffer.from(length.buffer), Buffer.from(header), Buffer.from(data)]),
  );
}

const entry = (dtype: string, shape: number[], ...offsets: number[]): string =>
  JSON.stringify({ dtype, shape, data_offsets: offsets });
const byte = entry("U8", [1], 0, 1);

const tensorLists = fc
  .uniqueArray(
    fc.tuple(
      fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("__proto__", 'a":{', "7")),
      fc.constantFrom<FloatDtype>("F32", "F16", "BF16"),
      fc.array(fc.nat(4), { maxLength: 3 }),
    ),
    { selector: ([name]) => name, maxLength: 5 },
  )
  .map((list) => list.map(([name, dtype, shape]) => tensor(name, dtype, shape)));

test("what is written is read back, whole and by range", async () => {
  await fc.assert(
    fc.asyncProperty(tensorLists, fc.string(), async (tensors, note) => {
      const file = await openSafetensors(bytesSource("m", await joinBytes(writeSafetensors(tensors, { note }))));
      expect(file.metadata).toEqual({ note });
      expect(file.tensors.size).toBe(tensors.length);
      for (const { name, dtype, shape } of tensors) {
        const values = valuesOf(shape);
        expect(file.tensors.get(name)).toEqual({ dtype, shape });
        expect(await file.readFloats(name)).toEqual(values);
        if (values.length > 2) expect(await file.readFloats(name, 1, 2)).toEqual(values.slice(1, 3));
        await expect(file.readFloats(name, 1, values.length)).rejects.toThrow(RangeError);
      }
    }),
    seeded,
  );
});

test("a file that is cut or extended is refused", async () => {
  await fc.assert(
    fc.asyncProperty(tensorLists, fc.nat(), async (tensors, cut) => {
      const bytes = await joinBytes(writeSafetensors(tensors));
      for (const changed of [bytes.subarray(0, cut % bytes.length), new Uint8Array([...bytes, 0])]) {
        await expect(openSafetensors(bytesSource("m", changed))).rejects.toThrow(InputError);
      }
    }),
    seeded,
  );
});

test("an altered header gives our error or the same numbers", async () => {
  const tensors = [tensor("a", "F32", [2, 3]), tensor("b", "BF16", [5])];
  const bytes = await joinBytes(writeSafetensors(tensors));
  await fc.assert(
    fc.asyncProperty(fc.nat(bytes.length - 35), fc.nat(255), async (at, value) => {
      const file = await openSafetensors(bytesSource("m", bytes.with(at, value))).catch((error) => {
        expect(error).toBeInstanceOf(InputError);
      });
      for (const { name, shape } of tensors) {
        if (file?.tensors.has(name)) expect(await file.readFloats(name)).toEqual(valuesOf(shape));
      }
    }),
    { ...seeded, numRuns: 2000 },
  );
});

test.each([
  [`{"a":${byte},"b":${byte}}`, 1, "overlaps"],
  [`{"a":${entry("U8", [1], 1, 2)}}`, 2, "gap"],
  [`{"a":${entry("F32", [2], 0, 4)}}`, 4, "takes 8 bytes"],
  [`{"a":${entry("F32", [2 ** 40, 2 ** 40], 0, 4)}}`, 4, "but has 4"],
  [`{"a":${entry("U8", [-1, -1], 0, 1)}}`, 1, "valid dtype, shape"],
  [`{"a":${entry("F31", [1], 0, 4)}}`, 4, "unknown dtype F31"],
  ['{"__metadata__":{"a":1}}', 0, "strings to strings"],
  [`{"a":${"[".repeat(20)}`, 0, "not valid JSON"],
  [" {}", 0, "does not start"],
])("refuses the header %s", async (header, size, message) => {
  await expect(openSafetensors(handMade(header, Array(size).fill(0)))).rejects.toThrow(message);
});

test("refuses a huge header unread, and recognises a Git LFS pointer", async () => {
  const start = new Uint8Array([0, 0, 0, 0x10, 0, 0, 0, 0, 0x7b, 0x22]);
  await expect(openSafetensors({ ...bytesSource("m", start), size: 2 ** 30 })).rejects.toThrow("over the limit");
  await expect(openSafetensors(textSource("m", "version https://git-lfs"))).rejects.toThrow("git lfs pull");
});

test("reads an unaligned tensor, and refuses another type only when it is read", async () => {
  const file = await openSafetensors(handMade(`{"mask":${byte},"w":${entry("F32", [], 1, 5)}}`, [1, 0, 0, 0xc0, 0x3f]));
  expect([...(await file.readFloats("w"))]).toEqual([1.5]);
  await expect(file.readFloats("mask")).rejects.toThrow('"mask" is U8');
  await expect(file.readFloats("v")).rejects.toThrow('no tensor "v"');
});

test("the writer refuses a wrong count, a repeated name and an F16 overflow", async () => {
  const write = (...tensors: TensorToWrite[]): Promise<Uint8Array> => joinBytes(writeSafetensors(tensors));
  await expect(write(tensor("a", "F32", [5], valuesOf([4])))).rejects.toThrow("gave 4 values");
  await expect(write(tensor("a", "F32", [1]), tensor("a", "F32", [1]))).rejects.toThrow("already taken");
  await expect(write(tensor("a", "F16", [1], new Float32Array([70000])))).rejects.toThrow('"a" holds 70000');
});
