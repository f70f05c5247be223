// Speech models' files against NeMo and transformers. Python starts twice: once to write, and once to read.

import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { exportOn } from "../../src/runs/export.ts";
import { writeWav } from "../../src/speech/audio/audio.ts";
import { savedTensors } from "../../src/speech/export.ts";
import { openTar } from "../../src/speech/nemo/tar.ts";
import { openTorchFile } from "../../src/speech/nemo/torch-file.ts";
import { openSpeechSource } from "../../src/speech/source.ts";
import { largestError, speak } from "../support/audio.ts";
import { hostWithoutGpu, ODD_SPEECH, valuesOf, writeSpeechModel } from "../support/speech-files.ts";
import { runPython } from "./python.ts";

const store = new FileStore();
const host = hostWithoutGpu(store);
const root = mkdtempSync(join(tmpdir(), "shadergrad-nemo-"));
const [theirs, ours] = [join(root, "theirs"), join(root, "ours")];
const NAMES = ["hybrid", "wide", "ctc"];

function python(command: string, folder: string) {
  runPython(new URL("nemo_archives.py", import.meta.url), [command, folder]);
  return JSON.parse(readFileSync(join(folder, "answer.json"), "utf8"));
}
const tensorsIn = async (path: string) => openSafetensors(await store.open(path));

let written: ReturnType<typeof python>;
let read: ReturnType<typeof python>;

beforeAll(async () => {
  for (const folder of [theirs, ours]) mkdirSync(folder);
  written = python("write", theirs);
  const make = (model: string, out: string, more = {}) => exportOn(host, { model, out: join(ours, out), ...more });
  for (const name of NAMES) {
    copyFileSync(join(theirs, `${name}.nemo`), join(ours, `${name}-original.nemo`));
    for (const out of [name, `${name}.nemo`]) await make(join(theirs, `${name}.nemo`), out);
  }
  for (const out of ["one-head", "one-head.nemo"]) await make(join(theirs, "hybrid.nemo"), out, { head: "ctc" });
  await writeSpeechModel(store, join(ours, "preset"));
  await make(join(ours, "preset"), "preset.nemo");
  await make(join(ours, "preset"), "brain.nemo", { dtype: "bf16" });
  const { mel, tdt } = ODD_SPEECH;
  const odd = { mel: { ...mel, sampleRate: 16_000, mels: 8 }, bias: { linear: true, convolution: false } };
  const narrow = { ...tdt, jointWidth: 3 };
  await writeSpeechModel(store, join(root, "odd"), { ...ODD_SPEECH, ...odd, tdt: narrow });
  for (const out of ["odd", "odd.nemo"]) await make(join(root, "odd"), out);
  writeFileSync(join(ours, "clip.wav"), writeWav(speak("două țară"), 16_000));
  read = python("read", ours);
});
afterAll(() => rmSync(root, { recursive: true, force: true }));

test("we read the settings of NeMo's archives", async () => {
  const [hybrid, wide, ctc] = await Promise.all(
    NAMES.map((name) => openSpeechSource(host, join(theirs, `${name}.nemo`))),
  );
  const tdt = {
    ...{ predictorWidth: 12, predictorLayers: 2, jointWidth: 12, durations: [0, 1, 2, 3, 4] },
    ...{ sigma: 0.02, omega: 0.1, maxSymbols: 10, perToken: true },
  };
  expect(hybrid.config).toEqual({
    mel: { sampleRate: 16_000, window: 400, hop: 160, fftSize: 512, mels: 24, preemphasis: 0.97, dither: 0 },
    masking: { frequencyMasks: 2, frequencyWidth: 10, timeMasks: 3, timeWidth: 0.05 },
    dropout: { input: 0, positions: 0, attention: 0, residual: 0, activation: 0, predictor: 0, joint: 0 },
    ...{ stages: 3, channels: 6, scaleInput: true, width: 16, layers: 2, heads: 2, hidden: 32, kernel: 5 },
    ...{ bias: { linear: true, convolution: true }, vocabSize: 48, ctc: { weight: 0.3 }, tdt },
  });
  expect(wide.config).toMatchObject({
    ctc: undefined,
    tdt: { ...tdt, jointWidth: 17, omega: 0 },
    masking: { timeMasks: 0 },
    dropout: { joint: 0.2 },
  });
  expect(ctc.config).toMatchObject({
    ctc: { weight: 1 },
    tdt: undefined,
    stages: 2,
    scaleInput: false,
    bias: { linear: false },
  });
  expect(written.texts.map(hybrid.vocabulary?.encode)).toEqual(written.ids);
});

test.each(NAMES)("we read every tensor of NeMo's %s archive", async (name) => {
  const { config, weights } = await openSpeechSource(host, join(theirs, `${name}.nemo`));
  const shapes = Object.fromEntries([...(weights?.tensors ?? [])].map(([name, { shape }]) => [name, shape]));
  expect(shapes).toEqual(Object.fromEntries(savedTensors(config).map(({ name, shape }) => [name, shape])));
  // That each has the right name is shown by transformers' results, below.
  const sorted = (all: object) =>
    Object.entries(all)
      .filter(([key]) => !key.startsWith("preprocessor."))
      .map(([, values]) => `${values}`)
      .sort();
  expect(sorted(await valuesOf(weights))).toEqual(
    sorted(await valuesOf(await tensorsIn(join(theirs, `${name}.safetensors`)))),
  );
});

test.each([2, 4])("we read views, shared storages and 16-bit types in pickle protocol %i", async (protocol) => {
  const file = await openTorchFile(await store.open(join(theirs, `views-${protocol}.ckpt`)));
  const found = Object.entries(await valuesOf(file)).map(([name, values]) => [
    name,
    { shape: file.tensors.get(name)?.shape, values: [...values] },
  ]);
  expect(Object.fromEntries(found)).toEqual(written.views);
  expect([...(await file.readFloats("turned", 7, 20))]).toEqual(written.views.turned.values.slice(7, 27));
});

test.each(["gnu", "pax", "ustar"])("we read a long name in a gzipped %s tar", async (form) => {
  const [[name, file], ...others] = await openTar(await store.open(join(theirs, `${form}.tar.gz`)));
  expect([name, others]).toEqual([`${"ț".repeat(45)}/${"x".repeat(90)}`, []]);
  expect(Buffer.from(await file.read(0, file.size))).toEqual(readFileSync(join(theirs, "tokenizer/vocab.txt")));
});

test.each(NAMES)("NeMo restores our copy of its %s archive, and it behaves as the original", async (name) => {
  const [copy, original] = await Promise.all(
    [name, `${name}-original`].map(async (file) => {
      const state = await tensorsIn(join(ours, `${file}.restored`));
      const floats = new Map([...state.tensors].filter(([, { dtype }]) => dtype === "F32"));
      const values = Object.entries(await valuesOf({ ...state, tensors: floats }));
      return Object.fromEntries(values.map(([key, numbers]) => [key.replace(/joint_net\.\d/, "joint_net"), numbers]));
    }),
  );
  expect(Object.keys(copy).sort()).toEqual(Object.keys(original).sort());
  for (const key in original) {
    expect(largestError(copy[key], original[key]), key).toBeLessThanOrEqual(key.startsWith("preprocessor.") ? 1e-6 : 0);
  }
  const numbers = { encoded: undefined, logProbabilities: undefined };
  expect({ ...read[`${name}.nemo`], ...numbers }).toEqual({ ...read[`${name}-original.nemo`], ...numbers });
  expect(read[`${name}.nemo`].ids).toEqual(written.ids);
});

test("NeMo gives our preset its TDT loss and decoding, and the ids of the vocabulary that we trained", async () => {
  const { vocabulary } = await openSpeechSource(host, join(ours, "preset"));
  for (const name of ["preset.nemo", "brain.nemo"]) {
    expect(read[name]).toMatchObject({
      class: "EncDecHybridRNNTCTCBPEModel",
      loss: ["TDTLossNumba", [0, 1, 2, 3, 4], 0.02, 0.1, "mean_volume"],
      decoder: "GreedyBatchedTDTInfer",
      ctcWeight: 0.3,
      ids: written.texts.map(vocabulary?.encode),
    });
  }
  expect(largestError(read["brain.nemo"].encoded, read["preset.nemo"].encoded)).toBeLessThan(0.1);
});

test.each([
  ["hybrid", "hybrid-original.nemo", "ParakeetForTDT"],
  ["wide", "wide-original.nemo", "ParakeetForTDT"],
  ["ctc", "ctc-original.nemo", "ParakeetForCTC"],
  ["one-head", "one-head.nemo", "ParakeetForCTC"],
  ["preset", "preset.nemo", "ParakeetForTDT"],
  ["odd", "odd.nemo", "ParakeetForTDT"],
])("transformers loads our %s folder, and hears what NeMo hears in %s", (folder, archive, name) => {
  const [mine, nemo] = [read[folder], read[archive]];
  expect(mine).toMatchObject({ class: name, missing: [], ids: nemo.ids });
  expect(mine.unexpected).toEqual(nemo.ctcWeight ? ["ctc_head.bias", "ctc_head.weight"] : []);
  for (const output of nemo.encoded ? ["encoded", "logProbabilities"] : ["logProbabilities"]) {
    expect(nemo[output].length).toBeGreaterThan(100);
    expect(largestError(mine[output], nemo[output]), output).toBeLessThan(1e-4);
  }
  // SentencePiece shows <unk>, and transformers skips it.
  const plain = (text?: string) => text?.replace(/[⁇ ]/g, "");
  expect(plain(nemo.text)).not.toBe("");
  expect(plain(mine.ctcText)).toBe(plain(nemo.ctcText));
  // Its TDT decoding takes a duration's index for the duration, so it is wrong for 0, 1 and 3.
  if (folder !== "odd") expect(plain(mine.text)).toBe(plain(nemo.text));
});

test("the CTC head alone writes what it wrote in the hybrid", () => {
  expect(read["one-head.nemo"]).toMatchObject({
    class: "EncDecCTCModelBPE",
    text: read["hybrid-original.nemo"].ctcText,
  });
});
