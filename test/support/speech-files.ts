// Speech models with random weights, as files. No GPU is needed to make one.

import type { Host } from "../../src/host.ts";
import { writeFolder } from "../../src/io/folders.ts";
import type { SafetensorsFile } from "../../src/io/safetensors.ts";
import type { Store } from "../../src/io/store.ts";
import { savedTensors } from "../../src/speech/export.ts";
import { speechFolder } from "../../src/speech/files.ts";
import type { SpeechConfig } from "../../src/speech/model/config.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { trainVocabulary } from "../../src/speech/tokenizer/vocabulary.ts";
import { noise, TEN_TEXTS } from "./audio.ts";

const preset = speechPreset("conformer-tiny") as SpeechConfig;

/** No setting has its default, or the value of another. */
export const ODD_SPEECH = {
  mel: { sampleRate: 22_050, window: 413, hop: 221, fftSize: 1024, mels: 9, preemphasis: 0.9, dither: 1e-7 },
  dropout: { residual: 0.1, input: 0.2, positions: 0.3, activation: 0.1, attention: 0.4, predictor: 0, joint: 0 },
  masking: { frequencyMasks: 1, frequencyWidth: 4, timeMasks: 3, timeWidth: 0.125 },
  ...{ stages: 2, channels: 5, scaleInput: false, width: 6, layers: 1, heads: 3, hidden: 12, kernel: 7 },
  bias: { linear: false, convolution: false },
  vocabSize: 30,
  ctc: { weight: 0.25 },
  tdt: {
    ...{ predictorWidth: 4, predictorLayers: 3, jointWidth: 7, durations: [0, 1, 3] },
    ...{ sigma: 0.05, omega: 0.2, maxSymbols: 6, perToken: false },
  },
} satisfies SpeechConfig;

export function hostWithoutGpu(store: Store, more: Partial<Host> = {}): Host {
  return { store, openDevice: () => Promise.reject(new Error("No GPU should be needed.")), ...more };
}

export async function writeSpeechModel(store: Store, folder: string, shape: SpeechConfig = preset) {
  const vocabulary = await trainVocabulary(TEN_TEXTS, shape.vocabSize);
  const config = { ...shape, vocabSize: vocabulary.size };
  const values: Record<string, Float32Array> = {};
  const tensors = savedTensors(config).map(({ name, shape }, seed) => {
    const size = shape.reduce((product, length) => product * length, 1);
    const random = noise(size, seed, shape.length > 1 ? 2 * Math.sqrt(shape[0] / size) : 0.2);
    values[name] = /norm\w*\.weight|running_var/.test(name) ? random.map((value) => value + 1) : random;
    if (name === "decoder.embedding.weight") values[name].fill(0, -shape[1]);
    return {
      ...{ name, shape, dtype: "F32" as const },
      async *chunks() {
        yield values[name];
      },
    };
  });
  await writeFolder(store, folder, speechFolder(config, vocabulary, tensors));
  return { config, vocabulary, values };
}

export async function valuesOf(file: SafetensorsFile | undefined): Promise<Record<string, Float32Array>> {
  const names = [...(file?.tensors.keys() ?? [])];
  return Object.fromEntries(await Promise.all(names.map(async (name) => [name, await file?.readFloats(name)])));
}
