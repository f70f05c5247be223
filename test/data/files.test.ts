import { expect, test } from "vitest";
import { findSplits } from "../../src/data/datasets/files.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { openRunFiles } from "../../src/runs/data-files.ts";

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
  expect((await findSplits(store, paths)).train).toEqual(expected);
});

test.each([
  ["d/z.txt", "d/z.txt: no such file or folder"],
  ["d/*.md", "No file matches d/*.md"],
  ["only", "only: the folder has no files"],
])("%s is an error", async (path, message) => {
  await expect(findSplits(store, ["top.txt", path])).rejects.toThrow(message);
});

/** A folder that holds `names`. Its own name must not count. */
async function folderOf(names: string, card = ""): Promise<MemoryStore> {
  const folder = new MemoryStore();
  for (const name of names.split(" ")) await folder.write(`my-test/${name}`, name);
  if (card) await folder.write("my-test/README.md", `---\nlicense: mit\nconfigs:\n${card}\n---\n# Title`);
  return folder;
}

const listed = (paths: readonly string[]) => paths.join(" ").replaceAll("my-test/", "");

async function splitsOf(names: string, paths = ["my-test/"], card?: string): Promise<string[]> {
  const { train, validation } = await findSplits(await folderOf(names, card), paths);
  return [train, validation].map(listed);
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
  ["README.md data.jsonl test.jsonl", "data.jsonl", "test.jsonl"],
  ["a.csv a_val.csv test/0.csv", "a.csv", "a_val.csv"],
  ["a.txt test-of-time.txt wiki.test.txt", "a.txt test-of-time.txt", "wiki.test.txt"],
  ["a.py b.py test/c.json", "a.py b.py test/c.json", ""],
  ["constraint.txt latest.txt", "constraint.txt latest.txt", ""],
])("a folder of %s trains on %s", async (names, train, validation) => {
  expect(await splitsOf(names)).toEqual([train, validation]);
});

test.each([
  ["*.csv", "all.csv train.csv", "test.csv"],
  ["train.csv test.csv", "train.csv", "test.csv"],
  ["all.csv test.csv", "all.csv", "test.csv"],
  ["test.csv", "test.csv", ""],
  ["test/*.csv", "test/0.csv", ""],
  ["*/*.csv", "train/0.csv train/unit_test.csv", "test/0.csv"],
  ["train/0.csv test", "train/0.csv", "test/0.csv"],
  ["inputs/train/*", "inputs/train/a.csv inputs/train/unit_test.csv", ""],
])("the list %s trains on %s", async (list, train, validation) => {
  const names =
    "all.csv test.csv train.csv train/0.csv train/unit_test.csv test/0.csv inputs/train/a.csv inputs/train/unit_test.csv";
  const paths = list.split(" ").map((path) => `my-test/${path}`);
  expect(await splitsOf(names, paths)).toEqual([train, validation]);
});

test.each([
  ["all.csv test.csv train.csv", "my-test/all.csv is in none of them"],
  ["dev.csv test.csv", "has only held-out splits"],
  ["en/train.csv ro/train.csv", "several subsets, such as my-test/en/train.csv and my-test/ro/train.csv"],
  ["train_gen-00000-of-00001.parquet train_sft-00000-of-00001.parquet", "several subsets"],
])("a folder of %s is refused", async (names, message) => {
  await expect(splitsOf(names)).rejects.toThrow(message);
});

test("a README chooses the default subset, as load_dataset does", async () => {
  const of = (card: string) => splitsOf("en/train-0.csv en/test-0.csv ro/train-0.csv ro/test-0.csv", undefined, card);
  const files = "  data_files:\n  - {split: train, path: ro/train-*}\n  - {split: test, path: [ro/test-*]}";
  const english = "- config_name: en\n  data_dir: en\n";
  expect(await of(`${english}- config_name: ro\n  default: true\n${files}`)).toEqual([
    "ro/train-0.csv",
    "ro/test-0.csv",
  ]);
  expect(await of(`${english}- config_name: default\n  data_files: ro/train-0.csv`)).toEqual(["ro/train-0.csv", ""]);
  expect(await of(english)).toEqual(["en/train-0.csv", "en/test-0.csv"]);
  await expect(of(`${english}- config_name: ro\n${files}`)).rejects.toThrow("several subsets and no default: en, ro");
});

test.each(["pretrain", "sft", "asr"])("in %s, no file is for both training and validation", async (task) => {
  const folder = await folderOf("a.csv b.csv more/dev.csv more/test.csv more/train.csv");
  async function open(trainData: (string | File)[], valData?: (string | File)[], valSplit = 0) {
    const { train, validation, notes } = await openRunFiles({ store: folder }, { task, trainData, valData, valSplit });
    return [train.map(({ name }) => name), validation.map(({ name }) => name), notes].map(listed);
  }
  const picked = (name: string) => new File([name], name);
  const [dev, test, train] = ["dev", "test", "train"].map((name) => `my-test/more/${name}.csv`);
  expect(await open(["my-test/*.csv"], ["my-test/more/../b.csv"])).toEqual(["a.csv", "more/../b.csv", ""]);
  expect(await open([picked("a.csv"), picked("b.csv")], [picked("b.csv")])).toEqual(["a.csv", "b.csv", ""]);
  expect(await open([picked("a.csv"), picked("val.csv")])).toEqual([
    "a.csv",
    "val.csv",
    "Holding out the validation split: val.csv.",
  ]);
  expect(await open([train, dev], [test])).toEqual(["more/train.csv more/dev.csv", "more/test.csv", ""]);
  expect(await open([train], ["my-test/a.csv", test])).toEqual(["more/train.csv", "a.csv more/test.csv", ""]);
  expect(await open(["my-test/more/*"], undefined, 0.1)).toEqual([
    "more/train.csv",
    "",
    "Not training on the held-out splits: more/dev.csv, more/test.csv.",
  ]);
  await expect(open([train], [train])).rejects.toThrow("train.csv is in `valData` too");
});

test.each([
  ["trainset.jsonl", "testset.jsonl"],
  ["trainData.json", "valData.json"],
  ["train.jsonl", "held_out.jsonl"],
  ["data/a.jsonl", "test_set/a.jsonl"],
])("beside %s, %s is held out", async (...names) => {
  const own = new MemoryStore();
  const [train, heldOut] = names.map((name) => `d/${name}`);
  for (const path of [train, heldOut]) await own.write(path, "");
  for (const input of ["d", "d/**"])
    expect(await findSplits(own, [input])).toEqual({ train: [train], validation: [heldOut], test: [] });
});
