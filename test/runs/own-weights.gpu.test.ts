// A run depends on nothing but its checkpoint and its data, and harms nothing of the user's.

import { readdirSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import type { Host } from "../../src/host.ts";
import { keyOf } from "../../src/io/memory-store.ts";
import { openZip } from "../../src/io/zip.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { checkpointSteps } from "../../src/runs/folder/checkpoints.ts";
import { planOn } from "../../src/runs/plan.ts";
import { openArchive, packRun, unpackRun } from "../../src/runs/portable/archive.ts";
import { trainOn } from "../../src/runs/train.ts";
import { SPOKEN, spokenHost } from "../speech/fixture.ts";
import { writeSpeechModel } from "../support/speech-files.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { BASE, bytesOf, memoryHost, metricsOf, runOn, SPECK } from "./fixtures.ts";

const PAIRS = ["One", "Two", "Three", "Four", "Five", "Six"].map((prompt) => ({
  prompt,
  chosen: " yes",
  rejected: " no way",
}));
const CHATS = ["a", "bb", "ccc"].map((question) => ({ question, answer: "fine" }));
const lines = (rows: object[]): string => rows.map((row) => JSON.stringify(row)).join("\n");

const CHILD: TrainOptions = { ...BASE, lr: undefined, model: "parent/checkpoint-0000002", maxSteps: 4 };
const SFT: TrainOptions = { ...CHILD, task: "sft", trainData: "chats.jsonl", seqLen: undefined };
const DPO: TrainOptions = { ...SFT, task: "dpo", trainData: "pairs.jsonl" };

async function withParent(): Promise<Host> {
  const host = await memoryHost({ "chats.jsonl": lines(CHATS), "pairs.jsonl": lines(PAIRS) });
  await runOn(host, { ...BASE, maxSteps: 2, out: "parent" });
  return { ...host, absolute: keyOf };
}

const deleteParent = (host: Host) => host.store.remove("parent");
const trainParent = (host: Host) => runOn(host, { resume: "parent", maxSteps: 4, saveEvery: 1, keepLast: 1 });

async function expectResumes(host: Host, job: TrainOptions, change: (host: Host) => Promise<unknown>) {
  await runOn(host, { ...job, out: "whole" });
  await runOn(host, job, 1);
  await change(host);
  expect((await planOn(host, job)).totalSteps).toBe(4);
  await host.store.write("run.zip", await packRun(host, "run"));
  await unpackRun(
    host.store,
    await openArchive(host, "run.zip", await openZip(await host.store.open("run.zip"))),
    "moved",
  );
  await runOn(host, { resume: "moved" });
  await runOn(host, { resume: "run", out: "branch" });
  await runOn(host, job, 2);
  await runOn(host, { resume: "run" });
  for (const run of ["run", "branch", "moved"])
    expect(await metricsOf(host.store, run), run).toEqual(await metricsOf(host.store, "whole"));
  expect((await runOn(host, { resume: "run" })).end.status).toBe("already-finished");
}

test("a finished run does not pass for the same command on a model that has changed", async () => {
  const [host, job] = [await withParent(), { ...SFT, model: "parent", maxSteps: 1 }];
  await runOn(host, job);
  await trainParent(host);
  await expect(runOn(host, job)).rejects.toThrow("holds another run");
  await deleteParent(host);
  expect((await runOn(host, job)).end.status).toBe("already-finished");
});

test.each([undefined, "brief"])("a model with named templates saves and resumes, with %s", async (chatTemplate) => {
  const host = await withParent();
  const template = (mark: string) => `{% for m in messages %}${mark}{{ m.content }}{{ eos_token }}{% endfor %}`;
  await host.store.rename("parent/final", "base");
  await host.store.write("base/chat_template.jinja", template("> "));
  await host.store.write("base/additional_chat_templates/brief.jinja", template(""));
  await expectResumes(host, { ...SFT, model: "base", chat: true, chatTemplate }, () => host.store.remove("base"));
});

test.each([
  ["pretraining, whose first checkpoint is pruned", CHILD, trainParent],
  ["SFT, whose parent is trained further", { ...SFT, model: "parent", tokenizer: "parent" }, trainParent],
  ["DPO, whose parent is deleted", DPO, deleteParent],
  ["LoRA, whose parent is deleted", { ...SFT, loraR: 2 }, deleteParent],
])("%s resumes, branches and travels with the same losses", async (_, job, change) => {
  await expectResumes(await withParent(), job, change);
});

test("so does LoRA from another run's adapter, but never on another base", async () => {
  const host = await withParent();
  await host.store.rename("parent/final", "base");
  await deleteParent(host);
  await runOn(host, { ...SFT, model: "base", loraR: 2, maxSteps: 2, out: "parent" });
  await expectResumes(host, SFT, trainParent);
  await runOn(host, { ...BASE, maxSteps: 1, out: "other" });
  await host.store.write("base/model.safetensors", await bytesOf(host.store, "other/final/model.safetensors"));
  await expect(runOn(host, { resume: "run", maxSteps: 5 })).rejects.toThrow("no such file or folder");
});

test.runIf(from("full"))("so does speech with a new vocabulary", async () => {
  const host = { ...(await spokenHost()), absolute: keyOf };
  await writeSpeechModel(host.store, "parent");
  await expectResumes(host, { ...SPOKEN, model: "parent", vocabSize: 40, batchSize: 1, maxSteps: 4 }, deleteParent);
});

test("another model is still refused, and so is a changed config", async () => {
  const host = await withParent();
  await runOn(host, CHILD, 1);
  await trainParent(host);
  await expect(runOn(host, { ...CHILD, model: "parent" })).rejects.toThrow("is another");
  await expect(runOn(host, { resume: "run", model: "parent" })).rejects.toThrow("is another");
  await host.store.write("speck.json", JSON.stringify({ ...SPECK, rms_norm_eps: 0.1 }));
  await expect(runOn(host, { resume: "parent" })).rejects.toThrow("is another");
});

test("DPO never scores new rows with its trained weights", async () => {
  const host = await withParent();
  await runOn(host, { ...DPO, maxSteps: 1 });
  await deleteParent(host);
  const record = await bytesOf(host.store, "run/run.json");
  await expect(runOn(host, { resume: "run", maxSteps: 3 })).rejects.toThrow("need new reference scores");
  expect(await bytesOf(host.store, "run/run.json")).toEqual(record);
});

test("checkpoints that `keepLast` kept stay when the run goes on without it", async () => {
  const [host, job] = [await memoryHost(), { ...BASE, maxSteps: 7, saveEvery: 1 }];
  await runOn(host, { ...job, keepLast: 9 }, 4);
  await runOn(host, job, 6);
  expect(await checkpointSteps(host.store, "run")).toEqual([6, 5, 4, 3, 2, 1]);
  await runOn(host, { ...job, keepLast: 1 });
  expect(await checkpointSteps(host.store, "run")).toEqual([7]);
});

test.each(["reference.safetensors", "profile.json"])("a %s of the user's is left alone", async (name) => {
  await expect(runOn(await memoryHost({ [`run/${name}`]: "mine" }), BASE)).rejects.toThrow(`run has ${name}`);
});

test.each([
  ["data", "./data/", true],
  ["data/*.jsonl", "data", true],
  ["data/**/*.jsonl", "data", true],
  ["data/*", "data/run", true],
  ["data", "data/run", false],
  ["data/**/*.jsonl", "data/run", false],
  ["data/a*.jsonl", "data", false],
  ["data/a.jsonl", "data", false],
])("with the data %s, is `out: %s` refused? %s", async (trainData, out, isRefused) => {
  const host = await memoryHost({ "data/a.jsonl": lines([{ text: "Long enough for one row." }]) });
  const outcome = await planOn(host, { ...BASE, trainData, out }).then(() => "planned", String);
  expect(outcome).toContain(isRefused ? "part of its data" : "planned");
});

test("a token file that is replaced midway ends the run, with a checkpoint of the steps before", async () => {
  const folder = temporaryFolder();
  const [model, trainData, out] = ["speck.json", "ids.bin", "run"].map((name) => `${folder}/${name}`);
  writeFileSync(model, JSON.stringify(SPECK));
  writeFileSync(trainData, new Uint16Array(400).fill(1));
  const host = { ...(await memoryHost()), store: new FileStore() };
  async function run(): Promise<void> {
    for await (const event of trainOn(host, { ...BASE, model, trainData, out, tokenDtype: "u16" }))
      if (event.type === "step" && event.step === 2) writeFileSync(trainData, new Uint16Array(400).fill(2));
  }
  await expect(run()).rejects.toThrow(`${trainData} was changed while it was in use`);
  // The third step's rows may have been read ahead.
  expect(readdirSync(out).sort()).toEqual([
    expect.stringMatching(/^checkpoint-000000[23]$/),
    "metrics.jsonl",
    "run.json",
  ]);
});
