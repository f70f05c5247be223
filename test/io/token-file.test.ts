import fc from "fast-check";
import { expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { chooseTokenDtype, openTokenFile, type TokenDtype, writeTokenFile } from "../../src/io/token-file.ts";
import { hash32 } from "../../src/random.ts";
import { joinBytes, seeded, streamOf } from "./fixtures.ts";

function write(ids: number[], dtype: TokenDtype): Promise<Uint8Array> {
  return joinBytes(writeTokenFile(streamOf(new Uint32Array([9, ...ids]).subarray(1)), dtype));
}

async function llmc(magic: number, version: number, ids: number[], dtype: TokenDtype): Promise<Uint8Array> {
  const header = new Int32Array(256);
  header.set([magic, version, ids.length]);
  return Buffer.concat([Buffer.from(header.buffer), await write(ids, dtype)]);
}

test("any range of what is written is read back", async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.nat(65535)),
      fc.constantFrom<TokenDtype>("u16", "u32"),
      fc.nat(),
      async (ids, dtype, at) => {
        const file = await openTokenFile(bytesSource("t.bin", await write(ids, dtype)), dtype);
        const start = at % (ids.length + 1);
        expect([...(await file.read(start, file.length - start))]).toEqual(ids.slice(start));
      },
    ),
    seeded,
  );
});

test("ids above 65,535 never wrap", async () => {
  const ids = [0, 65535, 65536, 128255];
  const file = await openTokenFile(bytesSource("t.bin", await write(ids, "u32")), "u32");
  expect([...(await file.read(0, 4))]).toEqual(ids);
  await expect(write(ids, "u16")).rejects.toThrow("65536 does not fit");
  expect([chooseTokenDtype(65536), chooseTokenDtype(65537), chooseTokenDtype(9, "u32")]).toEqual(["u16", "u32", "u32"]);
  expect(() => chooseTokenDtype(65537, "u16")).toThrow(InputError);
});

test("a headerless file needs a width that divides its size", async () => {
  const source = bytesSource("t.bin", new Uint8Array(6));
  await expect(openTokenFile(source)).rejects.toThrow("`tokenDtype: u16`");
  await expect(openTokenFile(source, "u32")).rejects.toThrow("not a whole number");
});

test.each([
  [20240520, 1, "u16", 50256],
  [20240801, 7, "u32", 128000],
] as const)("llm.c's header %i decides the width and is checked", async (magic, version, dtype, id) => {
  const bytes = await llmc(magic, version, [id, 5, 6], dtype);
  for (const stated of [undefined, "u16", "u32"] as const) {
    const file = await openTokenFile(bytesSource("t.bin", bytes), stated);
    expect([...(await file.read(0, file.length))]).toEqual([id, 5, 6]);
  }
  for (let size = 4; size < bytes.length; size++) {
    await expect(openTokenFile(bytesSource("t.bin", bytes.subarray(0, size)), dtype)).rejects.toThrow("llm.c header");
  }
  await expect(openTokenFile(bytesSource("t.bin", await llmc(magic, 2, [], dtype)))).rejects.toThrow("version 2");
});

test("an llm.c file with an altered header gives our error or the same ids", async () => {
  const ids = [50256, 5, 6];
  const bytes = new Uint8Array(await llmc(20240520, 1, ids, "u16"));
  const place = fc.oneof(fc.nat(11), fc.nat(1023));
  await fc.assert(
    fc.asyncProperty(place, fc.nat(255), async (at, value) => {
      const file = await openTokenFile(bytesSource("t.bin", bytes.with(at, value))).catch((error) => {
        expect(error).toBeInstanceOf(InputError);
      });
      if (file) expect([...(await file.read(0, file.length))]).toEqual(ids);
    }),
    seeded,
  );
});

test("a headerless file that is cut gives our error, or the ids before the cut", async () => {
  const dtypes = fc.constantFrom<TokenDtype>("u16", "u32");
  await fc.assert(
    fc.asyncProperty(fc.array(fc.nat(65535), { minLength: 1 }), dtypes, fc.nat(), async (ids, dtype, at) => {
      const bytes = await write(ids, dtype);
      const count = (at % bytes.length) / (bytes.length / ids.length);
      const opening = openTokenFile(bytesSource("t.bin", bytes.subarray(0, at % bytes.length)), dtype);
      if (!Number.isInteger(count)) await expect(opening).rejects.toThrow(InputError);
      else expect([...(await (await opening).read(0, count))]).toEqual(ids.slice(0, count));
    }),
    seeded,
  );
});

test.each([4, 256, 50257, 65536, 262144])(
  "a file of the wrong width is refused, in a vocabulary of %i",
  async (size) => {
    const ids = Array.from({ length: 400 }, (_, at) => hash32(at) % size);
    for (const [written, other] of [
      ["u32", "u16"],
      ["u16", "u32"],
    ] as const) {
      if (written === "u16" && size > 65536) continue;
      const source = bytesSource("t.bin", await write(ids, written));
      expect((await openTokenFile(source, written)).length).toBe(400);
      await expect(openTokenFile(source, other)).rejects.toThrow(`t.bin holds ${written} tokens, not ${other}`);
    }
    const int64 = bytesSource(
      "t.bin",
      await write(
        ids.flatMap((id) => [id, 0]),
        "u32",
      ),
    );
    await expect(openTokenFile(int64, "u32")).rejects.toThrow("64-bit integers");
  },
);
