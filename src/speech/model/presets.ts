// Ready-made sizes of the hybrid FastConformer. The largest has the shape of Parakeet TDT-CTC 110M.

import type { SpeechConfig } from "./config.ts";

/** `pieces` is the most that a tokenizer is trained to. The sizes are counted with that many. */
export const SPEECH_PRESETS = {
  "conformer-tiny": {
    about: "0.5M",
    width: 96,
    layers: 2,
    heads: 4,
    hidden: 288,
    channels: 32,
    joint: 96,
    pieces: 128,
  },
  "conformer-small": {
    about: "14M",
    width: 176,
    layers: 16,
    heads: 4,
    hidden: 704,
    channels: 176,
    joint: 320,
    pieces: 512,
  },
  "conformer-medium": {
    about: "32M",
    width: 256,
    layers: 16,
    heads: 4,
    hidden: 1024,
    channels: 256,
    joint: 640,
    pieces: 1024,
  },
  "conformer-110m": {
    about: "115M",
    width: 512,
    layers: 17,
    heads: 8,
    hidden: 2048,
    channels: 256,
    joint: 640,
    pieces: 1024,
  },
} as const;

export function speechPreset(name: string): SpeechConfig | undefined {
  if (!Object.hasOwn(SPEECH_PRESETS, name)) return undefined;
  const { about: _, joint, pieces, ...encoder } = SPEECH_PRESETS[name as keyof typeof SPEECH_PRESETS];
  return {
    ...encoder,
    mel: { sampleRate: 16_000, window: 400, hop: 160, fftSize: 512, mels: 80, preemphasis: 0.97, dither: 1e-5 },
    masking: { frequencyMasks: 2, frequencyWidth: 27, timeMasks: 10, timeWidth: 0.05 },
    stages: 3,
    scaleInput: false,
    kernel: 9,
    bias: { linear: true, convolution: true },
    vocabSize: pieces,
    ctc: { weight: 0.3 },
    tdt: {
      ...{ predictorWidth: joint, predictorLayers: 1, jointWidth: joint },
      ...{ durations: [0, 1, 2, 3, 4], sigma: 0.02, omega: 0.1, maxSymbols: 10, perToken: true },
    },
  };
}
