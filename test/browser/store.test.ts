// The browser's store over fake-indexeddb. A second BrowserStore stands for another tab, or for the page after a reload.

import "fake-indexeddb/auto";
import { IDBFactory } from "fake-indexeddb";
import fc from "fast-check";
import { createStore, del, entries, get, keys, set } from "idb-keyval";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { DurableStore } from "../../src/browser/durable-store.ts";
import { BrowserStore } from "../../src/browser/store.ts";
import { InputError } from "../../src/errors.ts";
import { writeFolder } from "../../src/io/folders.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { bytesSource, type Store } from "../../src/io/store.ts";
import { readText } from "../../src/io/text.ts";
import { pruneCheckpoints, saveCheckpoint, verifyCheckpoint } from "../../src/runs/folder/checkpoints.ts";
import { seeded } from "../io/fixtures.ts";

const CHUNK = 1024;
const tab = (): BrowserStore => new BrowserStore(new DurableStore(CHUNK));
const table = () => createStore("shadergrad", "files");
const keysOf = async (kind: string) => (await keys(table())).filter((key) => Array.isArray(key) && key[0] === kind);
const textAt = async (store: Store, path: string): Promise<string> => readText(await store.open(path));

/** Each value that was put: its kind, and the bytes of the buffer that IndexedDB had to copy. */
let puts: { kind: string; bytes: number }[];
/** Whether the quota has room for a value of this kind. */
let hasRoom: (kind: string) => boolean;

beforeEach(() => {
  vi.stubGlobal("indexedDB", new IDBFactory());
  [puts, hasRoom] = [[], () => true];
  const { put } = IDBObjectStore.prototype;
  vi.spyOn(IDBObjectStore.prototype, "put").mockImplementation(function (this: IDBObjectStore, value, key) {
    const [kind] = key as string[];
    if (!hasRoom(kind)) throw new DOMException("The quota is full.", "QuotaExceededError");
    puts.push({ kind, bytes: (value.bytes ?? value.tail)?.buffer.byteLength ?? 0 });
    return put.call(this, value, key);
  });
});
afterEach(() => void vi.restoreAllMocks());

function roomForChunks(count: number): void {
  hasRoom = (kind) => kind !== "chunk" || count-- > 0;
}

/** Five chunks and a tail, through one buffer that is reused. */
async function* weights(seed: number): AsyncIterable<Uint8Array> {
  const piece = new Uint8Array(2 ** 16).subarray(7, 7 + 750);
  for (let index = 0; index < 7; index++) yield piece.fill(97 + ((seed + index) % 26));
}

/** What a run does at each save. */
async function save(store: Store, step: number): Promise<void> {
  await store.append("run/metrics.jsonl", `${step}\n`);
  await saveCheckpoint(store, "run", { step, job: "job", evaluations: [] }, { weights: weights(step) });
  await pruneCheckpoints(store, "run", step, 1, []);
}

async function expectWhole(store: Store, step: number): Promise<void> {
  const checkpoints = (await store.list("run")).filter((name) => name.startsWith("checkpoint"));
  expect(checkpoints).toEqual([`checkpoint-000000${step}`]);
  expect(await verifyCheckpoint(store, "run", step, "job")).toMatchObject({ step });
}

async function contentsOf(store: Store, path = ""): Promise<unknown> {
  if ((await store.kind(path)) === "file") return textAt(store, path);
  return Promise.all((await store.list(path)).map(async (name) => [name, await contentsOf(store, `${path}/${name}`)]));
}

test("it acts as a MemoryStore does, whenever room comes and goes, and a reload finds all that is called kept", async () => {
  const folder = fc.constantFrom("run/a", "run/a.b", "run/c", "other", "else");
  const file = fc.tuple(folder, fc.constantFrom("/x", "/y")).map((parts) => parts.join(""));
  const text = fc.tuple(fc.constantFrom("ab", "é", "xyz"), fc.nat(1500)).map(([unit, count]) => unit.repeat(count));
  const change = fc.oneof(
    fc.tuple(fc.constantFrom("write", "append"), file, text),
    fc.tuple(fc.constant("rename"), folder, folder),
    fc.tuple(fc.constant("remove"), fc.oneof(file, folder, fc.constant("run")), fc.constant("")),
  );
  const steps = fc.array(fc.tuple(change, fc.constantFrom(0, 2, 99, 99)), { maxLength: 14, size: "max" });
  await fc.assert(
    fc.asyncProperty(steps, async (changes) => {
      vi.stubGlobal("indexedDB", new IDBFactory());
      const [store, model] = [tab(), new MemoryStore()];
      const release = store.claim("run");
      for (const [[method, path, argument], values] of changes) {
        let room = values;
        hasRoom = () => room-- > 0;
        const outcome = (on: Store) => on[method](path, argument).catch((error: Error) => error.message);
        expect(await outcome(store)).toBe(await outcome(model));
      }
      expect(await contentsOf(store)).toEqual(await contentsOf(model));
      hasRoom = () => true;
      await release();
      expect(await store.isKept("run")).toBe(true);
      for (const path of ["run", "other", "else"]) {
        if (await store.isKept(path)) expect(await contentsOf(tab(), path)).toEqual(await contentsOf(model, path));
      }
      await store.remove("");
      expect((await keys(table())).filter((key) => key !== "format")).toEqual([]);
    }),
    { ...seeded, numRuns: 150 },
  );
});

describe("chunks", () => {
  test("a checkpoint of 5 KiB goes through values of 1 KiB, and a view saves only its own bytes", async () => {
    await save(tab(), 1);
    await tab().write("view", new TextEncoder().encode(`${"-".repeat(9000)}mine--`).subarray(9000, 9004));
    expect(Math.max(...puts.map(({ bytes }) => bytes))).toBe(CHUNK);
    expect(puts.at(-1)).toEqual({ kind: "file", bytes: 4 });
    expect(await textAt(tab(), "view")).toBe("mine");
    await expectWhole(tab(), 1);
  });

  test("any range can be read", async () => {
    const bytes = Uint8Array.from({ length: 3500 }, (_, index) => index % 251);
    await tab().write("f", bytes);
    const source = await tab().open("f");
    await fc.assert(
      fc.asyncProperty(fc.nat(3500), fc.nat(3500), async (a, b) => {
        const [start, end] = [Math.min(a, b), Math.max(a, b)];
        expect(Buffer.from(await source.read(start, end - start)).equals(bytes.subarray(start, end))).toBe(true);
      }),
      seeded,
    );
    await expect(source.read(3499, 2)).rejects.toThrow(RangeError);
  });

  test.each([0, 2, 4])("without its chunk %i, a checkpoint is bad input", async (index) => {
    await save(tab(), 1);
    await del((await keysOf("chunk"))[index], table());
    const verified = verifyCheckpoint(tab(), "run", 1, "job");
    await expect(verified).rejects.toThrow(InputError);
    await expect(verified).rejects.toThrow(`weights: the part at byte ${index * CHUNK} is missing`);
  });

  test("an append writes no more as the file grows, and a rename writes no chunk", async () => {
    const store = tab();
    await store.write("a/log", "x".repeat(100 * CHUNK));
    puts = [];
    await store.append("a/log", "line\n");
    await store.rename("a", "b");
    expect(puts).toEqual(Array(2).fill({ kind: "file", bytes: 5 }));
  });

  test("a stream that fails leaves the old file, and no chunk", async () => {
    async function* failing(): AsyncIterable<Uint8Array> {
      yield* weights(0);
      throw new Error("the device was lost");
    }
    await tab().write("f", "old");
    await expect(tab().write("f", failing())).rejects.toThrow("the device was lost");
    expect([await textAt(tab(), "f"), await keysOf("chunk"), await keysOf("draft")]).toEqual(["old", [], []]);
  });

  test("a closed tab's chunks are collected, and those of a write in progress are not", async () => {
    async function* interrupted(): AsyncIterable<Uint8Array> {
      yield* weights(0);
      await set(["draft", "closed"], true, table());
      await set(["chunk", "closed", 1], { start: 0, bytes: new Uint8Array(1) }, table());
      expect(await tab().kind("slow")).toBeUndefined();
      await tab().write("other", "");
    }
    const store = tab();
    await store.write("slow", interrupted());
    expect([await keysOf("draft"), (await keysOf("chunk")).length]).toEqual([[], 5]);
    expect(await textAt(tab(), "slow")).toHaveLength(5250);
  });
});

describe("the layout", () => {
  test("format 1 opens as it was first written", async () => {
    const encode = (text: string): Uint8Array => new TextEncoder().encode(text);
    await set("format", 1, table());
    await set(["file", "/run/f"], { id: "7", size: 5, tail: encode("de") }, table());
    await set(["chunk", "7", 3], { start: 0, bytes: encode("abc") }, table());
    expect(await textAt(tab(), "run/f")).toBe("abcde");
  });

  test("a newer format is refused and left alone, even by a tab that was open before", async () => {
    const store = tab();
    await store.write("f", "old");
    expect(await get("format", table())).toBe(1);
    await set("format", 2, table());
    const before = await entries(table());
    for (const use of [() => store.list(""), () => store.write("f", "new"), () => store.remove("f")]) {
      await expect(use()).rejects.toThrow("have format 2, and this shadergrad reads up to 1");
    }
    await expect(store.write("g", weights(0))).rejects.toThrow("have format 2");
    expect(await entries(table())).toEqual(before);
  });

  test("a picked file is not copied", async () => {
    const [store, source] = [tab(), bytesSource("f", new Uint8Array(9))];
    store.mount("picked/1/f", source);
    expect(await store.open("picked/1/f")).toBe(source);
    expect([await store.isKept("picked/1"), await tab().list("")]).toEqual([false, []]);
  });
});

describe("without room", () => {
  /** A run with one stored checkpoint, and a second whose third chunk did not fit. */
  async function overflowingRun() {
    const store = tab();
    const release = store.claim("run");
    await store.write("run/run.json", "training");
    await save(store, 1);
    expect(await store.isKept("run")).toBe(true);
    roomForChunks(2);
    await save(store, 2);
    return { store, release };
  }

  test("a run goes on in memory, and a reload finds the last checkpoint that was kept", async () => {
    const { store, release } = await overflowingRun();
    await save(store, 3);
    await store.write("run/run.json", "finished");
    await release();
    expect([await store.isKept("run"), await store.isKept("other")]).toEqual([false, true]);
    await expectWhole(store, 3);
    await expectWhole(tab(), 1);
    expect(await textAt(tab(), "run/run.json")).toBe("training");
    expect(await keysOf("chunk")).toHaveLength(5);
  });

  test("when room is freed, the next checkpoint is kept, with the lines that were logged meanwhile", async () => {
    const { store } = await overflowingRun();
    await save(store, 3);
    hasRoom = () => true;
    await save(store, 4);
    expect(await store.isKept("run")).toBe(true);
    await expectWhole(tab(), 4);
    expect(await textAt(tab(), "run/metrics.jsonl")).toBe("1\n2\n3\n4\n");
    expect(await keysOf("chunk")).toHaveLength(5);
  });

  test("when room is freed after the run has ended, it is stored, with a file that another tab has rewritten", async () => {
    await tab().write("run/title", "old");
    const { store, release } = await overflowingRun();
    await release();
    await store.keep("run");
    expect([await store.isKept("run"), await store.refusalOf("run")]).toEqual([false, "full"]);
    hasRoom = () => true;
    await tab().write("run/title", "new");
    await store.keep("run");
    expect([await store.isKept("run"), await textAt(tab(), "run/title")]).toEqual([true, "new"]);
    await expectWhole(tab(), 2);
    expect(await keysOf("chunk")).toHaveLength(5);
  });

  test("a run that trains on while it is stored again loses nothing", async () => {
    const { store, release } = await overflowingRun();
    await release();
    hasRoom = () => true;
    const keeping = store.keep("run");
    const releaseAgain = store.claim("run");
    await Promise.all([keeping, save(store, 3)]);
    await releaseAgain();
    await expectWhole(tab(), 3);
    expect(await textAt(tab(), "run/metrics.jsonl")).toBe("1\n2\n3\n");
  });

  test("what another tab has trained since is not overwritten", async () => {
    const { store, release } = await overflowingRun();
    await release();
    hasRoom = () => true;
    await save(tab(), 5);
    await store.claim("run")();
    expect([await store.isKept("run"), await store.refusalOf("run")]).toEqual([false, "changed"]);
    await expectWhole(tab(), 5);
  });

  test("a folder that did not fit is not stored in part", async () => {
    const store = tab();
    roomForChunks(7);
    await writeFolder(store, "model", { a: weights(0), b: weights(1) });
    expect([await store.list("model"), await tab().list("")]).toEqual([["a", "b"], []]);
  });

  test("where storage is forbidden, everything lasts as long as the page", async () => {
    vi.spyOn(indexedDB, "open").mockImplementation(() => {
      throw new DOMException("Access is denied.", "SecurityError");
    });
    const store = tab();
    store.claim("run");
    for (const step of [1, 2]) await save(store, step);
    await expectWhole(store, 2);
    expect([await store.isKept("run"), await store.refusalOf("run")]).toEqual([false, "blocked"]);
    await store.remove("run");
    expect(await store.list("")).toEqual([]);
  });
});
