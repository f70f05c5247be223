// A speech run carries its clips, its model and its tokenizer to another machine.

import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { keyOf, MemoryStore } from "../../src/io/memory-store.ts";
import { openZip } from "../../src/io/zip.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { openInputs } from "../../src/runs/data-files.ts";
import { exportOn } from "../../src/runs/export.ts";
import { openArchive, packRun, unpackRun } from "../../src/runs/portable/archive.ts";
import { filesUnder } from "../../src/runs/portable/input-names.ts";
import { writeWav } from "../../src/speech/audio/audio.ts";
import { openClips } from "../../src/speech/manifest.ts";
import { trainVocabulary } from "../../src/speech/tokenizer/vocabulary.ts";
import { bytesOf, memoryHost, runOn, sharedDevice } from "../runs/fixtures.ts";
import { speak, spokenFiles, TEN_TEXTS } from "../support/audio.ts";
import { writeSpeechModel } from "../support/speech-files.ts";
import { SPOKEN } from "./fixture.ts";

const lines = (...rows: object[]) => rows.map((row) => JSON.stringify(row)).join("\n");
const sound = (text: string) => writeWav(speak(text), 16000);

const FILES = {
  "set/train.jsonl": lines(
    { audio_filepath: "a.wav", text: "da" },
    { audio_filepath: "../other/a.wav", text_filepath: "/other/a.txt" },
    { audio_filepath: "/other/too short.wav", text: "da" },
  ),
  "set/test.jsonl": lines({ audio_filepath: "a.wav", offset: 0.1, text: "da" }),
  ...{ "set/a.wav": sound("da"), "set/unused.wav": sound("zi"), "other/a.wav": sound("nu"), "other/a.txt": "nu" },
  "other/too short.wav": writeWav(new Float32Array(10), 16000),
  "pieces/tokenizer.model": (await (await trainVocabulary(TEN_TEXTS, 30)).nemoFiles())["tokenizer.model"],
};
const PICKED = [...spokenFiles(["da", "nu"])].map(
  ([path, bytes]) => new File([bytes as BlobPart], path.replace(/.*\//, "")),
);

const JOBS: [string, boolean, TrainOptions, number, string[]][] = [
  ["a preset and a folder in splits", false, { trainData: "set" }, 5, ["train/train.jsonl", "validation/test.jsonl"]],
  ["a preset and picked files", true, { trainData: PICKED }, 2, ["train/manifest.jsonl"]],
  [
    "a .nemo file and a tokenizer",
    true,
    { model: "first.nemo", tokenizer: "pieces", trainData: "set/train.jsonl" },
    4,
    ["model/first.nemo", "tokenizer/tokenizer.model", "train/train.jsonl"],
  ],
  [
    "a model's folder",
    false,
    { model: "first", trainData: "set/train.jsonl" },
    4,
    ["model/config.json", "model/model.safetensors", "model/processor_config.json", "model/tokenizer.json"],
  ],
];

test.each(JOBS)(
  "%s continue elsewhere with the same bytes (keepsInputs: %s)",
  async (_, keepsInputs, given, attached, copies) => {
    const host: Host = { ...(await memoryHost(FILES)), absolute: keyOf, keepsInputs };
    if (given.model) await writeSpeechModel(host.store, "first");
    if (given.model?.endsWith(".nemo")) await exportOn(host, { model: "first", out: given.model });
    const options = { ...SPOKEN, batchSize: 2, maxSteps: 3, ...given };
    await runOn(host, { ...options, out: "whole" });
    const expected = await bytesOf(host.store, "whole/final/model.safetensors");
    await runOn(host, options, 1);
    if (keepsInputs) for (const name of await host.store.list("")) if (name !== "run") await host.store.remove(name);

    const there: Host = { store: new MemoryStore(), openDevice: sharedDevice, absolute: keyOf };
    await there.store.write("run.zip", await packRun(host, "run"));
    const archive = await openArchive(there, "run.zip", await openZip(await there.store.open("run.zip")));
    expect(archive).toMatchObject({ remote: [], record: { missing: undefined } });
    expect(archive.step).toBeLessThan(3);
    await unpackRun(there.store, archive, "moved");
    const inputs = await filesUnder(there.store, "moved/inputs");
    expect(inputs).toEqual(expect.arrayContaining(copies));
    expect(inputs.filter((name) => name.includes(".attached/"))).toHaveLength(attached);
    await runOn(there, { resume: "moved" });
    expect((await bytesOf(there.store, "moved/final/model.safetensors")).equals(expected)).toBe(true);
  },
);

test("rows that came in a zip name no file outside it", async () => {
  const here = await memoryHost(FILES);
  await runOn(here, { ...SPOKEN, trainData: "set/train.jsonl", batchSize: 2, maxSteps: 1 });
  await here.store.write("run.zip", await packRun(here, "run"));
  await unpackRun(
    here.store,
    await openArchive(here, "run.zip", await openZip(await here.store.open("run.zip"))),
    "got",
  );
  for (const path of ["private.wav", "got/data/own.wav"]) await here.store.write(path, writeWav(speak("da"), 16_000));
  const open = async (manifest: string, path: string) => {
    await here.store.write(manifest, JSON.stringify({ audio_filepath: path, text: "da" }));
    return (await openClips((await openInputs(here, [manifest], { task: "asr" })).train, { sampleRate: 16_000 })).clips
      .length;
  };
  expect(await open("got/data/rows.jsonl", "own.wav")).toBe(1);
  for (const path of ["../../private.wav", "/private.wav", "private.wav"]) {
    await expect(open("got/data/rows.jsonl", path)).rejects.toThrow(/came from a zip|no such file/);
    expect(await open("mine/data/rows.jsonl", path)).toBe(1);
  }
});
