import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, posix, win32 } from "node:path";
import fc from "fast-check";
import { strToU8, unzipSync, Zip, ZipPassThrough, zipSync } from "fflate";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { type ByteSource, bytesSource } from "../../src/io/store.ts";
import { openZip, writeZip, zipSize } from "../../src/io/zip.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

type Files = Record<string, Uint8Array>;

const SEEDED = { seed: 4, numRuns: 300 };
const FILES: Files = { "run.json": strToU8("{}"), "é/empty": new Uint8Array(0), "a/b": strToU8("words ".repeat(40)) };

async function joined(chunks: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  const parts: Buffer[] = [];
  for await (const chunk of chunks) parts.push(Buffer.from(chunk));
  return new Uint8Array(Buffer.concat(parts));
}

async function zipped(files: Files): Promise<Uint8Array> {
  const sources = new Map(Object.entries(files).map(([name, bytes]) => [name, bytesSource(name, bytes)]));
  const bytes = await joined(writeZip(sources));
  expect(bytes).toHaveLength(zipSize(sources));
  return bytes;
}

async function unzipped(bytes: Uint8Array): Promise<Files> {
  const files: Files = {};
  for (const entry of await openZip(bytesSource("x.zip", bytes))) files[entry.name] = await joined(entry.chunks());
  return files;
}

test("any files come back, from our zips and from deflated ones, and another reader takes ours", async () => {
  const anyFiles = fc.dictionary(fc.stringMatching(/^(d\/|é \/)?f[a-z ]{0,5}x$/), fc.uint8Array({ size: "medium" }));
  const property = fc.asyncProperty(anyFiles, async (files) => {
    const ours = await zipped(files);
    for (const read of [await unzipped(ours), await unzipped(zipSync(files)), unzipSync(ours)])
      expect(read).toEqual(files);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 60 });
});

describe.each([
  ["stored", () => zipped(FILES)],
  ["deflated", async () => zipSync(FILES)],
])("a %s zip", (_, make) => {
  test("is refused wherever it is cut", async () => {
    const bytes = await make();
    for (const length of bytes.keys()) await expect(unzipped(bytes.slice(0, length))).rejects.toThrow(InputError);
  });

  test("with altered bytes is refused, or gives the same files", async () => {
    const bytes = await make();
    let refused = 0;
    const change = fc.tuple(fc.noBias(fc.nat(bytes.length - 1)), fc.integer({ min: 1, max: 255 }));
    const property = fc.asyncProperty(fc.array(change, { minLength: 1, maxLength: 2 }), async (changes) => {
      const altered = bytes.slice();
      for (const [at, bits] of changes) altered[at] ^= bits;
      const result = await unzipped(altered).catch((error: unknown) => error);
      if (result instanceof InputError) refused++;
      else expect(result).toEqual(FILES);
    });
    await fc.assert(property, { ...SEEDED, numRuns: 1000 });
    expect(refused).toBeGreaterThan(500);
  });
});

test.each(["../x", "a/../../x", "/x", "..\\x", "C:/x", "a//b", "a/.. /x", "a\nb"])(
  "refuses the entry %j",
  async (name) => {
    await expect(unzipped(zipSync({ [name]: strToU8("x") }))).rejects.toThrow("not a plain path inside its folder");
  },
);

test("refuses a name that is both a file and a folder", async () => {
  await expect(unzipped(zipSync({ a: strToU8("x"), "a-": strToU8("x"), "a/b": strToU8("x") }))).rejects.toThrow(
    "a twice",
  );
});

test("a link comes out as a plain file, and nothing can be written through it", async () => {
  const link = [strToU8("../elsewhere"), { os: 3, attrs: 0o120777 * 2 ** 16 }] as [Uint8Array, object];
  expect(await unzipped(zipSync({ link }))).toEqual({ link: link[0] });
  await expect(unzipped(zipSync({ link, "link/x": strToU8("x") }))).rejects.toThrow("link twice");
});

test("whatever an entry is called, it is refused or lies inside the folder, on Windows too", async () => {
  const piece = fc.constantFrom("..", ".", "/", "\\", "C:", "a", " ", "\0", "~");
  const property = fc.asyncProperty(fc.string({ unit: piece, minLength: 1, maxLength: 6 }), async (name) => {
    const files = await unzipped(zipSync({ [name]: strToU8("x") }, { level: 0 })).catch((error) => {
      expect(error).toBeInstanceOf(InputError);
    });
    for (const path of Object.keys(files ?? {})) {
      expect(posix.resolve("/run", path)).toBe(`/run/${path}`);
      expect(win32.resolve("D:\\run", path)).toBe(`D:\\run\\${path.replaceAll("/", "\\")}`);
    }
  });
  await fc.assert(property, SEEDED);
});

test("a zip as release 0.1 wrote it, through fflate's stream, opens", async () => {
  const parts: Uint8Array[] = [];
  const zip = new Zip((_, chunk) => parts.push(chunk));
  for (const [name, bytes] of Object.entries(FILES)) {
    const file = new ZipPassThrough(name);
    zip.add(file);
    file.push(bytes, true);
  }
  zip.end();
  expect(await unzipped(Buffer.concat(parts))).toEqual(FILES);
});

test("a zip with ZIP64 end records that it does not need opens, as torch.save writes them", async () => {
  const zip = Buffer.from(zipSync(FILES));
  const end = zip.length - 22;
  const [count, length, start] = [zip.readUint16LE(end + 10), zip.readUint32LE(end + 12), zip.readUint32LE(end + 16)];
  // In 32-bit words, so each 64-bit value is followed by a 0.
  const record = [0x06064b50, 44, 0, 0x002d031e, 0, 0, count, 0, count, 0, length, 0, start, 0];
  const locator = [0x07064b50, 0, end, 0, 1];
  const added = Buffer.from(Uint32Array.of(...record, ...locator).buffer);
  expect(await unzipped(Buffer.concat([zip.subarray(0, end), added, zip.subarray(end)]))).toEqual(FILES);
});

test("a source's error ends the zip, and leaving early stops the reading", async () => {
  const failure = new Error("The disk is gone.");
  const failing = { name: "w", size: 9, read: () => Promise.reject(failure) };
  await expect(joined(writeZip(new Map([["w", failing]])))).rejects.toBe(failure);

  let requested = 0;
  const read: ByteSource["read"] = async (_, length) => {
    requested += length;
    return new Uint8Array(length);
  };
  for await (const chunk of writeZip(new Map([["w", { name: "w", size: 2 ** 30, read }]])))
    if (chunk.length > 99) break;
  await new Promise((resolve) => setTimeout(resolve, 50));
  expect(requested).toBeLessThan(2 ** 23);
});

describe.skipIf(spawnSync("zip", ["-v"]).status !== 0)("Info-ZIP", () => {
  const long = strToU8(Array.from({ length: 60_000 }, (_, at) => (at * at) % 9973).join(" "));

  test.each([
    ["deflate", []],
    ["ZIP64", ["-fz"]],
    ["data descriptors", ["-fd"]],
  ])("makes a zip with %s that opens", async (_, flags) => {
    const cwd = temporaryFolder();
    mkdirSync(join(cwd, "top/é"), { recursive: true });
    writeFileSync(join(cwd, "top/é/long"), long);
    execFileSync("zip", ["-qr", ...flags, "x.zip", "top"], { cwd });
    const files = await unzipped(readFileSync(join(cwd, "x.zip")));
    expect(Object.keys(files)).toEqual(["top/é/long"]);
    expect(Buffer.compare(files["top/é/long"], long)).toBe(0);
  });

  test("finds no fault in ours", async () => {
    const cwd = temporaryFolder();
    writeFileSync(join(cwd, "x.zip"), await zipped({ ...FILES, long }));
    expect(execFileSync("unzip", ["-tq", "x.zip"], { cwd }).toString()).toContain("No errors");
  });
});
