// Past each limit of src/limits.ts comes an error that names the file, before the work that the limit bounds.
// The limits on data rows are in io/record-limits.test.ts.

import { gzipSync } from "node:zlib";
import { zipSync } from "fflate";
import { expect, test } from "vitest";
import { readConfig } from "../src/io/config-json.ts";
import { openSafetensors } from "../src/io/safetensors.ts";
import { type ByteSource, bytesSource } from "../src/io/store.ts";
import { readText } from "../src/io/text.ts";
import { readYaml } from "../src/io/yaml.ts";
import { openZip, writeZip, zipSize } from "../src/io/zip.ts";
import { MAX_CONFIG_BYTES, MAX_HEADER_BYTES, MAX_TEXT_LENGTH } from "../src/limits.ts";
import { joinBytes } from "./io/fixtures.ts";
import { runCapped } from "./support/capped.ts";

/** A file of `size` bytes, of which nothing past `start` may be read. */
function unreadFile(size: number, start = new Uint8Array(0)): ByteSource {
  return { ...bytesSource("f", start), size };
}

test("the caps of runCapped stop a process", () => {
  expect(() => runCapped("for (;;);", { cpuSeconds: 0.5 })).toThrow("cap on time");
  const filling = "const all = []; for (let i = 0; i < 60; i++) all.push(Buffer.alloc(2 ** 23, 1)); for (;;);";
  expect(() => runCapped(filling, { megabytes: 256 })).toThrow("cap on memory");
});

test("a text, a config or a safetensors header that is too long is refused unread", async () => {
  await expect(readText(unreadFile(MAX_TEXT_LENGTH + 1))).rejects.toThrow("f is too long");
  await expect(readConfig(unreadFile(MAX_CONFIG_BYTES + 1))).rejects.toThrow("f is over the limit");
  const start = Buffer.from('########{"');
  start.writeBigUint64LE(BigInt(MAX_HEADER_BYTES + 1));
  await expect(openSafetensors(unreadFile(2 ** 40, start))).rejects.toThrow(/^f .* over the limit/);
});

test("a decompression bomb is refused", async () => {
  const gzip = Buffer.concat(Array(64).fill(gzipSync(Buffer.alloc(2 ** 20, "x"))));
  await expect(readText(bytesSource("f", gzip))).rejects.toThrow("f unpacks to over 200 times its size");

  const zip = Buffer.from(zipSync({ a: Buffer.alloc(2 ** 20) }));
  const declaring = (size: number) => {
    const directory = zip.readUint32LE(zip.length - 6);
    for (const at of [22, directory + 24]) zip.writeUint32LE(size, at);
    return openZip(bytesSource("f", zip));
  };
  await expect(declaring(2 ** 31)).rejects.toThrow("f unpacks to over 200 times its size");
  // An entry that understates its size gives no more than it states.
  const [entry] = await declaring(10);
  await expect(entry.chunks()[Symbol.asyncIterator]().next()).rejects.toThrow("f is damaged in a");
});

test("a zip has no limit: past 4 GiB it is written and read as ZIP64", async () => {
  const zeros = new Uint8Array(2 ** 22);
  const huge: ByteSource = { name: "w", size: 2 ** 32 + 5, read: async (_, length) => zeros.subarray(0, length) };
  const files = new Map([
    ["w", huge],
    ["after", bytesSource("after", Buffer.from("end"))],
  ]);
  // Only the headers are kept: all the rest is zeros.
  const headers: [number, Uint8Array][] = [];
  let size = 0;
  for await (const chunk of writeZip(files)) {
    if (chunk.length < 1000) headers.push([size, chunk.slice()]);
    size += chunk.length;
  }
  expect(size).toBe(zipSize(files));

  async function read(offset: number, length: number): Promise<Uint8Array> {
    const bytes = Buffer.alloc(length);
    for (const [at, header] of headers.filter(
      ([at, { length: count }]) => at < offset + length && at + count > offset,
    )) {
      Buffer.from(header).copy(bytes, Math.max(0, at - offset), Math.max(0, offset - at));
    }
    return bytes;
  }
  const [first, second] = await openZip({ name: "x.zip", size, read });
  expect([first.size, first.stored?.size]).toEqual([huge.size, huge.size]);
  expect(await joinBytes(second.chunks())).toEqual(new TextEncoder().encode("end"));
});

test("YAML aliases that multiply are refused", async () => {
  const levels = Array.from({ length: 40 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}]`);
  const source = bytesSource("f", Buffer.from(["a0: &a0 [x]", ...levels].join("\n")));
  await expect(readYaml(source, MAX_CONFIG_BYTES, "text")).rejects.toThrow(/^f: Excessive alias count/);
});
