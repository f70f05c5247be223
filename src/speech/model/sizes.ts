// What a speech model's sizes may be, whichever file they come from.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import {
  MAX_HEADS,
  MAX_LAYERS,
  MAX_MLP_WIDTH,
  MAX_PARAMETERS,
  MAX_PIECES,
  MAX_SAMPLE_RATE,
  MAX_SPEECH_MODEL,
  MAX_WIDTH,
} from "../../limits.ts";
import type { SpeechConfig } from "./config.ts";

const from = (least: number, limit: number) => z.int().min(least).max(limit, `It is over the limit of ${limit}`);
const isPowerOfTwo = (value: number): boolean => (value & (value - 1)) === 0;

export const SIZES = {
  sampleRate: from(1000, MAX_SAMPLE_RATE),
  samples: from(2, MAX_SPEECH_MODEL.fftSize),
  fftSize: from(2, MAX_SPEECH_MODEL.fftSize).refine(isPowerOfTwo, "It must be a power of two"),
  mels: from(1, MAX_SPEECH_MODEL.mels),
  masks: from(0, MAX_SPEECH_MODEL.masks),
  maskWidth: z.number().nonnegative().max(MAX_WIDTH),
  subsampling: from(2, MAX_SPEECH_MODEL.subsampling).refine(isPowerOfTwo, "It must be a power of two"),
  width: from(1, MAX_WIDTH),
  hidden: from(1, MAX_MLP_WIDTH),
  layers: from(1, MAX_LAYERS),
  heads: from(1, MAX_HEADS),
  kernel: from(1, MAX_SPEECH_MODEL.kernel).refine((size) => size % 2 === 1, "It must be odd"),
  pieces: from(1, MAX_PIECES),
  outputs: from(2, MAX_PIECES + 1),
  symbols: from(1, MAX_SPEECH_MODEL.symbols),
  share: z.number().min(0).max(1),
  durations: z
    .array(from(0, MAX_SPEECH_MODEL.duration))
    .refine((all) => all.every((duration, at) => at === 0 || duration > all[at - 1]), "They must rise")
    .refine((all) => all.includes(1), "One of them must be 1"),
};

/** A setting of which only these values are implemented. The first is what an absent key means. */
export function only<const T extends z.core.util.Literal>(...values: [T, ...T[]]) {
  return z.literal(values, `It must be ${values[0]}`).optional();
}

/** Refuses sizes that each pass, but do not go together. */
export function checkSpeechConfig(config: SpeechConfig, where: string): SpeechConfig {
  const { mel, width, heads, hidden, layers, channels, stages, vocabSize, tdt } = config;
  if (mel.window > mel.fftSize) {
    throw new InputError(`${where}: the window of ${mel.window} samples is longer than n_fft, ${mel.fftSize}.`);
  }
  if (width % heads !== 0 || width % 2 !== 0) {
    throw new InputError(`${where}: the encoder's width, ${width}, must be even and a multiple of its ${heads} heads.`);
  }
  const encoder = width * (layers * (4 * hidden + 8 * width) + channels * mel.mels) + stages * channels ** 2;
  const widest = Math.max(width, tdt?.predictorWidth ?? 0, tdt?.jointWidth ?? 0);
  if (encoder + widest * (3 * vocabSize + 8 * widest * (tdt?.predictorLayers ?? 0)) > MAX_PARAMETERS) {
    throw new InputError(
      `${where}: its sizes come to over ${MAX_PARAMETERS / 1e9} billion parameters, which is the limit.`,
    );
  }
  return config;
}
