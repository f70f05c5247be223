// The whole recogniser against transformers' Parakeet: features, encoder, both losses, every gradient.
// Decoding is compared with NeMo's.
// SHADERGRAD_TEST_DATA names a folder with real recordings in speech/librispeech.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { backward } from "../../src/autograd/backward.ts";
import { Compiler } from "../../src/autograd/compile.ts";
import { writeValues } from "../../src/autograd/parameters.ts";
import { type Tensor, withRecording } from "../../src/autograd/tensor.ts";
import { writeFolder } from "../../src/io/folders.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { uniform } from "../../src/nn/init.ts";
import { openInputs } from "../../src/runs/data-files.ts";
import { exportOn } from "../../src/runs/export.ts";
import { AsrModel } from "../../src/speech/asr-model.ts";
import { openClips } from "../../src/speech/manifest.ts";
import type { SpeechConfig } from "../../src/speech/model/config.ts";
import { GreedyDecoder } from "../../src/speech/model/greedy.ts";
import { subsampledLength } from "../../src/speech/model/input.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { runningStatistics } from "../../src/speech/model/weight-names.ts";
import { utterancesOf } from "../../src/speech/rows.ts";
import { asrTask } from "../../src/speech/task.ts";
import { trainVocabulary } from "../../src/speech/tokenizer/vocabulary.ts";
import { largestGap, sharedDevice } from "../runs/fixtures.ts";
import { writeSpoken } from "../support/audio.ts";
import { from } from "../support/tiers.ts";
import { oracle } from "./oracle.ts";
import { expectClose, host, newPath } from "./tiny-models.ts";

const ask = oracle("conformer_oracle.py");
const TEXTS = ["da nu", "țară țară în zi", "", "pâine"];

function shaped(preset: string, changes: Partial<SpeechConfig> = {}, tdt = {}) {
  const config = speechPreset(preset) as SpeechConfig;
  return { ...config, ...changes, mel: { ...config.mel, dither: 0 }, tdt: { ...config.tdt, omega: 0, ...tdt } };
}

const ODD = { width: 18, heads: 3, hidden: 22, channels: 5, kernel: 5 };
const SHAPES = {
  "110M's kind": shaped("conformer-tiny", ODD, { predictorWidth: 10, jointWidth: 10 }),
  "0.6B's kind": shaped(
    "conformer-tiny",
    { width: 16, hidden: 24, channels: 8, stages: 2, scaleInput: true, bias: { linear: false, convolution: false } },
    { predictorWidth: 12, jointWidth: 12, predictorLayers: 2, durations: [0, 1, 3] },
  ),
};

/** A randomly initialized model in a folder. With `noisy`, no weight keeps a value that could hide a fault, such as 0 or 1. */
async function made(shape, manifest: string, pieces: number, noisy: boolean) {
  const options = { sampleRate: 16_000, minDuration: 0, maxDuration: 20 };
  const clips = await openClips((await openInputs(host, [manifest], { task: "asr" })).train, options);
  const texts = clips.clips.map(({ text }) => text);
  const vocabulary = await trainVocabulary(texts, pieces);
  const config = { ...shape, vocabSize: vocabulary.size };
  const model = new AsrModel(await sharedDevice(), { name: "", origin: undefined, config, vocabulary }, 3);
  const all = [...model.weights, ...runningStatistics(model.module)];
  const before = noisy ? await Promise.all(all.map(({ pieces: [piece] }) => piece.read())) : [];
  for (const [seed, values] of before.entries()) {
    const noise = uniform(0.3, seed)(values.length, 0);
    await writeValues(
      all[seed].pieces[0],
      noise.map((value, i) => value + values[i]),
    );
  }
  const folder = newPath();
  await writeFolder(host.store, folder, model.files("F32"));
  const data = utterancesOf(clips, config, vocabulary, "training");
  const rows = await Promise.all(texts.map((_, index) => data.read(index)));
  return { model, folder, rows, config, task: asrTask(config, vocabulary, { augments: false }) };
}

/** The real rows of each clip in [clips, rows, width]. */
async function unpadded(tensor: Tensor, lengths: number[]): Promise<number[][]> {
  const [values, [clips, , width]] = [await tensor.read(), tensor.shape];
  const starts = lengths.map((_, clip) => (clip * tensor.size) / clips);
  return starts.map((start, clip) => [...values.subarray(start, start + lengths[clip] * width)]);
}

/** The largest gap in any gradient, as a share of the largest number in that layer's. */
async function compareStep({ model, folder, rows, config, task }, paths: string[], allowed = 1e-4): Promise<number> {
  const network = model.module;
  const frames = rows.map(({ features }) => subsampledLength(features.length / config.mel.mels, config.stages));
  const steps = rows.map(({ ids }) => ids.length + 1);
  const targetsPerRow = rows.reduce((sum, { ids }) => sum + ids.length, 0) / rows.length;
  const batch = task.batch(model.device, rows, {
    model: network,
    batchSize: rows.length,
    keys: Uint32Array.from(rows.keys()),
    targetsPerRow,
  });
  const evaluated = await unpadded(
    withRecording(false, () => network.encoder.forward(batch.input)),
    frames,
  );

  const spies = [network.tdt.encoderProjection, network.tdt.predictionProjection].map((layer) =>
    vi.spyOn(layer, "forward"),
  );
  const program = new Compiler((given) => {
    const sums = task.loss(network, given);
    const gradients = backward(sums.loss.div(rows.length));
    const of = ({ pieces: [piece] }) => gradients.of(Object.assign(piece.view(piece.shape), { needsGradient: true }));
    const joined = spies.map(({ mock }) => mock.results[0].value);
    return { losses: Object.values(sums), gradients: model.weights.map(of), joined };
  });
  const ours = await program.run([batch]);
  const [heard, predicted] = [await unpadded(ours.joined[0], frames), await unpadded(ours.joined[1], steps)];

  const [out, texts, features] = [newPath(), rows.map(({ text }) => text), rows.flatMap((row) => [...row.features])];
  const settings = { sigma: config.tdt.sigma, weight: config.ctc.weight, heard, predicted };
  const theirs = await ask("step", folder, paths, features, texts, settings, out);
  // The reference's transform is in f32, and a quiet band's logarithm magnifies its rounding.
  expect(largestGap(features, theirs.features)).toBeLessThan(2e-3);
  expectClose("encoder output", evaluated.flat(), theirs.evaluated);
  const ratios = await Promise.all(
    ours.losses.map(async (sum, i) => (await sum.item()) / rows.length / theirs.losses[i]),
  );
  expectClose("losses, as ratios", ratios, [1, 1, 1]);

  const file = await openSafetensors(await host.store.open(out));
  const running = runningStatistics(network);
  expect([...file.tensors.keys()].sort()).toEqual([...model.weights, ...running].map(({ name }) => name).sort());
  for (const { name, pieces } of running)
    expectClose("running statistics", await pieces[0].read(), await file.readFloats(name), name);
  let worst = 0;
  for (const [index, { name }] of model.weights.entries()) {
    const wanted = await file.readFloats(name);
    // Some biases' are zero but for rounding, such as the one before a batch norm. So a bias is measured by its layer.
    const layer = [wanted, await file.readFloats(name.replace(/\.bias$/, ".weight"))];
    const size = Math.max(...layer.map((values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0)));
    const gap = largestGap(await ours.gradients[index].read(), wanted) / size;
    expect.soft(gap, name).toBeLessThan(allowed);
    worst = Math.max(worst, gap);
  }
  program.dispose();
  return worst;
}

async function spoken() {
  const folder = newPath();
  const manifest = await writeSpoken(host.store, folder, TEXTS);
  return { manifest, paths: TEXTS.map((_, index) => join(folder, `clips/${index}.wav`)) };
}

test.each(Object.keys(SHAPES))("a step on clips of different lengths, with a model of the %s", async (shape) => {
  const { manifest, paths } = await spoken();
  console.log(
    "The largest gap in a gradient:",
    await compareStep(await made(SHAPES[shape], manifest, 20, true), paths),
  );
});

test.each(Object.keys(SHAPES))("greedy decoding in a batch is NeMo's, with a model of the %s", async (shape) => {
  const { manifest, paths } = await spoken();
  const { model, folder, rows } = await made(SHAPES[shape], manifest, 20, true);
  const theirs = await ask("transcribe", await exportOn(host, { model: folder, out: `${newPath()}.nemo` }), paths);
  const decoder = new GreedyDecoder(model.module);
  const heard = await decoder.encode(rows.map(({ features }) => features));
  for (const head of ["tdt", "ctc"] as const) {
    expect(theirs[head].flat().length).toBeGreaterThan(3);
    expect(await decoder.decode(heard, head)).toEqual(theirs[head]);
  }
});

const real = join(process.env.SHADERGRAD_TEST_DATA ?? "", "speech/librispeech");

test.runIf(from("full") && existsSync(real))("the 110M shape takes a step on a real clip", async () => {
  const row = JSON.parse(readFileSync(join(real, "manifest.jsonl"), "utf8").split("\n")[0]);
  const [manifest, path] = [`${newPath()}.jsonl`, join(real, row.audio_filepath)];
  await host.store.write(manifest, JSON.stringify({ ...row, audio_filepath: path }));
  const model = await made(shaped("conformer-110m"), manifest, 1024, false);
  console.log("The largest gap in a gradient of the 110M shape:", await compareStep(model, [path], 1e-3));
});
