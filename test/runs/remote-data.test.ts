// Data by Hub id and by URL, against servers on loopback.

import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { HubCache } from "../../server-runner/host/hub-cache.ts";
import type { Host } from "../../src/host.ts";
import { remoteName } from "../../src/io/hub/data-names.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { readText } from "../../src/io/text.ts";
import type { Settings } from "../../src/runs/config/config.ts";
import { type InputFile, openRunFiles, openValidation } from "../../src/runs/data-files.ts";
import { type MockHub, serveHub } from "../io/hub-server.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const ROOT = "hf://datasets/owner/data";

/** Each file holds its own name. */
async function hubOf(names: string, card?: string) {
  const files = Object.fromEntries(names.split(" ").map((name) => [name, name]));
  const server = await serveHub({ ...files, ...(card && { "README.md": `---\nconfigs:\n${card}\n---\n# Title` }) });
  const host = { store: new MemoryStore(), hub: { endpoint: server.url, token: "hf_secret", cache: "cache" } };
  return { server, host };
}

const textsOf = async (files: readonly InputFile[]) =>
  (await Promise.all(files.map((file) => readText(file)))).join(" ");

async function open(host: Pick<Host, "store" | "hub">, data: string, more: Partial<Settings> = {}) {
  const files = await openRunFiles(host, { task: "sft", trainData: data.split(" "), valSplit: 0, ...more });
  return [await textsOf(files.train), await textsOf(files.validation)];
}

const downloads = ({ requests }: MockHub) =>
  requests.flatMap(({ method, path }) =>
    method === "GET" ? (/\/resolve\/\w+\/(?!README)(.*)/.exec(path)?.[1] ?? []) : [],
  );

const shard = (split: string) => `data/${split}-00000-of-00001.parquet`;
const SPLITS = ["train_prefs", "train_sft", "test_prefs", "test_sft"];
const SUBSETS = `- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: validation, path: en/dev-*}
  - {split: test, path: en/test-*}
- {config_name: ro, data_dir: ro}`;
const IN_SUBSETS = "en/train-0.csv en/train-1.csv en/dev-0.csv en/test-0.csv ro/train.csv";

test.each<[string, string | undefined, string, Partial<Settings>, string, string]>([
  [`${shard("train")} ${shard("test")} load.py logo.png`, undefined, "owner/data", {}, shard("train"), shard("test")],
  ["a.jsonl a.json b.jsonl config.json raw.zip", undefined, "owner/data@refs/pr/1", {}, "a.jsonl b.jsonl", ""],
  ["a/train.jsonl b/train.jsonl stats.json", "- a\n- b", ROOT, { task: "pretrain" }, "a/train.jsonl b/train.jsonl", ""],
  ["a/train/0.csv b/train/0.csv", undefined, "owner/data", { datasetConfig: "b" }, "b/train/0.csv", ""],
  [
    SPLITS.map(shard).join(" "),
    undefined,
    "owner/data",
    { datasetTrainSplit: "train_sft" },
    shard("train_sft"),
    shard("test_sft"),
  ],
  [IN_SUBSETS, SUBSETS, "owner/data", { datasetConfig: "en" }, "en/train-0.csv en/train-1.csv", "en/dev-0.csv"],
  [IN_SUBSETS, SUBSETS, "owner/data", { datasetConfig: "ro" }, "ro/train.csv", ""],
  [IN_SUBSETS, SUBSETS, "owner/data", { datasetConfig: "en", valSplit: 0.1 }, "en/train-0.csv en/train-1.csv", ""],
  [
    IN_SUBSETS,
    SUBSETS,
    "owner/data",
    { datasetConfig: "en", datasetTrainSplit: "train+validation", datasetTestSplit: "test" },
    "en/train-0.csv en/train-1.csv en/dev-0.csv",
    "en/test-0.csv",
  ],
  [IN_SUBSETS, SUBSETS, `${ROOT}@refs/pr/1/en/t*-0.csv`, {}, "en/train-0.csv", "en/test-0.csv"],
  [IN_SUBSETS, SUBSETS, `${ROOT}/ro/`, { valData: [`${ROOT}/en/test-0.csv`] }, "ro/train.csv", "en/test-0.csv"],
])("of %s, only the chosen files are downloaded (%#)", async (names, card, data, settings, ...expected) => {
  const { server, host } = await hubOf(names, card);
  expect(await open(host, data, settings)).toEqual(expected);
  expect(downloads(server).sort()).toEqual(expected.join(" ").trim().split(" ").sort());
});

test.each<[string, string | undefined, Partial<Settings>, string]>([
  [IN_SUBSETS, SUBSETS, {}, "several subsets and no default: en, ro.\nChoose one with `datasetConfig`"],
  [IN_SUBSETS, SUBSETS, { datasetConfig: "de" }, 'has no subset "de". It has: en, ro'],
  [IN_SUBSETS, SUBSETS, { datasetConfig: "en", datasetTestSplit: "dev" }, "it has: train, validation, test"],
  [IN_SUBSETS, SUBSETS, { datasetConfig: "en", datasetTestSplit: "train" }, 'The split "train" is for training'],
  [SPLITS.map(shard).join(" "), undefined, {}, "several training splits: train_prefs, train_sft"],
  ["load.py rows.tar.gz", undefined, {}, "a loading script is not run"],
  ["a.csv", undefined, { trainData: [`${ROOT}/b.csv`] }, `${ROOT}/b.csv: no such file`],
  [
    "a.csv",
    undefined,
    { trainData: [`${ROOT}/a.csv`], datasetTrainSplit: "a" },
    "is for a data set's folder or Hub id",
  ],
  ["a.csv", undefined, { trainData: ["hf://owner/data"] }, "must have the form hf://datasets/owner/name"],
  ["a.csv", undefined, { trainData: ["owner/typo"] }, "has no such data set"],
])("a choice among %s is refused before any download (%#)", async (names, card, settings, message) => {
  const { server, host } = await hubOf(names, card);
  await expect(open(host, "owner/data", settings)).rejects.toThrow(message);
  expect(downloads(server)).toEqual([]);
});

test("evaluation downloads only its split, and a local folder takes the same settings", async () => {
  const { server, host } = await hubOf(SPLITS.map(shard).join(" "));
  const files = await openValidation(host, ["owner/data"], { datasetTestSplit: "test_sft" });
  expect([files.map(({ name }) => name), downloads(server)]).toEqual([
    [`${ROOT}/${shard("test_sft")}`],
    [shard("test_sft")],
  ]);
  for (const name of SPLITS.map(shard)) await host.store.write(`mine/${name}`, name);
  expect(await open(host, "mine", { datasetTrainSplit: "train_prefs" })).toEqual(
    ["train_prefs", "test_prefs"].map(shard),
  );
});

test("a local path wins, and a mistyped one never reaches the Hub", async () => {
  const { server, host } = await hubOf("train.csv");
  await host.store.write("owner/data/train.csv", "mine");
  expect(await open(host, "owner/data")).toEqual(["mine", ""]);
  for (const path of ["owner/typo", "data/train.jsonl", "dta/train.jsnol", "data/train", "x/a@2.csv", "a/b/c", "./a/b"])
    await expect(open(host, path)).rejects.toThrow(`${path}: no such file or folder.`);
  expect(server.requests).toEqual([]);
  expect(await remoteName(host, "teknium/OpenHermes-2.5")).toBe("hf://datasets/teknium/OpenHermes-2.5");
  expect(await remoteName(host, `${server.url}/datasets/owner/data/blob/main/a%20b.csv?x`)).toBe(
    `${ROOT}@main/a b.csv`,
  );
});

test.each(["owner/data", "URL/folder/train.csv"])("%s keeps its pin, and opens offline", async (written) => {
  const { server, host } = await hubOf("train.csv");
  const data = written.replace("URL", server.url);
  const pinned = { ...host, hub: { ...host.hub, commits: {} } };
  const offline = { ...host, hub: { ...host.hub, offline: true } };
  await expect(open(offline, data)).rejects.toThrow("HF_HUB_OFFLINE");
  await open(pinned, data);
  server.files["train.csv"] = "newer";
  expect([await open(host, data), await open(host, data)]).toEqual(Array(2).fill(["newer", ""]));
  server.requests.length = 0;
  expect([await open(pinned, data), await open(offline, data)]).toEqual([
    ["train.csv", ""],
    ["newer", ""],
  ]);
  expect(server.requests).toEqual([]);
  await host.store.remove("cache");
  await expect(open(pinned, data)).rejects.toThrow(/has changed since the run began|no such data set or revision/);
});

test("a URL gets its query and password but not the Hub's token, and no message has them", async () => {
  const { server, host } = await hubOf("train.csv test.csv");
  const urlOf = (file: string) => `${server.url.replace("//", "//me:p%40ss@")}/folder/${file}?sig=secret`;
  const asked: unknown[] = [];
  server.intercept(/train/, ({ url }, response) => response.end(String(asked.push(url))));
  expect(await open(host, `${urlOf("train.csv")} ${urlOf("test.csv")}`)).toEqual(["1", "test.csv"]);
  expect(asked).toEqual(["/folder/train.csv?sig=secret"]);
  expect(new Set(server.requests.map(({ token }) => token))).toEqual(new Set([`Basic ${btoa("me:p@ss")}`]));

  server.intercept(/page/, (_, response) => response.writeHead(200, { "content-type": "text/html" }).end("<p>"));
  const name = await remoteName(host, urlOf("gone.csv"));
  for (const [url, cause] of [
    [urlOf("gone.csv"), "status 404"],
    [urlOf("page.csv"), "is a web page"],
    [String(name), "Give the whole URL again"],
  ]) {
    const message = await open(host, url).catch(String);
    expect(message).toContain(cause);
    expect(message).not.toMatch(/secret|p%40ss|me:/);
  }
});

test("rows on the Hub name files of their repository, and none of this machine", async () => {
  const { server, host } = await hubOf("metadata.jsonl images/1.png images/2.png other/3.png");
  await host.store.write("/home/private.png", "");
  const [{ rows }] = (await openRunFiles(host, { task: "sft", trainData: ["owner/data"], valSplit: 0 })).train;
  expect(await rows?.attach("./images/2.png").then(({ source }) => readText(source))).toBe("images/2.png");
  for (const path of ["/home/private.png", "../../../../../home/private.png"])
    await expect(rows?.attach(path)).rejects.toThrow("no such file");
  expect(downloads(server)).toEqual(["metadata.jsonl", "images/1.png", "images/2.png"]);
});

test("offline, a split that another program cached in part is refused", async () => {
  const [store, cache] = [new FileStore(), temporaryFolder()];
  const shared = new HubCache(cache, "datasets--owner--data", { symlinks: true });
  const host = { store, hub: { cache, offline: true, sharedCaches: () => [shared] } };
  const add = (n: number) => store.write(`${shared.folderOf("a".repeat(40))}/data/train-0000${n}-of-00002.csv`, `${n}`);
  await store.write(`${shared.root}/refs/main`, "a".repeat(40));
  await add(0);
  await expect(open(host, "owner/data")).rejects.toThrow("Only 1 of the shards");
  await add(1);
  expect(await open(host, "owner/data")).toEqual(["0 1", ""]);
});
