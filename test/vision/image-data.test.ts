// Folders of images as a run finds, checks, shows and carries them. No GPU is needed.

import { expect, test } from "vitest";
import type { Sequence } from "../../src/data/datasets/examples.ts";
import type { Host } from "../../src/host.ts";
import { bytesSource } from "../../src/io/store.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { resolveConfig, type TrainOptions } from "../../src/runs/config/config.ts";
import { givenOptions } from "../../src/runs/config/options.ts";
import { RUN_SCHEMA } from "../../src/runs/config/schema.ts";
import { planOn, rowOn } from "../../src/runs/plan.ts";
import { gatherInputs } from "../../src/runs/portable/copy-inputs.ts";
import { recordOf } from "../../src/runs/record.ts";
import { openText } from "../../src/runs/text/open.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { memoryHost } from "../runs/fixtures.ts";
import { captionedFiles, captionedImage, pngAround } from "../support/images.ts";

const JOB: TrainOptions = { task: "sft", model: "vision-tiny", trainData: "set", out: "run" };

const under = (folder: string, count = 3) =>
  Object.fromEntries([...captionedFiles(count)].map(([name, bytes]) => [`${folder}/${name}`, bytes]));
const open = (host: Host, options: object = {}) =>
  openText(host, resolveConfig(givenOptions(RUN_SCHEMA, { ...JOB, ...options })));
const asFiles = (files: Record<string, Uint8Array>) =>
  Object.entries(files).map(([name, bytes]) => new File([new Uint8Array(bytes)], name));
const lines = (...rows: object[]) => rows.map((row) => JSON.stringify(row)).join("\n");

const plain = await open(await memoryHost(under("set")));

test("a row has its image's pixels, as the tower takes them", async () => {
  const { ids, images = [] } = (await plain.train.read(2)) as Sequence;
  const pixels = await loadPixels(bytesSource("", captionedImage(2).bytes), { imageSize: 32, resample: "bilinear" });
  expect(images).toEqual([{ at: ids.indexOf(258), pixels }]);
});

test("the folder, its metadata, a glob, a table and picked files are the same data", async () => {
  const table = ["file_name,text", ...[0, 1, 2].map((i) => `set\\${i}.png,${captionedImage(i).caption}`)].join("\r\n");
  const host = await memoryHost({
    ...under("set"),
    "set/README.md": "Shapes",
    "set/make.py": "pass",
    "metadata.csv": table,
  });
  const named = Object.keys(under("set"));
  for (const trainData of ["set", "set/metadata.jsonl", "set/*", named, "metadata.csv", asFiles(under("set"))])
    expect((await open(host, { trainData })).train.fingerprint).toBe(plain.train.fingerprint);
});

test("a folder in splits is divided, also when it is picked", async () => {
  const files = { ...under("set/train"), ...under("set/test", 2) };
  for (const trainData of ["set", asFiles(files)]) {
    const { train, validation } = await open(await memoryHost(files), { trainData });
    expect([train.fingerprint, validation?.length]).toEqual([plain.train.fingerprint, 2]);
  }
});

test("the fingerprint follows an image's content", async () => {
  const { train } = await open(await memoryHost({ ...under("set"), "set/1.png": captionedImage(36).bytes }));
  expect(train.fingerprint).not.toBe(plain.train.fingerprint);
});

test("a run's copies hold the images, and need no original", async () => {
  const host = await memoryHost(under("set"));
  const job = await open(host);
  const { files, record } = await gatherInputs(
    host,
    "run",
    job,
    await recordOf(host, { setup: BUILT_IN, config: job.config, out: "run" }, job),
  );
  const elsewhere = await memoryHost();
  for (const [name, file] of files) await elsewhere.store.write(name, await file.read(0, file.size));
  const { train } = await open(elsewhere, { trainData: record.config.train_data });
  expect([train.fingerprint, await train.read(1)]).toMatchObject([plain.train.fingerprint, { images: [{ at: 10 }] }]);
});

test("a missing or oversized image is named at once, and a broken one when it is read", async () => {
  const { "set/1.png": whole, ...others } = under("set");
  const withSecond = (bytes: Uint8Array) => memoryHost({ ...others, "set/1.png": bytes });
  const place = /^set\/metadata.jsonl, line 2: .*1\.png/;
  await expect(open(await memoryHost(others))).rejects.toThrow(place);
  await expect(open(await withSecond(pngAround(30_000, 30_000, new Uint8Array(9))))).rejects.toThrow(place);
  const { train } = await open(await withSecond(whole.map((byte, at) => (at === 60 ? ~byte : byte))));
  expect(await train.read(0)).toHaveProperty("ids");
  await expect(train.read(1)).rejects.toThrow(place);
  await expect(train.verify()).rejects.toThrow(place);
});

test("the largest batch has the longest rows and the most images", async () => {
  const rows = lines(
    { text: "long ".repeat(60) },
    { images: ["0.png", "1.png"], text: "a" },
    { image: "2.png", text: "b" },
  );
  const { train } = await open(await memoryHost({ ...under("set"), "set/metadata.jsonl": rows }));
  const starts = (count: number) =>
    (train.largest(count) as Sequence[]).map(({ images }) => images?.map(({ at }) => at));
  expect([starts(1), starts(2)]).toEqual([[[Infinity, Infinity]], [[Infinity], [10, 32]]]);
});

test("a row is shown with its placeholders counted, and with its pixels", async () => {
  const host = await memoryHost(under("set"));
  expect(await rowOn(host, JOB, 0)).toContain("\n<start_of_image>[16 × <image_soft_token>]<end_of_image>\n\nDescribe");
  const { firstRows } = await planOn(host, JOB, { shown: 1 });
  expect(firstRows?.[0][0].images).toEqual([
    { side: 32, pixels: ((await plain.train.read(0)) as Sequence).images?.[0].pixels },
  ]);
});

test.each<[object, string]>([
  [{ task: "pretrain" }, "Use sft"],
  [{ task: "pretrain", trainData: "set/metadata.jsonl" }, "Use sft"],
  [{ model: "tiny" }, "line 1: the row has an image, and this model reads none"],
  [{ trainData: ["set/0.png"] }, "Add a metadata.jsonl"],
  [{ trainData: "set/*.png" }, "has no file of rows"],
  [{ seqLen: 16 }, "The row needs `seqLen: 68`"],
])("%j is refused", async (options, message) => {
  await expect(open(await memoryHost(under("set")), options)).rejects.toThrow(message);
});
