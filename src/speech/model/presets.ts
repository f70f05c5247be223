// Ready-made sizes of the hybrid FastConformer. The largest has the shape of Parakeet TDT-CTC 110M.

import type { Masking, SpeechConfig } from "./config.ts";
import { NO_DROPOUT } from "./dropout.ts";

/** SpecAugment as in NVIDIA's training recipe. */
export const RECIPE_MASKING: Masking = { frequencyMasks: 2, frequencyWidth: 27, timeMasks: 10, timeWidth: 0.05 };

/** They have 0.5M, 14M, 32M and 115M parameters. `vocabSize` is the most tokens that a tokenizer is trained to. */
export const SPEECH_PRESETS = {
  "conformer-tiny": { width: 96, layers: 2, heads: 4, hidden: 288, channels: 32, joint: 96, vocabSize: 128 },
  "conformer-small": { width: 176, layers: 16, heads: 4, hidden: 704, channels: 176, joint: 320, vocabSize: 512 },
  "conformer-medium": { width: 256, layers: 16, heads: 4, hidden: 1024, channels: 256, joint: 640, vocabSize: 1024 },
  "conformer-110m": { width: 512, layers: 17, heads: 8, hidden: 2048, channels: 256, joint: 640, vocabSize: 1024 },
} as const;

export function speechPreset(name: string): SpeechConfig | undefined {
  if (!Object.hasOwn(SPEECH_PRESETS, name)) return undefined;
  const { joint, ...sizes } = SPEECH_PRESETS[name as keyof typeof SPEECH_PRESETS];
  return {
    ...sizes,
    mel: { sampleRate: 16_000, window: 400, hop: 160, fftSize: 512, mels: 80, preemphasis: 0.97, dither: 1e-5 },
    masking: RECIPE_MASKING,
    dropout: NO_DROPOUT,
    stages: 3,
    scaleInput: false,
    kernel: 9,
    bias: { linear: true, convolution: true },
    ctc: { weight: 0.3 },
    tdt: {
      ...{ predictorWidth: joint, predictorLayers: 1, jointWidth: joint },
      ...{ durations: [0, 1, 2, 3, 4], sigma: 0.02, omega: 0.1, maxSymbols: 10, perToken: true },
    },
  };
}
