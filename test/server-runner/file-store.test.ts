import { existsSync, readdirSync, readFileSync, rmSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { InputError } from "../../src/errors.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const store = new FileStore();

async function* failAfter100Bytes(error: Error): AsyncIterable<Uint8Array> {
  yield new Uint8Array(100);
  throw error;
}

test("writes text, a view and a stream that reuses its chunk, and reads by range", async () => {
  const folder = `${temporaryFolder()}/a/b`;
  async function* reused(): AsyncIterable<Uint8Array> {
    const chunk = new Uint8Array(2);
    for (const value of [1, 2, 3]) yield chunk.fill(value);
  }
  await store.write(`${folder}/text`, "é");
  await store.append(`${folder}/text`, "!");
  await store.write(`${folder}/View`, Uint8Array.of(9, 8, 7, 6).subarray(1, 3));
  await store.write(`${folder}/stream`, reused());

  expect(await store.list(folder)).toEqual(["View", "stream", "text"]);
  expect(readFileSync(`${folder}/text`, "utf8")).toBe("é!");
  expect([...readFileSync(`${folder}/View`)]).toEqual([8, 7]);
  const source = await store.open(`${folder}/stream`);
  expect(source.size).toBe(6);
  expect(await source.read(1, 4)).toEqual(Uint8Array.of(1, 2, 2, 3));
  await expect(source.read(4, 3)).rejects.toThrow(RangeError);
});

test("the old content stays in place until the new is whole", async () => {
  const path = `${temporaryFolder()}/weights`;
  await store.write(path, "old");
  async function* watched(): AsyncIterable<Uint8Array> {
    yield new TextEncoder().encode("new");
    expect(readFileSync(path, "utf8")).toBe("old");
  }
  await store.write(path, watched());
  expect(readFileSync(path, "utf8")).toBe("new");
});

test.skipIf(process.platform === "win32")("a full disk keeps the old file, leaves no other, and is named", async () => {
  const folder = temporaryFolder();
  const path = `${folder}/weights`;
  await store.write(path, "old");
  const full = Object.assign(new Error("write failed"), { errno: -constants.errno.ENOSPC });
  await expect(store.write(path, failAfter100Bytes(full))).rejects.toMatchObject({
    name: "Error",
    message: expect.stringContaining(`${path}: cannot write: no space left on device`),
  });
  expect(readdirSync(folder)).toEqual(["weights"]);
  expect(readFileSync(path, "utf8")).toBe("old");
});

test("an error of the content's own passes unchanged", async () => {
  const folder = temporaryFolder();
  const error = new Error("the device was lost");
  await expect(store.write(`${folder}/weights`, failAfter100Bytes(error))).rejects.toBe(error);
  expect(readdirSync(folder)).toEqual([]);
});

test("a wrong path is an InputError that names it", async () => {
  const folder = temporaryFolder();
  await store.write(`${folder}/file`, "");
  const naming = (path: string) => ({ name: "InputError", message: expect.stringContaining(path) });
  await expect(store.open(`${folder}/absent`)).rejects.toMatchObject(naming(`${folder}/absent`));
  await expect(store.open(folder)).rejects.toMatchObject(naming(`${folder} is a folder`));
  await expect(store.write(`${folder}/file/inside`, "")).rejects.toMatchObject(naming(`${folder}/file/inside`));
});

test("a missing path has no kind, lists nothing and can be removed", async () => {
  const path = `${temporaryFolder()}/absent`;
  expect(await store.kind(path)).toBeUndefined();
  expect(await store.list(path)).toEqual([]);
  await store.remove(path);
});

test("a file that is truncated after it was opened gives an error, not zeros", async () => {
  const path = `${temporaryFolder()}/tokens`;
  await store.write(path, "12345678");
  const source = await store.open(path);
  truncateSync(path, 4);
  await expect(source.read(2, 4)).rejects.toThrow(`${path} became shorter`);
});

test.for<[string, (path: string) => unknown]>([
  ["rewritten", (path) => writeFileSync(path, "87654321")],
  ["extended", (path) => store.append(path, "9")],
  [
    "replaced by one of the same size and time",
    (path) => store.write(path, "87654321").then(() => utimesSync(path, 1, 1)),
  ],
  ["removed", (path) => rmSync(path)],
])("a file that is %s after it was opened is not read", async ([, change]) => {
  const path = `${temporaryFolder()}/tokens.bin`;
  await store.write(path, "12345678");
  utimesSync(path, 1, 1);
  const source = await store.open(path);
  await change(path);
  await expect(source.read(0, 4)).rejects.toThrow(/tokens.bin was (changed|removed) while it was in use/);
});

test("a run's metrics are read while they grow", async () => {
  const path = `${temporaryFolder()}/metrics.jsonl`;
  await store.write(path, "1\n");
  const source = await store.open(path);
  await store.append(path, "2\n");
  expect(await source.read(0, source.size)).toEqual(Uint8Array.of(49, 10));
});

test.runIf(existsSync("/proc/self/fd"))("reads leave no file open", async () => {
  const path = `${temporaryFolder()}/tokens`;
  await store.write(path, "1234");
  const before = readdirSync("/proc/self/fd").length;
  for (let round = 0; round < 20; round++) await (await store.open(path)).read(0, 4);
  expect(readdirSync("/proc/self/fd").length).toBe(before);
});

test("rename moves a folder, and never replaces anything", async () => {
  const folder = temporaryFolder();
  await store.write(`${folder}/partial/weights`, "new");
  await store.write(`${folder}/taken`, "old");
  await expect(store.rename(`${folder}/partial/weights`, `${folder}/taken`)).rejects.toThrow(InputError);
  await store.rename(`${folder}/partial`, `${folder}/run/whole`);
  expect(await store.kind(`${folder}/run/whole`)).toBe("folder");
  expect(await store.kind(`${folder}/run/whole/weights`)).toBe("file");
  await store.remove(`${folder}/run`);
  expect(await store.list(folder)).toEqual(["taken"]);
});
