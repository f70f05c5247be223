// Runs that keep their inputs, and their trips as zips from one store to another.

import { strToU8, unzipSync, zipSync } from "fflate";
import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { keyOf, MemoryStore } from "../../src/io/memory-store.ts";
import { bytesSource } from "../../src/io/store.ts";
import { openZip } from "../../src/io/zip.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { openArchive, packRun, unpackRun } from "../../src/runs/portable/archive.ts";
import { filesUnder } from "../../src/runs/portable/input-names.ts";
import { serveHub } from "../io/hub-server.ts";
import { BASE, bytesOf, memoryHost, runOn, sharedDevice, TEXT } from "./fixtures.ts";

const PAIRS = ["One", "Two", "Three", "Four"].map((prompt) => ({ prompt, chosen: " yes", rejected: " no way" }));
const CHATS = ["a", "bb", "ccc"].map((question) => ({ question, answer: "fine" }));
const TUNING = { ...BASE, seqLen: 64, maxSteps: 4 };

async function hostWith(keepsInputs: boolean, files: Record<string, string> = {}): Promise<Host> {
  return { ...(await memoryHost(files)), absolute: keyOf, keepsInputs };
}

function emptyHost(): Host {
  return { store: new MemoryStore(), openDevice: sharedDevice, absolute: keyOf };
}

async function zipOf(host: Host, run: string): Promise<Uint8Array> {
  await host.store.write("packed.zip", await packRun(host, run));
  return new Uint8Array(await bytesOf(host.store, "packed.zip"));
}

async function arrive(host: Host, zip: Uint8Array, out: string) {
  const archive = await openArchive(host, "run.zip", await openZip(bytesSource("run.zip", zip)));
  await unpackRun(host.store, archive, out);
  return archive;
}

function withConfig(zip: Uint8Array, config: object): Uint8Array {
  const files = unzipSync(zip);
  const record = JSON.parse(Buffer.from(files["run.json"]).toString());
  return zipSync({
    ...files,
    "run.json": strToU8(JSON.stringify({ ...record, config: { ...record.config, ...config } })),
  });
}

async function amend({ store }: Host, config: object): Promise<void> {
  const record = JSON.parse(`${await bytesOf(store, "run/run.json")}`);
  await store.write("run/run.json", JSON.stringify({ ...record, config: { ...record.config, ...config } }));
}

const JOBS: [string, TrainOptions, string[]][] = [
  [
    "pretraining on a folder in splits and two files of one name",
    { ...BASE, maxSteps: 4, trainData: ["set", "a/é x.txt", "b/é x.txt"], tokenizer: "first/final" },
    [],
  ],
  [
    "SFT with a template",
    { ...TUNING, task: "sft", model: "first", trainData: CHATS, chatTemplate: "chat.jinja" },
    ["inputs/model/model.safetensors"],
  ],
  ["LoRA SFT", { ...TUNING, task: "sft", model: "first", trainData: CHATS, loraR: 2 }, ["base/model.safetensors"]],
  [
    "LoRA DPO from a LoRA run",
    { ...TUNING, task: "dpo", model: "second", trainData: "pairs.jsonl" },
    ["base/model.safetensors", "inputs/adapter/adapter_model.safetensors"],
  ],
];

test.each(JOBS.flatMap((job) => [true, false].map((keeps) => [job[0], keeps, job[1], job[2]] as const)))(
  "%s continues elsewhere with the same bytes (keepsInputs: %s)",
  async (_, keepsInputs, given, copies) => {
    const lines = (rows: object[]): string => rows.map((row) => JSON.stringify(row)).join("\n");
    const host = await hostWith(keepsInputs, {
      ...{ "set/train.txt": TEXT, "set/validation.txt": "Held out", "a/é x.txt": "Some more.", "b/é x.txt": "Other." },
      ...{ "pairs.jsonl": lines(PAIRS), "chats.jsonl": lines(CHATS) },
      "chat.jinja": "{% for m in messages %}{{ m.content }}|{% endfor %}",
    });
    const options = { ...given, trainData: given.trainData === CHATS ? "chats.jsonl" : given.trainData };
    await runOn(host, { ...BASE, maxSteps: 1, out: "first" });
    await runOn(host, { ...TUNING, task: "sft", model: "first", trainData: CHATS, loraR: 2, out: "second" });
    const whole = await runOn(host, { ...options, out: "whole" });
    const weights = `final/${copies[0]?.startsWith("base") ? "adapter_" : ""}model.safetensors`;
    const expected = await bytesOf(host.store, `whole/${weights}`);
    await runOn(host, options, 2);
    if (keepsInputs) for (const name of await host.store.list("")) if (name !== "run") await host.store.remove(name);

    const there = emptyHost();
    const zip = await zipOf(host, "run");
    expect(await arrive(there, zip, "moved")).toMatchObject({ step: 2, remote: [], record: { missing: undefined } });
    const packed = Object.keys(unzipSync(zip));
    expect(packed.filter((name) => /^(base|inputs)\/.*safetensors$/.test(name)).sort()).toEqual(copies);
    await exportOn(there, { model: "moved", out: "merged" });
    if (copies.length === 2) await exportOn(there, { model: "moved/inputs/adapter", out: "reference" });
    for (const [on, resume] of [[there, "moved"] as const, [host, "run"] as const]) {
      expect((await runOn(on, { resume })).column("loss")).toEqual(whole.column("loss").slice(2));
      expect((await bytesOf(on.store, `${resume}/${weights}`)).equals(expected)).toBe(true);
    }
  },
);

test("rows that were given in code travel in the zip, and an older run without their copy still packs", async () => {
  const [host, there] = [await hostWith(false), emptyHost()];
  await runOn(host, { ...BASE, trainData: [{ text: TEXT }], maxSteps: 2 }, 1);
  await arrive(there, await zipOf(host, "run"), "moved");
  expect((await runOn(there, { resume: "moved" })).end).toMatchObject({ status: "finished", step: 2 });

  await amend(host, { train_data: ["rows.jsonl"] });
  const { record } = await arrive(there, await zipOf(host, "run"), "older");
  expect(record.missing?.train_data).toEqual(["rows.jsonl"]);
});

test("a zip names a data set on the Hub at its commit, and carries the data of a URL but not its query", async () => {
  const server = await serveHub({ "train.txt": TEXT, "held.txt": "Held out, by its URL" });
  const hub = { endpoint: server.url, cache: "cache" };
  const [host, there] = [
    { ...(await hostWith(false)), hub },
    { ...emptyHost(), hub },
  ];
  const valData = `${server.url}/folder/held.txt?sig=secret`;
  await runOn(host, { ...BASE, trainData: "owner/data", valData, maxSteps: 2 }, 1);
  expect(`${await bytesOf(host.store, "run/run.json")}`).not.toContain("secret");
  const { remote, record } = await arrive(there, await zipOf(host, "run"), "moved");
  expect([remote, record.config.val_data]).toEqual([["hf://datasets/owner/data"], ["./inputs/validation/held.txt"]]);
  expect(record.commits?.["datasets/owner/data"]).toBe(server.commit());
  expect((await runOn(there, { resume: "moved" })).end.status).toBe("finished");

  server.files["train.txt"] = server.files["held.txt"] = "The branch and the file have moved on";
  expect((await runOn(host, { resume: "run" })).end.status).toBe("finished");
});

test("a run that keeps its inputs leaves nothing behind after bad input or a failed copy", async () => {
  const host = await hostWith(true, { "short.txt": "ab" });
  await expect(runOn(host, { ...BASE, trainData: "short.txt" })).rejects.toThrow("a row needs");
  const write = host.store.write.bind(host.store);
  host.store.write = (path, content) =>
    path.endsWith("text.txt") ? Promise.reject(new Error("Full")) : write(path, content);
  await expect(runOn(host, BASE)).rejects.toThrow("Full");
  expect(await host.store.kind("run")).toBeUndefined();
});

test("a zip has the newest and the best checkpoint, and none of the user's own files", async () => {
  const host = await hostWith(false, { "run/notes.txt": "mine", "run/data.txt": TEXT, "other.txt": "XYZ#%&01" });
  const options = { trainData: "run/data.txt", valData: "other.txt", maxSteps: 6, evalEvery: 1, saveEvery: 1, lr: 0.1 };
  const losses = (await runOn(host, { ...BASE, ...options, keepLast: 6 })).all("eval").map((e) => e.metrics.eval_loss);
  const best = losses.indexOf(Math.min(...losses)) + 1;
  expect(best).toBeLessThan(6);
  const tops = new Set(Object.keys(unzipSync(await zipOf(host, "run"))).map((name) => name.split("/")[0]));
  const checkpoints = [`checkpoint-000000${best}`, "checkpoint-0000006"];
  expect([...tops].sort()).toEqual([...checkpoints, "final", "inputs", "metrics.jsonl", "run.json"]);

  await host.store.write("other.txt", "Not what it was evaluated on");
  await expect(packRun(host, "run")).rejects.toThrow("`valData` has other content");
});

test("a stranger's zip reaches no file outside its folder, and says what it would fetch", async () => {
  const host = await hostWith(true);
  await runOn(host, { ...BASE, maxSteps: 4 }, 2);
  const zip = await zipOf(host, "run");
  const spellings = [["/text.txt"], ["text.txt"], ["./../text.txt"], ["./inputs/..\\..\\text.txt"], ["*.txt"]];
  for (const config of [
    ...spellings.map((paths) => ({ train_data: paths })),
    { train_data: null, train_manifest: "text.txt" },
  ]) {
    await host.store.remove("theirs");
    await arrive(host, withConfig(zip, config), "theirs");
    await expect(runOn(host, { resume: "theirs" })).rejects.toThrow(
      /came without some of its inputs:\n {2}`trainData` was/,
    );
  }
  expect((await runOn(host, { resume: "theirs", trainData: "text.txt" })).end.status).toBe("finished");
  expect((await readRunRecord(host.store, "theirs"))?.missing).toBeUndefined();

  const adapter = strToU8(JSON.stringify({ base_model_name_or_path: "https://models.invalid/base" }));
  const fetching = zipSync({
    ...unzipSync(withConfig(zip, { tokenizer: "owner/name" })),
    "final/adapter_config.json": adapter,
  });
  expect((await arrive(host, fetching, "fetching")).remote).toEqual(["owner/name", "https://models.invalid/base"]);
});

test("a zip that Finder remade opens, and an altered one leaves nothing behind", async () => {
  const host = await hostWith(true);
  await runOn(host, { ...BASE, maxSteps: 1 });
  const zip = await zipOf(host, "run");
  const litter = { ".DS_Store": strToU8("x"), "train.pid": strToU8("1") };
  await arrive(
    host,
    zipSync({ "My run": { ...unzipSync(zip), ...litter }, "__MACOSX/My run/._run.json": strToU8("x") }),
    "copy",
  );
  expect(await host.store.list("copy")).toEqual([".unpacked", ...(await host.store.list("run"))]);
  expect(await filesUnder(host.store, "copy")).toEqual(await filesUnder(host.store, "run"));

  const there = emptyHost();
  zip[Buffer.from(zip).indexOf("optimizer.safetensors") + 9000] ^= 1;
  await expect(arrive(there, zip, "run")).rejects.toThrow("damaged in checkpoint-0000001/optimizer.safetensors");
  await expect(arrive(there, zipSync({ "a.txt": strToU8("x") }), "run")).rejects.toThrow("does not hold a run");
  expect(await there.store.list("")).toEqual([]);
});
