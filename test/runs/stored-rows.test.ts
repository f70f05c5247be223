// Large fine-tuning data is tokenized once, into the host's cache, and gives the rows that it would give in memory.

import { existsSync, readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { rowFiles } from "../../server-runner/host/row-cache.ts";
import { packOnThreads } from "../../server-runner/host/row-threads.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { resolveConfig, type Settings } from "../../src/runs/config/config.ts";
import { openText } from "../../src/runs/text/open.ts";
import type { Prompt } from "../../src/trainers/tasks/grpo.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { memoryHost } from "./fixtures.ts";

const jsonl = (rows: object[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");
/** Three batches, with a row that is skipped. A column that is never read makes them large. */
const ROWS = jsonl(
  Array.from({ length: 600 }, (_, i) => ({
    question: `Q${i}`,
    ...(i !== 300 && { chosen: "yes ".repeat(1 + (i % 7)), rejected: "no" }),
    id: "0".repeat(1800),
  })),
);

async function cachingHost(folder = temporaryFolder(), files = {}) {
  const host = await memoryHost({ "rows.jsonl": ROWS, ...files });
  const pack = vi.fn(packOnThreads);
  const open = (settings: Partial<Settings> = {}, { cached = true, today = "2025-01-01" } = {}) =>
    openText(
      { ...host, rowCache: cached ? { open: rowFiles(folder), pack } : undefined },
      resolveConfig({ task: "sft", model: "speck.json", trainData: ["rows.jsonl"], ...settings }),
      { today },
    );
  return { open, pack, folder, store: host.store };
}

async function contentOf({ train, validation, notes, form }: Awaited<ReturnType<typeof openText>>) {
  const describe = async (data = train) => ({
    ...JSON.parse(JSON.stringify(data)),
    rows: await Promise.all([0, 1, data.length - 1].map((index) => data.read(index))),
    largest: data.largest(3),
  });
  return { train: await describe(), validation: await describe(validation), notes, form };
}

test.for(["sft", "dpo"] as const)("the stored rows of %s are those in memory, and are made once", async (task) => {
  const { open, pack } = await cachingHost();
  const settings = { task, valSplit: 0.1, seqLen: 40 };
  const expected = await contentOf(await open(settings, { cached: false }));
  expect(expected.train).toMatchObject({ length: 539, skipped: { count: 1 } });
  expect(expected.train.truncated).toBeGreaterThan(0);
  for (const inputs of await Promise.all([open(settings), open(settings)]))
    expect(await contentOf(inputs)).toEqual(expected);
  expect(pack).toHaveBeenCalledTimes(1);
});

test("labels, and what a reward reads, come back from the cache, and are in the fingerprint", async () => {
  const rows = ROWS.replaceAll('"id"', '"answer":"007","big":12345678901234567890,"id"');
  const votes = ROWS.replaceAll('"chosen"', '"completion"').replaceAll('"rejected":"no"', '"label":true');
  const { open, pack, store } = await cachingHost(undefined, {
    "rows.jsonl": rows,
    "moved.jsonl": rows,
    "votes.jsonl": votes,
  });
  const kto = { task: "kto", trainData: ["votes.jsonl"], valSplit: 0.1 } as Partial<Settings>;
  const grpo = { task: "grpo", reward: "exact", valSplit: 0.1 } as Partial<Settings>;
  const fingerprints = () =>
    Promise.all(
      [kto, grpo].map(async (each) => (await open({ ...each, valSplit: 0 }, { cached: false })).train.fingerprint),
    );
  for (const settings of [kto, grpo])
    expect(await contentOf(await open(settings))).toEqual(await contentOf(await open(settings, { cached: false })));

  const moved = await open({ ...grpo, trainData: ["moved.jsonl"], valSplit: 0 });
  expect(pack).toHaveBeenCalledTimes(2);
  const source = { where: "moved.jsonl, line 600", answer: "007", row: { big: 12345678901234567890n } };
  expect(await moved.train.read(599)).toMatchObject({ source });
  const before = await fingerprints();
  expect(moved.train.fingerprint).toBe(before[1]);
  await store.write("votes.jsonl", votes.replace("true", "false"));
  await store.write("rows.jsonl", rows.replace("007", "008"));
  for (const fingerprint of await fingerprints()) expect(before).not.toContain(fingerprint);
});

test("a reward that changes its row leaves the data as it was", async () => {
  const { open } = await cachingHost();
  const { train } = await open({ task: "grpo", reward: () => 0 } as Partial<Settings>, { cached: false });
  ((await train.read(0)) as Prompt).source.row.question = "changed";
  expect(await train.read(0)).toMatchObject({ source: { row: { question: "Q0" } } });
});

test("the key is the content and the options, and not the path, the split or a date that is never written", async () => {
  const template = "{{ strftime_now('%d') }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
  const { open, pack, store } = await cachingHost(undefined, { "moved.jsonl": ROWS, "t.jinja": template });
  await open();
  const moved = await open({ trainData: ["moved.jsonl"], valSplit: 0.5 }, { today: "2025-01-02" });
  expect(moved.train.skipped.examples[0]).toMatch(/^moved\.jsonl, line 301/);
  expect(pack).toHaveBeenCalledTimes(1);

  await open({ systemPrompt: "Be brief." });
  await open({ chatTemplate: "t.jinja" });
  await open({ chatTemplate: "t.jinja" }, { today: "2025-01-02" });
  await store.write("rows.jsonl", ROWS.replace("Q599", "Q000"));
  await open();
  expect(pack).toHaveBeenCalledTimes(5);
});

test("the cache is private, mends damage, and takes nothing from a run when it is removed", async () => {
  const { open, pack, folder } = await cachingHost(join(temporaryFolder(), "rows"));
  const expected = await contentOf(await open());
  const [name, ...others] = readdirSync(folder);
  const path = join(folder, name);
  expect([others, statSync(folder).mode & 0o777, statSync(path).mode & 0o777]).toEqual([[], 0o700, 0o600]);

  writeFileSync(path, readFileSync(path).fill(7, 5000, 5001));
  writeFileSync(join(folder, name.replace("rows", "killed.partial")), "left by a kill");
  const mended = await open();
  expect(pack).toHaveBeenCalledTimes(2);
  expect(readdirSync(folder)).toEqual([name]);
  rmSync(folder, { recursive: true });
  expect(await contentOf(mended)).toEqual(expected);
});

test("small data touches no disk, and large data does without a cache that cannot be written", async () => {
  const file = join(temporaryFolder(), "file");
  const { open, folder } = await cachingHost(join(file, "rows"), { "small.jsonl": jsonl([{ text: "abc" }]) });
  await open({ trainData: ["small.jsonl"] });
  expect(existsSync(folder)).toBe(false);
  writeFileSync(file, "");
  expect(await contentOf(await open())).toEqual(await contentOf(await open({}, { cached: false })));
});

test("past its size, the cache drops what was used longest ago, and keeps nothing of a failure", async () => {
  const folder = temporaryFolder();
  const open = rowFiles(folder, 2500);
  async function* kilobyte(error?: Error) {
    yield new Uint8Array(1000);
    if (error) throw error;
  }
  for (const [age, key] of ["b", "a"].entries()) {
    await open(key, kilobyte);
    utimesSync(join(folder, `${key}.rows`), Date.now() / 1000 - 60 - age, Date.now() / 1000 - 60 - age);
  }
  await open("a", kilobyte);
  await open("c", kilobyte);
  await expect(open("d", () => kilobyte(new InputError("bad row")))).rejects.toThrow("bad row");
  expect(readdirSync(folder)).toEqual(["a.rows", "c.rows"]);
});

test("large data with an image far down is read into memory", async () => {
  const { filesOf, FROZEN } = await import("../package/frozen.ts");
  const [png] = Object.values(filesOf(join(FROZEN, "images/inputs/train/metadata.jsonl.attached")));
  const last = jsonl([{ question: "What?", chosen: "A shape", image: "a.png" }]);
  const { open, folder } = await cachingHost(undefined, { "rows.jsonl": ROWS + last, "a.png": png });
  const { train } = await open({ model: "vision-tiny" });
  expect(await train.read(599)).toHaveProperty("images.length", 1);
  expect(readdirSync(folder)).toEqual([]);
});

test("threads give the bytes that one gives, and its errors", async () => {
  const built = "../../dist/server-runner/host/row-threads.js";
  const onThreads: typeof packOnThreads = (await import(built)).packOnThreads;
  const job = { tokenizerFiles: byteTokenizer().files, seqLen: 40, kind: "pairs" as const };
  const packed = async (pack: typeof packOnThreads, text: string, signal?: AbortSignal) => {
    const batches = [];
    const file = bytesSource("rows.jsonl", Buffer.from(text));
    for await (const batch of pack(job, [file, file], signal)) batches.push(Buffer.from(batch).toString("base64"));
    return batches;
  };
  expect(await packed(onThreads, ROWS)).toEqual(await packed(packOnThreads, ROWS));
  await expect(packed(onThreads, `${ROWS}{"question`)).rejects.toMatchObject({
    name: "InputError",
    message: expect.stringContaining("rows.jsonl, line 601"),
  });
  await expect(packed(onThreads, ROWS, AbortSignal.timeout(1))).rejects.toMatchObject({ name: "TimeoutError" });
});
