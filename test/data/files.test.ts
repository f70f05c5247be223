import { expect, test } from "vitest";
import { expandPaths } from "../../src/data/files.ts";
import { MemoryStore } from "../../src/formats/memory-store.ts";

const store = new MemoryStore();
const files = [
  "d/b.txt",
  "d/a.txt",
  "d/s/c.txt",
  "d/s/c.bin",
  "d/.hidden.txt",
  "d/.git/x.txt",
  "d/Thumbs.db",
  "top.txt",
];
for (const path of [...files, "my [v2]/한 글.txt", "old (1)/e.txt", "only/.keep"]) await store.write(path, "");

test.each([
  [["d/"], ["d/a.txt", "d/b.txt", "d/s/c.bin", "d/s/c.txt"]],
  [["d/*.txt"], ["d/a.txt", "d/b.txt"]],
  [["d/**/*.txt"], ["d/a.txt", "d/b.txt", "d/s/c.txt"]],
  [["**/c.{bin,dat}"], ["d/s/c.bin"]],
  [["*/?/*.txt"], ["d/s/c.txt"]],
  [["./*.txt", "top.txt"], ["top.txt"]],
  [["/t*.txt"], ["/top.txt"]],
  [
    ["d/b.txt", "d/[ab].txt"],
    ["d/b.txt", "d/a.txt"],
  ],
  [["d/.hidden.txt"], ["d/.hidden.txt"]],
  [["my [v2]"], ["my [v2]/한 글.txt"]],
  [["my [v2]/*.txt"], ["my [v2]/한 글.txt"]],
  [["old (1)/*.txt"], ["old (1)/e.txt"]],
])("%j is %j", async (paths, expected) => {
  expect((await expandPaths(store, paths)).map((source) => source.name)).toEqual(expected);
});

test.each([
  ["d/z.txt", "d/z.txt: no such file or folder"],
  ["d/*.md", "No file matches d/*.md"],
  ["only", "only: the folder has no files"],
])("%s is an error", async (path, message) => {
  await expect(expandPaths(store, ["top.txt", path])).rejects.toThrow(message);
});
