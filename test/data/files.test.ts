import { expect, test } from "vitest";
import { openSplits } from "../../src/data/datasets/files.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";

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
  expect((await openSplits(store, paths)).train.map((source) => source.name)).toEqual(expected);
});

test.each([
  ["d/z.txt", "d/z.txt: no such file or folder"],
  ["d/*.md", "No file matches d/*.md"],
  ["only", "only: the folder has no files"],
])("%s is an error", async (path, message) => {
  await expect(openSplits(store, ["top.txt", path])).rejects.toThrow(message);
});

/** The names in each split of a folder that holds `names`. The folder's own name must not count. */
async function splitsOf(names: string, paths = ["my-test/"]): Promise<string[]> {
  const folder = new MemoryStore();
  for (const name of names.split(" ")) await folder.write(`my-test/${name}`, "");
  const { train, validation } = await openSplits(folder, paths);
  return [train, validation].map((sources) => sources.map(({ name }) => name.replace("my-test/", "")).join(" "));
}

test.each([
  ["train.jsonl val.jsonl test.jsonl README.md LICENSE dataset_infos.json load.py", "train.jsonl", "val.jsonl"],
  [
    "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet data/test-00000-of-00001.parquet",
    "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet",
    "data/test-00000-of-00001.parquet",
  ],
  ["train/unit_test.json train/state.json dev/0.json", "train/unit_test.json", "dev/0.json"],
  ["train_prefs.csv test_prefs.csv", "train_prefs.csv", "test_prefs.csv"],
  ["self_eval_Train1.jsonl.gz self_eval_Valid.jsonl.gz", "self_eval_Train1.jsonl.gz", "self_eval_Valid.jsonl.gz"],
  ["README.txt train.txt", "train.txt", ""],
  ["a.md training-log.txt", "a.md training-log.txt", ""],
  ["extra.json train.jsonl", "extra.json train.jsonl", ""],
  ["a.txt runs/x/run.json runs/x/metrics.jsonl runs/x/train.log", "a.txt", ""],
  ["a.txt the_train.txt", "a.txt the_train.txt", ""],
  ["constraint.txt latest.txt", "constraint.txt latest.txt", ""],
])("a folder of %s trains on %s", async (names, train, validation) => {
  expect(await splitsOf(names)).toEqual([train, validation]);
});

test("files and globs are not divided", async () => {
  const names = "test.csv train.csv";
  expect(await splitsOf(names, ["my-test/test.csv", "my-test/*.csv"])).toEqual([names, ""]);
});

test("data beside the splits is neither dropped nor trained on unasked", async () => {
  await expect(splitsOf("all.csv test.csv train.csv")).rejects.toThrow("my-test/all.csv is in none of them");
});
